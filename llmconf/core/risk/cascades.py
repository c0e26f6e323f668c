"""Thresholds for a chain of models, by Pareto testing (Laufer-Goldshtein et al. 2023, arXiv 2210.07913)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints, check_rate
from llmconf.core.levels import Levelled
from llmconf.core.risk.advice import warn_of_shut
from llmconf.core.risk.gates import check_tries, stored_tries_and_resample
from llmconf.core.risk.p_values import binomial_p
from llmconf.core.risk.sequences import pareto_test
from llmconf.core.stored import from_fields
from llmconf.core.strata import Stratum, certified_stratum
from llmconf.storage.documents import Document

_LEVELS = 20
_MOST_POLICIES = 20_000
_CELLS_PER_BLOCK = 2**20


class Step(NamedTuple):
    """The thresholds of one tier. It answers from one confidence upward, passes a row on from another, and below that
    sends it to a person."""

    answer_from: float
    pass_from: float

    @property
    def skipped(self) -> bool:
        """True if the tier is never called."""
        return self == _SKIP


_SKIP = Step(math.inf, -math.inf)


class TierOutcomes(NamedTuple):
    """The outputs of every tier on some labelled rows, as tiers by rows. A confidence of -inf is a failure."""

    confidences: Floats
    wrong: Bools

    def under(self, policies: Floats, costs: Sequence[float]) -> tuple[Floats, Floats, Floats]:
        """Count, for each policy of (policies, tiers, 2), the rows answered, those answered wrongly, and the total
        cost."""
        totals = np.zeros((3, len(policies)))
        step = max(1, _CELLS_PER_BLOCK // max(self.wrong.shape[1], 1))
        for start in range(0, len(policies), step):
            block = policies[start : start + step]
            answered, wrong, cost = totals[:, start : start + step]
            waiting = np.ones((len(block), self.wrong.shape[1]), dtype=np.bool_)
            for tier, confidences in enumerate(self.confidences):
                called = (block[:, tier] != _SKIP).any(axis=1)
                cost += costs[tier] * np.where(called, np.count_nonzero(waiting, axis=1), 0)
                answers = waiting & (confidences >= block[:, tier, :1])
                answered += np.count_nonzero(answers, axis=1)
                wrong += np.count_nonzero(answers & self.wrong[tier], axis=1)
                waiting &= ~answers & (confidences >= block[:, tier, 1:])
            cost += costs[-1] * (self.wrong.shape[1] - answered)
        return totals[0], totals[1], totals[2]

    def p_values(self, policies: Floats, costs: Sequence[float], alpha: float) -> Floats:
        """Give each policy's p-value of "more than alpha of its answers are wrong"."""
        answered, wrong, _ = self.under(policies, costs)
        return binomial_p(wrong, answered, alpha)

    def to_dict(self) -> dict[str, object]:
        """Give the rows as JSON values."""
        return {"scores": self.confidences.tolist(), "wrong": self.wrong.astype(int).tolist()}

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back what `to_dict` wrote."""
        return cls(np.array(stored["scores"], dtype=np.float64), np.array(stored["wrong"], dtype=np.bool_))


@dataclass(frozen=True, eq=False)
class Cascade(Levelled):
    """A policy for a chain of tiers, each of which answers a row, passes it on, or sends it to a person.

    With probability 1 - delta, at most alpha of the automatic answers of all tiers together are wrong, assuming
    independent rows. `costs` has one for each tier, then that of a person.

    The `tuning` rows give the candidate policies and their order, from the safest to the cheapest. The `testing`
    rows test them in that order, and the last to pass is the policy. `tries` and `resample` are as for a `Gate`.
    """

    tuning: TierOutcomes
    testing: TierOutcomes
    costs: Sequence[float]
    alpha: float
    delta: float
    tries: int = 1
    resample: Ints | None = None

    @cached_property
    def policy(self) -> list[Step]:
        """The step of each tier. All are skipped where nothing could be certified."""
        alpha = check_rate("alpha", self.alpha)
        delta = check_rate("delta", self.delta) / check_tries(self.tries)
        policies = self._candidates()
        answered, wrong, cost = self.tuning.under(policies, self.costs)
        chosen = pareto_test(
            binomial_p(wrong, answered, alpha),
            cost,
            lambda front: self._p_values(policies[front], alpha),
            delta,
            cost_below=self.costs[-1] * self.tuning.wrong.shape[1],  # that of asking a person every time
        )
        if chosen is None:
            return [_SKIP for _ in self.costs[:-1]]
        return [Step(*step) for step in policies[chosen].tolist()]

    def _p_values(self, policies: Floats, alpha: float) -> Floats:
        p_values = self.testing.p_values(policies, self.costs, alpha)
        if self.resample is None:
            return p_values
        resampled = TierOutcomes(self.testing.confidences[:, self.resample], self.testing.wrong[:, self.resample])
        return np.maximum(p_values, resampled.p_values(policies, self.costs, alpha))

    @property
    def automated(self) -> float:
        """The share of the testing rows that it answers."""
        answered, _, _ = self.testing.under(np.array([self.policy]), self.costs)
        return float(answered[0]) / max(self.testing.wrong.shape[1], 1)

    @property
    def strata(self) -> list[Stratum]:
        """The one for all rows. None stand behind it if it answers nothing."""
        shut = all(step.skipped for step in self.policy)
        return [certified_stratum(None, 0 if shut else self.testing.wrong.shape[1], self.alpha, self.delta)]

    def checked(self) -> Self:
        """Warn if no policy could be certified."""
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
            [(high, low) for high in [*levels, math.inf] for low in [-math.inf, *levels[1:]] if low <= high]
            for levels in earlier
        ]
        steps.append([(high, high) for high in last] + [_SKIP])
        if math.prod(sizes := list(map(len, steps))) <= _MOST_POLICIES:
            picks = np.indices(sizes).reshape(len(sizes), -1).T
        else:
            random = np.random.default_rng(0)
            picks = random.integers(sizes, size=(_MOST_POLICIES, len(sizes)))
            skips = [choices.index(_SKIP) for choices in steps]
            picks = np.where(random.random(picks.shape) < 1 / len(sizes), skips, picks)
        return np.stack([np.array(choices)[picks[:, tier]] for tier, choices in enumerate(steps)], axis=1)

    def to_dict(self) -> dict[str, object]:
        """Give the policy and the calibration rows as JSON values. The level is for the owner to store."""
        rule = {"name": "cascade", "costs": list(self.costs), "thresholds": [list(step) for step in self.policy]}
        return {
            "rule": rule,
            **self.testing.to_dict(),
            "tuning": self.tuning.to_dict(),
            **stored_tries_and_resample(self.tries, self.resample),
        }

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back a cascade, which keeps its stored policy."""
        tuning, testing = TierOutcomes.from_dict(stored["tuning"]), TierOutcomes.from_dict(stored)
        loaded = from_fields(cls, stored, tuning=tuning, testing=testing, costs=stored["rule"]["costs"])
        vars(loaded)["policy"] = [Step(*map(float, step)) for step in stored["rule"]["thresholds"]]
        return loaded


def _levels(confidences: Floats) -> list[float]:
    known = np.sort(confidences[confidences > -math.inf])
    return list(np.unique(known[np.arange(_LEVELS) * len(known) // _LEVELS]).tolist()) if len(known) else []
