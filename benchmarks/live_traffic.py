"""Whether the printed guarantees are true of traffic as it comes: with repeated questions, with truths that no draw
finds, and with recorded answers that favour a position. Each calibration's loss is exact over its population."""

import argparse
import re
import warnings

import numpy as np
import pandas as pd
from common import public, public_rows, report
from scipy.special import softmax
from scipy.stats import norm, rankdata

from llmconf import Escalation, MultipleChoice, Sampling

ALPHA = DELTA = 0.1
QUESTIONS, GATE_LABELS, SET_LABELS = 3000, 1000, 300
# The weight of difficulty in the order of popularity, beside noise of weight 1. With more, few gates open at all.
TILTS = {"unrelated": 0, "harder": 0.25, "easier": -0.25}
SKEWED_KEYS = (0.58, 0.14, 0.14, 0.14)
SAMPLING_ALPHA, SAMPLING_LABELS = 0.15, 50


def mmlu():
    """Qwen-72B's probabilities for the options A to D, with each question's text and id."""
    chosen = [("model", "==", "Qwen-72B"), ("prompt", "==", "base")]
    logits = pd.read_parquet(public("uncertainty_bench/mmlu_10k_logits.parquet"), filters=chosen).set_index("id")
    questions = pd.read_parquet(public("uncertainty_bench/mmlu_10k_questions.parquet"))
    probs = softmax(logits.loc[questions["id"], [f"logit_{letter}" for letter in "ABCD"]].to_numpy(float), axis=1)
    return [
        {"id": row.id, "question": row.question, "choices": list(row.choices), "answer": row.answer, "probs": own}
        for row, own in zip(questions.itertuples(), probs.tolist(), strict=True)
        if len({choice.strip() for choice in row.choices}) == 4
    ]


def drawn(rng, rows, n, weights=None):
    return [rows[at] for at in rng.choice(len(rows), n, p=weights)]


def truth(row):
    return row["choices"][row["answer"]]


def gate_outcome(gate, rows, weights):
    """Whether its error is above alpha, and the share that it automates."""
    predictions = gate.predict_many(rows)
    answered = weights * [not each.escalate for each in predictions]
    wrong = [each.answer != truth(row) for each, row in zip(predictions, rows, strict=True)]
    return answered @ wrong > ALPHA * answered.sum(), answered.sum()


def coverage(sets, rows, weights):
    return weights @ [truth(row) in each.set for each, row in zip(sets.predict_many(rows), rows, strict=True)]


def mean_and_error(values):
    return f"{np.mean(values):.1%} ± {np.std(values) / np.sqrt(len(values)):.1%}"


def cells(outcomes):
    violated, automated, covered = np.array(outcomes).T
    return [mean_and_error(violated), f"{automated.mean():.1%}", mean_and_error(covered)]


def repeats(questions, trials, merge):
    rng = np.random.default_rng(0)
    rows = [questions[at] for at in rng.permutation(len(questions))[:QUESTIONS]]
    difficulty = norm.ppf(rankdata([-row["probs"][row["answer"]] for row in rows]) / (QUESTIONS + 1))
    for name, tilt in TILTS.items():
        outcomes = []
        for seed in range(trials):
            popularity = 1 / rankdata(rng.normal(size=QUESTIONS) - tilt * difficulty)
            popularity /= popularity.sum()
            options = {"seed": seed, "merge_repeats": merge, "answer_format": "index0"}
            gate = Escalation().calibrate(drawn(rng, rows, GATE_LABELS, popularity), ALPHA, DELTA, **options)
            sets = MultipleChoice().calibrate(drawn(rng, rows, SET_LABELS, popularity), ALPHA, **options)
            outcomes.append([*gate_outcome(gate, rows, popularity), coverage(sets, rows, popularity)])
        yield [f"Zipf, popularity {name}", *cells(outcomes)]


def skewed_keys(questions, trials):
    """The labelled rows have 58% of their answers on one position, each in turn. New rows have 25% on each."""
    rng, outcomes = np.random.default_rng(1), []
    at_position = [[row for row in questions if row["answer"] == position] for position in range(4)]
    rows = [own[at] for own in at_position for at in rng.permutation(len(own))[: QUESTIONS // 4]]
    even = np.full(QUESTIONS, 1 / QUESTIONS)
    for seed in range(trials):
        skewed = 4 * even * np.roll(SKEWED_KEYS, seed)[[row["answer"] for row in rows]]
        options = {"seed": seed, "answer_format": "index0"}
        gate = Escalation().calibrate(drawn(rng, rows, GATE_LABELS, skewed), ALPHA, DELTA, **options)
        sets = MultipleChoice().calibrate(drawn(rng, rows, SET_LABELS, skewed), ALPHA, **options)
        outcomes.append([*gate_outcome(gate, rows, even), coverage(sets, rows, even)])
    return ["58% of the keys on one position", *cells(outcomes)]


def unavailable_truths(trials):
    rng, rows = np.random.default_rng(2), public_rows("triviaqa_samples/samples.jsonl")
    outcomes = []
    for seed in range(trials):
        sets = Sampling().calibrate(drawn(rng, rows, SAMPLING_LABELS), SAMPLING_ALPHA, seed=seed)
        figures = sets.evaluate(rows)
        printed = float(re.search(r"such cases are at least ([\d.]+)%", sets.guarantee)[1]) / 100
        outcomes.append([figures.coverage_where_available, figures.coverage, figures.available_rate, printed])
    where_available, overall, available, printed = np.array(outcomes).T
    table = [
        ["coverage where a draw is right (at least 85%)", mean_and_error(where_available)],
        ["coverage of all questions", mean_and_error(overall)],
        ["questions with a right draw", f"{available.mean():.1%}"],
        ["printed bound on that share", f"{printed.mean():.1%}"],
        ["bounds above the true share (at most 5%)", mean_and_error(printed > available)],
    ]
    report(f"TriviaQA, {SAMPLING_LABELS} rows, alpha {SAMPLING_ALPHA}, {trials} trials", ["figure", "mean"], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=150)
    parser.add_argument("--merge-repeats", action="store_true", help="count each distinct question once, to compare")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    questions = mmlu()
    table = [*repeats(questions, arguments.trials, arguments.merge_repeats), skewed_keys(questions, arguments.trials)]
    header = ["traffic", "gates above alpha (at most 10%)", "automated", "set coverage (at least 90%)"]
    report(f"MMLU, Qwen-72B, {arguments.trials} trials, ± one standard error", header, table)
    unavailable_truths(arguments.trials)


if __name__ == "__main__":
    main()
