"""Matching labels to a model's classes, and what a label that is none of them does to a guarantee."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, one_per_row, without_single_column
from llmconf.errors import InputError, UnreachableLevelError


def check_labels(labels: ArrayLike, classes: Iterable[Hashable] = ()) -> None:
    """Refuse a missing label, and one that differs from a class only in its type, as "1" does from 1."""
    known = set(np.asarray(list(classes), dtype=object).tolist())
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "iub" and known.issuperset(np.unique(labels).tolist()):
        return
    import pandas

    given = without_single_column(np.asarray(labels, dtype=object))  # or NaN among texts would become "nan"
    by_text = {_text(name): name for name in known}
    for row, (label, missing) in enumerate(zip(given.tolist(), pandas.isna(given).tolist(), strict=True)):
        if not missing and label in known:
            continue
        if missing or not str(label).strip():
            raise InputError(f"y[{row}] is missing ({label!r}). Every row needs a label: fill it in.")
        if (name := by_text.get(_text(label))) is not None and isinstance(name, str) != isinstance(label, str):
            raise InputError(
                f"y[{row}] is {label!r} ({type(label).__name__}), and the model's class is {name!r} "
                f"({type(name).__name__}). Convert y to the type of the classes."
            )


def among_known_classes(sentence: str, classes: int, scores: Floats) -> str:
    """Narrow a guarantee to the rows whose class the model knows.

    It cannot be for all rows. Too many labelled rows of other classes are refused, so a calibration that is returned
    has seen too few of them, and perhaps none. How many it saw says nothing about the scores of the remaining rows.
    """
    first, _, conditions = sentence.partition(". ")
    narrowed = f"{first}, counting only rows whose class is one of the {classes:,} that the model knows. {conditions}"
    if unknown := int(np.isinf(scores).sum()):
        return f"{narrowed} {unknown:,} of the labelled rows had a class that the model lacks, which no set can hold."
    return narrowed


@contextmanager
def naming_unknown_classes() -> Iterator[None]:
    """Add the cause, and what to do, to the refusal of a level for label sets."""
    try:
        yield
    except UnreachableLevelError as error:
        raise UnreachableLevelError(
            f"{error} Those rows have a class that the model lacks, because none of its training rows had it. Train on "
            "more rows, merge rare classes, or name every possible class with classes=, so that sets can hold them.",
            error.best_alpha,
        ) from None


def _text(label: object) -> str:
    return str(label).removesuffix(".0")


def columns_of(
    labels: ArrayLike, classes: Sequence[Hashable] | None, shape: Sequence[int], allow_others: bool = False
) -> tuple[Sequence[Hashable], Ints]:
    """Give the names of the columns of probabilities of this shape, and the column of each row's label, or -1."""
    rows, width = shape
    y = one_per_row("y", labels, rows)
    if classes is not None:
        columns = {name: column for column, name in enumerate(classes)}
        if not len(columns) == len(classes) == width:
            raise InputError(f"classes must name each of the {width} columns once; got {list(classes)!r}.")
        truths = np.fromiter(map(columns.get, y.tolist(), repeat(-1)), np.int64, rows)
    elif y.dtype.kind in "iub":
        truths = y.astype(np.int64, copy=False)
    else:
        columns = {column: column for column in range(width)}
        truths = np.fromiter(map(columns.get, y.tolist(), repeat(-1)), np.int64, rows)
    if len(truths) and (truths.min() < 0 or truths.max() >= width):
        check_labels(labels, range(width) if classes is None else classes)
        others = (truths < 0) | (truths >= width)
        if not allow_others:
            row = int(others.argmax())
            expected = f"a column number from 0 to {width - 1}. For names, pass classes= in column order"
            raise InputError(
                f"y[{row}] is {y.tolist()[row]!r}, which is not {expected if classes is None else 'in classes'}."
            )
        truths = np.where(others, -1, truths)
    names = range(width) if classes is None else tuple(np.asarray(classes, dtype=object).tolist())
    return names, truths
