"""What a gate can expect from a budget of labels, and the pool that makes the most of it.

A plan rests on a guess at how the error grows as the confidence falls. A poor guess costs automation. It never costs
the bound, as long as the rows that it is made from are not in the pool.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.risk.walks import Bound, first_test, most_errors

MOST_ROWS_PER_LABEL = 5  # a larger pool would cap the automation below a fifth
_POOL_SIZES = 12
_STARTS = 12
_RUNS = 400
_FEWEST_RUNS = 60
_MOST_SIMULATED_ROWS = 400_000
_POSITIONS = 1000

_WAYS = 4000
_FLOORS = np.array([0.0, 0.003, 0.01, 0.02])
_SHARE_BY_VALUE = 0.8
_NEAREST_TO_SURE = 1e-4


class PoolPlan(NamedTuple):
    """A pool of so many `rows`, whose walk has this `start`, and what to expect of it.

    automation  the mean share of the traffic that the gate answers, where a shut gate counts as 0
    low, high   the shares that one run in ten falls below, and one in ten exceeds
    shut        the chance that nothing is certified
    labels      the mean number of labels that are asked for
    """

    rows: int
    start: int
    automation: float
    low: float
    high: float
    shut: float
    labels: float


class _Curves(NamedTuple):
    """Ways in which the error may grow down the rows: floor + (1 - floor) expit(level + slope doubt).

    `doubts` has two scales for the positions. One is by rank alone, and the other takes a confidence for the
    probability of being right. `scales` says which of them each way uses.
    """

    doubts: Floats
    scales: Ints
    levels: Floats
    slopes: Floats
    floors: Floats

    @classmethod
    def usual(cls, confidences: Floats, positions: Floats) -> Self:
        """Draw ways such as models have, which lean to being too sure."""
        from scipy.special import logit, ndtri

        random = np.random.default_rng(2)
        are_probabilities = 0 <= confidences.min() <= confidences.max() <= 1
        by_value = random.random(_WAYS) < (_SHARE_BY_VALUE if are_probabilities else 0)
        own_doubt = logit(np.clip(1 - confidences, _NEAREST_TO_SURE, 1 - _NEAREST_TO_SURE))
        levels = np.where(by_value, random.normal(0, 0.4, _WAYS), random.normal(-1.8, 1.5, _WAYS))
        slopes = np.where(by_value, random.normal(0.95, 0.15, _WAYS), random.normal(1.1, 0.5, _WAYS))
        doubts = np.stack([ndtri(positions), own_doubt])
        return cls(doubts, by_value.astype(np.int64), levels, np.abs(slopes), random.choice(_FLOORS, _WAYS))

    def chances(self, ways: Ints, positions: Ints) -> Floats:
        """Give the chance of an error under each of these ways, at each of these positions."""
        from scipy.special import expit

        doubts = self.doubts[:, positions][self.scales[ways]]
        floors = self.floors[ways, None]
        chances = floors + (1 - floors) * expit(self.levels[ways, None] + self.slopes[ways, None] * doubts)
        return np.asarray(chances.clip(1e-9, 1 - 1e-9))


@dataclass(frozen=True, eq=False)
class Outlook:
    """Ways in which the error may depend on the confidence, drawn by how well each fits a pilot.

    Positions run from the top to the bottom of the rows that the model can answer, which are the share `answerable`.
    `chances` has, for each way, the chance of an error at each position. `tie_starts` has the position at which the
    tie of each position begins, or -1 where it is in none.
    """

    chances: Floats
    tie_starts: Floats
    answerable: float

    @classmethod
    def of(cls, confidences: Floats, pilot: Floats, wrong: Bools) -> Self:
        """Guess from the `confidences` of some traffic, and from those of a labelled `pilot`, which may be empty."""
        known = np.sort(-confidences[confidences > -math.inf])
        answerable = len(known) / len(confidences) if len(confidences) else 1.0
        if not len(known):
            known = np.arange(_POSITIONS, dtype=np.float64)
        middles = (np.arange(_POSITIONS) + 0.5) / _POSITIONS
        values = known[(middles * len(known)).astype(np.int64)]
        before = np.searchsorted(known, values, side="left") / len(known)
        after = np.searchsorted(known, values, side="right") / len(known)
        tied = (after - before) * len(known) > 1.5
        curves = _Curves.usual(-values, np.where(tied, (before + after) / 2, middles))

        answered = pilot > -math.inf
        ranks = (np.searchsorted(known, -pilot[answered]) + np.searchsorted(known, -pilot[answered], "right")) / 2
        at = np.minimum(ranks / len(known) * _POSITIONS, _POSITIONS - 1).astype(np.int64)
        seen_at, members = np.unique(at, return_inverse=True)
        seen = curves.chances(np.arange(_WAYS), seen_at)
        errors = np.bincount(members, wrong[answered], len(seen_at))
        rights = np.bincount(members, ~wrong[answered], len(seen_at))
        fit = np.log(seen) @ errors + np.log1p(-seen) @ rights
        weights = np.exp(fit - fit.max())
        ways = np.random.default_rng(0).choice(_WAYS, _RUNS, p=weights / weights.sum())
        return cls(curves.chances(ways, np.arange(_POSITIONS)), np.where(tied, before, -1.0), answerable)

    def best_pool(self, budget: int, most_rows: int, alpha: float, delta: float, bound: Bound) -> PoolPlan:
        """Choose the pool, of at most `most_rows`, and the start that automate the most with these labels."""
        largest = min(most_rows, round(MOST_ROWS_PER_LABEL * budget / max(self.answerable, 0.1)))
        sizes = np.geomspace(max(min(budget, largest), 1), max(largest, 1), _POOL_SIZES).round().astype(np.int64)
        plans = (self.pool(rows, budget, alpha, delta, bound) for rows in np.unique(sizes).tolist())
        return max(plans, key=lambda plan: plan.automation)

    def pool(self, rows: int, budget: int, alpha: float, delta: float, bound: Bound) -> PoolPlan:
        """Choose the start that automates the most, for a pool of this size that is labelled from the top."""
        runs = _Runs(self, rows, budget, alpha, delta, bound)
        return max(map(runs.starting_at, runs.starts), key=lambda plan: plan.automation)

    def random_sample(self, rows: int, alpha: float, delta: float, bound: Bound) -> PoolPlan:
        """Tell what to expect where every row of a random sample is labelled."""
        runs = _Runs(self, rows, rows, alpha, delta, bound)
        return runs.starting_at(runs.usual_start)._replace(labels=rows)


class _Runs:
    """Simulated pools of one size, one for each way of an outlook."""

    def __init__(self, outlook: Outlook, rows: int, budget: int, alpha: float, delta: float, bound: Bound) -> None:
        self._outlook = outlook
        self._rows = rows
        self._budget = budget
        self._bound = bound
        self._count = count = max(round(rows * outlook.answerable), 1)
        self.usual_start = min(first_test(count, alpha, delta), count) if bound == "automatic" else 1
        tested = np.arange(1, count + 1) if bound == "automatic" else np.full(count, count)
        self._allowed = most_errors(tested, alpha, delta)
        self._positions = np.arange(1, count + 2) / (count + 1)
        self._bins = np.minimum((self._positions * _POSITIONS).astype(np.int64), _POSITIONS - 1)

    @property
    def starts(self) -> list[int]:
        """The starts worth trying: those at which one more error is allowed, within the budget."""
        steps = np.flatnonzero(np.diff(self._allowed[: self._budget], prepend=-1)) + 1
        if self._bound == "final" or not len(steps):
            return [self.usual_start]
        spread = np.unique(np.geomspace(1, len(steps), _STARTS).round().astype(np.int64))
        return [int(start) for start in steps[spread - 1]]

    @cached_property
    def _fails(self) -> Bools:
        """For each run, whether the test on each count fails. Rows beyond the budget are wrong."""
        runs = min(max(_MOST_SIMULATED_ROWS // self._budget, _FEWEST_RUNS), _RUNS) if self._budget else 1
        reach = min(self._count, self._budget + max(int(self._allowed[-1]), 0) * 2 + 2)
        # Drawn row by row, so that pools of all sizes share their luck and can be compared.
        luck = np.random.default_rng(1).random((reach, runs)).T
        wrong = luck < self._outlook.chances[:runs, self._bins[:reach]]
        wrong[:, self._budget :] = True
        return np.asarray(wrong.cumsum(axis=1) > self._allowed[:reach])

    def starting_at(self, start: int) -> PoolPlan:
        fails = self._fails[:, start - 1 :]
        passed = start - 1 + np.logical_and.accumulate(~fails, axis=1).sum(axis=1)
        tie_starts = self._outlook.tie_starts[self._bins[passed]]
        reached = np.where(tie_starts >= 0, tie_starts, self._positions[passed])
        reached[passed == self._count] = 1.0
        opens = (passed >= start) & ((reached > self._positions[start]) | (passed == self._count))
        shares = np.where(opens, reached * self._outlook.answerable, 0.0)
        low, high = np.quantile(shares, [0.1, 0.9]).tolist()
        labels = float(np.minimum(passed + 1, min(self._budget, self._count)).mean())
        return PoolPlan(self._rows, start, float(shares.mean()), low, high, float(1 - opens.mean()), labels)
