"""What a gate can expect from a budget of labels, and the pool that makes the most of it.

A plan rests on a guess at how the error grows as the confidence falls. A poor guess costs automation. It never costs
the bound, as long as the rows that it is made from are not in the pool.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.risk.walks import Bound, first_test, most_errors

ROWS_TO_PLAN_BY = 200  # whose confidences show how those of the traffic are spread
_MOST_ROWS_PER_LABEL = 5  # a larger pool would cap the automation below a fifth
_SPREAD_OF_A_TIE = 0.1  # how far, as a share, the count of rows down to its end may be from the guess
_WORTH_OF_OPENING = 0.15
_NEARLY_THE_BEST = 0.99

# How finely designs are searched, and how many pools are simulated for each.
_POOL_SIZES = 20
_STARTS = 12
_RUNS = 400
_FEWEST_RUNS = 60
_MOST_SIMULATED_ROWS = 400_000

# The curves of error against confidence that a pilot chooses among.
_WAYS = 10_000
_POSITIONS = 1000
_FLOORS = np.array([0.0, 0.0, 0.003, 0.01, 0.02])  # the error at any confidence, as from wrong labels
_NEAREST_TO_SURE = 1e-6


class _Family(NamedTuple):
    """A kind of model: how common it is taken to be, and the mean and the spread of its `level` and its `slope`."""

    weight: float
    by_value: bool
    level: tuple[float, float]
    slope: tuple[float, float]


_FAMILIES = (
    _Family(0.7, True, level=(0.0, 0.15), slope=(1.05, 0.12)),  # its confidences are about right
    _Family(0.2, True, level=(0.0, 0.5), slope=(0.65, 0.3)),  # it is too sure
    _Family(0.1, False, level=(-1.8, 1.5), slope=(1.1, 0.5)),  # only their order means anything
)


class Goal(NamedTuple):
    """The bound that a gate is to have, and the most `labels` that its pool may get."""

    labels: int
    alpha: float
    delta: float
    bound: Bound


class SimulatedGates(NamedTuple):
    """Simulated gates on a pool of so many `rows`, whose walk has this `start`.

    For each, `shares` has the share of the traffic that it answers, and `labels` the number that it asked for.
    """

    rows: int
    start: int
    shares: Floats
    labels: Ints

    @property
    def automation(self) -> float:
        """The mean share that is answered, where a gate that stays shut counts as 0."""
        return float(self.shares.mean())

    @property
    def chance_of_none(self) -> float:
        """The chance that nothing is certified."""
        return float(np.mean(self.shares == 0))

    @property
    def worth(self) -> float:
        """What a design is chosen by. A gate that opens at all is worth some points of automation."""
        return self.automation + _WORTH_OF_OPENING * (1 - self.chance_of_none)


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
    def usual(cls, confidences: Floats, positions: Floats, are_probabilities: bool) -> Self:
        """Draw ways such as models have."""
        from scipy.special import logit, ndtri

        random = np.random.default_rng(2)
        families = _FAMILIES if are_probabilities else _FAMILIES[-1:]
        weights = np.array([family.weight for family in families])
        drawn = [families[at] for at in random.choice(len(families), _WAYS, p=weights / weights.sum())]
        levels = random.normal(*np.transpose([family.level for family in drawn]))
        slopes = np.abs(random.normal(*np.transpose([family.slope for family in drawn])))
        own_doubt = logit(np.clip(1 - confidences, _NEAREST_TO_SURE, 1 - _NEAREST_TO_SURE))
        scales = np.array([family.by_value for family in drawn], dtype=np.int64)
        return cls(np.stack([ndtri(positions), own_doubt]), scales, levels, slopes, random.choice(_FLOORS, _WAYS))

    def chances(self, ways: Ints, positions: Ints) -> Floats:
        """Give the chance of an error under each of these ways, at each of these positions."""
        from scipy.special import expit

        doubts = self.doubts[:, positions][self.scales[ways]]
        floors = self.floors[ways, None]
        chances = floors + (1 - floors) * expit(self.levels[ways, None] + self.slopes[ways, None] * doubts)
        return np.asarray(chances.clip(1e-9, 1 - 1e-9))


def pilot_rows(confidences: Floats, count: int) -> Ints:
    """Pick up to `count` rows whose labels show how the error grows: evenly spaced, from the surest to the least sure.

    >>> pilot_rows(np.arange(9.0), 3).tolist()
    [7, 4, 1]
    """
    order = np.argsort(-confidences, kind="stable")[: np.count_nonzero(confidences > -math.inf)]
    count = min(count, len(order))
    return order[((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(np.int64)]


@dataclass(frozen=True, eq=False)
class Outlook:
    """Ways in which the error may depend on the confidence, drawn by how well each fits a pilot.

    Positions run from the top to the bottom of the rows that the model can answer, which are the share `answerable`.
    `chances` has, for each way, the chance of an error at each position. `tie_starts` has the position at which the
    tie of each position begins, or -1 where it is in none. `top_tie` is the highest confidence, if rows tie at it.
    """

    chances: Floats
    tie_starts: Floats
    answerable: float
    top_tie: float | None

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
        # Confidences that mostly tie are shares of votes, or a model's own say, and far from probabilities.
        are_probabilities = bool(-1 <= known[0] <= known[-1] <= 0 and tied.mean() < 0.5)
        curves = _Curves.usual(-values, np.where(tied, (before + after) / 2, middles), are_probabilities)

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
        chances = curves.chances(ways, np.arange(_POSITIONS))
        return cls(chances, np.where(tied, before, -1.0), answerable, float(-known[0]) if tied[0] else None)

    def best_pool(self, goal: Goal, most_rows: int) -> SimulatedGates:
        """Choose the pool, of at most `most_rows`, and the start that automate the most with the goal's labels."""
        largest = max(min(most_rows, round(_MOST_ROWS_PER_LABEL * goal.labels / max(self.answerable, 0.1))), 1)
        sizes = np.geomspace(min(goal.labels, largest), largest, _POOL_SIZES).round().astype(np.int64)
        pools = (_Runs(self, goal, rows) for rows in np.unique(sizes).tolist())
        best = [max(map(pool.starting_at, pool.starts), key=lambda each: each.worth) for pool in pools]
        # If the guess is off, a pool that is too small costs little, and one that is too large caps the automation.
        enough = _NEARLY_THE_BEST * max(gates.worth for gates in best)
        return next(gates for gates in best if gates.worth >= enough)

    def random_sample(self, goal: Goal) -> SimulatedGates:
        """Tell what to expect where the goal's labels are those of a random sample."""
        sample = _Runs(self, goal, goal.labels)
        return sample.starting_at(sample.usual_start)


