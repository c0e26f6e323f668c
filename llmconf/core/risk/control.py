"""Risk control for any loss in [0, 1]: choose among candidate rules so that the chosen one's mean loss is bounded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, check_rate, numbers, one_per_row
from llmconf.core.ranks import labels_needed
from llmconf.errors import InputError, warn


class RiskControl(NamedTuple):
    """`chosen` is a column of the losses, or None if none is certified: then use a rule that cannot lose."""

    chosen: int | None
    guarantee: str


def binomial_p(losses: ArrayLike, n: ArrayLike, alpha: float) -> Floats:
    """The exact p-value of "the rate is above alpha", from whole counts. It is 1 where n is 0.

    >>> binomial_p([29], [100], 0.4).round(4)
    array([0.0148])
    """
    from scipy.special import bdtr

    return np.asarray(bdtr(np.asarray(losses, dtype=np.int64), np.asarray(n, dtype=np.int64), alpha))


def hoeffding_bentkus_p(total_loss: ArrayLike, n: int, alpha: float) -> Floats:
    """A p-value of "the mean is above alpha" for any loss in [0, 1]:

    min(exp(-n KL(min(mean, alpha), alpha)), e BinomialCDF(ceil(total); n, alpha))
    """
    from scipy.special import rel_entr

    total = np.asarray(total_loss, dtype=np.float64)
    mean = np.minimum(total / max(n, 1), alpha)
    hoeffding = np.exp(-n * (rel_entr(mean, alpha) + rel_entr(1 - mean, 1 - alpha)))
    return np.asarray(np.minimum(hoeffding, math.e * binomial_p(np.ceil(total.round(9)), n, alpha)))


def pareto_order(risks: Floats, costs: Floats) -> Ints:
    """The candidates that none beats on both counts, from the least risk, and so from the greatest cost."""
    order = np.lexsort((costs, risks))
    cheapest_before = np.minimum.accumulate(np.concatenate([[np.inf], costs[order]]))[:-1]
    return order[costs[order] < cheapest_before]


def last_to_pass(p_values: Floats, order: Ints, delta: float) -> int | None:
    """Fixed-sequence testing: stop at the first failure. The order must not depend on the p-values."""
    passed = int(np.logical_and.accumulate(p_values[order] <= delta).sum())
    return int(order[passed - 1]) if passed else None


def learn_then_test(
    losses: ArrayLike,
    alpha: float,
    delta: float = 0.1,
    *,
    tuning_losses: ArrayLike | None = None,
    costs: ArrayLike | None = None,
) -> RiskControl:
    """Test the columns of `losses` (rows by candidates) from the first, which should be the safest.

    With `tuning_losses` from other rows and a cost for each candidate, test those on the Pareto front of tuning
    loss and cost instead. Boolean or integer losses get the exact binomial test, and floats Hoeffding-Bentkus,
    since floats that happen to be 0 or 1 could be anything between on new rows.

    >>> learn_then_test(np.arange(100)[:, None] < [0, 3, 8, 2], alpha=0.1).chosen
    1
    """
    table, alpha, delta = _losses("losses", losses), check_rate("alpha", alpha), check_rate("delta", delta)
    order = np.arange(table.shape[1])
    if (tuning_losses is None) != (costs is None):
        raise InputError("Pareto testing needs both tuning_losses and costs.")
    if tuning_losses is not None and costs is not None:
        risks = one_per_row("tuning_losses' columns", _losses("tuning_losses", tuning_losses).sum(axis=0), len(order))
        order = pareto_order(risks, one_per_row("costs", numbers("costs", costs, 1), len(order)))
    test = binomial_p if np.asarray(losses).dtype.kind in "biu" else hoeffding_bentkus_p
    return _result(
        last_to_pass(test(table.sum(axis=0), len(table), alpha), order, delta),
        f"With probability at least {100 * (1 - delta):.6g}% over the calibration set, the chosen rule's mean loss is "
        f"at most {alpha:g}, provided that new rows and these {len(table):,} are independent draws from one "
        "distribution.",
        len(table),
        labels_needed(alpha, delta),
    )


def conformal_risk_control(losses: ArrayLike, alpha: float) -> RiskControl:
    """The last column of `losses` (rows by candidates, from the safest) with (sum + 1) / (n + 1) <= alpha.

    The bound needs a loss that never falls along a row, so each is replaced by the greatest up to it.

    >>> conformal_risk_control(np.arange(99)[:, None] < [0, 9, 10, 2], alpha=0.1).chosen
    1
    """
    table, alpha = _losses("losses", losses), check_rate("alpha", alpha)
    passing = int((np.maximum.accumulate(table, axis=1).sum(axis=0) + 1 <= alpha * (len(table) + 1) + 1e-9).sum())
    return _result(
        passing - 1 if passing else None,
        f"A new row's expected loss under the chosen rule is at most {alpha:g}, on average over calibration sets, "
        f"provided that it is exchangeable with these {len(table):,}.",
        len(table),
        labels_needed(alpha),
    )


@dataclass(frozen=True, eq=False)
class ParetoTest:
    """Pareto testing of miss rates, kept as counts so that any level can be tested again.

    Each of `tuning` and `testing` has, per candidate, the misses and the rows that they are out of.
    `safest`, if given, is tested before the front.
    """

    tuning: Ints
    costs: Floats
    testing: Ints
    alpha: float
    delta: float
    safest: int | None = None

    @cached_property
    def chosen(self) -> int | None:
        alpha, delta = check_rate("alpha", self.alpha), check_rate("delta", self.delta)
        order = pareto_order(binomial_p(self.tuning[:, 0], self.tuning[:, 1], alpha), self.costs)
        if self.safest is not None:
            order = np.concatenate([[self.safest], order])
        return last_to_pass(binomial_p(self.testing[:, 0], self.testing[:, 1], alpha), order, delta)

    def to_dict(self) -> dict[str, Any]:
        counts = {"tuning": self.tuning.tolist(), "costs": self.costs.tolist(), "testing": self.testing.tolist()}
        return {**counts, "safest": self.safest, "chosen": self.chosen}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], alpha: float, delta: float) -> Self:
        tuning, costs, testing = (np.array(stored[name]) for name in ("tuning", "costs", "testing"))
        return cls(tuning, costs, testing, alpha, delta, stored["safest"])


def _losses(name: str, losses: ArrayLike) -> Floats:
    table = numbers(name, losses, 2).astype(np.float64)
    if not ((table >= 0) & (table <= 1)).all():
        raise InputError(f"{name} must lie between 0 and 1, with no NaN. Divide a bounded loss by its bound.")
    return table


def _result(chosen: int | None, guarantee: str, n: int, needed: int) -> RiskControl:
    if chosen is None:
        cause = f"{n} rows are too few: {needed} are needed" if n < needed else "the first one's loss is too high"
        warn(f"No candidate is certified, because {cause}.")
    return RiskControl(chosen, guarantee)
