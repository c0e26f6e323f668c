"""Intervals around a regressor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, Self, get_args, overload

import numpy as np
from numpy.typing import ArrayLike

from llmconf import core
from llmconf.checks import one_of
from llmconf.core.arrays import Floats, Ints, finite
from llmconf.core.intervals.interval_scores import IntervalScoreName
from llmconf.core.intervals.local_selection import LocalIntervals
from llmconf.core.intervals.localisers import LocaliserName
from llmconf.core.intervals.regions import RegionKind
from llmconf.core.intervals.regression import Level
from llmconf.errors import InputError
from llmconf.estimators import training
from llmconf.estimators.arguments import call, given, refuse
from llmconf.estimators.base import ConformalEstimator
from llmconf.estimators.calibrated import (
    NO_ONE_LEVEL,
    CalibratedCrossRegressor,
    CalibratedDistribution,
    CalibratedIntervals,
    CalibratedRegion,
    CalibratedRegressor,
    CalibratedSelection,
    candidates,
    forecasts,
    scales,
)
from llmconf.estimators.protocols import Column, Features, Forecaster, Forecasters, PointEstimator
from llmconf.estimators.training import Labelled

SplitMethod = Literal["split", "distribution", "local", "best"]
CrossMethod = Literal["cv+", "jackknife+"]
RegressorMethod = Literal[SplitMethod, CrossMethod]
_DEFAULT_ALPHA = 0.1
_SCALE_FOLDS = 5


class ConformalRegressor(ConformalEstimator[Forecasters, CalibratedIntervals]):
    """A wrapper that makes a scikit-learn regressor give intervals, which hold the true value at a chosen rate.

    Args:
        estimator: Anything with `predict`, and with `fit` if it is to be trained. Features go to it as they are. It may
            also be a pair for a lower and an upper quantile, or a map of named regressors to choose among.
        scale: A regressor for the size of the error, which makes the width follow it.
        alpha: The share of the intervals that may miss, as the default of `fit` and `calibrate`.
        method: The default method of `fit` and `calibrate`.
    """

    def __init__(
        self,
        estimator: Forecasters,
        *,
        scale: PointEstimator | None = None,
        alpha: Level = _DEFAULT_ALPHA,
        method: RegressorMethod | None = None,
    ) -> None:
        self._estimator = estimator
        self._scale = scale
        self.alpha = alpha
        self.method = method

    @property
    def scale(self) -> PointEstimator | None:
        """The regressor for the error that was given or, after `fit`, its trained copy."""
        return getattr(self.calibrated_, "scale", None) if hasattr(self, "calibrated_") else self._scale

    @scale.setter
    def scale(self, scale: PointEstimator | None) -> None:
        self._scale = scale

    def calibrate(
        self,
        features: Features,
        y: ArrayLike,
        alpha: Level | None = None,
        *,
        method: SplitMethod | None = None,
        delta: float | None = None,
        score: IntervalScoreName | None = None,
        power: float | None = None,
        groups: Column | None = None,
        units: Column | None = None,
        weights: ArrayLike | None = None,
        decay: float | None = None,
        ages: ArrayLike | None = None,
        kind: RegionKind | None = None,
        scales: ArrayLike | None = None,
        near: ArrayLike | None = None,
        localiser: LocaliserName | None = None,
        bandwidth: float | None = None,
        seed: int = 0,
    ) -> CalibratedIntervals:
        """Calibrate estimators that were fitted on other rows, and return a new object that predicts.

        The arguments that are not listed here are those of `core.calibrate_regressor`, `core.calibrate_region` and
        `core.calibrate_local`. One that the method does not use is an error.

        Args:
            features: The rows, as the estimator takes them.
            y: Each row's true value.
            method: "split", the default, gives intervals, and "distribution" also a CDF and quantiles. For a map of
                estimators, "local" (the default) chooses one for each row, and "best" one for all rows.
            groups: Each row's group, or the name of a column of the features. Every group gets its own guarantee.
            units: Each row's unit, such as its patient, or the name of a column. One row of each unit counts.
            near: For a map of estimators, other features that tell which rows are near each other.
        """
        alpha = self.alpha if alpha is None else alpha
        chosen = self._checked_method(method, alpha)
        if chosen in get_args(CrossMethod):
            raise InputError(f"The method {chosen} trains its own estimators: call fit.")
        options = given(delta=delta, score=score, power=power, groups=groups, units=units, weights=weights, decay=decay)
        options |= given(ages=ages, kind=kind, scales=scales, near=near, localiser=localiser, bandwidth=bandwidth)
        estimator = _for_each(lambda one: training.require_fitted(one, "predict"), self._estimator)
        return _calibrated(estimator, self._scale, self._labelled(features, y, options), alpha, chosen, seed)

    def fit(
        self,
        features: Features,
        y: ArrayLike,
        alpha: Level | None = None,
        *,
        method: RegressorMethod | None = None,
        calibration_share: float | None = None,
        folds: int | None = None,
        delta: float | None = None,
        score: IntervalScoreName | None = None,
        power: float | None = None,
        groups: Column | None = None,
        units: Column | None = None,
        weights: ArrayLike | None = None,
        decay: float | None = None,
        ages: ArrayLike | None = None,
        kind: RegionKind | None = None,
        scales: ArrayLike | None = None,
        near: ArrayLike | None = None,
        localiser: LocaliserName | None = None,
        bandwidth: float | None = None,
        seed: int = 0,
    ) -> Self:
        """Train copies of the estimators on some of the rows, calibrate them on the others, and return this wrapper.

        The arguments that are not listed here are those of `calibrate`.

        Args:
            method: One of those of `calibrate`, or "cv+" or "jackknife+". With those two every row both trains and
                calibrates, but the bound on the misses is about twice alpha.
            calibration_share: The share of the rows that calibrate, where they are divided once. Default: 0.3.
            folds: For "cv+", the number of copies to train. Default: 10. "jackknife+" trains one for each row.
        """
        alpha = self.alpha if alpha is None else alpha
        method = self._checked_method(method, alpha)
        options = given(delta=delta, score=score, power=power, groups=groups, units=units, weights=weights, decay=decay)
        options |= given(ages=ages, kind=kind, scales=scales, near=near, localiser=localiser, bandwidth=bandwidth)
        data = self._labelled(features, y, options)
        if method != "cv+":
            refuse(f"The method {method}", given(folds=folds))
        if method in get_args(CrossMethod):
            refuse(f"The method {method}", options | given(calibration_share=calibration_share, scale=self._scale))
            parts = training.random_folds(len(data.y), folds if method == "cv+" else len(data.y), seed)
            models, pred = _cross_fitted(self._estimator, data, parts, f"The method {method}")
            rule = call(core.calibrate_cv_plus, f"The method {method}", pred, data.y, alpha, folds=parts)
            self.calibrated_ = CalibratedCrossRegressor(rule, models)
        else:
            first, second = data.split(calibration_share, seed)
            estimator = _for_each(lambda one: training.trained(one, first.features, first.y), self._estimator)
            self.calibrated_ = _calibrated(estimator, self._trained_scale(first, seed), second, alpha, method, seed)
        return self

    def predict(
        self,
        features: Features,
        groups: Column | None = None,
        *,
        weights: ArrayLike | None = None,
        near: ArrayLike | None = None,
        alpha: float | None = None,
    ) -> core.Intervals | LocalIntervals:
        """Give an interval for each row, with `lower` and `upper`.

        `groups`, `weights` and `near` are needed if the calibration had them. Only a distribution takes `alpha`.
        """
        predict: Callable[..., core.Intervals | LocalIntervals] = self._fitted.predict
        return call(predict, "This method's predict", features, groups=groups, weights=weights, near=near, alpha=alpha)

    def cdf(
        self, features: Features, y: ArrayLike, groups: Column | None = None, *, ids: ArrayLike | None = None
    ) -> Floats:
        """Give the predicted chance of a value up to y, for the method "distribution"."""
        return self._distribution.cdf(features, y, groups, ids=ids)

    def quantiles(self, features: Features, levels: Sequence[float], groups: Column | None = None) -> Floats:
        """Give the quantiles at these levels as rows by levels, for the method "distribution"."""
        return self._distribution.quantiles(features, levels, groups)

    @property
    def _distribution(self) -> CalibratedDistribution:
        if not isinstance(self._fitted, CalibratedDistribution):
            raise InputError('For a CDF or quantiles, calibrate with method="distribution".')
        return self._fitted

    def _checked_method(self, method: RegressorMethod | None, alpha: Level) -> RegressorMethod:
        several = isinstance(self._estimator, Mapping)
        default: RegressorMethod = "local" if several else "split"
        method = one_of("method", method or self.method or default, RegressorMethod)
        chooses = method in ("local", "best")
        if several and not chooses:
            raise InputError(f"For a map of estimators, method must be local or best; got {method!r}.")
        if chooses and not several:
            raise InputError(f"The method {method} chooses among several estimators. Pass them as a map by name.")
        if method == "distribution" and alpha != _DEFAULT_ALPHA:
            raise InputError(NO_ONE_LEVEL)
        return method

    def _labelled(self, features: Features, y: ArrayLike, options: Mapping[str, object]) -> Labelled:
        data = Labelled.checked(features, finite("y", y, (1, 2)), options)
        if self._scale is not None and (isinstance(self._estimator, Mapping) or data.y.ndim == 2):
            raise InputError("scale is for one estimator with one output.")
        return data

    def _trained_scale(self, data: Labelled, seed: int) -> PointEstimator | None:
        """It learns the errors out of sample, which those in sample understate."""
        if self._scale is None:
            return None
        folds = training.random_folds(len(data.y), _SCALE_FOLDS, seed)
        _, pred = _cross_fitted(self._estimator, data, folds, "Training a scale")
        return training.trained(self._scale, data.features, np.abs(data.y - pred))


def _calibrated(
    estimator: Forecasters,
    scale: PointEstimator | None,
    data: Labelled,
    alpha: Level,
    method: RegressorMethod,
    seed: int,
) -> CalibratedIntervals:
    calibrated = _on_rows(estimator, scale, data.one_per_unit(seed), alpha, method, seed)
    return replace(calibrated, rule=replace(calibrated.rule, by_unit="units" in data.options))  # type: ignore[arg-type]


def _on_rows(
    estimator: Forecasters,
    scale: PointEstimator | None,
    data: Labelled,
    alpha: Level,
    method: RegressorMethod,
    seed: int,
) -> CalibratedRegressor | CalibratedDistribution | CalibratedRegion | CalibratedSelection:
    options = data.options_for_the_core
    name = f"The method {method}"
    if isinstance(estimator, Mapping):
        near = options.pop("near", data.features)
        inputs = (near, candidates(estimator, data.features), data.y, alpha)
        if method == "local":
            return CalibratedSelection(call(core.calibrate_local, name, *inputs, seed=seed, **options), estimator)
        selection = call(core.select_regressor, name, *inputs, seed=seed, **options)
        by_name = {str(key): each for key, each in estimator.items()}
        return CalibratedRegressor(selection.rule, by_name[selection.chosen])
    pred = forecasts(estimator, data.features)
    options["scale"] = scales(scale, data.features)
    if method == "distribution":
        system = call(core.calibrate_predictive_system, name, pred, data.y, seed=seed, **options)
        return CalibratedDistribution(system, estimator, scale, data.group_column)
    if data.y.ndim == 2:
        region = call(core.calibrate_region, f"{name} on several outputs", pred, data.y, alpha, seed=seed, **options)
        return CalibratedRegion(region, estimator)
    rule = call(core.calibrate_regressor, name, pred, data.y, alpha, **options)
    return CalibratedRegressor(rule, estimator, scale, data.group_column)


@overload
def _for_each(function: Callable[[PointEstimator], PointEstimator], estimator: Forecaster) -> Forecaster: ...
@overload
def _for_each(function: Callable[[PointEstimator], PointEstimator], estimator: Forecasters) -> Forecasters: ...
def _for_each(function: Callable[[PointEstimator], PointEstimator], estimator: Forecasters) -> Forecasters:
    if isinstance(estimator, Mapping):
        return {name: _for_each(function, one) for name, one in estimator.items()}
    return [function(one) for one in estimator] if isinstance(estimator, tuple | list) else function(estimator)


def _cross_fitted(
    estimator: Forecasters, data: Labelled, folds: Ints, purpose: str
) -> tuple[list[PointEstimator], Floats]:
    """A model for each fold, and each row's forecast from the one that did not see it."""
    if isinstance(estimator, Mapping | tuple | list) or data.y.ndim != 1:
        raise InputError(f"{purpose} takes one estimator with one output.")
    models = []
    pred = np.empty(len(data.y))
    for model, rows in training.cross_trained(estimator, data, folds):
        models.append(model)
        pred[rows] = forecasts(model, training.rows_of(data.features, rows))
    return models, pred
