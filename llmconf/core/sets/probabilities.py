"""Making probabilities and forecasts mean what they say, and measuring whether they do. None of this is a guarantee."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, finite, numbers, probability_blocks, without_single_column
from llmconf.core.sets.classification import columns_of
from llmconf.core.sets.combiner import log_softmax
from llmconf.errors import InputError
from llmconf.storage.calibrations import Calibration

_NO_GUARANTEE = (
    "This is a fitted correction, with no guarantee. Calibrate sets or intervals on its output, on other rows."
)
_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True, repr=False)
class Temperature(Calibration):
    """`fit_temperature` makes one."""

    task, guarantee = "temperature", _NO_GUARANTEE

    temperature: float

    def predict(self, probs: ArrayLike) -> Floats:
        return np.exp(_tempered(_checked(probs), self.temperature))

    def _content(self) -> dict[str, Any]:
        return {"rule": {"temperature": self.temperature}}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        return cls(**document["rule"])


@dataclass(frozen=True, repr=False)
class Isotonic(Calibration):
    """`fit_isotonic` makes one. `curves` has the inputs and outputs of one curve, or of one for each class."""

    task, guarantee = "isotonic", _NO_GUARANTEE

    curves: Sequence[Sequence[Sequence[float]]]

    def predict(self, values: ArrayLike) -> Floats:
        """Flat beyond the values that it was fitted on. Class probabilities are scaled to add up to 1."""
        if len(self.curves) == 1:
            return np.asarray(np.interp(finite("values", values, 1), self.curves[0][0], self.curves[0][1]))
        probs = _checked(values)
        if probs.shape[1] != len(self.curves):
            raise InputError(f"values has {probs.shape[1]} columns; the fit has {len(self.curves)}.")
        bent = np.column_stack([np.interp(column, x, y) for column, (x, y) in zip(probs.T, self.curves, strict=True)])
        bent = np.where(bent.any(axis=1, keepdims=True), bent, 1.0)
        return np.asarray(bent / bent.sum(axis=1, keepdims=True))

    def _content(self) -> dict[str, Any]:
        return {"rule": {"curves": self.curves}}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        return cls(**document["rule"])


def fit_temperature(probs: ArrayLike, y: ArrayLike, *, classes: Sequence[Any] | None = None) -> Temperature:
    """The T for which probs^(1/T), scaled to add up to 1, has the least log loss."""
    from scipy.optimize import minimize_scalar

    array, truths = _labelled(probs, y, classes)
    rows = np.arange(len(array))
    found = minimize_scalar(lambda log: -_tempered(array, np.exp(log))[rows, truths].mean(), bounds=(-6, 6))
    return Temperature(float(np.exp(found.x)))


def fit_isotonic(values: ArrayLike, y: ArrayLike, *, classes: Sequence[Any] | None = None) -> Isotonic:
    """The rising curve nearest to y: for one score or forecast per row, or for each column of class probabilities.

    >>> fit_isotonic([1, 2, 3, 4], [0, 1, 0, 1]).predict([0, 2.5, 9])
    array([0. , 0.5, 1. ])
    """
    if _one_number_a_row(values):
        array = finite("values", values, 1)
        return Isotonic([_curve(array, finite("y", y, 1, len(array)))])
    probs, truths = _labelled(values, y, classes)
    return Isotonic([_curve(column, 1.0 * (truths == at)) for at, column in enumerate(probs.T)])


def brier_score(probs: ArrayLike, y: ArrayLike, *, classes: Sequence[Any] | None = None) -> float:
    """The mean squared error, summed over classes. For one probability per row, that of y = 1 alone.

    >>> round(brier_score([0.8, 0.4], [1, 0]), 2)
    0.1
    """
    array, truths = _labelled(probs, y, classes)
    errors = (array**2).sum(axis=1) - 2 * array[np.arange(len(array)), truths] + 1
    return float(errors.mean()) / (2 if _one_number_a_row(probs) else 1)


def calibration_error(probs: ArrayLike, y: ArrayLike, bins: int = 10, *, classes: Sequence[Any] | None = None) -> float:
    """The mean gap between the top class's probability and how often it is right, in bins of equal width. For one
    probability per row, the gap between it and how often y = 1."""
    array, truths = _labelled(probs, y, classes)
    if not isinstance(bins, int) or bins < 1:
        raise InputError(f"bins must be a whole number, 1 or more; got {bins!r}.")
    if _one_number_a_row(probs):
        said, right = array[:, 1], truths == 1
    else:
        said, right = array.max(axis=1), array.argmax(axis=1) == truths
    gaps = np.bincount(np.minimum((said * bins).astype(int), bins - 1), said - right)
    return float(np.abs(gaps).sum() / len(said))


def _one_number_a_row(values: ArrayLike) -> bool:
    return without_single_column(values).ndim == 1


def _checked(probs: ArrayLike) -> Floats:
    array = without_single_column(numbers("probs", probs, (1, 2)))
    array = np.column_stack([1 - array, array]) if array.ndim == 1 else array
    return np.concatenate([np.empty((0, array.shape[1])), *(block for _, block in probability_blocks(array))])


def _labelled(probs: ArrayLike, y: ArrayLike, classes: Sequence[Any] | None) -> tuple[Floats, Ints]:
    if not len(array := _checked(probs)):
        raise InputError("probs has no rows.")
    return array, columns_of(y, classes, array.shape)[1]


def _tempered(probs: Floats, temperature: float) -> Floats:
    return log_softmax(
        np.log(np.maximum(probs, _LEAST_PROBABILITY)) / temperature, np.ones(probs.shape, dtype=np.bool_)
    )


def _curve(x: Floats, y: Floats) -> list[list[float]]:
    from scipy.optimize import isotonic_regression

    if not len(x):
        raise InputError("values has no rows.")
    knots, owners, counts = np.unique(x, return_inverse=True, return_counts=True)
    fitted = isotonic_regression(np.bincount(owners, y) / counts, weights=counts)
    ends = np.unique([fitted.blocks[:-1], fitted.blocks[1:] - 1])
    return [knots[ends].tolist(), fitted.x[ends].tolist()]
