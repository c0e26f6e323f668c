"""The rank walk, which certifies a threshold on confidence. docs/escalation.md has the proof."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from llmconf.core.arrays import Bools, Floats
from llmconf.core.randomness import Cut
from llmconf.core.ranks import labels_needed
from llmconf.core.risk.p_values import binomial_p
from llmconf.core.risk.sequences import last_to_pass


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


def first_test(n: int, alpha: float, delta: float) -> int:
    """Give the count at which the walk starts: 5 sqrt(n), lowered to the least count that allows as many errors.

    >>> first_test(200, 0.1, 0.1), first_test(30, 0.1, 0.1)
    (65, 22)
    """
    start = max(min(math.isqrt(25 * n), n), labels_needed(alpha, delta))
    allowed = int((binomial_p(np.arange(start), start, alpha) <= delta).sum()) - 1
    return bisect_left(range(start), True, allowed, key=lambda count: bool(binomial_p(allowed, count, alpha) <= delta))


def rank_walk(confidences: Floats, wrong: Bools, u: Floats, alpha: float, delta: float) -> Walk:
    """Test the N most confident rows for every N from `first_test`, and stop at the first failure."""
    n = len(confidences)
    start = first_test(n, alpha, delta)
    order = np.lexsort((-u, -confidences))
    errors = wrong[order].cumsum()
    last = last_to_pass(np.arange(start, n + 1), lambda counts: binomial_p(errors[counts - 1], counts, alpha), delta)
    if last is None:
        return SHUT
    if last == n:
        return Walk(Cut(-math.inf, 1.0), -math.inf)
    cut = Cut(float(confidences[order[last]]), float(u[order[last]]))
    # Only thresholds from the start of the walk onward are certified.
    return Walk(cut, cut.value if cut.value < confidences[order[start]] else math.inf)


def certifies(confidences: Floats, walk: Walk, stricter: float, alpha: float, delta: float) -> bool:
    """Say whether a walk also covers a threshold that is at least as strict."""
    start = first_test(len(confidences), alpha, delta)
    return stricter == walk.threshold or int((confidences > stricter).sum()) > start
