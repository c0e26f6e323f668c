"""Label sets around a classifier."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf import core
from llmconf.checks import one_of
from llmconf.core.arrays import Bools, Floats, one_per_row
from llmconf.core.sets.class_labels import check_labels
from llmconf.core.sets.label_scores import LabelScoreName
from llmconf.errors import InputError
from llmconf.estimators import training
from llmconf.estimators.arguments import call, given, refuse
from llmconf.estimators.base import ConformalEstimator
from llmconf.estimators.calibrated import (
    CalibratedClassifier,
    CalibratedCrossClassifier,
    CalibratedSets,
    classes_of,
    probabilities,
)
from llmconf.estimators.protocols import Column, Features, ProbabilityEstimator
from llmconf.estimators.training import Labelled

ClassifierMethod = Literal["split", "cross"]
_CROSS = "The method cross"


class ConformalClassifier(ConformalEstimator[ProbabilityEstimator, CalibratedSets]):
    """A wrapper that makes a scikit-learn classifier give sets of classes, which hold the true one at a chosen rate.

    No set holds a class that the estimator lacks, unless `classes` names it.

    Args:
        estimator: Anything with `predict_proba` and `classes_`. Features go to it as they are.
        alpha: The share of the sets that may miss, as the default of `fit` and `calibrate`.
        method: The default method of `fit`.
    """

    def __init__(
        self, estimator: ProbabilityEstimator, *, alpha: float = 0.1, method: ClassifierMethod = "split"
    ) -> None:
        self._estimator = estimator
        self.alpha = alpha
        self.method = method

    def calibrate(
        self,
        features: Features,
        y: ArrayLike,
        alpha: float | None = None,
        *,
        delta: float | None = None,
        score: LabelScoreName | None = None,
        penalty: float | None = None,
        free_ranks: int | None = None,
        classes: Sequence[Hashable] | None = None,
        per_class: bool = False,
        groups: Column | None = None,
        units: Column | None = None,
        ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        decay: float | None = None,
        ages: ArrayLike | None = None,
        seed: int = 0,
    ) -> CalibratedClassifier:
        """Calibrate an estimator that was fitted on other rows, and return a new object that predicts.

        The arguments that are not listed here are those of `core.calibrate_classifier`.

        Args:
            features: The rows, as the estimator takes them.
            y: Each row's true class.
            classes: Every class that can occur. One that the estimator lacks then has probability 0, and can be in a
                set.
            groups: Each row's group, or the name of a column of the features. Every group gets its own guarantee.
            units: Each row's unit, such as its patient, or the name of a column. One row of each unit counts.
        """
        if one_of("method", self.method, ClassifierMethod) != "split":
            raise InputError(f"calibrate has only the method split. For {self.method!r}, call fit.")
        estimator = training.require_fitted(self._estimator, "predict_proba")
        options = given(delta=delta, score=score, penalty=penalty, free_ranks=free_ranks)
        if per_class:
            options["per_class"] = True
        options |= given(groups=groups, units=units, ids=ids, weights=weights, decay=decay, ages=ages)
        data = _labelled(features, y, options, classes_of(estimator) if classes is None else classes)
        return _split(estimator, data, self.alpha if alpha is None else alpha, classes, seed)

    def fit(
        self,
        features: Features,
        y: ArrayLike,
        alpha: float | None = None,
        *,
        method: ClassifierMethod | None = None,
        calibration_share: float | None = None,
        folds: int | None = None,
        delta: float | None = None,
        score: LabelScoreName | None = None,
        penalty: float | None = None,
        free_ranks: int | None = None,
        classes: Sequence[Hashable] | None = None,
        per_class: bool = False,
        groups: Column | None = None,
        units: Column | None = None,
        ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        decay: float | None = None,
        ages: ArrayLike | None = None,
        seed: int = 0,
    ) -> Self:
        """Train a copy of the estimator on some of the rows, calibrate it on the others, and return this wrapper.

        The arguments that are not listed here are those of `calibrate`.

        Args:
            method: "split" divides the rows once. With "cross" every row both trains and calibrates, but the bound on
                the misses is then about twice alpha.
            calibration_share: For "split", the share of the rows that calibrate. Default: 0.3.
            folds: For "cross", the number of copies to train. Default: 10.
        """
        alpha = self.alpha if alpha is None else alpha
        method = one_of("method", method or self.method, ClassifierMethod)
        options = given(delta=delta, score=score, penalty=penalty, free_ranks=free_ranks)
        if per_class:
            options["per_class"] = True
        options |= given(groups=groups, units=units, ids=ids, weights=weights, decay=decay, ages=ages)
        data = _labelled(features, y, options, () if classes is None else classes)
        if method == "split":
            refuse("The method split", given(folds=folds))
            first, second = data.split(calibration_share, seed)
            estimator = training.trained(self._estimator, first.features, first.y)
            self.calibrated_ = _split(estimator, second, alpha, classes, seed)
        else:
            refuse(_CROSS, options | given(calibration_share=calibration_share))
            self.calibrated_ = _cross(self._estimator, data, alpha, classes, folds, seed)
        return self

    @property
    def classes(self) -> list[Hashable]:
        """The classes, in the order of the columns of every result."""
        return self._fitted.classes

    @property
    def classes_(self) -> ArrayLike:
        """The classes as an array, under scikit-learn's name."""
        return np.array(self.classes)

    def predict(
        self,
        features: Features,
        groups: Column | None = None,
        *,
        ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Bools:
        """Give the sets as a boolean array of rows by classes.

        Pass `groups` and `weights` if the calibration had them. `ids` give equal rows random draws of their own.
        """
        return call(self._fitted.predict, _CROSS, features, groups=groups, ids=ids, weights=weights)

    def predict_sets(
        self,
        features: Features,
        groups: Column | None = None,
        *,
        ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> list[list[Hashable]]:
        """Give the sets as lists of classes. The arguments are those of `predict`."""
        return call(self._fitted.predict_sets, _CROSS, features, groups=groups, ids=ids, weights=weights)

    def p_values(
        self,
        features: Features,
        groups: Column | None = None,
        *,
        ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        smoothed: bool = False,
    ) -> Floats:
        """Give how usual each class would be as the truth, as `core.Classifier.p_values` does."""
        options = given(groups=groups, ids=ids, weights=weights)
        if smoothed:
            options["smoothed"] = True
        return call(self._fitted.p_values, _CROSS, features, **options)


def _labelled(features: Features, y: ArrayLike, options: dict[str, object], classes: Sequence[Hashable]) -> Labelled:
    data = Labelled.checked(features, y, options)
    one_per_row("y", data.y, len(data.y))
    check_labels(y, classes)
    return data


def _split(
    estimator: ProbabilityEstimator, data: Labelled, alpha: float, classes: Sequence[Hashable] | None, seed: int
) -> CalibratedClassifier:
    by_unit = "units" in data.options
    data = data.one_per_unit(seed)
    names = classes_of(estimator) if classes is None else list(classes)
    rule = call(
        core.calibrate_classifier,
        "The method split",
        probabilities(estimator, data.features, names),
        data.y,
        alpha,
        classes=names,
        other_classes="miss" if classes is None else "error",
        seed=seed,
        **data.options_for_the_core,
    )
    return CalibratedClassifier(replace(rule, by_unit=by_unit), estimator, data.group_column)


def _cross(
    estimator: ProbabilityEstimator,
    data: Labelled,
    alpha: float,
    classes: Sequence[Hashable] | None,
    folds: int | None,
    seed: int,
) -> CalibratedCrossClassifier:
    parts = training.random_folds(len(data.y), folds, seed)
    names = np.unique(data.y).tolist() if classes is None else list(classes)
    models = []
    probs = np.empty((len(data.y), len(names)))
    known = np.ones(len(data.y), dtype=np.bool_)
    for model, rows in training.cross_trained(estimator, data, parts):
        models.append(model)
        probs[rows] = probabilities(model, training.rows_of(data.features, rows), names)
        if classes is None:
            fitted = set(classes_of(model))
            known[rows] = [label in fitted for label in data.y[rows].tolist()]
    rule = core.calibrate_cross_classifier(probs, data.y, alpha, folds=parts, classes=names, known=known)
    return CalibratedCrossClassifier(rule, models)
