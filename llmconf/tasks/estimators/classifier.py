"""Label sets around a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf import core
from llmconf.core.arrays import Bools, Floats
from llmconf.errors import InputError
from llmconf.storage.files import PathLike
from llmconf.tasks.estimators import training
from llmconf.tasks.estimators.training import column, options_for, rows_of, targets


@dataclass(frozen=True, eq=False)
class CalibratedEstimatorSets:
    """As `CalibratedEstimator`. The columns of every result follow `classes`."""

    rule: core.Classifier | core.CrossClassifier
    estimator: Any
    group_column: str | None = None

    @property
    def guarantee(self) -> str:
        return self.rule.guarantee

    @property
    def classes(self) -> list[Any]:
        return list(self.rule.classes)

    def predict(self, features: Any, groups: Any = None, **more: Any) -> Bools:
        """A boolean array, rows by classes. `more` goes to the rule, such as `weights`."""
        return self.rule.predict(*self._inputs(features, groups), **more)

    def predict_sets(self, features: Any, groups: Any = None, **more: Any) -> list[list[Any]]:
        names = np.array(self.classes, dtype=object)
        return [names[row].tolist() for row in self.predict(features, groups, **more)]

    def p_values(self, features: Any, groups: Any = None, **more: Any) -> Floats:
        return self.rule.p_values(*self._inputs(features, groups), **more)

    def at(self, *level: float, **named: float) -> Self:
        return replace(self, rule=self.rule.at(*level, **named))

    def save(self, path: PathLike) -> None:
        self.rule.save(path)

    def _inputs(self, features: Any, groups: Any) -> list[Any]:
        if isinstance(self.rule, core.CrossClassifier):
            return [[_probabilities(each, features, self.classes) for each in self.estimator]]
        named = self.group_column if groups is None else groups
        return [_probabilities(self.estimator, features, self.classes), column(features, named, "groups")]


class ConformalClassifier:
    """Label sets around anything with `predict_proba` and `classes_`. A class new to it has probability 0."""

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator

    def calibrate(
        self, features: Any, y: ArrayLike, alpha: float = 0.1, *, units: Any = None, seed: int = 0, **options: Any
    ) -> CalibratedEstimatorSets:
        """Calibrate an estimator that is fitted on other rows. `units` is as for `ConformalRegressor`, and `options`
        are those of `core.calibrate_classifier`."""
        training.require_fitted(self._estimator, "predict_proba")
        truths = targets(y, features)
        known = np.asarray(self._estimator.classes_).tolist()
        classes = list(options.pop("classes", dict.fromkeys([*known, *np.unique(truths).tolist()])))
        if (rows := training.calibrating_rows(features, units, seed)) is not None:
            features, truths, options = rows_of(features, rows), truths[rows], options_for(options, rows, len(truths))
        groups, probs = options.pop("groups", None), _probabilities(self._estimator, features, classes)
        rule = core.calibrate_classifier(
            probs, truths, alpha, classes=classes, groups=column(features, groups, "groups"), seed=seed, **options
        )
        return CalibratedEstimatorSets(rule, self._estimator, groups if isinstance(groups, str) else None)

    def fit(
        self,
        features: Any,
        y: ArrayLike,
        alpha: float = 0.1,
        *,
        method: str = "split",
        calibration_share: float = 0.3,
        folds: int = 10,
        units: Any = None,
        seed: int = 0,
        **options: Any,
    ) -> CalibratedEstimatorSets:
        """Train a copy on some rows and calibrate on the others or, with the method "cross", do both on every row, at
        the price of `folds` fits and of a bound of 1 - 2 alpha."""
        truths = targets(y, features)
        if method == "split":
            first, second = training.training_and_calibration(features, units, calibration_share, seed)
            fitted = ConformalClassifier(training.trained(self._estimator, features, truths, first))
            part = rows_of(features, second), truths[second]
            return fitted.calibrate(
                *part, alpha, units=rows_of(units, second), seed=seed, **options_for(options, second, len(truths))
            )
        if method != "cross" or options or units is not None:
            raise InputError(f"method must be split, or cross without units and other options; got {method!r}.")
        parts, classes = training.random_folds(len(truths), folds, seed), np.unique(truths).tolist()
        models, probs = [], np.empty((len(truths), len(classes)))
        for model, rows in training.cross_trained(self._estimator, features, truths, parts):
            models.append(model)
            probs[rows] = _probabilities(model, rows_of(features, rows), classes)
        return CalibratedEstimatorSets(
            core.calibrate_cross_classifier(probs, truths, alpha, folds=parts, classes=classes), models
        )


def _probabilities(estimator: Any, features: Any, classes: Sequence[Any]) -> Floats:
    probs, own = np.asarray(estimator.predict_proba(features)), np.asarray(estimator.classes_).tolist()
    if own == classes:
        return probs
    if unknown := [name for name in own if name not in classes]:
        raise InputError(f"The estimator has the class {unknown[0]!r}, and the calibration has {list(classes)}.")
    wide = np.zeros((len(probs), len(classes)))
    wide[:, [classes.index(name) for name in own]] = probs
    return wide
