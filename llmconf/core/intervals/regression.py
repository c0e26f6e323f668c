"""Intervals from point or quantile forecasts."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, check_rate, finite, without_single_column
from llmconf.core.coverage import CoverageLaw
from llmconf.core.intervals.interval_scores import Intervals, IntervalScore, IntervalScoreName, Tail
from llmconf.core.partitions import Partition
from llmconf.core.statements import Subject, percent
from llmconf.core.stored import to_fields
from llmconf.core.strata import MissBound, Stratum
from llmconf.core.thresholds import Thresholds
from llmconf.core.units import RowsOrUnits
from llmconf.core.weighting import stored_thresholds, thresholds_of, weighting
from llmconf.errors import InputError
from llmconf.storage.documents import Document

Level = float | tuple[float, float]  # a miss rate, or one below the interval and one above it
HOLDS = "the interval holds the true value"
UNBOUNDED = "the interval is unbounded"


@dataclass(frozen=True, eq=False, repr=False)
class Regressor(RowsOrUnits):
    """A calibrated rule that puts an interval around each forecast. `calibrate_regressor` makes one.

    Attributes:
        sides: One set of thresholds or, for the signed score, one for each end, which share alpha and delta. An end
            that gets no share is open, and is None.
    """

    task = "regressor"

    score: IntervalScore
    sides: Sequence[Thresholds | None]
    alpha: float
    delta: float | None

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        return self.sentence(self._subject)

    def sentence(self, row: str | Subject) -> str:
        """Word the guarantee for a new `row`."""
        whole = replace(self._used[0], alpha=self.alpha, delta=self.delta).guarantee(HOLDS, row)
        if len(self.sides) == 1:
            return whole
        below, above = (percent(side.alpha if side else 0) for side in self.sides)
        return f"{whole} Likewise, at most {below} of the true values are below their interval, and {above} above."

    @property
    def threshold(self) -> float | Floats | tuple[float | Floats, ...]:
        """The threshold: a number, or an array by group. For the signed score it is a pair of them."""
        thresholds = tuple(map(_threshold_of, self.sides))
        return thresholds[0] if len(thresholds) == 1 else thresholds

    def predict(
        self,
        pred: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        scale: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Intervals:
        """Give an interval around each forecast in `pred`. Pass `groups`, `scale` and `weights` if calibration did."""
        forecasts = self.score.forecasts(pred, scale)
        rows = len(forecasts.low)
        thresholds = (side.for_rows(groups, rows, weights)[:, 0] if side else math.inf for side in self.sides)
        return self.score.interval(forecasts, *thresholds)

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return the rule at another level, from the stored scores. Two tails keep their shares of it."""
        alpha = self.alpha if alpha is None else check_rate("alpha", alpha)
        delta = self.delta if delta is None else delta
        each = None if delta is None else check_rate("delta", delta) / len(self._used)
        sides = [
            replace(side, alpha=alpha * (side.alpha / self.alpha), delta=each) if side else None for side in self.sides
        ]
        return replace(self, sides=sides, alpha=alpha, delta=delta).checked()

    @property
    def strata(self) -> list[Stratum]:
        """The stratum of each group, for both ends of the interval together."""
        if len(self._used) == 1:
            return self._used[0].strata

        def of_both_tails(lower: Stratum, upper: Stratum) -> Stratum:
            def miss_bound(error: float) -> MissBound:
                return MissBound(lower.miss_bound(error / 2).rate + upper.miss_bound(error / 2).rate, error)

            assert lower.law and upper.law
            # The shares beyond the two ends add up to the share beyond one end that is as far in as both together.
            law = CoverageLaw(lower.size, lower.law.rank + upper.law.rank - (lower.size + 1))
            return lower._replace(law=law, miss_bound=miss_bound)

        return list(map(of_both_tails, self._used[0].strata, self._used[1].strata))

    def checked(self) -> Self:
        """Warn if the rows are too few for the level."""
        min(self._used, key=lambda side: side.alpha).checked(UNBOUNDED)
        return self

    @property
    def _used(self) -> list[Thresholds]:
        return [side for side in self.sides if side]

    def _content(self) -> dict[str, object]:
        sides = [to_fields(side, "alpha", "delta") | side.to_dict() if side else None for side in self.sides]
        thresholds = [side.table[:, 0].tolist() if side else None for side in self.sides]
        rule = {"score": asdict(self.score), "thresholds": thresholds}
        about = {"alpha": self.alpha, "delta": self.delta, "n": len(self._used[0].scores)}
        return {**about, "rule": rule, "sides": sides, **self._stored_unit()}

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """Read back what `to_dict` wrote."""
        sides = [stored_thresholds(side, side["alpha"], side["delta"]) if side else None for side in document["sides"]]
        score = IntervalScore(**document["rule"]["score"])
        return cls(score, sides, document["alpha"], document["delta"], by_unit=document.get("by_unit", False))


