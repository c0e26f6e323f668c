"""Option logits of 16 models, from Ye et al. 2024 (arXiv 2401.12794)."""

import numpy as np
import pandas as pd
import pytest

from llmconf import core
from tests.support import softmax


@pytest.mark.parametrize("task", ["mmlu_10k", "halu_dialogue"])
def test_the_published_lac_figures_are_reproduced(public_data, task):
    reference = pd.read_csv(public_data / "uncertainty_bench/reference.csv").query("task == @task").set_index("model")
    logits = pd.read_parquet(public_data / f"uncertainty_bench/{task}_logits.parquet")
    figures = []
    for (model, _), rows in logits.groupby(["model", "prompt"]):
        probs, truths = softmax(rows.filter(like="logit_").to_numpy(float)), rows.answer.to_numpy()
        labelled, test = (rows.split == "cal").to_numpy(), (rows.split == "test").to_numpy()
        n = labelled.sum()
        # Their quantile sits one rank above the exact one, and they pad an empty set with the top option.
        alpha = 1 - (core.rank(n, 0.1) + 0.5) / (n + 1)
        sets = core.calibrate_classifier(probs[labelled], truths[labelled], alpha).predict(probs[test])
        sets[np.arange(len(sets)), probs[test].argmax(axis=1)] = True
        figures.append((model, 100 * sets[np.arange(len(sets)), truths[test]].mean(), sets.sum(axis=1).mean()))
    found = pd.DataFrame(figures, columns=["model", "lac_coverage", "lac_set_size"]).groupby("model").mean()
    assert len(found) == 16
    assert found.lac_set_size.to_dict() == pytest.approx(reference.lac_set_size.to_dict(), abs=1e-3)
    assert found.lac_coverage.to_dict() == pytest.approx(reference.lac_coverage.to_dict(), abs=0.02)
