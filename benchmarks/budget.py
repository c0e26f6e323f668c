"""What a budget of labels buys on MMLU: labelling from the top, tuning, a plan's forecast, and a dearer model.

The option logits are those of Ye et al. 2024 (`uncertainty_bench`). Its 10,000 questions are the population: traffic is
drawn from them with replacement, and a gate's automation and error are worked out on all of them.

python benchmarks/budget.py [from_the_top] [tuning] [forecasts] [dearer_model]
"""

import sys
import warnings
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import public, report
from scipy.special import softmax

from llmconf import Escalation, core

DELTA = 0.1
MODELS = ["Qwen-72B", "Llama-2-70B", "Qwen-14B", "Mistral-7B", "Qwen-7B"]
PROMPTS = ["base", "shared", "task"]


@cache
def recorded():
    return pd.read_parquet(public("uncertainty_bench/mmlu_10k_logits.parquet")).query("split != 'demo'")


@cache
def logits(model, prompt="base"):
    part = recorded().query("model == @model and prompt == @prompt").sort_values("id")
    return part[[f"logit_{letter}" for letter in "ABCD"]].to_numpy(float), part.answer.to_numpy()


def confidences_and_verdicts(model):
    scores, truths = logits(model)
    return softmax(scores, axis=1).max(axis=1), scores.argmax(axis=1) == truths


def on_all(confidences, correct, threshold, alpha):
    """The share that is automated, whether that is none, and whether its error is above alpha."""
    answered = confidences > threshold
    return answered.mean(), not answered.any(), answered.any() and 1 - correct[answered].mean() > alpha


def at_random(model, labels, alpha, runs=1000):
    confidences, correct = confidences_and_verdicts(model)
    samples = np.random.default_rng(0).integers(len(correct), size=(runs, labels))
    thresholds = (core.confidence_threshold(confidences[rows], correct[rows], alpha, DELTA) for rows in samples)
    return np.mean([on_all(confidences, correct, threshold, alpha) for threshold in thresholds], axis=0)


@cache
def with_a_budget(model, budget, alpha, runs=30):
    """As `at_random` gives, and the labels that were asked for."""
    confidences, correct = confidences_and_verdicts(model)
    results = []
    for seed in range(runs):
        drawn = np.random.default_rng(seed).integers(len(correct), size=4 * budget + 200).tolist()
        traffic = [{"id": at, "confidence": float(confidences[at])} for at in drawn]
        gate = Escalation().calibrate_from(traffic, lambda row: correct[row["id"]], budget, alpha, DELTA, seed=seed)
        results.append([*on_all(confidences, correct, gate.threshold, alpha), gate.labels_used])
    return np.mean(results, axis=0)


