"""Ordering candidate rules, then testing them in that order. It spends delta once, however many there are."""

import math
from collections.abc import Callable

import numpy as np

from llmconf.core.arrays import Floats, Ints


def pareto_order(risks: Floats, costs: Floats) -> Ints:
    """List the candidates that none beats on both counts, from the least risk, and so from the greatest cost."""
    order = np.lexsort((costs, risks))
    cheapest_before = np.minimum.accumulate(np.concatenate([[np.inf], costs[order]]))[:-1]
    return order[costs[order] < cheapest_before]


def last_to_pass(order: Ints, p_values_of: Callable[[Ints], Floats], delta: float) -> int | None:
    """Test candidates in a fixed sequence, and give the one before the first failure, or None if the first fails.

    `p_values_of` gives the p-value of each of some candidates. The order must not depend on those p-values.
    """
    passed = int(np.logical_and.accumulate(p_values_of(order) <= delta).sum())
    return int(order[passed - 1]) if passed else None


def pareto_test(
    risks: Floats,
    costs: Floats,
    p_values_of: Callable[[Ints], Floats],
    delta: float,
    *,
    safest: int | None = None,
    cost_below: float = math.inf,
) -> int | None:
    """Test the Pareto front of `risks` and `costs` in sequence (Laufer-Goldshtein et al. 2023, arXiv 2210.07913).

    Both must come from other rows than the p-values. `safest` is tested before the front, and a candidate whose cost
    is not below `cost_below` is left out.
    """
    order = pareto_order(risks, costs)
    order = order[costs[order] < cost_below]
    if safest is not None:
        order = np.concatenate([[safest], order])
    return last_to_pass(order, p_values_of, delta)
