"""Labels that are not among a model's classes: slips that look like one, and what real ones do to a guarantee."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, without_single_column
from llmconf.errors import InputError, UnreachableLevelError


def check_labels(labels: ArrayLike, classes: Iterable[Hashable] = ()) -> None:
    """Refuse a missing label, and one that differs from a class only in its type, as "1" does from 1."""
    import pandas

    given = without_single_column(np.asarray(labels, dtype=object))  # or NaN among texts would become "nan"
    known = set(np.asarray(list(classes), dtype=object).tolist())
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
    """A guarantee for the rows whose class the model knows.

    It cannot be for all rows. Too many labelled rows of other classes are refused, so a calibration that is returned
    has seen too few of them, and perhaps none. How many it saw says nothing about the scores of the remaining rows.
    """
    among = f"Among rows whose class is one of the {classes:,} that the model knows"
    claim = f"{among}: {sentence[0].lower()}{sentence[1:]}"
    if unknown := int(np.isinf(scores).sum()):
        return f"{claim} No set holds a class that the model lacks, as {unknown:,} of those rows had."
    return claim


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
