"""Which candidate gives the interval where. The tuning rows alone decide that, and they set no threshold."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from llmconf.core.arrays import Floats, Ints
from llmconf.core.intervals.interval_scores import Forecasts, Intervals, IntervalScore
from llmconf.core.intervals.localisers import Localiser

_FOLDS = 10
_RESAMPLES = 200
_SURE_OF_A_GAIN = 0.8  # the share of the resamples in which the local choice must be the narrower
_STANDARD_ERRORS = np.linspace(-6, 3, 7)  # more of them below the level, where the scores lie closer together


@dataclass(frozen=True, eq=False)
class Chooser:
    """The choice of a candidate for each place.

    Attributes:
        scores: The tuning rows' scores, as the localiser's points by candidates.
        offsets: With `units`, what puts different kinds of score on one scale: a common threshold t is
            offset + t * unit for each candidate.
        everywhere: The candidate that is chosen for all rows, if one is. Then no tuning row is kept.
    """

    candidates: Mapping[str, IntervalScore]
    localiser: Localiser
    scores: Floats
    level: float
    offsets: Sequence[float]
    units: Sequence[float]
    everywhere: int | None = None

    @classmethod
    def tuned(
        cls,
        candidates: Mapping[str, IntervalScore],
        localiser: Localiser,
        forecasts: Sequence[Forecasts],
        scores: Floats,
        level: float,
        seed: int,
    ) -> Self:
        """Choose by place if that is surely narrower on the tuning rows, and else the narrowest candidate everywhere.

        The tuning rows are the localiser's points, in a random order.
        """
        local = cls(candidates, localiser, scores, level, *_common_scale(candidates, forecasts, scores, level))
        singles = [local._trial(forecasts, np.full(len(scores), at)) for at in range(len(candidates))]
        best = int(np.argmin([single.usual_width(level) for single in singles]))
        if len(scores) >= _FOLDS:
            by_place = local._trial(forecasts, local._held_out_choices(forecasts))
            if by_place.is_surely_narrower(singles[best], level, seed):
                return local
        return replace(local._among(np.arange(0)), everywhere=best)

    def choose(self, features: Floats, forecasts: Sequence[Forecasts]) -> Ints:
        """Give, for each row, the index of the candidate whose interval is narrowest near it."""
        if self.everywhere is not None:
            return np.full(len(features), self.everywhere)
        near = self.localiser.quantiles(features, self.scores, self.level)
        parts = zip(self.candidates.values(), forecasts, near, strict=True)
        return np.asarray(
            np.argmin([score.interval(forecast, quantile).width for score, forecast, quantile in parts], axis=0)
        )

    def common_scores(self, scores: Floats, chosen: Ints) -> Floats:
        """Give each row's score by its chosen candidate, on the common scale. `scores` is rows by candidates."""
        own = scores[np.arange(len(chosen)), chosen]
        return np.asarray((own - np.take(self.offsets, chosen)) / np.take(self.units, chosen))

    def intervals(self, forecasts: Sequence[Forecasts], chosen: Ints, thresholds: Floats) -> Intervals:
        """Give each row the interval of its chosen candidate, at a common threshold."""
        lower, upper = np.empty(len(chosen)), np.empty(len(chosen))
        scores = list(self.candidates.values())
        for at in np.flatnonzero(np.bincount(chosen)).tolist():
            rows = chosen == at
            own = self.offsets[at] + thresholds[rows] * self.units[at]
            lower[rows], upper[rows] = scores[at].interval(forecasts[at].part(rows), own)
        return Intervals(lower, upper)

    def _held_out_choices(self, forecasts: Sequence[Forecasts]) -> Ints:
        """Choose for each tuning row without its own fold. With its own score in view, any choice would look good."""
        folds = np.arange(len(self.scores)) % _FOLDS
        features = self.localiser.points * self.localiser.spreads
        chosen = np.empty(len(folds), dtype=np.int64)
        for fold in range(_FOLDS):
            held_out = folds == fold
            others = self._among(np.flatnonzero(~held_out))
            chosen[held_out] = others.choose(features[held_out], [each.part(held_out) for each in forecasts])
        return chosen

    def _among(self, rows: Ints) -> Self:
        localiser = replace(self.localiser, points=self.localiser.points[rows])
        return replace(self, localiser=localiser, scores=self.scores[rows])

    def _trial(self, forecasts: Sequence[Forecasts], chosen: Ints) -> "_Trial":
        def mean_width(threshold: float) -> float:
            return float(self.intervals(forecasts, chosen, np.full(len(chosen), threshold)).width.mean())

        return _Trial(self.common_scores(self.scores, chosen), mean_width)


class _Trial(NamedTuple):
    """One way to choose, tried on the tuning rows: their scores, and their intervals' mean width at any threshold."""

    scores: Floats
    mean_width: Callable[[float], float]

    def usual_width(self, level: float) -> float:
        """Average the width over nearby levels, since one quantile is noisy. With more rows they are nearer."""
        levels = level + _STANDARD_ERRORS * math.sqrt(level * (1 - level) / len(self.scores))
        return float(np.mean(list(map(self.mean_width, np.quantile(self.scores, levels.clip(0, 1))))))

    def is_surely_narrower(self, other: "_Trial", level: float, seed: int) -> bool:
        rows = len(self.scores)
        resamples = np.random.default_rng([seed, 1]).integers(rows, size=(_RESAMPLES, rows))
        narrower = self._widths(resamples, level) < other._widths(resamples, level)
        return bool(narrower.mean() >= _SURE_OF_A_GAIN)

    def _widths(self, resamples: Ints, level: float) -> Floats:
        """Give the mean width at each resample's threshold, interpolated between a few that are worked out."""
        thresholds = np.quantile(self.scores[resamples], level, axis=1)
        few = np.quantile(thresholds, [0, 0.25, 0.5, 0.75, 1])
        return np.interp(thresholds, few, list(map(self.mean_width, few)))


def _common_scale(
    candidates: Mapping[str, IntervalScore], forecasts: Sequence[Forecasts], scores: Floats, level: float
) -> tuple[list[float], list[float]]:
    """Unless all are in the units of y: 0 is each score's own quantile, and 1 doubles its interval."""
    kinds = set(candidates.values())
    if len(kinds) == 1 and not kinds.pop().scaled:
        return [0.0] * len(candidates), [1.0] * len(candidates)
    offsets = np.quantile(scores, level, axis=0)
    halves = [np.mean((each.high - each.low) / (2 if each.scale is None else 2 * each.scale)) for each in forecasts]
    return offsets.tolist(), np.where(offsets + halves > 0, offsets + halves, 1.0).tolist()
