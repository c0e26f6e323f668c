"""Which of n calibration scores is the threshold. Every split conformal rule rests on this."""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, check_rate, check_scores
from llmconf.errors import InputError, UnreachableLevelError, warn


def rank(n: int, alpha: float, delta: float | None = None) -> int:
    """The rank k of the threshold among n sorted scores, or n + 1 if no score will do.

    Without `delta`, k = ceil((n + 1)(1 - alpha)), and a new exchangeable score exceeds the threshold with
    probability at most alpha. With it, k is the least rank with BinomialCDF(n - k; n, alpha) <= delta, and
    for independent scores the miss rate is at most alpha with probability 1 - delta over the calibration set.

    >>> rank(1000, 0.1), rank(1000, 0.1, delta=0.1), rank(5, 0.1)
    (901, 913, 6)
    """
    if not isinstance(n, int | np.integer) or n < 0:
        raise InputError(f"n must be a whole number, 0 or more; got {n!r}.")
    if delta is None:
        missed = _exact(alpha)
        return int(n) + 1 - (int(n) + 1) * missed.numerator // missed.denominator
    from scipy.special import betaincc

    alpha, delta = check_rate("alpha", alpha), check_rate("delta", delta)
    return 1 + bisect_left(range(1, n + 1), True, key=lambda k: betaincc(n + 1 - k, k, alpha) <= delta)


def labels_needed(alpha: float, delta: float | None = None) -> int:
    """The fewest scores that give a finite threshold.

    >>> labels_needed(0.05), labels_needed(0.1, delta=0.1)
    (19, 22)
    """
    if delta is None:
        return math.ceil(1 / _exact(alpha)) - 1
    near = math.floor(math.log(check_rate("delta", delta)) / math.log1p(-check_rate("alpha", alpha)))
    return next(n for n in range(near, near + 3) if rank(n, alpha, delta) <= n)


def threshold(scores: ArrayLike, alpha: float = 0.1, delta: float | None = None) -> float:
    """The score of rank `rank(n, alpha, delta)`. Keep a candidate whose score is at most this.

    With too few scores it is infinite, and a warning gives the number needed.

    >>> threshold(range(1, 100), alpha=0.45)
    55.0
    """
    checked = check_scores(scores)
    if len(checked) < (needed := labels_needed(alpha, delta)):
        warn(
            f"{len(checked)} scores are too few for {describe_level(alpha, delta)}: {needed} are needed. "
            "The threshold is infinite."
        )
    return order_statistic(checked, rank(len(checked), alpha, delta))


def order_statistic(scores: Floats, k: int) -> float:
    return float(np.partition(scores, k - 1)[k - 1]) if k <= len(scores) else math.inf


def unreachable(alpha: float, delta: float | None, hopeless: int, n: int, where: str = "") -> UnreachableLevelError:
    """For n calibration rows of which `hopeless` are missed by even the largest set."""
    from scipy.special import betainccinv

    least = (
        (hopeless + 1) / (n + 1) if delta is None or hopeless == n else betainccinv(hopeless + 1, n - hopeless, delta)
    )
    best = math.ceil(least * 1000) / 1000
    return UnreachableLevelError(
        f"{describe_level(alpha, delta)} is out of reach{where}: in {hopeless} of {n} calibration rows no candidate "
        "is right. " + (f"The best level in reach is alpha {best:g}." if best < 1 else "No level is in reach."),
        best if best < 1 else None,
    )


def describe_level(alpha: float, delta: float | None) -> str:
    return f"alpha {alpha:g}" + ("" if delta is None else f" and delta {delta:g}")


def _exact(alpha: float) -> Fraction:
    """The fraction that was meant: in floats, ceil(150 * (1 - 0.18)) is 124, not 123."""
    return _fraction(check_rate("alpha", alpha))


@lru_cache(maxsize=64)
def _fraction(rate: float) -> Fraction:
    given = Fraction(rate)
    meant = given.limit_denominator(10**9)
    return meant if 0 < meant < 1 else given
