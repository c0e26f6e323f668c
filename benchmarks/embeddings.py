"""Banking77 with all-MiniLM-L6-v2: automation from a budget of labels, set sizes, and rows a second.

python benchmarks/embeddings.py [gates] [sets] [speed] [--runs N]
"""

import argparse
import csv
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
from common import MODEL, public, report, timed
from sklearn.linear_model import LogisticRegression

import llmconf
from llmconf.backends import JOB
from llmconf.backends.embeddings import Embedder

EMBEDDER = "embed:sentence-transformers/all-MiniLM-L6-v2"
ALPHA, DELTA = 0.05, 0.1
NEW_ROWS = 2000  # of the training file, which stand for the traffic to come
POOLS = 200
RNG = np.random.default_rng


@cache
def rows_of(part):
    with public(f"banking77/{part}.csv").open(encoding="utf-8", newline="") as file:
        return np.array([{"question": row["text"].strip(), "answer": row["intent"]} for row in csv.DictReader(file)])


@cache
def intents():
    return sorted({row["answer"] for row in rows_of("train")})


class Remembered(Embedder):
    """The real model, whose vectors are kept in memory from one run to the next."""

    def __init__(self):
        super().__init__(cache=False)
        self._model, self._vectors = llmconf.backend(EMBEDDER), {}

    @property
    def fingerprint(self):
        return self._model.fingerprint

    def vectors_of(self, texts):
        if new := [text for text in texts if text not in self._vectors]:
            self._vectors.update(zip(new, self._model.embed(new, JOB), strict=True))
        yield {text: self._vectors[text] for text in texts}

    def matrix(self, rows):
        return np.array(self.embed(texts_of(rows)))


def texts_of(rows):
    return [row["question"] for row in rows]


def divided(seed):
    """The training file in random order, as traffic so far and traffic to come."""
    rows = RNG(seed).permutation(rows_of("train"))
    return rows[NEW_ROWS:], rows[:NEW_ROWS]


def own_classifier(model, labelled, others):
    """What a user would do alone: logistic regression on half of the labels, and on the intents' names.

    It gives the other half and the other rows, with recorded scores.
    """
    half, calibrating = np.array_split(labelled, 2)
    training = [*half, *({"question": intent.replace("_", " "), "answer": intent} for intent in intents())]
    fitted = LogisticRegression(C=1000, max_iter=500).fit(model.matrix(training), [row["answer"] for row in training])

    def scored(rows):
        probs = fitted.predict_proba(model.matrix(rows)).tolist()
        return [{"probs": own, "answer": row["answer"]} for own, row in zip(probs, rows, strict=True)]

    return scored(calibrating), scored(others)


def outcome(confidences, wrong, threshold):
    """The share that is automated, whether the gate is shut, and whether more than alpha of its answers are wrong."""
    answered = confidences > threshold
    return answered.mean(), not answered.any(), wrong[answered].sum() > ALPHA * answered.sum()


def judged(gate, rows):
    """The gate's confidence in each row, and whether its best answer is wrong."""
    predictions = gate.predict_many(rows)
    wrong = [each.candidates[0] != row["answer"] for each, row in zip(predictions, rows, strict=True)]
    return np.array([each.confidence for each in predictions]), np.array(wrong)


def with_other_pools(gate, confidences, wrong, labels, rng):
    """The mean outcome of the same model, pool size and start, over pools that are drawn from the new rows."""
    outcomes = []
    for _ in range(POOLS):
        pool = rng.choice(len(wrong), len(gate.rule.wrong))
        pool = pool[np.argsort(-confidences[pool])]
        labelled = np.arange(len(pool)) < labels
        again = replace(gate.rule, confidences=confidences[pool], wrong=wrong[pool] | ~labelled, labelled=labelled)
        outcomes.append(outcome(confidences, wrong, again.walks[0].threshold))
    return np.mean(outcomes, axis=0)


def gate_on_halves(model, budget, seed):
    traffic, new = divided(seed)
    calibrating, scored_new = own_classifier(model, traffic[:budget], new)
    gate = llmconf.Escalation(llmconf.MultipleChoice(choices=intents())).calibrate(calibrating, ALPHA, DELTA)
    return [*outcome(*judged(gate, scored_new), gate.rule.walks[0].threshold), budget]


