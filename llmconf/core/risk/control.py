"""Risk control for any loss in [0, 1]: choose among candidate rules so that the chosen one's mean loss is bounded."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, check_rate, numbers, one_per_row
from llmconf.core.ranks import ROUNDING, labels_needed, loss_allowed
from llmconf.core.risk.p_values import binomial_p, hoeffding_bentkus_p
from llmconf.core.risk.sequences import last_to_pass, pareto_test
from llmconf.core.statements import statement
from llmconf.errors import InputError, warn


class RiskControl(NamedTuple):
    """The rule that `learn_then_test` or `conformal_risk_control` chose.

    Attributes:
        chosen: The rule's column in the losses. If it is None, no rule was shown to be safe: use one that cannot lose.
        guarantee: The guarantee in words.
    """

    chosen: int | None
    guarantee: str


def learn_then_test(
    losses: ArrayLike,
    alpha: float,
    delta: float = 0.1,
    *,
    tuning_losses: ArrayLike | None = None,
    costs: ArrayLike | None = None,
) -> RiskControl:
    """Choose among your own rules one whose mean loss is at most `alpha`, with probability 1 - `delta`.

    The rules are tested in order, and the last before the first failure is chosen. Boolean or integer losses get the
    exact binomial test. Floats get the Hoeffding-Bentkus bound, since floats that happen to be 0 or 1 could be anything
    between on new rows.

    Args:
        losses: The loss, from 0 to 1, of each rule on each labelled row, as rows by rules. Put the safest rule first.
        tuning_losses: The same on other rows. With `costs`, they decide the order, and only the rules that no other
            beats in both loss and cost are tested.
        costs: What each rule costs you, such as the mean size of its sets.

    >>> learn_then_test(np.arange(100)[:, None] < [0, 3, 8, 2], alpha=0.1).chosen
    1
    """
    table = _losses("losses", losses)
    alpha, delta = check_rate("alpha", alpha), check_rate("delta", delta)
    rows, candidates = table.shape
    test = binomial_p if np.asarray(losses).dtype.kind in "biu" else hoeffding_bentkus_p
    p_values = test(table.sum(axis=0), rows, alpha)
    if tuning_losses is None and costs is None:
        chosen = last_to_pass(np.arange(candidates), p_values.take, delta)
    elif tuning_losses is not None and costs is not None:
        risks = one_per_row("tuning_losses' columns", _losses("tuning_losses", tuning_losses).sum(axis=0), candidates)
        chosen = pareto_test(risks, one_per_row("costs", numbers("costs", costs, 1), candidates), p_values.take, delta)
    else:
        raise InputError("Pareto testing needs both tuning_losses and costs.")
    return _result(chosen, rows, alpha, delta)


def conformal_risk_control(losses: ArrayLike, alpha: float) -> RiskControl:
    """Choose among your own rules one whose loss is at most `alpha` on average.

    It is the last whose summed loss has (sum + 1) / (n + 1) <= alpha. The bound needs a loss that never falls from one
    rule to the next, so each is replaced by the greatest up to it.

    Args:
        losses: The loss, from 0 to 1, of each rule on each labelled row, as rows by rules. Put the safest rule first.

    >>> conformal_risk_control(np.arange(99)[:, None] < [0, 9, 10, 2], alpha=0.1).chosen
    1
    """
    table = _losses("losses", losses)
    alpha = check_rate("alpha", alpha)
    totals = np.maximum.accumulate(table, axis=1).sum(axis=0)
    passing = int((totals <= loss_allowed(len(table), alpha) + ROUNDING).sum())
    return _result(passing - 1 if passing else None, len(table), alpha, None)


@dataclass(frozen=True, eq=False)
class ParetoTest:
    """A Pareto test of miss rates, kept as counts so that any level can be tested again.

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
        """The last candidate to pass, or None if none does."""
        alpha, delta = check_rate("alpha", self.alpha), check_rate("delta", self.delta)
        risks = binomial_p(self.tuning[:, 0], self.tuning[:, 1], alpha)
        p_values = binomial_p(self.testing[:, 0], self.testing[:, 1], alpha)
        return pareto_test(risks, self.costs, p_values.take, delta, safest=self.safest)


def _losses(name: str, losses: ArrayLike) -> Floats:
    table = numbers(name, losses, 2).astype(np.float64)
    if not ((table >= 0) & (table <= 1)).all():
        raise InputError(f"{name} must lie between 0 and 1, with no NaN. Divide a bounded loss by its bound.")
    return table


def _result(chosen: int | None, n: int, alpha: float, delta: float | None) -> RiskControl:
    if chosen is None:
        needed = labels_needed(alpha, delta)
        cause = f"{n} rows are too few: {needed} are needed" if n < needed else "the first one's loss is too high"
        warn(f"No candidate is certified, because {cause}. So `chosen` is None.")
    claim = f"the chosen rule's mean loss on new rows is at most {alpha:g}"
    return RiskControl(chosen, statement(claim, "row", delta, n))
