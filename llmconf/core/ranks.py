"""Which of n calibration scores is the threshold. Every conformal rule takes its rank from here."""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, check_rate, check_scores
from llmconf.errors import InputError, UnreachableLevelError, warn

ROUNDING = 1e-9  # how far a product or sum of floats may be from the whole number that it stands for
_WEIGHT_ROUNDING = 1e-12


def rank(n: int, alpha: float, delta: float | None = None) -> int:
    """Give the rank k of the threshold among `n` sorted scores, or n + 1 if no score will do.

    Without `delta`, k = ceil((n + 1)(1 - alpha)), and the score of a new row from the same traffic exceeds the
    threshold with probability at most `alpha`. With it, k is the least rank with BinomialCDF(n - k; n, alpha) <= delta.
    For independent rows, the miss rate is then at most alpha for all but a share delta of the samples of labels.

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


def misses_allowed(n: int, alpha: float, delta: float | None = None) -> int:
    """Count the scores, of n, that may lie above the threshold. It is -1 where n is too few."""
    return n - rank(n, alpha, delta)


def loss_allowed(n: int, alpha: float) -> float:
    """Give the total loss that n rows may have in conformal risk control. Its whole part is `misses_allowed`."""
    return alpha * (n + 1) - 1


def quantile_rank(count: int, level: float) -> int:
    """Give ceil(count * level), for a level that was computed and so has no exact fraction, and may leave [0, 1].

    >>> quantile_rank(149 + 1, 1 - 0.18), rank(149, 0.18)
    (123, 123)
    """
    return math.ceil(count * level - ROUNDING)


def weighted_ranks(cumulative: Floats, new_weights: Floats, alpha: float, *, strict: bool) -> Ints:
    """Give, for each new row, the least rank at which the scores weigh 1 - alpha of all, the new row included.

    `cumulative` starts at 0 and adds the weight of each score in order. With `strict`, they must weigh more than that.
    """
    margin = 1 + _WEIGHT_ROUNDING if strict else 1 - _WEIGHT_ROUNDING
    wanted = (1 - alpha) * (cumulative[-1] + new_weights) * margin
    return np.asarray(np.searchsorted(cumulative, np.maximum(wanted, 1e-300)))


def labels_needed(alpha: float, delta: float | None = None) -> int:
    """Count the fewest labelled rows that give a finite threshold at this `alpha` and `delta`.

    >>> labels_needed(0.05), labels_needed(0.1, delta=0.1)
    (19, 22)
    """
    if delta is None:
        return math.ceil(1 / _exact(alpha)) - 1
    near = math.floor(math.log(check_rate("delta", delta)) / math.log1p(-check_rate("alpha", alpha)))
    return next(n for n in range(near, near + 3) if rank(n, alpha, delta) <= n)


def threshold(scores: ArrayLike, alpha: float = 0.1, delta: float | None = None) -> float:
    """Give the threshold that a new row's score exceeds with probability at most `alpha`.

    Keep a candidate whose score is at most this. With too few scores it is infinite, and a warning gives the number
    needed.

    Args:
        scores: The score of the right answer of each labelled row, which is higher where that answer fits worse.
        delta: The chance that an unlucky sample of labels breaks the promise. Without it, that holds on average.

    >>> threshold(range(1, 100), alpha=0.45)
    55.0
    """
    checked = check_scores(scores)
    if len(checked) < (needed := labels_needed(alpha, delta)):
        warn(
            f"{len(checked)} scores are too few for {describe_level(alpha, delta)}: {needed} are needed. "
            "The threshold is infinite."
        )
    return conformal_quantile(checked, alpha, delta)


def conformal_quantile(scores: Floats, alpha: float, delta: float | None = None) -> float:
    """Give what `threshold` gives, for scores that are checked already, and with no warning."""
    return order_statistic(scores, rank(len(scores), alpha, delta))


def order_statistic(scores: Floats, k: int) -> float:
    """Give the k-th smallest score, or infinity if there are fewer than k."""
    return float(np.partition(scores, k - 1)[k - 1]) if k <= len(scores) else math.inf


def is_unreachable(alpha: float, delta: float | None, hopeless: int, n: int) -> bool:
    """Say whether n rows are enough for the level, but more of them than it allows are missed by every set."""
    return 0 <= misses_allowed(n, alpha, delta) < hopeless


def unreachable(alpha: float, delta: float | None, hopeless: int, n: int, where: str = "") -> UnreachableLevelError:
    """Make the error for n calibration rows of which `hopeless` are missed by even the largest set."""
    from scipy.special import betainccinv

    if delta is None or hopeless == n:
        least = (hopeless + 1) / (n + 1)
    else:
        least = betainccinv(hopeless + 1, n - hopeless, delta)
    return refusal(describe_level(alpha, delta), where, hopeless, n, math.ceil(least * 1000) / 1000)


def refusal(level: str, where: str, hopeless: int, n: int, best_alpha: float) -> UnreachableLevelError:
    """Make the error that says why a level is out of reach, and which is the best in reach."""
    cause = f"{level} is out of reach{where}: in {hopeless} of {n} labelled rows, no set could hold a right answer."
    if best_alpha >= 1:
        return UnreachableLevelError(f"{cause} No level is in reach.")
    return UnreachableLevelError(f"{cause} The best level in reach is alpha {best_alpha:g}.", best_alpha)


def describe_level(alpha: float, delta: float | None) -> str:
    """Name a level in a message, as in "alpha 0.1 and delta 0.05"."""
    return f"alpha {alpha:g}" + ("" if delta is None else f" and delta {delta:g}")


def _exact(alpha: float) -> Fraction:
    """The fraction that was meant: in floats, ceil(150 * (1 - 0.18)) is 124, not 123."""
    return _fraction(check_rate("alpha", alpha))


@lru_cache(maxsize=64)
def _fraction(rate: float) -> Fraction:
    given = Fraction(rate)
    meant = given.limit_denominator(10**9)
    return meant if 0 < meant < 1 else given
