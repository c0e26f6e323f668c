"""The checks that every calibrator passes. All are seeded, with margins of about three standard errors."""

import math

import numpy as np
import pytest

import llmconf
from tests.calibrators import CASES, WITH_DELTA
from tests.support import strict_json

ALPHA = 0.2
pytestmark = [
    pytest.mark.parametrize("case", (CASES | WITH_DELTA).values(), ids=CASES | WITH_DELTA),
    pytest.mark.filterwarnings("ignore:Nothing could be certified"),
]


def miss_rates(case, n, test_rows, delta=None, ties=False, trials=None):
    rng, rates = np.random.default_rng(1), []
    for seed in range(trials or case.trials):
        calibrated = case.calibrate(case.draw(rng, n, ties), ALPHA, delta, seed)
        new = case.draw(rng, test_rows, ties)
        rates.append(case.misses(calibrated, new[case.promised(new)]).mean())
    return np.array(rates)


def margin(rates):
    return 3 * rates.std() / math.sqrt(len(rates))


def test_miss_rate_is_alpha_and_not_much_less(case):
    rates = miss_rates(case, 200, 400)
    assert ALPHA - case.slack - margin(rates) <= rates.mean() <= ALPHA + margin(rates)


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_miss_rate_with_so_few_rows_that_one_rank_matters(case):
    rates = miss_rates(case, 12, 60, trials=min(600, 10 * case.trials))
    assert rates.mean() <= ALPHA + margin(rates)


def test_with_delta_few_calibrations_miss_more_than_alpha(case):
    rates = miss_rates(case, 200, 1000, delta=0.1)
    assert (rates > ALPHA).mean() <= 0.1 + 3 * math.sqrt(0.1 * 0.9 / len(rates))


@pytest.mark.parametrize("alpha", [0.1, 0.2])
def test_ties(case, alpha):
    rng = np.random.default_rng(2)
    rates = np.array([
        case.misses(case.calibrate(case.draw(rng, 200, True), alpha, seed=seed), case.draw(rng, 200, True)).mean()
        for seed in range(min(40, case.trials))
    ])  # fmt: skip
    assert rates.mean() <= alpha + margin(rates)


@pytest.mark.parametrize(("n", "delta", "needed"), [(1, None, 9), (8, None, 9), (21, 0.1, 22)])
def test_too_few_rows_give_the_trivial_rule_and_the_number_needed(case, n, delta, needed):
    rng = np.random.default_rng(3)
    with pytest.warns(llmconf.LlmconfWarning) as warned:
        calibrated = case.calibrate(case.draw(rng, n), 0.1, delta)
        outputs = case.outputs(calibrated, case.draw(rng, 20))
    if case in (CASES["intervals-signed"], CASES["region-bonferroni"]):  # two parts share alpha and delta
        needed = llmconf.core.labels_needed(0.05, delta and delta / 2)
    assert f"{22 if case in WITH_DELTA.values() else needed} " in str(warned[0].message)
    assert all(map(case.is_trivial, outputs))


@pytest.mark.parametrize("ties", [False, True])
def test_a_row_gets_the_same_output_alone_and_in_any_batch(case, ties):
    rng = np.random.default_rng(4)
    calibrated, new = case.calibrate(case.draw(rng, 300, ties), ALPHA), case.draw(rng, 100, ties)
    together = case.outputs(calibrated, new)
    assert case.outputs(calibrated, new[::-1])[::-1] == together
    assert [case.outputs(calibrated, new[[row]])[0] for row in range(100)] == together


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize("n", [3, 300])
def test_save_and_load(case, n, tmp_path):
    rng = np.random.default_rng(5)
    calibrated, new = case.calibrate(case.draw(rng, n), ALPHA, seed=7), case.draw(rng, 200)
    calibrated.save(tmp_path / "saved.json")
    loaded = llmconf.load(tmp_path / "saved.json")
    assert strict_json((tmp_path / "saved.json").read_text())["format_version"] == 1
    assert case.outputs(loaded, new) == case.outputs(calibrated, new)
    assert loaded.to_dict() == calibrated.to_dict()
    assert case.outputs(loaded.at(0.4), new) == case.outputs(calibrated.at(0.4), new)


def test_the_guarantee_states_its_level_and_assumption(case):
    calibrated = case.calibrate(case.draw(np.random.default_rng(6), 300), ALPHA)
    assert "at least 80%" in calibrated.guarantee or "at most 20%" in calibrated.guarantee
    assert ("independent" if case in WITH_DELTA.values() else "exchangeable") in calibrated.guarantee
    assert "95%" in calibrated.at(delta=0.05).guarantee and "independent" in calibrated.at(delta=0.05).guarantee
