"""Making probabilities and forecasts mean what they say, and measuring whether they do. None of this is a guarantee."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, finite, numbers, probability_blocks, without_single_column
from llmconf.core.sets.class_labels import columns_of
from llmconf.core.sets.combiner import log_softmax
from llmconf.core.stored import from_fields, to_fields
from llmconf.errors import InputError
from llmconf.storage.calibrations import Calibration
from llmconf.storage.documents import Document

_LEAST_PROBABILITY = 1e-300


class _Correction(Calibration):
    """A fitted correction, whose fields are its whole rule."""

    @property
    def guarantee(self) -> str:
        """A sentence that says that a correction has no guarantee."""
        return (
            "This is a fitted correction, with no guarantee. Calibrate sets or intervals on its output, on other rows."
        )

    def _content(self) -> dict[str, object]:
        return {"rule": to_fields(self)}

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """Read back what `to_dict` wrote."""
        return from_fields(cls, document["rule"])


@dataclass(frozen=True, repr=False)
class Temperature(_Correction):
    """A temperature that sharpens or flattens class probabilities. `fit_temperature` makes one."""

    task = "temperature"

    temperature: float

    def predict(self, probs: ArrayLike) -> Floats:
        """Give the corrected probabilities, as rows by classes."""
        return np.exp(_tempered(_checked(probs), self.temperature))


@dataclass(frozen=True, repr=False)
class Isotonic(_Correction):
    """A rising curve that corrects scores or probabilities. `fit_isotonic` makes one.

    Attributes:
        curves: The inputs and outputs of one curve, or of one for each class.
    """

    task = "isotonic"

    curves: Sequence[Sequence[Sequence[float]]]

    def predict(self, values: ArrayLike) -> Floats:
        """Give the corrected values. A curve is flat beyond its ends, and class probabilities are made to sum to 1."""
        if len(self.curves) == 1:
            return np.asarray(np.interp(finite("values", values, 1), self.curves[0][0], self.curves[0][1]))
        probs = _checked(values)
        if probs.shape[1] != len(self.curves):
            raise InputError(f"values has {probs.shape[1]} columns; the fit has {len(self.curves)}.")
        bent = np.column_stack([np.interp(column, x, y) for column, (x, y) in zip(probs.T, self.curves, strict=True)])
        bent = np.where(bent.any(axis=1, keepdims=True), bent, 1.0)
        return np.asarray(bent / bent.sum(axis=1, keepdims=True))


def fit_temperature(probs: ArrayLike, y: ArrayLike, *, classes: Sequence[Hashable] | None = None) -> Temperature:
    """Fit a correction for class probabilities that are too sure, or not sure enough.

    It is the temperature T for which probs^(1/T), scaled to add up to 1, has the least log loss.

    Args:
        probs: The probabilities, as rows by classes.
        y: Each row's true class, as a column number or as one of `classes`.
        classes: The names of the columns, in order.
    """
    from scipy.optimize import minimize_scalar

    array, truths = _labelled(probs, y, classes)
    rows = np.arange(len(array))
    found = minimize_scalar(lambda log: -_tempered(array, np.exp(log))[rows, truths].mean(), bounds=(-6, 6))
    return Temperature(float(np.exp(found.x)))


def fit_isotonic(values: ArrayLike, y: ArrayLike, *, classes: Sequence[Hashable] | None = None) -> Isotonic:
    """Fit the rising curve that brings `values` nearest to the truths `y`, to correct later values with.

    `values` has one score or forecast for each row, or class probabilities, whose columns `classes` may name.

    >>> fit_isotonic([1, 2, 3, 4], [0, 1, 0, 1]).predict([0, 2.5, 9])
    array([0. , 0.5, 1. ])
    """
    if _one_number_a_row(values):
        if classes is not None:
            raise InputError("classes names the columns of probabilities. With one value for each row, leave it out.")
        array = finite("values", values, 1)
        return Isotonic([_curve(array, finite("y", y, 1, len(array)))])
    probs, truths = _labelled(values, y, classes)
    return Isotonic([_curve(column, (truths == at).astype(np.float64)) for at, column in enumerate(probs.T)])


def brier_score(probs: ArrayLike, y: ArrayLike, *, classes: Sequence[Hashable] | None = None) -> float:
    """Give the mean squared error of probabilities, summed over the classes. Lower is better.

    The arguments are those of `fit_temperature`. A single probability for each row is that of y = 1.

    >>> round(brier_score([0.8, 0.4], [1, 0]), 2)
    0.1
    """
    array, truths = _labelled(probs, y, classes)
    errors = (array**2).sum(axis=1) - 2 * array[np.arange(len(array)), truths] + 1
    return float(errors.mean()) / (2 if _one_number_a_row(probs) else 1)


def calibration_error(
    probs: ArrayLike, y: ArrayLike, bins: int = 10, *, classes: Sequence[Hashable] | None = None
) -> float:
    """Give the mean gap between the top class's probability and how often that class is right.

    The rows are put into `bins` of equal width by that probability. The other arguments are those of `fit_temperature`.
    A single probability for each row is compared with how often y = 1.
    """
    array, truths = _labelled(probs, y, classes)
    if not isinstance(bins, int) or bins < 1:
        raise InputError(f"bins must be a whole number, 1 or more; got {bins!r}.")
    if _one_number_a_row(probs):
        confidences = array[:, 1]
        right = truths == 1
    else:
        confidences = array.max(axis=1)
        right = array.argmax(axis=1) == truths
    gaps = np.bincount(np.minimum((confidences * bins).astype(int), bins - 1), confidences - right)
    return float(np.abs(gaps).sum() / len(confidences))


def _one_number_a_row(values: ArrayLike) -> bool:
    return without_single_column(values).ndim == 1


def _checked(probs: ArrayLike) -> Floats:
    array = without_single_column(numbers("probs", probs, (1, 2)))
    array = np.column_stack([1 - array, array]) if array.ndim == 1 else array
    return np.concatenate([np.empty((0, array.shape[1])), *(block for _, block in probability_blocks(array))])


def _labelled(probs: ArrayLike, y: ArrayLike, classes: Sequence[Hashable] | None) -> tuple[Floats, Ints]:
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
