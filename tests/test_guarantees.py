"""The checks that every calibrator passes. All are seeded, with margins of about three standard errors."""

import math
import re

import numpy as np
import pytest

import llmconf
from tests.calibrators import CASES, WITH_DELTA
from tests.support import strict_json

ALPHA = 0.2
JARGON = re.compile(
    r"exchangeab|marginal|admissib|in expectation|expected share|calibration sets?|distribution|i\.i\.d|strat(?:um|a)"
    r"|certif|conformal|quantile"
)
pytestmark = [
    pytest.mark.parametrize("case", (CASES | WITH_DELTA).values(), ids=CASES | WITH_DELTA),
    pytest.mark.filterwarnings("ignore:Nothing could be certified"),
]


def miss_rate(misses, weights=1):
    counted = ~np.isnan(misses) * weights
    return np.nansum(misses * counted) / max(counted.sum(), 1e-9)


def miss_rates(case, n, test_rows, trials=None):
    rng, rates = np.random.default_rng(1), []
    for seed in range(trials or case.trials):
        calibrated, new = case.calibrate(case.draw(rng, n), ALPHA, seed=seed), case.draw(rng, test_rows)
        rates.append(miss_rate(case.misses(calibrated, new[case.promised(new)])))
    return np.array(rates)


def exact_miss_rates(case, questions, popularity, delta, trials):
    """Traffic is a few hundred questions that repeat, so a calibration's true miss rate is known exactly."""
    rng, promised, rates = np.random.default_rng(7), case.promised(questions), []
    for seed in range(trials):
        labelled = questions[rng.choice(len(popularity), 100, p=popularity / popularity.sum())]
        misses = case.misses(case.calibrate(labelled, ALPHA, delta, seed), questions[promised])
        rates.append(miss_rate(misses, popularity[promised]))
    return np.array(rates)


def named(questions):
    """With a text and an id of each question's own, by which its repeats could be merged."""
    if isinstance(questions, np.ndarray) and questions.dtype == object:
        return np.array([row | {"question": f"Question {at}?", "id": at} for at, row in enumerate(questions)])
    return questions


def margin(rates):
    return 3 * rates.std() / math.sqrt(len(rates))


def test_miss_rate_is_alpha_and_not_much_less(case):
    """A rule that is certified by a test comes near alpha only with more rows."""
    rates = miss_rates(case, 1200 if case in WITH_DELTA.values() else 200, 400)
    assert ALPHA - case.slack - margin(rates) <= rates.mean() <= ALPHA + margin(rates)


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_miss_rate_with_so_few_rows_that_one_rank_matters(case):
    rates = miss_rates(case, 12, 60, trials=min(600, 10 * case.trials))
    assert rates.mean() <= ALPHA + margin(rates)


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_with_delta_few_calibrations_miss_more_than_alpha(case):
    """At so large a delta, few trials tell it from its double."""
    delta, trials = 0.35, 60
    rates = exact_miss_rates(case, case.draw(np.random.default_rng(8), 250), np.ones(250), delta, trials)
    assert (rates > ALPHA + 1e-9).mean() <= delta + 2 * math.sqrt(delta * (1 - delta) / trials)


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_traffic_whose_popular_questions_are_the_hard_ones(case):
    rng = np.random.default_rng(9)
    questions = named(case.draw(rng, 120))
    missed = np.nan_to_num(case.misses(case.calibrate(case.draw(rng, 300), ALPHA), questions) * 1.0)
    # Zipf's law, with four of the questions that a usual calibration misses at the top.
    hard = np.argsort(-missed, kind="stable")[:4]
    popularity = 1 / (1 + np.argsort([*hard, *np.setdiff1d(np.arange(120), hard)]))
    rates = exact_miss_rates(case, questions, popularity, None, trials=15)
    assert rates.mean() <= ALPHA + margin(rates)


@pytest.mark.parametrize("alpha", [0.1, 0.2])
def test_ties(case, alpha):
    rng = np.random.default_rng(2)
    rates = np.array([
        miss_rate(case.misses(case.calibrate(case.draw(rng, 200, True), alpha, seed=seed), case.draw(rng, 200, True)))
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
    loaded = llmconf.load(tmp_path / "saved.json", getattr(case, "model", None))
    assert strict_json((tmp_path / "saved.json").read_text())["format_version"] == calibrated.format_version
    assert case.outputs(loaded, new) == case.outputs(calibrated, new)
    assert loaded.to_dict() == calibrated.to_dict()
    if getattr(case, "takes_another_level", True):
        assert case.outputs(loaded.at(0.4), new) == case.outputs(calibrated.at(0.4), new)


def test_the_guarantee_states_its_level_and_assumption_without_jargon(case):
    calibrated = case.calibrate(case.draw(np.random.default_rng(6), 300), ALPHA)
    assert "at least 80%" in calibrated.guarantee or "at most 20%" in calibrated.guarantee
    assert "a random sample of the same traffic" in calibrated.guarantee
    assert ("picked independently" if case in WITH_DELTA.values() else "On average") in calibrated.guarantee
    if getattr(case, "takes_a_delta_later", True):
        with_delta = calibrated.at(delta=0.05)
    else:  # full conformal sets
        with_delta = case.calibrate(case.draw(np.random.default_rng(6), 300), ALPHA, 0.05)
    assert "at most 5% (delta)" in with_delta.guarantee and "picked independently" in with_delta.guarantee
    assert not JARGON.findall(f"{calibrated.guarantee} {with_delta.guarantee}")
