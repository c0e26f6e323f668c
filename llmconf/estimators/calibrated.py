"""A rule of the core, joined to the fitted estimators that feed it. Each kind of rule has a type of its own."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from llmconf import core
from llmconf.core.arrays import Bools, Floats, without_single_column
from llmconf.core.intervals.local_selection import LocalIntervals
from llmconf.errors import InputError
from llmconf.estimators.arguments import call
from llmconf.estimators.protocols import Column, Features, Forecaster, PointEstimator, ProbabilityEstimator
from llmconf.estimators.training import column, count, rows_of
from llmconf.storage.calibrations import Calibration
from llmconf.storage.files import PathLike

Rule = TypeVar("Rule", bound=Calibration)
Fitted = TypeVar("Fitted")
NO_ONE_LEVEL = "A distribution has no one level. Pass alpha to predict instead."
_BLOCK_CELLS = 2**24
_LEAST_SCALE = 1e-8


@dataclass(frozen=True, eq=False)
class CalibratedEstimator(Generic[Rule, Fitted]):
    """A calibrated `rule` and its fitted `estimator`. It can be pickled whole."""

    rule: Rule
    estimator: Fitted

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        return self.rule.guarantee

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return the same estimator at another level, from the stored scores."""
        return replace(self, rule=call(self.rule.at, "This method", alpha=alpha, delta=delta))  # type: ignore[attr-defined]

    def save(self, path: PathLike) -> None:
        """Write the calibrated rule, without the estimator.

        `llmconf.load(path, model=estimator)` joins the two. Give it `scale=` and `group_column=` too, if there were
        any.
        """
        self.rule.save(path)


@dataclass(frozen=True, eq=False)
class _ScaledAndGrouped(CalibratedEstimator[Rule, Forecaster]):
    scale: PointEstimator | None = None
    group_column: str | None = None

    def _groups(self, features: Features, groups: Column | None) -> ArrayLike | None:
        return column(features, self.group_column if groups is None else groups, "groups")


class CalibratedRegressor(_ScaledAndGrouped[core.Regressor]):
    """Intervals around a regressor, or around a pair of quantile regressors."""

    def predict(
        self, features: Features, groups: Column | None = None, *, weights: ArrayLike | None = None
    ) -> core.Intervals:
        """Give an interval for each row. `groups` and `weights` are needed if the calibration had them."""
        pred = forecasts(self.estimator, features)
        return self.rule.predict(
            pred, self._groups(features, groups), scale=scales(self.scale, features), weights=weights
        )


class CalibratedDistribution(_ScaledAndGrouped[core.PredictiveSystem]):
    """A predictive distribution around a regressor."""

    def predict(self, features: Features, groups: Column | None = None, *, alpha: float = 0.1) -> core.Intervals:
        """Give the central interval of each row."""
        pred = forecasts(self.estimator, features)
        return self.rule.predict(pred, self._groups(features, groups), alpha=alpha, scale=scales(self.scale, features))

    def cdf(
        self, features: Features, y: ArrayLike, groups: Column | None = None, *, ids: ArrayLike | None = None
    ) -> Floats:
        """Give the predicted chance of a value up to y. Ties are broken by new draws, unless `ids` fix them."""
        pred = forecasts(self.estimator, features)
        return self.rule.cdf(pred, y, self._groups(features, groups), scale=scales(self.scale, features), ids=ids)

    def quantiles(self, features: Features, levels: Sequence[float], groups: Column | None = None) -> Floats:
        """Give the quantiles at these levels, as rows by levels."""
        pred = forecasts(self.estimator, features)
        return self.rule.quantiles(pred, levels, self._groups(features, groups), scale=scales(self.scale, features))

    def at(self, alpha: float | None = None, delta: float | None = None) -> NoReturn:
        """Refuse, because a distribution has no one level."""
        raise InputError(NO_ONE_LEVEL)


class CalibratedRegion(CalibratedEstimator[core.Region, Forecaster]):
    """Intervals around a regressor that has several outputs."""

    def predict(self, features: Features) -> core.Intervals:
        """Give intervals whose `lower` and `upper` are rows by outputs."""
        return self.rule.predict(forecasts(self.estimator, features))


