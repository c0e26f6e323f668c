"""How much is automated under one bound: simulated, by a cascade, and on Banking77. And what a decision costs."""

import csv
import timeit
import warnings

import numpy as np
import pandas as pd
from common import public, report
from label_sets import GivenProbabilities
from mapie.classification import SplitConformalClassifier
from mapie.risk_control import BinaryClassificationController
from scipy.special import softmax

import llmconf
from llmconf import core

ALPHA = DELTA = 0.1
# The confidence, and the chance of being right, at each quantile u of the confidences.
U = (np.arange(20_000) + 0.5) / 20_000
BETA = U ** (1 / 5)
DESIGNS = {
    "Beta(5, 1), calibrated": (BETA, BETA),
    "overconfident": (BETA, BETA**2),
    "tied, in tenths": (BETA.round(1), BETA),
    "reversed": (BETA, BETA[::-1]),
    "not monotone": (BETA, 0.9 + 0.06 * np.sin(25 * U)),
    "just over alpha throughout": (BETA, np.full(len(U), 0.899)),
}


def with_llmconf(confidences, correct, population, seed):
    return population > core.confidence_threshold(confidences, correct, ALPHA, DELTA, seed)


def with_mapie(confidences, correct, population, seed):
    peer = BinaryClassificationController(lambda c: np.column_stack([1 - c, c]), "precision", 1 - ALPHA, 1 - DELTA)
    threshold = peer.calibrate(confidences, correct.astype(int)).best_predict_param
    return population >= (np.inf if threshold is None else threshold)


def simulate(method, confidences, chances, n, trials):
    rng, shares, violations = np.random.default_rng(0), [], []
    for seed in range(trials):
        drawn = rng.integers(len(U), size=n)
        spread = confidences[drawn] + (len(np.unique(confidences[:50])) == 50) * 1e-9 * rng.random(n)
        answered = method(spread, rng.random(n) < chances[drawn], confidences, seed)
        shares.append(answered.mean())
        violations.append(answered.any() and 1 - chances[answered].mean() > ALPHA)
    return f"{np.mean(shares):.1%} ({np.mean(violations):.1%})"


def simulated():
    sizes = (200, 500, 2000)
    table = [["MAPIE, calibrated", *(simulate(with_mapie, BETA, BETA, n, 400) for n in sizes)]]
    table += [[name, *(simulate(with_llmconf, *design, n, 4000) for n in sizes)] for name, design in DESIGNS.items()]
    report("Automated (and violations), alpha = delta = 0.1", ["confidence", *(f"{n:,} labels" for n in sizes)], table)


def over_halves(rows, task, alpha, halves):
    results = []
    for seed in range(halves):
        order = np.random.default_rng(seed).permutation(len(rows))
        labelled, new = ([rows[at] for at in part] for part in np.array_split(order, 2))
        figures = task.calibrate(labelled, alpha, seed=seed).evaluate(new)
        results.append([figures.automated, figures.error_among_automated or 0, figures.mean_cost or 0])
    automated, error, cost = np.mean(results, axis=0)
    return [f"{automated:.1%}", f"{error:.1%}", f"{cost:.1f}" if cost else "-"]


def cascade():
    data = pd.read_parquet(public("uncertainty_bench/mmlu_10k_logits.parquet")).query(
        "prompt == 'base' and split != 'demo'"
    )
    names = ["Mistral-7B", "Qwen-72B"]
    parts = [data[data.model == name].sort_values("id") for name in names]
    logits = zip(*(part[[f"logit_{letter}" for letter in "ABCD"]].to_numpy().tolist() for part in parts), strict=True)
    rows = [
        {"id": at, "logits": dict(zip(names, own, strict=True)), "answer": answer, "answer_format": "index0"}
        for at, (own, answer) in enumerate(zip(logits, parts[0].answer.tolist(), strict=True))
    ]
    tasks = {f"{name} alone": llmconf.Escalation(name) for name in names}
    tasks["both, a person at 216 (the default)"] = llmconf.Escalation(names, costs=[7, 72])
    tasks |= {f"both, a person at {cost}": llmconf.Escalation(names, costs=[7, 72, cost]) for cost in (100, 250, 500)}
    table = [[name, *over_halves(rows, task, 0.15, 30)] for name, task in tasks.items()]
    report("MMLU, costs 7 and 72, alpha 0.15, 30 halves", ["tiers", "automated", "wrong", "mean cost"], table)


def banking():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    train, test = (
        list(csv.DictReader(public(f"banking77/{part}.csv").open(encoding="utf-8"))) for part in ("train", "test")
    )
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2), LogisticRegression(C=30))
    model.fit([row["text"] for row in train], [row["intent"] for row in train])
    probs = model.predict_proba([row["text"] for row in test]).tolist()
    rows = [
        {"question": row["text"], "probs": own, "answer": row["intent"]} for row, own in zip(test, probs, strict=True)
    ]
    task = llmconf.Escalation(llmconf.MultipleChoice(choices=model.classes_.tolist()))
    table = [["TF-IDF and logistic regression", *over_halves(rows, task, 0.05, 30)[:2]]]
    report("Banking77's test set, alpha 0.05, 30 halves", ["model", "automated", "wrong"], table)


def latency():
    rng = np.random.default_rng(0)
    probs = softmax(3 * rng.normal(size=(2000, 4)), axis=1)
    y = rng.multinomial(1, probs).argmax(axis=1)
    peer = SplitConformalClassifier(GivenProbabilities().fit(probs, y), 0.9).conformalize(probs, y)
    by_probs = [{"probs": row, "answer": "ABCD"[truth]} for row, truth in zip(probs.tolist(), y, strict=True)]
    by_confidence = [{"confidence": max(row), "correct": np.argmax(row) == t} for row, t in zip(probs, y, strict=True)]
    gate, sets = llmconf.Escalation().calibrate(by_confidence), llmconf.MultipleChoice().calibrate(by_probs)
    gated, singleton = (llmconf.Router(task, lambda decision: "asked") for task in (gate, sets))
    calls = {
        "MAPIE, predict_set": lambda: peer.predict_set(probs[:1]),
        "gate on a confidence, answered": lambda: gated.route(confidence=0.99, prediction="a"),
        "gate on a confidence, escalated": lambda: gated.route(confidence=0.3, prediction="a"),
        "predict on probs": lambda: sets.predict(probs=[0.9, 0.05, 0.03, 0.02]),
        "singleton routing on probs": lambda: singleton.route(probs=[0.9, 0.05, 0.03, 0.02]),
    }
    times = np.min([[timeit.timeit(call, number=500) / 500 for call in calls.values()] for _ in range(15)], axis=0)
    table = [[name, f"{time * 1e6:.1f}", f"{time / times[0]:.3f}"] for name, time in zip(calls, times, strict=True)]
    report("One row, best of 15", ["call", "microseconds", "share of MAPIE's"], table)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    latency()
    cascade()
    banking()
    simulated()
