"""Training copies of an estimator on parts of the rows, and picking the rows that calibrate."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Ints, check_rate, one_per_row
from llmconf.core.randomness import check_seed
from llmconf.data.splitting import one_per_unit, split_by_unit
from llmconf.errors import InputError

_PER_ROW = ("groups", "weights", "ages", "ids", "near")


def count(features: Any) -> int:
    return int(features.shape[0]) if hasattr(features, "shape") else len(features)


def rows_of(values: Any, rows: Ints) -> Any:
    """By position, whatever a DataFrame's index says. A name stands for a column, and stays."""
    if values is None or isinstance(values, str):
        return values
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    return [values[at] for at in rows.tolist()] if isinstance(values, list | tuple) else values[rows]


def column(features: Any, given: Any, name: str) -> Any:
    """An argument that has a value for each row, or is the name of a column of a DataFrame."""
    if not isinstance(given, str):
        return None if given is None else one_per_row(name, given, count(features))
    if given not in getattr(features, "columns", ()):
        raise InputError(f"{name} is {given!r}, and the features have no such column.")
    return np.asarray(features[given])


def trained(estimator: Any, features: Any, y: Any, rows: Ints) -> Any:
    from sklearn.base import clone

    copy = clone(estimator, safe=False)
    copy.fit(rows_of(features, rows), rows_of(y, rows))
    return copy


def cross_trained(estimator: Any, features: Any, y: Any, folds: Ints) -> Iterator[tuple[Any, Ints]]:
    """For each fold, a copy that is trained without it, and its rows."""
    for fold in range(folds.max() + 1):
        yield trained(estimator, features, y, np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)


def options_for(options: Mapping[str, Any], rows: Ints, total: int) -> dict[str, Any]:
    """The options for some of the `total` rows."""
    ages = {} if options.get("decay") is None or "ages" in options else {"ages": np.arange(total, 0, -1)}
    per_row = {name: value for name, value in {**options, **ages}.items() if name in _PER_ROW}
    if wrong := [
        name for name, value in per_row.items() if not isinstance(value, str | None) and count(value) != total
    ]:
        raise InputError(f"{wrong[0]} must have one entry for each of the {total} rows.")
    return {**options, **{name: rows_of(value, rows) for name, value in per_row.items()}}


def training_and_calibration(features: Any, units: Any, share: float, seed: int) -> tuple[Ints, Ints]:
    """Equal rows are not one unit here, since features may repeat by chance."""
    names = np.arange(count(features)) if units is None else column(features, units, "units")
    training, calibration = split_by_unit(names, [1 - check_rate("calibration_share", share), share], seed=seed)
    return training, calibration


def calibrating_rows(features: Any, units: Any, seed: int) -> Ints | None:
    return None if units is None else one_per_unit(column(features, units, "units"), seed)


def random_folds(rows: int, folds: int, seed: int) -> Ints:
    if type(folds) is not int or not 2 <= folds <= rows:
        raise InputError(f"folds must be a whole number from 2 to the {rows} rows; got {folds!r}.")
    return np.random.default_rng(check_seed(seed)).permutation(rows) % folds


def require_fitted(estimator: Any, method: str) -> None:
    from sklearn.base import BaseEstimator
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if not hasattr(estimator, method):
        raise InputError(f"estimator must have {method}; got {type(estimator).__name__}.")
    try:
        if isinstance(estimator, BaseEstimator):
            check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(
            "calibrate takes an estimator that is fitted on other rows. To fit it too, call fit."
        ) from None


def targets(y: ArrayLike, features: Any) -> Any:
    array = np.asarray(y)
    if len(array) != count(features):
        raise InputError(f"y has {len(array)} rows, and the features have {count(features)}.")
    return array[:, 0] if array.shape[1:] == (1,) else array
