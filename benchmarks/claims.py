"""Claim filtering: retention on recorded and simulated scores, and real entailment against a pair-by-pair pipeline."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import public_rows, report, timed

import llmconf
from llmconf.backends.specs import NLI_MODEL

PROMISES = {
    "no false claim": {},
    "at most one": {"max_false": 1},
    "false share": {"promise": "false_share"},
}


def leave_one_out(rows, seed, **settings):
    for at, row in enumerate(rows):
        prediction = llmconf.ClaimFilter().calibrate(rows[:at] + rows[at + 1 :], seed=seed, **settings).predict_row(row)
        labels = [
            claim["label"] for claim, verdict in zip(row["claims"], prediction.claims, strict=True) if verdict.kept
        ]
        yield all(labels), prediction.retention


def recorded():
    table = []
    for name in ("nq", "factscore"):
        rows = public_rows(f"conformal_factuality/{name}.jsonl")
        means = np.mean([result for seed in range(100) for result in leave_one_out(rows, seed)], axis=0)
        table.append([name, *(f"{mean:.3f}" for mean in means)])
    report("conformal_factuality, leave-one-out, alpha 0.1, 100 seeds", ["set", "coverage", "retention"], table)


def three_scorers(rng, n):
    rows = []
    for count, rate in zip(rng.integers(3, 21, n), rng.beta(1, 5, n), strict=True):
        labels = rng.random(count) >= rate
        scores = rng.normal(size=(count, 3)) + labels[:, None] * [1.5, 1.2, 0.8]
        named = (dict(zip("abc", own, strict=True)) for own in scores.tolist())
        rows.append(
            {"claims": [{"label": label, "scores": own} for label, own in zip(labels.tolist(), named, strict=True)]}
        )
    return rows


def compare(title, splits, variants):
    figures = {name: [] for name in variants}
    for seed, (labelled, new) in enumerate(splits):
        for name, (scorers, promise) in variants.items():
            result = llmconf.ClaimFilter(scorers=scorers).calibrate(labelled, seed=seed, **promise).evaluate(new)
            figures[name].append([result.coverage, result.retention, result.empty_rate])
    table = [[name, *(f"{mean:.3f}" for mean in np.mean(own, axis=0))] for name, own in figures.items()]
    report(title, ["rule", "coverage", "retention", "empty"], table)


def simulated():
    rng = np.random.default_rng(0)
    splits = ((three_scorers(rng, 1000), three_scorers(rng, 1000)) for _ in range(50))
    variants = {"best single scorer": (["a"], {})} | {name: (None, promise) for name, promise in PROMISES.items()}
    compare("Three simulated scorers, 1,000 responses, alpha 0.1, 50 draws", splits, variants)


def entailment():
    from transformers import pipeline

    rows = public_rows("factcheck_gpt/responses.jsonl")
    with tempfile.TemporaryDirectory() as folder:
        task = llmconf.ClaimFilter(cache=Path(folder) / "calls.sqlite")
        task.score([{"response": "It loads.", "context": "The model loads."}])
        peer = pipeline("text-classification", NLI_MODEL, top_k=None, device="cpu")

        def pair_by_pair(part):
            def chance(passage, claim):
                scores = peer({"text": passage, "text_pair": claim})
                return next(score["score"] for score in scores if score["label"] == "entailment")

            return [max(chance(e, claim["text"]) for e in claim["evidence"]) for row in part for claim in row["claims"]]

        times, records, theirs = np.zeros(2), [], []
        for part in (rows[at::4] for at in range(4)):  # in turns, so that a busy moment costs both alike
            (slow, scores), (fast, scored) = timed(pair_by_pair, part), timed(task.score, part, None)
            times, theirs, records = times + np.array([slow, fast]), theirs + scores, records + scored
    ours = [claim["scores"]["entailment"] for row in records for claim in row["claims"]]
    figures = [
        f"{times[0]:.0f}",
        f"{times[1]:.0f}",
        f"{times[0] / times[1]:.2f}x",
        f"{np.isclose(ours, theirs, atol=1e-4).mean():.1%}",
    ]
    header = ["work", "pipeline s", "llmconf s", "ratio", "claims scored alike"]
    report("Entailment on factcheck_gpt", header, [[f"{5 * len(ours):,} pairs", *figures]])
    orders = (np.random.default_rng(seed).permutation(len(records)) for seed in range(200))
    splits = (([records[at] for at in order[:70]], [records[at] for at in order[70:]]) for order in orders)
    variants = {name: (None, promise) for name, promise in PROMISES.items()}
    compare("factcheck_gpt, 70 responses calibrate and 24 test, alpha 0.1, 200 splits", splits, variants)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* claims have no label")
    recorded()
    simulated()
    entailment()
