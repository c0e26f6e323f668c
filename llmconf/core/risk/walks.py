"""The rank walk, which certifies a threshold on confidence. docs/proofs.md has the proofs."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.randomness import Cut
from llmconf.core.ranks import labels_needed
from llmconf.core.risk.p_values import binomial_p
from llmconf.core.risk.sequences import last_to_pass

# Whose share of wrong ones is bounded: the automatic answers, or the final answers to all rows, of which those to
# escalated rows count as right.
Bound = Literal["automatic", "final"]


class Walk(NamedTuple):
    """The result of a rank walk. A row passes if its confidence is strictly above `threshold`, so no tie is ever split:
    every copy of a question, and every retry, gets one decision. `cut` is the row at which the walk ended."""

    cut: Cut
    threshold: float

    @property
    def shut(self) -> bool:
        """True if no row passes."""
        return self.threshold == math.inf


SHUT = Walk(Cut(math.inf, 1.0), math.inf)


def most_errors(counts: ArrayLike, alpha: float, delta: float) -> Ints:
    """Give the most errors with which a test on so many rows passes, or -1 where it fails even with none.

    >>> most_errors([21, 22, 65], 0.1, 0.1).tolist()
    [-1, 0, 3]
    """
    from scipy.special import bdtrik

    rows = np.asarray(counts, dtype=np.int64)
    near = np.nan_to_num(bdtrik(delta, rows, alpha)).round().astype(np.int64)
    return np.asarray(near - (binomial_p(near, rows, alpha) > delta))


@lru_cache(maxsize=4096)  # each of many groups asks, and most have one of a few sizes
def first_test(n: int, alpha: float, delta: float) -> int:
    """Give the count at which the walk starts: 5 sqrt(n), lowered to the least count that allows as many errors.

    >>> first_test(200, 0.1, 0.1), first_test(30, 0.1, 0.1)
    (65, 22)
    """
    return start_up_to(min(math.isqrt(25 * n), n), alpha, delta)


def start_up_to(count: int, alpha: float, delta: float) -> int:
    """Give the least count whose test allows as many errors as that on `count` rows, or the least that can pass."""
    start = max(count, labels_needed(alpha, delta))
    allowed = int((binomial_p(np.arange(start), start, alpha) <= delta).sum()) - 1
    return bisect_left(range(start), True, allowed, key=lambda count: bool(binomial_p(allowed, count, alpha) <= delta))


def from_the_top(confidences: Floats, u: Floats) -> Ints:
    """List the rows by falling confidence. The draws `u` order those that tie."""
    return np.lexsort((-u, -confidences))


def rank_walk(
    confidences: Floats, wrong: Bools, u: Floats, alpha: float, delta: float, start: int | None = None
) -> Walk:
    """Test the N most confident rows for every N from `start`, and stop at the first failure.

    `start` must not depend on these rows, other than by their number. By default it is `first_test`.
    """
    n = len(confidences)
    start = first_test(n, alpha, delta) if start is None else max(min(start, n), 1)
    order = from_the_top(confidences, u)
    errors = wrong[order].cumsum()
    last = last_to_pass(np.arange(start, n + 1), lambda counts: binomial_p(errors[counts - 1], counts, alpha), delta)
    if last is None:
        return SHUT
    if last == n:
        return Walk(Cut(-math.inf, 1.0), -math.inf)
    cut = Cut(float(confidences[order[last]]), float(u[order[last]]))
    # Only thresholds from the start of the walk onward are certified.
    return Walk(cut, cut.value if cut.value < confidences[order[start]] else math.inf)


def final_walk(confidences: Floats, wrong: Bools, u: Floats, alpha: float, delta: float) -> Walk:
    """Stop at the first error too many for a test on all the rows, answered or not.

    The share of all rows that are answered and wrong only grows as the threshold falls, so this is a tolerance limit.
    A row whose confidence is -inf is always escalated, so it counts, and is no error.
    """
    allowed = int(most_errors(len(confidences), alpha, delta))
    if allowed < 0 or confidences.max() == -math.inf:
        return SHUT
    order = from_the_top(confidences, u)
    errors = order[wrong[order] & (confidences[order] > -math.inf)]
    if len(errors) <= allowed:
        return Walk(Cut(-math.inf, 1.0), -math.inf)
    cut = Cut(float(confidences[errors[allowed]]), float(u[errors[allowed]]))
    return Walk(cut, cut.value) if cut.value < confidences[order[0]] else SHUT


def certifies(confidences: Floats, walk: Walk, stricter: float, alpha: float, delta: float) -> bool:
    """Say whether a walk also covers a threshold that is at least as strict."""
    start = first_test(len(confidences), alpha, delta)
    return stricter == walk.threshold or int((confidences > stricter).sum()) > start
