"""Mean set size at alpha 0.1: the default against plain LAC, on ARC-Easy and on uncertainty_bench."""

import argparse
import random

import numpy as np
import pandas as pd
from common import MODEL, public, report
from scipy.special import softmax

from llmconf import MultipleChoice, core


def figures(labelled, test, **method):
    result = MultipleChoice().calibrate(labelled, 0.1, **method).evaluate(test)
    return result.mean_size, result.coverage


def cells(results):
    size, coverage = np.mean(results, axis=0)
    return [f"{size:.3f}", f"{coverage:.3f}"]


def arc_easy(model, splits):
    """The first run scores every question, and later ones find them in the cache."""
    records = MultipleChoice(f"hf:{model}").score(public("arc_easy/test.jsonl"))
    results = {}
    for seed in range(splits):
        rows = random.Random(seed).sample(records, len(records))
        labelled, test = rows[:500], rows[500:]
        for readout in ("letter", "rotated", "text"):
            bare = [{"logits": row["logits"][readout], "answer": row["answer"]} for row in rows]
            results.setdefault(f"LAC on {readout}", []).append(figures(bare[:500], bare[500:], tune=False))
        results.setdefault("tune=False", []).append(figures(labelled, test, tune=False))
        results.setdefault("default", []).append(figures(labelled, test))
    table = [[name, *cells(found)] for name, found in results.items()]
    report(f"ARC-Easy, {model}, 500 labelled rows, mean of {splits} splits", ["", "size", "coverage"], table)


def uncertainty_bench(task):
    results = {}
    for _, table in pd.read_parquet(public(f"uncertainty_bench/{task}_logits.parquet")).groupby("model"):
        prompts = {name: rows.sort_values("id") for name, rows in table.groupby("prompt")}
        split, answers = prompts["base"].split.to_numpy(), prompts["base"].answer.to_numpy()
        for options, width in (("A-F", 6), ("A-D", 4)):
            logits = {name: rows.filter(like="logit_").to_numpy(float)[:, :width] for name, rows in prompts.items()}
            single = [plain_lac(values, answers, split) for values in logits.values()]
            results.setdefault(f"LAC, mean over prompts, {options}", []).append(np.mean(single, axis=0))
            results.setdefault(f"LAC, best prompt in hindsight, {options}", []).append(min(single))
            rows = [
                {"logits": {name: values[at].tolist() for name, values in logits.items()}, "answer": "ABCD"[answer]}
                for at, answer in enumerate(answers)
            ]
            labelled, test = ([rows[at] for at in np.flatnonzero(split == part)] for part in ("cal", "test"))
            results.setdefault(f"default, {options}", []).append(figures(labelled, test))
    table = [[name, *cells(found)] for name, found in results.items()]
    report(f"uncertainty_bench {task}, mean of 16 models", ["", "size", "coverage"], table)


def plain_lac(logits, answers, split):
    probs, labelled, test = softmax(logits, axis=1), split == "cal", split == "test"
    sets = core.calibrate_classifier(probs[labelled], answers[labelled], 0.1).predict(probs[test])
    return sets.sum(axis=1).mean(), sets[np.arange(len(sets)), answers[test]].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--splits", type=int, default=50)
    arguments = parser.parse_args()
    arc_easy(arguments.model, arguments.splits)
    for task in ("mmlu_10k", "halu_dialogue"):
        uncertainty_bench(task)


if __name__ == "__main__":
    main()
