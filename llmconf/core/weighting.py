"""Weighted conformal thresholds: for covariate shift (Tibshirani et al. 2019, arXiv 1904.06019), and for drift, by
weights that fall with age (Barber et al. 2023, arXiv 2202.13415)."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, check_rate, finite, require
from llmconf.core.partitions import Partition
from llmconf.core.ranks import describe_level, labels_needed, refusal, weighted_ranks
from llmconf.core.statements import LUCK, Subject, mostly, random_sample
from llmconf.core.stored import to_fields
from llmconf.core.thresholds import NOTHING_RULED_OUT, Thresholds
from llmconf.errors import InputError, warn
from llmconf.storage.documents import Document


@dataclass(frozen=True, eq=False)
class WeightedThresholds(Thresholds):
    """Thresholds on weighted rows. Each is the least score up to which the scores weigh 1 - alpha of all, the new row
    included. By age, a new row weighs 1; otherwise it brings its own density ratio."""

    weights: Floats = field(kw_only=True)
    by_age: bool = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delta is not None:
            raise InputError("Weighted calibration holds on average, and takes no delta.")

    @cached_property
    def table(self) -> Floats:
        """The thresholds for a new row of the usual weight."""
        usual = np.array([1.0 if self.by_age or not len(self.weights) else self.weights.mean()])
        return np.array([self._at(stratum, usual)[0] for stratum in range(len(self._sorted))]).reshape(self._shape)

    def checked(self, consequence: str = NOTHING_RULED_OUT) -> Self:
        """Refuse a level that is out of reach, and warn if the rows are too few or weigh too little."""
        if min(map(len, self._members)) < labels_needed(self.alpha):
            return super().checked(consequence)
        self._refuse_unreachable()
        if self.by_age and math.inf in self.table:
            warn(
                f"Old rows weigh too little, so {consequence}: the weights must add up to more than "
                f"{1 / self.alpha - 1:.4g}. Raise decay."
            )
        return self

    def _refuse_unreachable(self) -> None:
        """Refuse a level at which the rows that no set can cover weigh too much, for a new row of the usual weight."""
        usual = 1.0 if self.by_age else self.weights.mean()
        for rows, threshold in zip(self._members, self.table.ravel(), strict=True):
            weights = self.weights[rows]
            hopeless = self.scores[rows] == math.inf
            if threshold == math.inf and hopeless.any() and usual < self.alpha * (weights.sum() + usual):
                share = float((weights[hopeless].sum() + usual) / (weights.sum() + usual))
                best = (math.floor(1000 * share) + 1) / 1000
                level = describe_level(self.alpha, None)
                raise refusal(level, " with these weights", int(hopeless.sum()), len(rows), best)

    def for_rows(self, groups: ArrayLike | None, rows: int, weights: ArrayLike | None = None) -> Floats:
        """Give thresholds that broadcast against (rows, classes). A heavier row gets a higher one."""
        if self.by_age:
            return super().for_rows(groups, rows, weights)
        new_weights = self._new_weights(weights, rows)
        codes = self.group_codes(groups, rows)
        thresholds = np.full((rows, self._shape[1]), math.inf)
        for stratum, label, members in self._strata_of(codes):
            thresholds[members, label] = self._at(stratum, new_weights[members])
        if heavy := int((thresholds == math.inf).all(axis=1).sum()):
            warn(f"{heavy:,} of {rows:,} rows weigh too much against the calibration rows: there, {NOTHING_RULED_OUT}.")
        return thresholds

    def _new_weights(self, weights: ArrayLike | None, rows: int) -> Floats:
        if self.by_age:
            return super()._new_weights(weights, rows)
        if weights is None:
            raise InputError("This calibration is weighted, so it needs the weights of the new rows too.")
        return check_weights(weights, rows)

    def _weights_of(self, rows: Ints) -> Floats:
        return np.asarray(self.weights.take(rows))

    def _at(self, stratum: int, weights: Floats) -> Floats:
        scores, cumulative = self._sorted[stratum]
        # Equal weights must reach the exact rank, and a decay must not reach what its endless sum only nears.
        ranks = weighted_ranks(cumulative, weights, self.alpha, strict=self.by_age)
        if not len(scores):
            return np.full(len(weights), math.inf)
        return np.where(ranks > len(scores), math.inf, scores.take(ranks - 1, mode="clip"))

    def guarantee(self, event: str, row: str | Subject = "row") -> str:
        """Word the guarantee for a new `row`, with what the weights assume."""
        promise = f"On average, {mostly(event, row, self.alpha)}{self.scope}"
        if self.by_age:
            return (
                f"{promise}, if the data do not drift. {LUCK} No drift means that "
                f"{random_sample(row, len(self.scores))}. Drift lowers the rate by at most the weighted mean of how "
                "much the data's distribution changes (in total variation) when one of them and the new row swap "
                "places."
            )
        return (
            f"{promise}. {LUCK} This assumes that new rows differ from the {len(self.scores):,} used to calibrate "
            "only in how often each input occurs, and that a row's weight says how many times as common its input is "
            "among new rows. Estimated weights can lower the rate by up to half of their mean absolute error."
        )

    def to_dict(self) -> dict[str, object]:
        """Give the scores, their strata and their weights as JSON values."""
        return super().to_dict() | to_fields(self, "weights", "by_age")


def check_weights(weights: ArrayLike, rows: int, name: str = "weights") -> Floats:
    """Return a copy of the weights, if each row has one that is finite and not negative."""
    values = finite(name, weights, 1, rows)
    require(name, values, values >= 0, "0 or more")
    return values.copy()


class Weighting(NamedTuple):
    """The weight of each calibration row, and whether it comes from the row's age or is a density ratio."""

    weights: Floats
    by_age: bool


def weighting(rows: int, weights: ArrayLike | None, decay: float | None, ages: ArrayLike | None) -> Weighting | None:
    """Weigh the rows as these arguments say, if they do. Without `ages`, the rows are in time order, one step apart."""
    if decay is None:
        if ages is not None:
            raise InputError("ages need decay, the weight of a row of age 1. Give both, or neither.")
        return None if weights is None else Weighting(check_weights(weights, rows), by_age=False)
    if weights is not None:
        raise InputError("Give weights or decay, not both.")
    steps = np.arange(rows, 0, -1) if ages is None else check_weights(ages, rows, "ages")
    return Weighting(np.asarray(check_rate("decay", decay) ** steps), by_age=True)


def thresholds_of(
    scores: Floats,
    alpha: float,
    delta: float | None,
    groups: Partition | None,
    classes: Partition | None,
    weighted: Weighting | None,
) -> Thresholds:
    """Make plain thresholds, or weighted ones if the rows have weights."""
    if weighted is None:
        return Thresholds(scores, alpha, delta, groups, classes)
    return WeightedThresholds(scores, alpha, delta, groups, classes, weights=weighted.weights, by_age=weighted.by_age)


def stored_thresholds(stored: Document, alpha: float, delta: float | None) -> Thresholds:
    """Read back plain or weighted thresholds, whichever were stored."""
    kind = WeightedThresholds if "weights" in stored else Thresholds
    return kind.from_dict(stored, alpha, delta)
