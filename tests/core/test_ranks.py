import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import InputError, LlmconfWarning, core

RESIDUALS = [0.4, 1.1, 0.7, 0.2, 1.6, 0.9, 0.5, 1.3, 0.3]
percent = st.integers(1, 99)


@pytest.mark.parametrize(
    ("n", "alpha", "delta", "expected"),
    [(149, 0.18, None, 123), (9, 0.7, None, 3), (9, 1 - 0.9, None, 9), (1000, 0.1, 0.1, 913), (1000, 0.1, 0.05, 916)],
)
def test_ranks_that_floats_get_wrong(n, alpha, delta, expected):
    assert core.rank(n, alpha, delta) == expected


def test_known_thresholds():
    assert [core.threshold(RESIDUALS, alpha) for alpha in (0.2, 0.1)] == [1.3, 1.6]
    assert [core.threshold(np.arange(1, 100), alpha) for alpha in (0.45, 0.7, 0.1)] == [55, 30, 90]
    with pytest.warns(LlmconfWarning, match="19 are needed"):
        assert core.threshold(RESIDUALS, 0.05) == math.inf


@given(st.integers(0, 5000), percent)
def test_rank_is_the_least_that_covers(n, alpha):
    k = core.rank(n, alpha / 100)
    assert Fraction(k - 1, n + 1) < 1 - Fraction(alpha, 100) <= Fraction(k, n + 1)


@given(st.integers(0, 120), percent, st.sampled_from([0.013, 0.051, 0.103, 0.307]))
def test_rank_with_delta_against_exact_binomial_sums(n, alpha, delta):
    p = Fraction(alpha, 100)

    def cdf(most):
        return sum(math.comb(n, misses) * p**misses * (1 - p) ** (n - misses) for misses in range(most + 1))

    assert core.rank(n, alpha / 100, delta) == next(k for k in range(1, n + 2) if cdf(n - k) <= delta)


@given(percent, st.sampled_from([None, 0.01, 0.1, 0.25, 0.5]))
def test_labels_needed_is_the_least_with_a_finite_threshold(alpha, delta):
    n = core.labels_needed(alpha / 100, delta)
    assert core.rank(n, alpha / 100, delta) <= n
    assert core.rank(n - 1, alpha / 100, delta) == n


@pytest.mark.parametrize("alpha", [0, 1, -0.1, 10, math.nan, "0.1", None, True])
def test_bad_alpha(alpha):
    with pytest.raises(InputError, match="alpha"):
        core.threshold(RESIDUALS, alpha)


def test_nan_is_refused_and_infinity_is_a_score():
    with pytest.raises(InputError, match=r"scores\[1\] is NaN"):
        core.threshold([1, math.nan, 2])
    assert core.threshold([*range(18), math.inf], 0.1) == 17
