"""The draws that a gate over sampling takes and the share that it answers, stopping early and taking every draw."""

import argparse
import random
import warnings
from dataclasses import replace

import numpy as np
from answer_sets import short_facts, shuffled
from common import public_rows, report

from llmconf import Escalation, Pipeline, Sampling
from llmconf.backends import SERVING
from llmconf.data.tables import read_table

DELTA = 0.1


def automation(gate, halves):
    """The mean share of one half of a gate's rows that passes its rule, made again on the other half."""
    confidences, wrong = gate.rule.confidences, gate.rule.wrong
    shares = []
    for seed in range(halves):
        labelled, test = np.array_split(np.random.default_rng(seed).permutation(len(wrong)), 2)
        (walk,) = replace(gate.rule, confidences=confidences[labelled], wrong=wrong[labelled]).walks
        shares.append(np.mean(confidences[test] > walk.threshold))
    return np.mean(shares)


def on_recorded(rows, alpha, stop_early, halves):
    gate = Escalation(Sampling(stop_early=stop_early)).calibrate(rows, alpha, DELTA)
    (tier,) = gate.tiers
    questions = tier.adapter.read(read_table(rows), labelled=False)
    tier.adapter.draw(questions, [0] * len(questions), SERVING)
    return np.mean(list(map(tier.draws_needed, questions))), automation(gate, halves)


def agreeing_pipeline():
    """Four questions in five get one answer nearly always, which is wrong for 2% of them. The rest are guesses."""
    rng = random.Random(0)

    def answer(row):
        question = random.Random(row["question"])
        is_easy = question.random() < 0.8
        agreement = question.uniform(0.93, 1) if is_easy else question.uniform(0.2, 0.8)
        favourite = "right" if question.random() < (0.98 if is_easy else agreement) else "wrong"
        return favourite if rng.random() < agreement else f"stray {rng.randrange(4)}"

    return Pipeline(answer, concurrency=1, cache=False)


def on_a_pipeline(most, alpha, stop_early, halves):
    rows = [{"question": f"Question {number}", "answer": "right"} for number in range(2000)]
    model = agreeing_pipeline()
    gate = Escalation(Sampling(model, max_samples=most, stop_early=stop_early)).calibrate(rows, alpha, DELTA)
    return model.usage.calls / len(rows), automation(gate, halves)


def line(name, alpha, measure, cases, halves):
    figures = [np.mean([measure(case, alpha, stops, halves) for case in cases], axis=0) for stops in (True, False)]
    return [name, str(alpha), *(f"{draws:.2f} / {automated:.3f}" for draws, automated in figures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halves", type=int, default=200)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    arguments = parser.parse_args()
    halves = arguments.halves
    warnings.simplefilter("ignore")
    trivia = public_rows("triviaqa_samples/samples.jsonl")
    recorded = {
        "TriviaQA": [trivia],
        "TriviaQA, 5 shuffles": [shuffled(trivia, seed) for seed in range(5)],
        "short_facts": [short_facts(arguments.model)],
    }
    table = [
        line(name, alpha, on_recorded, cases, halves)
        for name, cases in recorded.items()
        for alpha in (0.1, 0.15, 0.2, 0.25, 0.3)
    ]
    table += [
        line(f"simulated pipeline, at most {most}", alpha, on_a_pipeline, [most], halves)
        for most in (20, 10, 5)
        for alpha in (0.05, 0.1)
    ]
    header = ["draws / automated", "alpha", "stopping early", "every draw"]
    report(f"A gate over sampling, delta {DELTA}, mean of {halves} halves", header, table)


if __name__ == "__main__":
    main()