def from_the_top():
    table = []
    for labels in (500, 1000):
        rows = [[*at_random(model, labels, 0.1), *with_a_budget(model, labels * 6 // 10, 0.1)] for model in MODELS]
        for name, row in zip([*MODELS, "mean"], [*rows, np.mean(rows, axis=0)], strict=True):
            shares = [f"{share:.1%}" for share in row[:-1]]
            table.append([name, f"{labels:,}", *shares[:3], f"{row[-1]:.0f}", *shares[3:]])
    figures = ["automated", "shut", "violations"]
    header = ["model", "random labels", *figures, "labels from the top", *figures]
    report("MMLU at alpha 0.1: a random sample, and a budget of 60% of it", header, table)


def forecasts():
    table = []
    for model in MODELS:
        confidences, correct = confidences_and_verdicts(model)
        traffic = [{"confidence": confidence} for confidence in confidences[::10].tolist()]
        plans = []
        for rows in np.random.default_rng(0).integers(len(correct), size=(10, 100)).tolist():
            pilot = [{"confidence": confidences[at], "correct": correct[at]} for at in rows]
            expected = Escalation().plan(traffic, 300, 0.1, DELTA, pilot=pilot).budgets[0].from_the_top
            plans.append([expected.automation, expected.chance_of_none])
        shares = [*np.mean(plans, axis=0), *with_a_budget(model, 300, 0.1)[:2]]
        table.append([model, *(f"{share:.0%}" for share in shares)])
    header = ["model", "forecast: automated", "chance of none", "found: automated", "shut"]
    report("MMLU at alpha 0.1: plans for 300 labels from pilots of 100", header, table)


def automated_by_three_prompts(model, labels, seed):
    truths = logits(model)[1]

    def rows(drawn):
        scores = [{prompt: logits(model, prompt)[0][at].tolist() for prompt in PROMPTS} for at in drawn]
        return [{"logits": own, "answer": "ABCD"[truths[at]]} for own, at in zip(scores, drawn, strict=True)]

    random = np.random.default_rng(seed)
    gate = Escalation().calibrate(rows(random.integers(len(truths), size=labels)), 0.1, DELTA, seed=seed)
    return np.mean([not each.escalate for each in gate.predict_many(rows(random.integers(len(truths), size=500)))])


def tuning():
    table = []
    for labels in (500, 1000, 2000):
        cells = []
        for from_labels in (0, np.inf):
            with patch("llmconf.tasks.escalation.tuning._LABELS_TO_BEAT_THE_MEAN", from_labels):
                shares = [automated_by_three_prompts(model, labels, seed) for model in MODELS for seed in range(10)]
            cells += [f"{np.mean(shares):.1%}", f"{np.mean(np.equal(shares, 0)):.0%}"]
        table.append([f"{labels:,}", *cells])
    header = ["labels", "tuned on 30%: automated", "shut", "mean of the prompts: automated", "shut"]
    report("MMLU at alpha 0.1, three prompts, five models", header, table)


def with_llmconf(cheap, dear, alpha, budget, seed):
    """Which rows get the dear model's answer: those that it labelled, and those that are escalated."""
    pairs = enumerate(zip(cheap.tolist(), dear.tolist(), strict=True))
    traffic = [{"id": at, "logits": {"cheap": small, "dear": large}} for at, (small, large) in pairs]
    gate = Escalation("cheap").calibrate_from(traffic, "dear", budget, alpha, DELTA, bound="final", seed=seed)
    is_dear = np.array([each.escalate for each in gate.predict_many(traffic)])
    is_dear[[row["id"] for row in gate.labelled if row["drawn"] in ("chosen", "top")]] = True
    return is_dear


def with_bargain(cheap, dear, alpha, seed):
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    probs = softmax(cheap, axis=1)

    class Cheap(Proxy):
        def proxy_func(self, at):
            return probs[at].argmax(), probs[at].max()

    class Dear(Oracle):
        def oracle_func(self, at, answer):
            return dear[at].argmax() == answer, dear[at].argmax()

    peer = BARGAIN_A(Cheap(verbose=False), Dear(verbose=False), 1 - alpha, DELTA, verbose=False, seed=seed)
    return np.array(peer.process(list(range(len(cheap))), return_oracle_usage=True)[1])


def dearer_model(runs=10):
    cheap, dear = logits("Mistral-7B")[0], logits("Qwen-72B")[0]
    differs = cheap.argmax(axis=1) != dear.argmax(axis=1)
    table = []
    for alpha in (0.05, 0.1):
        methods = {"bargain": lambda seed, alpha=alpha: with_bargain(cheap, dear, alpha, seed)}
        methods["llmconf, budget 300"] = lambda seed, alpha=alpha: with_llmconf(cheap, dear, alpha, 300, seed)
        for name, method in methods.items():
            saved = ~np.array([method(seed) for seed in range(runs)])
            equal = 1 - (saved & differs).mean(axis=1)
            table.append(
                [name, f"{alpha:g}", f"{saved.mean():.1%}", f"{equal.mean():.1%}", f"{(equal < 1 - alpha).sum()}"]
            )
    header = ["method", "alpha", "dear calls saved", "final answers equal", f"violations in {runs}"]
    report("Mistral-7B standing in for Qwen-72B on 10,000 questions; labels count as dear calls", header, table)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (from_the_top, forecasts, tuning, dearer_model):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
