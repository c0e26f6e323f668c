"""Draws and set size of every sampling method, over random halves: on recorded TriviaQA samples, on the same
shuffled, and on draws with likelihoods from a real model."""

import argparse
import random
import warnings

import numpy as np
from common import public_rows, report

from llmconf import Sampling, UnreachableLevelError
from llmconf.backends import SERVING
from llmconf.core.sets.answer_sets import NestedRule, TestedRule, abstaining_grid, rejecting_grid
from llmconf.core.sets.stopping import SET_SCORES, Abstaining, ExpectedVotes, FewDraws, Frequency, Rejecting
from llmconf.data.tables import read_table
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.sampling.batch import draws_of, verdicts_of
from llmconf.tasks.sampling.rows import FIELDS
from llmconf.tasks.sampling.spec import SamplingSpec
from llmconf.tasks.spec import NEWEST_TEXT_RULES

MOST = 20


def as_arrays(rows):
    """Read once, so that a thousand splits need only the core."""
    drawer = Sampler(SamplingSpec(max_samples=MOST, admit="recorded", text_rules=NEWEST_TEXT_RULES))
    questions = drawer.read(read_table(rows, FIELDS), labelled=True)
    drawer.draw(questions, [MOST] * len(questions), SERVING)
    return draws_of(questions, MOST, RowDraws(0)), verdicts_of(questions, MOST)


def nested(family):
    def calibrate(draws, correct, alpha, delta):
        return NestedRule.calibrate(family(delta), family(delta).least_thresholds(draws, correct), alpha, delta)

    return calibrate


def tested(family, grid):
    def calibrate(draws, correct, alpha, delta):
        tuning = round(0.3 * len(correct))
        parts = [[(draws[rows], correct[rows])] for rows in (slice(tuning), slice(tuning, None))]
        return TestedRule.calibrate(family, grid([draws[:tuning]]), *parts, alpha, delta)

    return calibrate


def methods(likelihoods):
    abstaining = Abstaining.for_budget(MOST)
    yield "frequency (default)", nested(lambda delta: ExpectedVotes.for_budget(MOST, delta)), False
    yield "frequency, all 20 draws", nested(lambda delta: ExpectedVotes.never_stopping(MOST)), False
    yield "0.1.0's default", nested(lambda delta: Frequency(7 if delta else 5)), False
    yield "0.1.0's, all 20 draws", nested(lambda delta: Frequency(MOST + 1, MOST + 1)), False
    yield "few draws", nested(lambda delta: FewDraws()), False
    yield "fixed count", nested(lambda delta: FewDraws(weight=0)), False
    for score in SET_SCORES if likelihoods else SET_SCORES[:1]:
        yield f"CLM {score}", tested(Rejecting(), lambda draws, score=score: rejecting_grid(draws, [score])), True
    yield "abstaining", tested(abstaining, lambda draws: abstaining_grid(abstaining, draws)), True


def compare(title, rows, alpha, halves):
    draws, correct = as_arrays(rows)
    table = []
    for name, calibrate, needs_delta in methods(draws.quality.any()):
        cells = [name]
        for delta in (0.1, None):
            results = []
            for seed in range(0 if needs_delta and not delta else halves):
                labelled, test = np.array_split(np.random.default_rng(seed).permutation(len(rows)), 2)
                try:
                    rule = calibrate(draws[labelled], correct[labelled], alpha, delta)
                except UnreachableLevelError:
                    continue
                sets = rule.sets(draws[test], rule.settings_for(None, len(test)))
                answered = ~sets.abstained
                results.append(
                    [sets.draws.mean(), sets.kept[answered].sum(), sets.misses(correct[test]).sum(), answered.sum()]
                )
            cells.append(summary(np.array(results), len(rows) // 2, halves) if results else "-")
        table.append(cells)
    header = ["draws / size / coverage", "delta 0.1", "no delta"]
    report(f"{title}, alpha {alpha}, mean of {halves:,} halves", header, table)


def summary(results, test_rows, halves):
    draws, members, misses, answered = results.mean(axis=0)
    notes = [f"abstains on {1 - answered / test_rows:.0%}"] * bool(answered < test_rows)
    notes += [f"{halves - len(results)} refused"] * (len(results) < halves)
    return ", ".join([f"{draws:.2f} / {members / answered:.2f} / {1 - misses / answered:.3f}", *notes])


def shuffled(rows, seed):
    """The same draws of each question, in another order."""
    rng = random.Random(seed)
    orders = [rng.sample(range(MOST), MOST) for _ in rows]
    return [
        row | {name: [row[name][at] for at in order] for name in ("samples", "correct")}
        for row, order in zip(rows, orders, strict=True)
    ]


def short_facts(model):
    facts = read_table("short_facts").rows
    return Sampling(f"hf:{model}", few_shot=facts[:5], max_tokens=12).score(facts[5:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halves", type=int, default=1000)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = public_rows("triviaqa_samples/samples.jsonl")
    compare("TriviaQA, LLaMA-13B, recorded order", rows, 0.3, arguments.halves)
    compare("TriviaQA, LLaMA-13B, shuffled", shuffled(rows, 0), 0.3, arguments.halves)
    records = short_facts(arguments.model)
    print(f"\nSome draw is right for {np.mean([any(record['correct']) for record in records]):.1%} of short_facts.")
    compare(f"short_facts, {arguments.model}", records, 0.35, arguments.halves // 5)


if __name__ == "__main__":
    main()
