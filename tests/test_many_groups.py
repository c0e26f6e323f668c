"""Hundreds of groups give one short message, which counts them and names a few."""

import warnings

import numpy as np
import pytest

import llmconf
from llmconf import core
from tests.extraction.simulated import documents
from tests.support import claimed, classified, rated, recorded_rows, sampled

GROUPS = 150
TASKS = {
    "choice": (llmconf.MultipleChoice, lambda rng, n: recorded_rows(*classified(rng, n))),
    "gate": (llmconf.Escalation, rated),
    "regression": (llmconf.Regression, lambda rng, n: [{"prediction": 0, "y": y} for y in rng.normal(size=n)]),
    "claims": (llmconf.ClaimFilter, claimed),
    "sampling": (llmconf.Sampling, lambda rng, n: sampled(rng, n, 3)),
    "extraction": (llmconf.Extraction, documents),
}


@pytest.mark.parametrize("name", TASKS)
def test_the_warnings_the_guarantee_and_the_table_stay_short(name):
    task, make_rows = TASKS[name]
    rng = np.random.default_rng(0)
    rows = [row | {"group": f"shop {at % GROUPS}"} for at, row in enumerate(make_rows(rng, 2 * GROUPS))]
    new = [row | {"group": f"shop {2 * at}"} for at, row in enumerate(make_rows(rng, GROUPS))]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        calibrated = task().calibrate(rows, 0.2, group_by="group")
        evaluation = calibrated.evaluate(new, by="group")
    messages = [str(each.message) for each in caught]
    assert len(messages) <= 5 and sum(" more)" in message for message in messages) >= 2
    assert max(map(len, messages)) < 500 and len(calibrated.guarantee) < 1200
    assert f"(the 20 worst of {GROUPS})" in repr(evaluation) and len(repr(evaluation).splitlines()) < 35
    assert len(evaluation.to_dict()["slices"]) == GROUPS


def test_a_table_of_many_slices_starts_with_the_one_that_is_most_surely_bad():
    calibrated = llmconf.Regression().calibrate([{"prediction": 0, "y": y} for y in range(20)])
    rows = [{"prediction": 0, "y": 99 * (at % 2), "shop": at} for at in range(GROUPS)]
    rows += [{"prediction": 0, "y": 99 * (at > 0), "shop": "large"} for at in range(30)]
    assert calibrated.evaluate(rows, by="shop").table()[1][1][0] == "large"


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_each_group_of_a_batch_gets_its_own_distribution():
    rng = np.random.default_rng(0)
    y, groups = rng.normal(size=200), rng.integers(5, size=200)
    system = core.calibrate_predictive_system(0 * y, y, groups=groups)
    quantiles = system.quantiles([0, 0, 0, 0], [0.5], [3, 9, 1, 3])[:, 0]
    alone = {g: core.calibrate_predictive_system(0 * y[groups == g], y[groups == g]) for g in (1, 3)}
    assert quantiles.tolist() == [alone[g].quantiles([0], [0.5]).item() if g in alone else np.inf for g in (3, 9, 1, 3)]
    assert system.predict([0], [1], alpha=0.5).width < system.predict([0], [1], alpha=0.2).width
