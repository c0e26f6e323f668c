"""Thresholds for a chain of models, by Pareto testing (Laufer-Goldshtein et al. 2023, arXiv 2210.07913)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints, check_rate
from llmconf.core.levels import Levelled
from llmconf.core.risk.control import binomial_p, last_to_pass, pareto_order
from llmconf.core.risk.gates import check_tries, read_tries_and_resample, stored_tries_and_resample, warn_of_shut

_LEVELS = 20
_MOST_POLICIES = 20_000
_CELLS_PER_BLOCK = 2**20


class Step(NamedTuple):
    """A tier answers from one confidence upward, passes a row on from another, and below that sends it to a person."""

    answer_from: float
    pass_from: float

    @property
    def skipped(self) -> bool:
        return self == _SKIP


_SKIP = Step(math.inf, -math.inf)


class Trials(NamedTuple):
    """What every tier made of some labelled rows: tiers by rows. A confidence of -inf is a failure."""

    confidences: Floats
    wrong: Bools

    def under(self, policies: Floats, costs: Sequence[float]) -> tuple[Floats, Floats, Floats]:
        """For each of (policies, tiers, 2): how many rows are answered, how many wrongly, and the total cost."""
        totals = np.zeros((3, len(policies)))
        step = max(1, _CELLS_PER_BLOCK // max(self.wrong.shape[1], 1))
        for start in range(0, len(policies), step):
            block, (answered, wrong, cost) = policies[start : start + step], totals[:, start : start + step]
            waiting = np.ones((len(block), self.wrong.shape[1]), dtype=np.bool_)
            for tier, confidences in enumerate(self.confidences):
                cost += costs[tier] * np.count_nonzero(waiting, axis=1) * (block[:, tier] != _SKIP).any(axis=1)
                answers = waiting & (confidences >= block[:, tier, :1])
                answered += np.count_nonzero(answers, axis=1)
                wrong += np.count_nonzero(answers & self.wrong[tier], axis=1)
                waiting &= ~answers & (confidences >= block[:, tier, 1:])
            cost += costs[-1] * (self.wrong.shape[1] - answered)
        return totals[0], totals[1], totals[2]

    def p_values(self, policies: Floats, costs: Sequence[float], alpha: float) -> Floats:
        answered, wrong, _ = self.under(policies, costs)
        return binomial_p(wrong, answered, alpha)

    def to_dict(self) -> dict[str, Any]:
        return {"scores": self.confidences.tolist(), "wrong": self.wrong.astype(int).tolist()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(np.array(stored["scores"], dtype=np.float64), np.array(stored["wrong"], dtype=np.bool_))


@dataclass(frozen=True, eq=False)
class Cascade(Levelled):
    """With probability 1 - delta, at most alpha of the automatic answers of all tiers together are wrong, assuming
    independent rows. `costs` has one for each tier, then that of a person.

    The `tuning` rows give the candidate policies and their order, from the safest to the cheapest. The `testing`
    rows test them in that order, and the last to pass is the policy. `tries` and `resample` are as for a `Gate`.
    """

    tuning: Trials
    testing: Trials
    costs: Sequence[float]
    alpha: float
    delta: float
    tries: int = 1
    resample: Ints | None = None

    @cached_property
    def policy(self) -> list[Step]:
        alpha, delta = check_rate("alpha", self.alpha), check_rate("delta", self.delta)
        policies = self._candidates()
        answered, wrong, cost = self.tuning.under(policies, self.costs)
        order = pareto_order(binomial_p(wrong, answered, alpha), cost)
        front = policies[order[cost[order] < self.costs[-1] * self.tuning.wrong.shape[1]]]  # else people are cheaper
        p_values = self.testing.p_values(front, self.costs, alpha)
        if self.resample is not None:
            resampled = Trials(self.testing.confidences[:, self.resample], self.testing.wrong[:, self.resample])
            p_values = np.maximum(p_values, resampled.p_values(front, self.costs, alpha))
        chosen = last_to_pass(p_values, np.arange(len(front)), delta / check_tries(self.tries))
        return [_SKIP] * len(self.costs[:-1]) if chosen is None else [Step(*step) for step in front[chosen].tolist()]

    @property
    def automated(self) -> float:
        """The share of the testing rows that it answers."""
        answered, _, _ = self.testing.under(np.array([self.policy]), self.costs)
        return float(answered[0]) / max(self.testing.wrong.shape[1], 1)

    def checked(self) -> Self:
        if all(step.skipped for step in self.policy):
            where = " that costs less than asking a person every time,"
            warn_of_shut(
                self.testing.confidences[-1], self.testing.wrong[-1], self.alpha, self.delta, self.tries, where
            )
        return self

    def _candidates(self) -> Floats:
        """Every combination of the tiers' steps, or an even spread of them where they are too many."""
        *earlier, last = (_levels(confidences) for confidences in self.tuning.confidences)
        steps = [
            [(high, low) for high in [*own, math.inf] for low in [-math.inf, *own[1:]] if low <= high]
            for own in earlier
        ]
        steps.append([(high, high) for high in last] + [_SKIP])
        if math.prod(sizes := list(map(len, steps))) <= _MOST_POLICIES:
            picks = np.indices(sizes).reshape(len(sizes), -1).T
        else:
            random = np.random.default_rng(0)
            picks = random.integers(sizes, size=(_MOST_POLICIES, len(sizes)))
            skips = [own.index(_SKIP) for own in steps]
            picks = np.where(random.random(picks.shape) < 1 / len(sizes), skips, picks)
        return np.stack([np.array(own)[picks[:, tier]] for tier, own in enumerate(steps)], axis=1)

    def to_dict(self) -> dict[str, Any]:
        rule = {"name": "cascade", "costs": list(self.costs), "thresholds": [list(step) for step in self.policy]}
        return {
            "rule": rule,
            **self.testing.to_dict(),
            "tuning": self.tuning.to_dict(),
            **stored_tries_and_resample(self.tries, self.resample),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        parts = Trials.from_dict(stored["tuning"]), Trials.from_dict(stored)
        loaded = cls(
            *parts, stored["rule"]["costs"], stored["alpha"], stored["delta"], *read_tries_and_resample(stored)
        )
        vars(loaded)["policy"] = [Step(*map(float, step)) for step in stored["rule"]["thresholds"]]
        return loaded


def _levels(confidences: Floats) -> list[float]:
    known = np.sort(confidences[confidences > -math.inf])
    return list(np.unique(known[np.arange(_LEVELS) * len(known) // _LEVELS]).tolist()) if len(known) else []