class _Runs:
    """Simulated pools of one size, one for each way of an outlook."""

    def __init__(self, outlook: Outlook, goal: Goal, rows: int) -> None:
        self._outlook = outlook
        self._goal = goal
        self._rows = rows
        self._count = max(round(rows * outlook.answerable), 1)
        self._positions = np.arange(1, self._count + 2) / (self._count + 1)
        self._bins = np.minimum((self._positions * _POSITIONS).astype(np.int64), _POSITIONS - 1)

    @property
    def usual_start(self) -> int:
        if self._goal.bound == "final":
            return 1
        return first_test(self._count, self._goal.alpha, self._goal.delta)

    @property
    def starts(self) -> list[int]:
        """The starts worth trying: those at which one more error is allowed, within the budget."""
        steps = np.flatnonzero(np.diff(self._allowed[: self._goal.labels], prepend=-1)) + 1
        if self._goal.bound == "final" or not len(steps):
            return [self.usual_start]
        spread = np.unique(np.geomspace(1, len(steps), _STARTS).round().astype(np.int64))
        return [int(start) for start in steps[spread - 1]]

    @cached_property
    def _allowed(self) -> Ints:
        """The most errors with which the test on each count passes, as far as a walk can get."""
        labels, alpha, delta, bound = self._goal
        if bound == "final":
            allowed = int(most_errors(self._rows, alpha, delta))
            return np.full(min(self._count, labels + max(allowed, 0) + 1), allowed)
        return _allowed_up_to(math.ceil(labels / (1 - alpha)) + 1, alpha, delta)[: self._count]

    @cached_property
    def _passed_from(self) -> Ints:
        """For each run and each start, the last count that passes. Rows beyond the budget are wrong."""
        reach = len(self._allowed)
        runs = min(max(_MOST_SIMULATED_ROWS // self._goal.labels, _FEWEST_RUNS), _RUNS)
        # Drawn row by row, so that pools of all sizes share their luck and can be compared.
        luck = np.random.default_rng(1).random((reach, runs)).T
        wrong = luck < self._outlook.chances[:runs, self._bins[:reach]]
        labelled = np.full(runs, float(self._goal.labels))
        if self._rows > self._goal.labels and (self._outlook.tie_starts >= 0).mean() > _SPREAD_OF_A_TIE:
            # A tie is answered only if the labels reach its end, so a pool must leave room for one that is longer.
            labelled *= np.random.default_rng(3).normal(1, _SPREAD_OF_A_TIE, runs).clip(max=1)
        wrong |= np.arange(reach) >= labelled[:, None]
        failures = np.where(wrong.cumsum(axis=1) > self._allowed, np.arange(reach), reach)
        return np.minimum.accumulate(failures[:, ::-1], axis=1)[:, ::-1]

    @cached_property
    def _end_of_top_tie(self) -> int:
        """The count before which no test is made, since no threshold could split that tie."""
        if self._outlook.top_tie is None or self._goal.bound == "final":
            return 0
        return round(float(np.mean(self._outlook.tie_starts == 0)) * self._count) - 1

    def starting_at(self, start: int) -> SimulatedGates:
        first = min(max(start, self._end_of_top_tie), len(self._allowed))
        passed = self._passed_from[:, first - 1]
        tie_starts = self._outlook.tie_starts[self._bins[passed]]
        reached = np.where(tie_starts >= 0, tie_starts, self._positions[passed])
        reached[passed == self._count] = 1.0
        opens = (passed >= first) & ((reached > self._positions[first - 1]) | (passed == self._count))
        labels = np.minimum(passed + 1, min(self._goal.labels, self._count))
        return SimulatedGates(self._rows, start, np.where(opens, reached * self._outlook.answerable, 0.0), labels)


@lru_cache(maxsize=1)
def _allowed_up_to(count: int, alpha: float, delta: float) -> Ints:
    return most_errors(np.arange(1, count + 1), alpha, delta)
