import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from llmconf import InputError, core


@given(st.integers(1, 2000), st.floats(0, 1))
def test_wilson_agrees_with_scipy(total, share):
    covered = round(total * share)
    expected = stats.binomtest(covered, total).proportion_ci(method="wilson")
    assert core.wilson_interval(covered, total) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("covered", "total"), [(5, 4), (-1, 4), (0, 0)])
def test_wilson_refuses_impossible_counts(covered, total):
    with pytest.raises(InputError):
        core.wilson_interval(covered, total)


def test_the_beta_law_describes_simulated_calibrations():
    # On uniform scores the threshold is the true coverage.
    coverages = [core.threshold(scores, 0.1) for scores in np.random.default_rng(0).random((4000, 99))]
    plan = core.plan(0.1, n=99)
    assert (np.mean(coverages), np.std(coverages)) == pytest.approx((plan.coverage, plan.coverage_sd), abs=0.0015)
    assert np.quantile(coverages, [0.05, 0.95]) == pytest.approx(plan.coverage_interval, abs=0.004)
    assert np.mean(np.array(coverages) < 0.9) == pytest.approx(plan.chance_below_target, abs=0.025)


@pytest.mark.parametrize("delta", [None, 0.1])
def test_the_planned_n_meets_the_tolerance_and_much_less_does_not(delta):
    def chance(n):
        k = core.rank(n, 0.1, delta)
        return np.diff(stats.beta(k, n + 1 - k).cdf([0.88, 0.92]))[0]

    n = core.plan(0.1, delta=delta, tolerance=0.02).n
    assert min(map(chance, range(n, n + 200))) >= 0.9 > chance(int(0.9 * n))


def test_plan_with_too_few_rows():
    plan = core.plan(0.05, n=10)
    assert (plan.rank, plan.coverage, plan.coverage_sd, plan.least_n) == (11, 1, 0, 19)
