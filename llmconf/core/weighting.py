"""Weighted conformal thresholds: for covariate shift (Tibshirani et al. 2019, arXiv 1904.06019), and for drift, by
weights that fall with age (Barber et al. 2023, arXiv 2202.13415)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, check_rate, finite, require
from llmconf.core.logistic import fit_logistic
from llmconf.core.partitions import Partition
from llmconf.core.ranks import labels_needed
from llmconf.core.statements import percent
from llmconf.core.thresholds import NOTHING_RULED_OUT, Thresholds
from llmconf.errors import InputError, UnreachableLevelError, warn

_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class WeightedThresholds(Thresholds):
    """The least score at which the weight of the scores up to it is 1 - alpha of all the weight, the new row's
    included. By age, a new row weighs 1; otherwise it brings its own density ratio."""

    weights: Floats = field(kw_only=True)
    by_age: bool = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delta is not None:
            raise InputError("Weighted calibration holds on average, and takes no delta.")

    @cached_property
    def table(self) -> Floats:
        """For a new row of the usual weight."""
        usual = np.array([1.0 if self.by_age or not len(self.weights) else self.weights.mean()])
        return np.array([self._at(stratum, usual)[0] for stratum in range(len(self._sorted))]).reshape(self._shape)

    def checked(self, consequence: str = NOTHING_RULED_OUT) -> Self:
        if min(map(len, self._members)) < labels_needed(self.alpha):
            return super().checked(consequence)
        self._refuse_unreachable()
        if self.by_age and math.inf in self.table:
            warn(f"The weights must add up to more than {1 / self.alpha - 1:.4g}, so {consequence}. Raise decay.")
        return self

    def _refuse_unreachable(self) -> None:
        """Refuse a level at which the rows that no set can cover weigh too much, for a new row of the usual weight."""
        usual = 1.0 if self.by_age else self.weights.mean()
        for rows, threshold in zip(self._members, self.table.ravel(), strict=True):
            weights, hopeless = self.weights[rows], self.scores[rows] == math.inf
            if threshold == math.inf and hopeless.any() and usual < self.alpha * (weights.sum() + usual):
                share = float((weights[hopeless].sum() + usual) / (weights.sum() + usual))
                best = (math.floor(1000 * share) + 1) / 1000
                reach = f"The best level in reach is alpha {best:g}." if best < 1 else "No level is in reach."
                raise UnreachableLevelError(
                    f"alpha {self.alpha:g} is out of reach with these weights: in {hopeless.sum()} of {len(rows)} "
                    f"calibration rows no candidate is right. {reach}",
                    best if best < 1 else None,
                )

    def for_rows(self, groups: ArrayLike | None, rows: int, weights: ArrayLike | None = None) -> Floats:
        if self.by_age:
            return super().for_rows(groups, rows, weights)
        own, codes, classes = self._new_weights(weights, rows), self.group_codes(groups, rows), self._shape[1]
        thresholds = np.full((rows, classes), math.inf)
        for stratum in range(len(self._sorted)):
            members = codes == stratum // classes
            thresholds[members, stratum % classes] = self._at(stratum, own[members])
        if heavy := int((thresholds == math.inf).all(axis=1).sum()):
            warn(f"{heavy:,} of {rows:,} rows weigh too much against the calibration rows: there, {NOTHING_RULED_OUT}.")
        return thresholds

    def _new_weights(self, weights: ArrayLike | None, rows: int) -> Floats:
        if self.by_age:
            return super()._new_weights(weights, rows)
        if weights is None:
            raise InputError("This calibration is weighted, so it needs the weights of the new rows too.")
        return check_weights(weights, rows)

    def _weights_of(self, rows: Any) -> Floats:
        return np.asarray(self.weights.take(rows))

    def _at(self, stratum: int, weights: Floats) -> Floats:
        scores, cumulative = self._sorted[stratum]
        # Equal weights must reach the exact rank, and a decay must not reach what its endless sum only nears.
        wanted = (1 - self.alpha) * (cumulative[-1] + weights) * (1 + _ROUNDING if self.by_age else 1 - _ROUNDING)
        return np.asarray(np.append(scores, math.inf)[np.searchsorted(cumulative[1:], np.maximum(wanted, 1e-300))])

    def guarantee(self, event: str, row: str = "row") -> str:
        claim = f"For a new {row}, {event} with probability at least {percent(1 - self.alpha)}{self.scope}"
        if self.by_age:
            return (
                f"{claim}, less the weighted mean of how far each of the {len(self.scores):,} used here is from being "
                "exchangeable with it, in total variation."
            )
        return (
            f"{claim}, on average over calibration sets, provided that it differs from the {len(self.scores):,} used "
            "here only by a covariate shift whose density ratio is the weights. Estimated weights can lose half of "
            "their mean absolute error."
        )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"weights": self.weights.tolist(), "by_age": self.by_age}


def check_weights(weights: ArrayLike, rows: int, name: str = "weights") -> Floats:
    values = finite(name, weights, 1, rows)
    require(name, values, values >= 0, "0 or more")
    return values.copy()


def weighting(rows: int, weights: ArrayLike | None, decay: float | None, ages: ArrayLike | None) -> dict[str, Any]:
    """The last arguments of `thresholds_of`. Without `ages`, the rows are in time order, one step apart."""
    if decay is None:
        if ages is not None:
            raise InputError("ages go with decay, the weight of a row of age 1.")
        return {} if weights is None else {"weights": check_weights(weights, rows), "by_age": False}
    if weights is not None:
        raise InputError("Give weights or decay, not both.")
    steps = np.arange(rows, 0, -1) if ages is None else check_weights(ages, rows, "ages")
    return {"weights": check_rate("decay", decay) ** steps, "by_age": True}


def thresholds_of(*arguments: Any, **weighted: Any) -> Thresholds:
    return WeightedThresholds(*arguments, **weighted) if weighted else Thresholds(*arguments)


def stored_thresholds(stored: Mapping[str, Any], alpha: float, delta: float | None) -> Thresholds:
    if "weights" not in stored:
        return Thresholds.from_dict(stored, alpha, delta)
    scores, weights = (np.array(stored[name], dtype=np.float64) for name in ("scores", "weights"))
    groups, classes = (Partition.from_dict(stored[side]) for side in ("groups", "classes"))
    return WeightedThresholds(scores, alpha, delta, groups, classes, weights=weights, by_age=stored["by_age"])


@dataclass(frozen=True)
class DensityRatio:
    """exp(intercept + coefficients . x). `estimate_density_ratio` makes one; call it on rows for their weights."""

    coefficients: tuple[float, ...]
    intercept: float

    def __call__(self, features: ArrayLike) -> Floats:
        array = finite("features", features, (1, 2)).reshape(len(np.asarray(features)), -1)
        if array.shape[1] != len(self.coefficients):
            raise InputError(f"features has {array.shape[1]} columns; the ratio has {len(self.coefficients)}.")
        return np.asarray(np.exp(np.clip((array * self.coefficients).sum(axis=1) + self.intercept, -50, 50)))


def estimate_density_ratio(source: ArrayLike, target: ArrayLike) -> DensityRatio:
    """By logistic regression between features like the calibration rows' and features like the new rows'. Use other
    rows than those that you calibrate and predict on; no labels are needed."""
    parts = [finite(name, part, (1, 2)) for name, part in (("source", source), ("target", target))]
    if parts[0].shape[1:] != parts[1].shape[1:] or not all(map(len, parts)):
        raise InputError(
            f"source and target need rows, and the same columns; got {parts[0].shape} and {parts[1].shape}."
        )
    features = np.concatenate(parts).reshape(sum(map(len, parts)), -1)
    slopes, intercept = fit_logistic(features, np.arange(len(features)) >= len(parts[0]))
    return DensityRatio(tuple(slopes.tolist()), intercept + math.log(len(parts[0]) / len(parts[1])))
