"""Training copies of an estimator on parts of the rows, and picking the rows that calibrate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmconf.core.arrays import Ints, check_rate, one_per_row, without_single_column
from llmconf.core.randomness import check_seed
from llmconf.data.splitting import one_per_unit, split_by_unit
from llmconf.errors import InputError
from llmconf.estimators.protocols import Column, Features

Estimator = TypeVar("Estimator")
_CALIBRATION_SHARE = 0.3
_FOLDS = 10
_PER_ROW = ("units", "groups", "weights", "ages", "ids", "near")


@dataclass(frozen=True)
class Labelled:
    """Labelled rows, with the options that were given for them. Some options have a value for each row."""

    features: Features
    y: NDArray[Any]
    options: Mapping[str, Any]

    @classmethod
    def checked(cls, features: Features, y: ArrayLike, options: Mapping[str, object]) -> "Labelled":
        """Gather the rows, if `y` and every option that needs it has one value for each."""
        truths = without_single_column(y)
        rows = count(features)
        if truths.shape[:1] != (rows,):
            raise InputError(f"y has the shape {truths.shape}, and the features have {rows} rows.")
        for name, values in options.items():
            if name in _PER_ROW and not isinstance(values, str) and np.shape(np.asarray(values))[:1] != (rows,):
                raise InputError(f"{name} must have one entry for each of the {rows} rows.")
        if "decay" in options and "ages" not in options:  # now, while the rows are all there and in order
            options = {**options, "ages": np.arange(rows, 0, -1)}
        return cls(features, truths, options)

    def part(self, rows: Ints) -> "Labelled":
        """Pick some of the rows, with their options."""
        per_row = {name: rows_of(values, rows) for name, values in self.options.items() if name in _PER_ROW}
        return Labelled(rows_of(self.features, rows), self.y[rows], {**self.options, **per_row})

    def split(self, calibration_share: float | None, seed: int) -> tuple["Labelled", "Labelled"]:
        """Split into the rows that train and those that calibrate. Equal rows are not one unit: they repeat by
        chance."""
        share = _CALIBRATION_SHARE if calibration_share is None else check_rate("calibration_share", calibration_share)
        units = column(self.features, self.options.get("units", np.arange(len(self.y))), "units")
        training, calibration = split_by_unit(units, [1 - share, share], seed=seed)
        return self.part(training), self.part(calibration)

    def one_per_unit(self, seed: int) -> "Labelled":
        """Pick a random row of each unit, or all rows if no units were given."""
        options = dict(self.options)
        units = column(self.features, options.pop("units", None), "units")
        return self if units is None else Labelled(self.features, self.y, options).part(one_per_unit(units, seed))

    @property
    def group_column(self) -> str | None:
        """The column of the features that gives the groups, if one was named."""
        groups = self.options.get("groups")
        return groups if isinstance(groups, str) else None

    @property
    def options_for_the_core(self) -> dict[str, object]:
        """The options, with the groups as values and not as the name of a column."""
        return {**self.options, "groups": column(self.features, self.options.get("groups"), "groups")}


def count(features: Features) -> int:
    """Count the rows of the features."""
    return int(features.shape[0]) if hasattr(features, "shape") else len(features)


def rows_of(values: Any, rows: Ints) -> Any:
    """Pick some rows by position, whatever a DataFrame's index says. A name stands for a column, and stays."""
    if isinstance(values, str):
        return values
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    return [values[at] for at in rows.tolist()] if isinstance(values, list | tuple | range) else values[rows]


def column(features: Any, given: Column | None, name: str) -> NDArray[Any] | None:
    """Give the values of an argument that has one for each row, or is the name of a column of a DataFrame."""
    if not isinstance(given, str):
        return None if given is None else one_per_row(name, given, count(features))
    if given not in getattr(features, "columns", ()):
        raise InputError(f"{name} is {given!r}, and the features have no such column.")
    return np.asarray(features[given])


def trained(estimator: Estimator, features: Features, y: ArrayLike) -> Estimator:
    """Fit a copy of the estimator."""
    from sklearn.base import clone

    copy: Estimator = clone(estimator, safe=False)
    if (fit := getattr(copy, "fit", None)) is None:
        raise InputError(f"{type(estimator).__name__} has no fit. If it is trained already, call calibrate.")
    fit(features, y)
    return copy


def cross_trained(estimator: Estimator, data: Labelled, folds: Ints) -> Iterator[tuple[Estimator, Ints]]:
    """Yield, for each fold, a copy that is trained without it, and the fold's rows."""
    for fold in range(folds.max() + 1):
        others = np.flatnonzero(folds != fold)
        yield trained(estimator, rows_of(data.features, others), data.y[others]), np.flatnonzero(folds == fold)


def random_folds(rows: int, folds: int | None, seed: int) -> Ints:
    """Deal the rows into folds of equal size at random."""
    folds = _FOLDS if folds is None else folds
    if type(folds) is not int or not 2 <= folds <= rows:
        raise InputError(f"folds must be a whole number from 2 to the {rows} rows; got {folds!r}.")
    return np.random.default_rng(check_seed(seed)).permutation(rows) % folds


def require_fitted(estimator: Estimator, method: str) -> Estimator:
    """Return the estimator, if it has the method and is not known to be unfitted."""
    from sklearn.base import BaseEstimator
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if not hasattr(estimator, method):
        raise InputError(f"estimator must have {method}; got {type(estimator).__name__}.")
    try:
        if issubclass(type(estimator), BaseEstimator):
            check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(
            "calibrate takes an estimator that is fitted on other rows. To fit it too, call fit."
        ) from None
    return estimator