class CalibratedCrossRegressor(CalibratedEstimator[core.CrossRegressor, Sequence[Forecaster]]):
    """CV+ or jackknife+ intervals. `estimator` has one regressor for each fold."""

    def predict(self, features: Features) -> core.Intervals:
        """Give an interval for each row."""
        rows = count(features)
        found = []
        # In blocks, since the jackknife has as many models as rows.
        for block in np.array_split(np.arange(rows), 1 + rows * len(self.estimator) // _BLOCK_CELLS):
            part = rows_of(features, block)
            found.append(self.rule.predict(np.column_stack([forecasts(each, part) for each in self.estimator])))
        return core.Intervals(*np.concatenate(found, axis=1))


class CalibratedSelection(CalibratedEstimator[core.LocalSelection, Mapping[str, Forecaster]]):
    """Intervals that come, for each row, from the regressor that is narrowest near it."""

    def predict(self, features: Features, *, near: ArrayLike | None = None) -> LocalIntervals:
        """Give an interval for each row. `near` is needed if the calibration had it."""
        return self.rule.predict(np.asarray(features) if near is None else near, candidates(self.estimator, features))


@dataclass(frozen=True, eq=False)
class CalibratedClassifier(CalibratedEstimator[core.Classifier, ProbabilityEstimator]):
    """Sets of classes around a classifier. The columns of every result follow `classes`.

    Pass `groups` and `weights` if the calibration had them. `ids` give equal rows random draws of their own.
    """

    group_column: str | None = None

    @property
    def classes(self) -> list[Hashable]:
        """The classes, in the order of the columns of every result."""
        return list(self.rule.classes)

    def predict(
        self,
        features: Features,
        groups: Column | None = None,
        *,
        ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Bools:
        """Give the sets as a boolean array of rows by classes."""
        return self.rule.predict(*self._inputs(features, groups), ids, weights=weights)

    def predict_sets(
        self,
        features: Features,
        groups: Column | None = None,
        *,
        ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> list[list[Hashable]]:
        """Give the sets as lists of classes."""
        return _named(self.predict(features, groups, ids=ids, weights=weights), self.classes)

    def p_values(
        self,
        features: Features,
        groups: Column | None = None,
        *,
        ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        smoothed: bool = False,
    ) -> Floats:
        """Give how usual each class would be as the truth. Those above alpha make the set."""
        return self.rule.p_values(*self._inputs(features, groups), ids, weights=weights, smoothed=smoothed)

    def _inputs(self, features: Features, groups: Column | None) -> tuple[Floats, ArrayLike | None]:
        named = self.group_column if groups is None else groups
        return probabilities(self.estimator, features, self.classes), column(features, named, "groups")


class CalibratedCrossClassifier(CalibratedEstimator[core.CrossClassifier, Sequence[ProbabilityEstimator]]):
    """Cross-conformal label sets. `estimator` has one classifier for each fold."""

    @property
    def classes(self) -> list[Hashable]:
        """The classes, in the order of the columns of every result."""
        return list(self.rule.classes)

    def predict(self, features: Features) -> Bools:
        """Give the sets as a boolean array of rows by classes."""
        return self.rule.predict(self._by_fold(features))

    def predict_sets(self, features: Features) -> list[list[Hashable]]:
        """Give the sets as lists of classes."""
        return _named(self.predict(features), self.classes)

    def p_values(self, features: Features) -> Floats:
        """Give how usual each class would be as the truth. Those above alpha make the set."""
        return self.rule.p_values(self._by_fold(features))

    def _by_fold(self, features: Features) -> Floats:
        return np.array([probabilities(each, features, self.classes) for each in self.estimator])


CalibratedIntervals = (
    CalibratedRegressor | CalibratedDistribution | CalibratedRegion | CalibratedCrossRegressor | CalibratedSelection
)
CalibratedSets = CalibratedClassifier | CalibratedCrossClassifier
_BY_RULE: dict[type, Callable[..., CalibratedIntervals | CalibratedSets]] = {
    core.Regressor: CalibratedRegressor,
    core.PredictiveSystem: CalibratedDistribution,
    core.Region: CalibratedRegion,
    core.CrossRegressor: CalibratedCrossRegressor,
    core.LocalSelection: CalibratedSelection,
    core.Classifier: CalibratedClassifier,
    core.CrossClassifier: CalibratedCrossClassifier,
}


def around(rule: Calibration, model: object, path: object, **options: object) -> CalibratedIntervals | CalibratedSets:
    """Join the rule that was read from `path` to its fitted estimator again."""
    if isinstance(model, str | None) or type(rule) not in _BY_RULE:
        raise InputError(f"{path} was calibrated on arrays, and takes no model but a fitted estimator.")
    return call(_BY_RULE[type(rule)], f"The method of {path}", rule, model, **options)


def forecasts(estimator: Forecaster, features: Features) -> Floats:
    """Give the forecast for each row, or two columns for a pair of quantile regressors."""
    if isinstance(estimator, tuple | list):
        return np.column_stack([forecasts(one, features) for one in estimator])
    return without_single_column(estimator.predict(features))


def candidates(estimators: Mapping[str, Forecaster], features: Features) -> dict[str, Floats]:
    """Give the forecasts of each regressor, by name."""
    return {name: forecasts(one, features) for name, one in estimators.items()}


def scales(estimator: PointEstimator | None, features: Features) -> Floats | None:
    """Give the estimated error of each row, kept above 0, or None without an estimator for it."""
    return None if estimator is None else np.maximum(forecasts(estimator, features), _LEAST_SCALE)


def classes_of(estimator: ProbabilityEstimator) -> list[Hashable]:
    """List a fitted classifier's classes, in the order of its probabilities."""
    if (classes := getattr(estimator, "classes_", None)) is None:
        raise InputError(f"{type(estimator).__name__} has no classes_ to name the columns of its probabilities.")
    return list(np.asarray(classes).tolist())


def probabilities(estimator: ProbabilityEstimator, features: Features, classes: Sequence[Hashable]) -> Floats:
    """Give the estimator's probabilities in the order of `classes`, with 0 for a class that it lacks."""
    probs = np.asarray(estimator.predict_proba(features))
    fitted = classes_of(estimator)
    if fitted == classes:
        return probs
    if unknown := [name for name in fitted if name not in classes]:
        raise InputError(f"The estimator has the class {unknown[0]!r}, and the calibration has {list(classes)}.")
    wide = np.zeros((len(probs), len(classes)))
    wide[:, [classes.index(name) for name in fitted]] = probs
    return wide


def _named(sets: Bools, classes: Sequence[Hashable]) -> list[list[Hashable]]:
    names = np.array(classes, dtype=object)
    return [names[row].tolist() for row in sets]
