"""Intervals around a regressor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf import core
from llmconf.core.arrays import Floats, Ints, finite
from llmconf.errors import InputError
from llmconf.storage.files import PathLike
from llmconf.tasks.estimators import training
from llmconf.tasks.estimators.training import column, count, options_for, rows_of, targets

METHODS = ("split", "cv+", "jackknife+", "distribution", "local", "best")
_BLOCK_CELLS = 2**24
_SCALE_FOLDS = 5
_LEAST_SCALE = 1e-8
_NO_ONE_LEVEL = "A distribution has no one level. Pass alpha to predict instead."


@dataclass(frozen=True, eq=False)
class CalibratedEstimator:
    """A `rule` of the core, and the fitted estimators that feed it. `save` writes the rule alone; keep the estimators
    as you keep any, and pass them again as `llmconf.load(path, model=estimator)`, with `scale=` if there is one."""

    rule: Any
    estimator: Any
    scale: Any = None
    group_column: str | None = None

    @property
    def guarantee(self) -> str:
        return str(self.rule.guarantee)

    def predict(self, features: Any, groups: Any = None, **more: Any) -> Any:
        """Intervals, with `lower` and `upper`. `more` goes to the rule, such as `weights`."""
        if isinstance(self.rule, core.CrossRegressor):
            return self._across_folds(features)
        if isinstance(self.rule, core.LocalSelection):
            return self.rule.predict(more.get("near", features), _candidates(self.estimator, features))
        if isinstance(self.rule, core.Region):
            return self.rule.predict(_forecasts(self.estimator, features))
        return self.rule.predict(_forecasts(self.estimator, features), **self._beside(features, groups), **more)

    def cdf(self, features: Any, y: ArrayLike, groups: Any = None) -> Any:
        return self._system.cdf(_forecasts(self.estimator, features), y, **self._beside(features, groups))

    def quantiles(self, features: Any, levels: Any, groups: Any = None) -> Any:
        return self._system.quantiles(_forecasts(self.estimator, features), levels, **self._beside(features, groups))

    def at(self, *level: float, **named: float) -> Self:
        if isinstance(self.rule, core.PredictiveSystem):
            raise InputError(_NO_ONE_LEVEL)
        return replace(self, rule=self.rule.at(*level, **named))

    def save(self, path: PathLike) -> None:
        self.rule.save(path)

    @property
    def _system(self) -> core.PredictiveSystem:
        if not isinstance(self.rule, core.PredictiveSystem):
            raise InputError('For a CDF or quantiles, calibrate with method="distribution".')
        return self.rule

    def _beside(self, features: Any, groups: Any) -> dict[str, Any]:
        named = self.group_column if groups is None else groups
        return {"groups": column(features, named, "groups"), "scale": _scales(self.scale, features)}

    def _across_folds(self, features: Any) -> core.Intervals:
        """In blocks, since the jackknife has as many models as rows."""
        blocks = np.array_split(np.arange(count(features)), 1 + count(features) * len(self.estimator) // _BLOCK_CELLS)
        parts = [rows_of(features, rows) for rows in blocks]
        found = [
            self.rule.predict(np.column_stack([_forecasts(each, part) for each in self.estimator])) for part in parts
        ]
        return core.Intervals(*np.concatenate(found, axis=1))


class ConformalRegressor:
    """Intervals around anything with `predict` and, for `fit`, `fit`. Features go to it as they are.

    estimator  a regressor; a pair of them for a lower and an upper quantile; or a map of named ones to choose among
    scale      a regressor for the size of the error, which makes the width follow it
    """

    def __init__(self, estimator: Any, *, scale: Any = None) -> None:
        self._estimator, self._scale = estimator, scale

    def calibrate(
        self,
        features: Any,
        y: ArrayLike,
        alpha: Any = 0.1,
        *,
        method: str | None = None,
        units: Any = None,
        seed: int = 0,
        **options: Any,
    ) -> CalibratedEstimator:
        """Calibrate estimators that are fitted on other rows.

        method   "split", the default; "distribution" for a CDF and quantiles; or, for a map of estimators, "local" (the
                 default) or "best", where `near=` may give other features to tell which rows are near each other
        units    marks correlated rows, of which one counts; an array or, like `groups`, the name of a column
        options  those of the core's function: delta, score, power, groups, weights, decay, kind, localiser and so on
        """
        estimator, truths = self._estimator, targets(y, features)
        method = method or ("local" if isinstance(estimator, Mapping) else "split")
        if method not in METHODS or "+" in method or isinstance(estimator, Mapping) != (method in ("local", "best")):
            raise InputError(
                "method must be split or distribution; local or best for a map of estimators; or, with fit, cv+ or "
                f"jackknife+. Got {method!r}."
            )
        if method == "distribution" and alpha != 0.1:
            raise InputError(_NO_ONE_LEVEL)
        _each(lambda one: training.require_fitted(one, "predict"), estimator)
        if (rows := training.calibrating_rows(features, units, seed)) is not None:
            features, truths, options = rows_of(features, rows), truths[rows], options_for(options, rows, len(truths))
        if self._scale is not None and (isinstance(estimator, Mapping) or truths.ndim == 2):
            raise InputError("scale is for one estimator with one output.")
        if isinstance(estimator, Mapping):
            given = (options.pop("near", features), _candidates(estimator, features), truths, alpha)
            if method == "local":
                return CalibratedEstimator(core.calibrate_local(*given, seed=seed, **options), estimator)
            selection = core.select_regressor(*given, seed=seed, **options)
            return CalibratedEstimator(selection.rule, {str(k): v for k, v in estimator.items()}[selection.chosen])
        pred, groups = _forecasts(estimator, features), options.get("groups")
        if truths.ndim == 2:
            return CalibratedEstimator(core.calibrate_region(pred, truths, alpha, seed=seed, **options), estimator)
        options |= {"groups": column(features, groups, "groups"), "scale": _scales(self._scale, features)}
        rule = (
            core.calibrate_predictive_system(pred, truths, seed=seed, **options)
            if method == "distribution"
            else core.calibrate_regressor(pred, truths, alpha, **options)
        )
        return CalibratedEstimator(rule, estimator, self._scale, groups if isinstance(groups, str) else None)

    def fit(
        self,
        features: Any,
        y: ArrayLike,
        alpha: Any = 0.1,
        *,
        method: str | None = None,
        calibration_share: float = 0.3,
        folds: int = 10,
        units: Any = None,
        seed: int = 0,
        **options: Any,
    ) -> CalibratedEstimator:
        """Train copies of the estimators on some rows, and calibrate on the others. The originals are not changed.

        With the method "cv+" or "jackknife+" every row does both, at the price of `folds` fits, or one for each row,
        and of a bound of 1 - 2 alpha.
        """
        truths = targets(y, features)
        if method in ("cv+", "jackknife+"):
            if options or units is not None or self._scale is not None or isinstance(self._estimator, Mapping | tuple):
                raise InputError(f"{method} takes one estimator, and no scale, units or other options.")
            parts = training.random_folds(len(truths), folds if method == "cv+" else len(truths), seed)
            models, pred = _cross_fitted(self._estimator, features, finite("y", truths, 1), parts)
            return CalibratedEstimator(core.calibrate_cv_plus(pred, truths, alpha, folds=parts), models)
        first, second = training.training_and_calibration(features, units, calibration_share, seed)
        fitted, scale = _each(lambda one: training.trained(one, features, truths, first), self._estimator), None
        if self._scale is not None:  # on errors out of sample, which those in sample understate
            part, folded = rows_of(features, first), training.random_folds(len(first), _SCALE_FOLDS, seed)
            errors = np.abs(truths[first] - _cross_fitted(self._estimator, part, truths[first], folded)[1])
            scale = training.trained(self._scale, part, errors, np.arange(len(first)))
        return ConformalRegressor(fitted, scale=scale).calibrate(
            rows_of(features, second),
            truths[second],
            alpha,
            method=method,
            units=rows_of(units, second),
            seed=seed,
            **options_for(options, second, len(truths)),
        )


def _each(function: Any, estimator: Any) -> Any:
    if isinstance(estimator, Mapping):
        return {name: _each(function, one) for name, one in estimator.items()}
    return tuple(map(function, estimator)) if isinstance(estimator, tuple | list) else function(estimator)


def _forecasts(estimator: Any, features: Any) -> Floats:
    if isinstance(estimator, tuple | list):
        return np.column_stack([_forecasts(one, features) for one in estimator])
    pred = np.asarray(estimator.predict(features))
    return pred[:, 0] if pred.shape[1:] == (1,) else pred


def _candidates(estimators: Mapping[str, Any], features: Any) -> dict[str, Any]:
    return {name: _forecasts(one, features) for name, one in estimators.items()}


def _scales(estimator: Any, features: Any) -> Floats | None:
    return None if estimator is None else np.maximum(_forecasts(estimator, features), _LEAST_SCALE)


def _cross_fitted(estimator: Any, features: Any, y: Floats, folds: Ints) -> tuple[list[Any], Floats]:
    models, pred = [], np.empty(len(y))
    for model, rows in training.cross_trained(estimator, features, y, folds):
        models.append(model)
        pred[rows] = _forecasts(model, rows_of(features, rows))
    return models, pred
