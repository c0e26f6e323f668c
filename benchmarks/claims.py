"""Claim filtering: retention and speed on RAG answers, and retention on recorded and simulated scores.

Name the parts to run, as in `python benchmarks/claims.py ragtruth speed`. The default is all. On its first run,
`ragtruth` has the entailment model read 13,000 claims, which takes a CPU core about a quarter of an hour.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pyarrow.parquet
from common import public, public_rows, report, timed

import llmconf
from llmconf.backends.specs import NLI_MODEL, entailment_model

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
    """`variants` has, by name, the scorers and the keywords of `calibrate`."""
    figures = {name: [] for name in variants}
    used = {name: Counter() for name in variants}
    for seed, (labelled, new) in enumerate(splits):
        for name, (scorers, keywords) in variants.items():
            claim_filter = llmconf.ClaimFilter(scorers=scorers).calibrate(labelled, seed=seed, **keywords)
            result = claim_filter.evaluate(new)
            figures[name].append([result.coverage, result.retention, result.empty_rate])
            used[name].update(claim_filter.scorers)
    table = [
        [name, *(f"{mean:.3f}" for mean in np.mean(own, axis=0)), ", ".join(f"{k} {n}" for k, n in used[name].items())]
        for name, own in figures.items()
    ]
    report(title, ["rule", "coverage", "retention", "empty", "splits that use each scorer"], table)


def simulated():
    rng = np.random.default_rng(0)
    splits = ((three_scorers(rng, 1000), three_scorers(rng, 1000)) for _ in range(50))
    variants = {"best single scorer": (["a"], {}), "by threshold": (None, {"rule": "threshold"})}
    variants |= {name: (None, promise) for name, promise in PROMISES.items()}
    compare("Three simulated scorers, 1,000 responses, alpha 0.1, 50 draws", splits, variants)


def ragtruth_rows(task):
    columns = ["source_id", "question", "context", "response", "claims"]
    table = pyarrow.parquet.read_table(public("ragtruth/responses.parquet"), filters=[("task", "=", task)])
    return table.select(columns).to_pylist()


def splits_by_source(rows, count):
    """Label the responses to 60% of the sources, and test on the others."""
    sources = sorted({row["source_id"] for row in rows})
    for seed in range(count):
        chosen = set(np.random.default_rng(seed).permutation(sources)[: round(0.6 * len(sources))].tolist())
        yield (
            [row for row in rows if row["source_id"] in chosen],
            [row for row in rows if row["source_id"] not in chosen],
        )


def ragtruth():
    variants = {
        "default": (None, {}),
        "grounding and entailment": (["grounding", "entailment"], {}),
        "grounding": (["grounding"], {}),
        "grounding, by threshold": (["grounding"], {"rule": "threshold"}),
    }
    for task in ("qa", "data2txt"):
        compare(f"RAGTruth {task}, alpha 0.1, 20 splits by source", splits_by_source(ragtruth_rows(task), 20), variants)


def speed():
    """The peer is the default of llmconf 0.1: the entailment model on each claim and the whole context."""
    labelled, new = next(splits_by_source(ragtruth_rows("qa"), 1))
    few = new[::14]
    nli = entailment_model(NLI_MODEL, window=128, cache=False)
    nli.loglikelihoods(["It loads."], [["The model loads."]])
    contexts = [row["context"] for row in few for _ in row["claims"]]
    claims = [[claim["text"]] for row in few for claim in row["claims"]]
    peer = len(few) / timed(nli.loglikelihoods, contexts, claims)[0]

    def rate(claim_filter, rows):
        return len(rows) / timed(lambda: [claim_filter.predict_row(row).text for row in rows])[0]

    rates = {
        "llmconf 0.1": peer,
        "default": rate(llmconf.ClaimFilter().calibrate(labelled), new),
        "grounding": rate(llmconf.ClaimFilter(scorers=["grounding"]).calibrate(labelled), new),
        "default with few labels": rate(llmconf.ClaimFilter(nli=nli).calibrate(labelled[:10]), few),
    }
    table = [[name, f"{own:,.1f}", f"{own / peer:,.1f}x"] for name, own in rates.items()]
    report("RAGTruth qa, one response at a time", ["scorers", "responses a second", "ratio"], table)


def factcheck():
    records = llmconf.ClaimFilter().score(public_rows("factcheck_gpt/responses.jsonl"))
    orders = (np.random.default_rng(seed).permutation(len(records)) for seed in range(200))
    splits = (([records[at] for at in order[:70]], [records[at] for at in order[70:]]) for order in orders)
    variants = {"default": (None, {})}
    compare("factcheck_gpt, 70 responses calibrate and 24 test, alpha 0.1, 200 splits", splits, variants)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* claims have no label")
    parts = {part.__name__: part for part in (recorded, simulated, ragtruth, speed, factcheck)}
    for name in sys.argv[1:] or parts:
        parts[name]()
