from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import llmconf
from llmconf import core
from llmconf.core.intervals.local_selection import _split
from llmconf.core.intervals.localisers import LocaliserName


def regional(rng, n, noise=0.3):
    """Each model is right on a third of the line."""
    x = rng.uniform(0, 3, n)
    return x, {f"model {j}": 1.0 * (x // 1 != j) for j in range(3)}, rng.normal(0, noise, n)


@pytest.mark.parametrize("localiser", get_args(LocaliserName))
def test_local_selection_is_much_narrower_than_the_best_model(localiser):
    rng, figures = np.random.default_rng(0), []
    for seed in range(25):
        (x, models, y), (new_x, new_models, new_y) = regional(rng, 1000), regional(rng, 500)
        rule = core.calibrate_local(x, models, y, localiser=localiser, seed=seed)
        local, single = (
            rule.predict(new_x, new_models),
            min(core.calibrate_regressor(p, y).threshold for p in models.values()),
        )
        figures.append([local.covers(new_y).mean(), local.width.mean() / (2 * single)])
    coverage, ratio = np.mean(figures, axis=0)
    assert coverage == pytest.approx(0.9, abs=0.012) and ratio < 0.45
    assert np.mean(local.chosen == np.char.add("model ", (new_x // 1).astype(int).astype(str))) > 0.9
    tables = rule.evaluate(new_x, new_models, new_y)
    assert [row.label for row in tables["by_candidate"].rows] == list(models) and tables["by_decile"].total.n == 500


@pytest.mark.parametrize(
    ("count", "n", "bandwidth", "trials"), [(50, 50, 0.07, 60), (3, 500, 3.5, 60), (50, 2000, 3.5, 4)]
)
def test_designs_on_which_choosing_by_leave_one_out_covers_as_little_as_70_percent(count, n, bandwidth, trials):
    rng, coverages = np.random.default_rng(0), []
    for seed in range(trials):
        waves = np.column_stack([rng.uniform(20, 60, count), rng.uniform(0, 2 * np.pi, count)])
        x, new_x, y, new_y = rng.random(n), rng.random(300), rng.normal(size=n), rng.normal(size=300)
        old, new = (
            {j: core.Candidate(0 * at, scale=np.exp(0.71 * np.sin(w * at + p))) for j, (w, p) in enumerate(waves)}
            for at in (x, new_x)
        )
        rule = core.calibrate_local(x, old, y, localiser="gaussian", bandwidth=bandwidth, seed=seed)
        coverages.append(rule.predict(new_x, new).covers(new_y).mean())
    assert np.mean(coverages) > 0.9 - 3 * np.std(coverages) / np.sqrt(trials) and np.mean(coverages) > 0.875


def test_the_candidate_that_covers_evenly_is_selected():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 3, 3000)
    candidates = {"constant": 0 * x, "scaled": core.Candidate(0 * x, scale=x)}
    selection = core.select_regressor(x, candidates, rng.normal(0, x))
    constant = selection.unevenness["constant"]
    assert selection.chosen == "scaled" and constant.cvi == pytest.approx(constant.under + constant.over)
    assert constant.cvi > 2 * selection.unevenness["scaled"].cvi and len(selection.rule.sides[0].scores) == 1500


def one_model_is_best(rng, n):
    x = rng.uniform(size=(n, 3))
    return x, {name: rng.normal(0, error, n) for name, error in (("fair", 0.7), ("good", 0.4))}, rng.normal(size=n)


def test_one_model_is_taken_everywhere_if_choosing_by_place_gains_nothing():
    rng = np.random.default_rng(0)
    rules = [core.calibrate_local(*one_model_is_best(rng, 2000), seed=seed) for seed in range(10)]
    assert [rule.single_candidate for rule in rules].count("good") >= 9
    rule = next(rule for rule in rules if rule.single_candidate == "good")
    assert set(rule.predict(*one_model_is_best(rng, 50)[:2]).chosen) == {"good"}
    assert rule.to_dict()["rule"]["localiser"]["points"] == [] and rule.to_dict()["format_version"] == 2


@pytest.mark.parametrize("design", [regional, one_model_is_best])
def test_the_rows_that_set_the_threshold_have_no_part_in_the_choice(design):
    x, models, y = design(np.random.default_rng(0), 400)
    _, second = _split(len(y), 0.1, None, seed=0)
    other = y.copy()
    other[second] = next(iter(models.values()))[second]  # by these rows, the first model is perfect
    before, after = (core.calibrate_local(x, models, each).to_dict()["rule"] for each in (y, other))
    assert before.pop("threshold") != after.pop("threshold") and before == after


def test_a_stored_choice_of_one_model():
    rule = llmconf.load(Path(__file__).parents[1] / "formats/v2/single_selection.json")
    result = rule.predict([1], {"far": [3], "near": [0]})
    assert (rule.single_candidate, result.upper[0]) == ("near", pytest.approx(1.27))


@given(st.integers(1, 3000), st.sampled_from([0.05, 0.1, 0.3]), st.sampled_from([None, 0.1]))
def test_every_row_either_tunes_or_sets_the_threshold(rows, alpha, delta):
    tuning, others = _split(rows, alpha, delta, seed=0)
    assert len(tuning) and sorted([*tuning, *others]) == list(range(rows))
    if rows >= 400 and alpha == 0.1 and delta is None:
        assert len(others) % 10 == 9  # so that no rank is rounded up