def calibrate_regressor(
    pred: ArrayLike,
    y: ArrayLike,
    alpha: Level = 0.1,
    *,
    delta: float | None = None,
    score: IntervalScoreName | None = None,
    scale: ArrayLike | None = None,
    power: float | None = None,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    decay: float | None = None,
    ages: ArrayLike | None = None,
) -> Regressor:
    """Calibrate intervals around forecasts, so that they miss the true value at a rate of at most `alpha`.

    Args:
        pred: A forecast for each row, or two columns with a lower and an upper quantile, from a model that was not
            trained on these rows.
        y: Each row's true value.
        alpha: The share of the intervals that may miss. A pair gives the shares below and above, and one may be 0.
        delta: The chance that an unlucky sample of labels breaks the promise. Without it, that holds on average.
        score: How an error is measured: "absolute", "normalised", "cqr", "signed", "pearson", "deviance" or "anscombe".
            By default it is the one that `pred`, `scale` and `alpha` call for.
        scale: An estimate of the size of each row's error, which makes the width follow it.
        power: For the last three scores, the power of the forecast with which the variance grows (the Tweedie power).
        groups: Each row's group, such as its region. Every group gets a threshold and a guarantee of its own.
        weights: Where the inputs have shifted, how much more common each row is in the new traffic than in the old.
            `estimate_density_ratio` estimates that.
        decay: In place of weights, the factor by which a row's weight falls with each step of age, such as 0.99.
        ages: Each row's age, for `decay`. By default the first row has age n and the last has age 1.

    >>> rule = calibrate_regressor(np.zeros(9), [0.4, 1.1, 0.7, 0.2, 1.6, 0.9, 0.5, 1.3, 0.3], alpha=0.2)
    >>> rule.predict([10.0])
    Intervals(lower=array([8.7]), upper=array([11.3]))
    """
    if score is None and isinstance(alpha, tuple | list):
        score = "signed"
    array = without_single_column(finite("pred", pred, (1, 2)))
    chosen = IntervalScore.named(score, power, quantiles=array.ndim == 2, scaled=scale is not None)
    tails = _tails(alpha, chosen)
    forecasts = chosen.forecasts(array, scale)
    rows = len(array)
    truths = chosen.truths(y, rows)
    weighted = weighting(rows, weights, decay, ages)
    partition = None if groups is None else Partition.of(groups, rows)
    closed = {tail: level for tail, level in tails.items() if level}
    each = None if delta is None else check_rate("delta", delta) / len(closed)
    by_tail = {
        tail: thresholds_of(chosen.of_truth(forecasts, truths, tail), level, each, partition, None, weighted)
        for tail, level in closed.items()
    }
    sides = [by_tail.get(tail) for tail in tails]
    return Regressor(chosen, sides, round(sum(tails.values()), 15), delta).checked()


def _tails(alpha: Level, score: IntervalScore) -> dict[Tail, float]:
    """The level of each side."""
    if not isinstance(alpha, tuple | list):
        level = check_rate("alpha", alpha)
        return {"lower": level / 2, "upper": level / 2} if score.name == "signed" else {"both": level}
    pair: Floats = finite("alpha", alpha, 1, 2)
    if score.name not in ("signed", "cqr") or pair.min() < 0:
        raise InputError(f"alpha as a pair is a level for each tail, for the scores signed and cqr; got {alpha!r}.")
    check_rate("alpha, both tails together,", float(np.sum(pair)))
    return {"lower": float(pair[0]), "upper": float(pair[1])}


def _threshold_of(side: Thresholds | None) -> float | Floats:
    if side is None:
        return math.inf
    return side.table[:, 0] if side.divided else float(side.table[0, 0])