def one_gate(model, budget, seed):
    traffic, new = divided(seed)
    asked = []

    def ask(row):
        asked.append(row["id"])
        return traffic[row["id"]]["answer"]

    task = llmconf.Escalation(llmconf.MultipleChoice(model, choices=intents()))
    unlabelled = [{"id": at, "question": row["question"]} for at, row in enumerate(traffic)]
    gate = task.calibrate_from(unlabelled, ask, budget=budget, alpha=ALPHA, delta=DELTA, seed=seed)
    threshold, on_new = gate.rule.walks[0].threshold, judged(gate, new)
    for_the_pool = budget - len(gate.provenance.tuning_hashes)
    return {
        "random halves, own classifier": gate_on_halves(model, budget, seed),
        "calibrate_from": [*outcome(*on_new, threshold), len(asked)],
        f"the same models, {POOLS} pools each": [*with_other_pools(gate, *on_new, for_the_pool, RNG(seed)), budget],
        "calibrate_from, on the test file": [*outcome(*judged(gate, rows_of("test")), threshold), len(asked)],
    }


def gates(model, runs):
    for budget, count in ((500, runs), (1000, max(runs // 3, 1))):
        results, table = [one_gate(model, budget, seed) for seed in range(count)], []
        for name in results[0]:
            values = np.array([each[name] for each in results], dtype=float)
            automated, shut, violations, labels = values.mean(axis=0)
            error = values[:, 0].std() / np.sqrt(count)
            table.append(
                [name, f"{automated:.1%}", f"{error:.1%}", f"{shut:.1%}", f"{violations:.1%}", f"{labels:.0f}"]
            )
        header = ["", "automated", "standard error", "shut", "violations", "labels"]
        report(f"Gates from {budget:,} labels, alpha {ALPHA}, delta {DELTA}, {count} runs", header, table)


def sets(model, runs):
    results = {}
    for seed in range(runs):
        traffic, new = divided(seed)
        labelled, new = traffic[:500], new[:1000]
        calibrating, scored_new = own_classifier(model, labelled, new)
        recorded = llmconf.MultipleChoice(choices=intents())
        alone = llmconf.MultipleChoice(model, choices=intents())
        helped = llmconf.MultipleChoice(model, choices=intents(), unlabelled=texts_of(traffic))
        found = {
            "random halves, own classifier": recorded.calibrate(calibrating, tune=False).evaluate(scored_new),
            "full conformal": alone.calibrate(labelled).evaluate(new),
            "full conformal, with unlabelled rows": helped.calibrate(labelled).evaluate(new),
        }
        for name, each in found.items():
            results.setdefault(name, []).append((each.mean_size, each.coverage))
    means = {name: np.mean(values, axis=0) for name, values in results.items()}
    table = [[name, f"{size:.2f}", f"{coverage:.1%}"] for name, (size, coverage) in means.items()]
    report(f"Sets from 500 random labels, alpha 0.1, {runs} runs", ["", "mean size", "coverage"], table)


def speed():
    """Each model is loaded and warm, and no cache holds a row that is timed."""
    traffic, new = divided(0)
    model = llmconf.backend(EMBEDDER, cache=False)
    task = llmconf.MultipleChoice(model, choices=intents())
    by_text = llmconf.MultipleChoice(f"hf:{MODEL}", choices=intents(), readouts=["text"], cache=False)
    works = {
        "SmolLM2-135M, text read-out": (by_text.calibrate(traffic[:1], 0.5), 10),
        "embeddings, full conformal sets": (task.calibrate(traffic[:500]), 1000),
        "embeddings, gate": (llmconf.Escalation(task).calibrate(traffic[:500]), 1000),
    }
    rates = {name: rows / timed(each.predict_many, texts_of(new[:rows]))[0] for name, (each, rows) in works.items()}
    table = [[name, f"{rate:,.1f}", f"{rate / min(rates.values()):,.0f}x"] for name, rate in rates.items()]
    report("Predicting among 77 intents", ["", "rows a second", "ratio"], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["gates", "sets", "speed"])
    parser.add_argument("--runs", type=int, default=15)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", llmconf.LlmconfWarning)  # of gates that stay shut, which are counted
    model = Remembered()
    if "gates" in arguments.parts:
        gates(model, arguments.runs)
    if "sets" in arguments.parts:
        sets(model, arguments.runs)
    if "speed" in arguments.parts:
        speed()


if __name__ == "__main__":
    main()
