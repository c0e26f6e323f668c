"""Checks on the arrays that users pass. Each error names its argument."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmconf.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Rows = Ints | Bools | slice  # whatever picks rows of an array

_SUM_TOLERANCE = 1e-4
_BLOCK_CELLS = 2**15  # small enough that every pass after the first finds a block in the processor's cache


class BadEntryError(InputError):
    """An error about one entry of an array. Whoever built the array can say which row of a file that is."""

    def __init__(self, name: str, row: int, fault: str) -> None:
        super().__init__(name, row, fault)
        self.name = name
        self.row = row
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.name}[{self.row}] {self.fault}"


def check_rate(name: str, value: object) -> float:
    """Return the value as a float, if it is a number strictly between 0 and 1."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating) or not 0 < value < 1:
        raise InputError(f"{name} must be a number between 0 and 1, such as 0.1 for 10%; got {value!r}.")
    return float(value)


def numbers(name: str, values: ArrayLike, dimensions: int | tuple[int, ...]) -> NDArray[np.floating]:
    """Return the values as an array of floats, if it has one of these numbers of dimensions."""
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind == "f" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    allowed = (dimensions,) if isinstance(dimensions, int) else dimensions
    if array.ndim not in allowed:
        raise InputError(f"{name} must have {' or '.join(map(str, allowed))} dimension(s); got shape {array.shape}.")
    return array


def finite(name: str, values: ArrayLike, dimensions: int | tuple[int, ...], rows: int | None = None) -> Floats:
    """Return the values as an array of finite floats. A single column will do for one dimension."""
    array = numbers(name, values, (1, 2) if dimensions == 1 else dimensions).astype(np.float64, copy=False)
    if dimensions == 1 and array.ndim == 2:
        array = numbers(name, without_single_column(array), 1).astype(np.float64, copy=False)
    if rows is not None:
        one_per_row(name, array, rows)
    require(name, array, np.isfinite(array), "a finite number")
    return array


def require(name: str, values: NDArray[np.generic], acceptable: Bools, expected: str) -> None:
    """Refuse the first of the values that is not acceptable, and say what was expected."""
    if np.count_nonzero(acceptable) < acceptable.size:  # on a few rows, `all` takes several times as long
        first = tuple(np.argwhere(~acceptable)[0].tolist())
        raise BadEntryError(name, first[0], f"is {str(values[first]).replace('nan', 'NaN')}, and must be {expected}.")


def check_scores(values: ArrayLike) -> Floats:
    """Return a copy of the scores as floats. They may be infinite, but not NaN."""
    scores = numbers("scores", without_single_column(numbers("scores", values, (1, 2))), 1).astype(np.float64)
    if np.isnan(scores).any():
        raise InputError(
            f"scores[{np.isnan(scores).argmax()}] is NaN. Give a failed row the score inf: "
            "dropping it would break the guarantee."
        )
    return scores


def without_single_column(values: ArrayLike) -> NDArray[Any]:
    """Turn a table of one column, such as `frame[["y"]]`, into that column. Other arrays stay as they are."""
    array = np.asarray(values)
    return array[:, 0] if array.shape[1:] == (1,) else array


def one_per_row(name: str, values: ArrayLike, rows: int) -> NDArray[Any]:
    """Return the values as an array, if there is exactly one for each row."""
    array = without_single_column(values)
    if array.shape != (rows,):
        raise InputError(f"{name} must have one entry for each of the {rows} rows; got shape {array.shape}.")
    return array


def probability_blocks(probs: NDArray[np.floating]) -> Iterator[tuple[slice, Floats]]:
    """Yield the probabilities as checked float64 rows, a block at a time.

    Entries must lie in [0, 1]. A row whose sum is more than 0.0001 from 1 is divided by its sum.
    """
    if not probs.shape[1]:
        raise InputError("probs has no columns.")
    step = max(1, _BLOCK_CELLS // probs.shape[1])
    ones = np.ones(probs.shape[1])
    for start in range(0, len(probs), step):
        rows = slice(start, start + step)
        block = np.ascontiguousarray(probs[rows], dtype=np.float64)
        sums = block @ ones
        if not (block.min() >= 0 and sums.min() >= 1 - _SUM_TOLERANCE and sums.max() <= 1 + _SUM_TOLERANCE):
            block = _normalised(block, start)
        yield rows, block


def _normalised(block: Floats, start: int) -> Floats:
    sums = block.sum(axis=1, keepdims=True)
    usable = ((block >= 0) & (block <= 1 + _SUM_TOLERANCE)).all(axis=1) & (sums[:, 0] > 0)
    if not usable.all():
        row = int(usable.argmin())
        if np.isnan(sums[row, 0]):
            cause = "has NaN"
        elif block[row].any():
            cause = "has a value outside [0, 1]; apply softmax to logits first"
        else:
            cause = "is all zero"
        raise InputError(f"probs[{start + row}] {cause}.")
    return block / np.where(np.abs(sums - 1) > _SUM_TOLERANCE, sums, 1.0)
