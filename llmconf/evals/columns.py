"""Reading a column of verdicts or ratings as numbers, and one of names as codes."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from llmconf.core.arrays import Floats, Ints
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import category, excerpt, is_missing
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import Table
from llmconf.errors import InputError, option, warn

_VERDICTS = {
    **dict.fromkeys(("true", "t", "yes", "y", "pass", "passed", "correct", "right", "good"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "fail", "failed", "incorrect", "wrong", "bad"), 0.0),
}
_NO_VALUE = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null"})  # as R, pandas, SQL and spreadsheets write it
_PLAIN = frozenset({float, int, bool, Decimal, type(None)})


def require_column(table: Table, column: str, setting: str) -> None:
    """Refuse a table that lacks the column that a setting names."""
    if not table.has(column):
        raise InputError(
            f"{table.name} has no column {column!r} for {option(setting)}. Its columns are: {table.column_names()}."
        )


def read_truth(table: Table, column: str, positive: Collection[str]) -> Floats:
    """The label of each row, or NaN. With `positive`, a label is 1 if it is one of those and 0 if it is any other."""
    if positive:
        return _among(table, column, positive)
    labels = _numbers(table, column)
    advice = f"and no number or verdict. Where the labels are names, say which count with {option('positive')}."
    refuse(
        [
            Fault(table.places[at], f"{column} is {excerpt(table.rows[at][column])}, {advice}")
            for at in np.flatnonzero(np.isinf(labels)).tolist()
        ]
    )
    return labels


def read_judge(table: Table, column: str, positive: Collection[str]) -> Floats:
    """The judge's score of each row, or NaN where it gave none that can be read."""
    if positive and _holds_names(table, column, positive):
        return _among(table, column, positive)
    scores = _numbers(table, column)
    unreadable = np.flatnonzero(np.isinf(scores))
    readable = np.count_nonzero(np.isfinite(scores))
    if len(unreadable):
        first = f"{table.places[unreadable[0]]}: {column} is {excerpt(table.rows[unreadable[0]][column])}"
        if len(unreadable) > readable:
            raise InputError(f"{first}. A judge's column holds numbers, or verdicts such as pass and fail.")
        warn(f"{first}, and no number or verdict. Such cells, {len(unreadable):,} in all, count as having no score.")
    if not readable:
        raise InputError(f"{table.name} has no score in the column {column!r}.")
    return np.where(np.isfinite(scores), scores, math.nan)


def read_names(table: Table, column: str, if_empty: str = "") -> tuple[list[str], Ints]:
    """The distinct names of a column of slices or units in order, and the position of each row's among them.

    An empty cell has the name `if_empty`, and without one it is refused.
    """
    names = [name or if_empty for name in _categories(table, column)]
    refuse([Fault(table.places[at], f"there is no value for {column!r}.") for at, name in enumerate(names) if not name])
    return numbered(names)


def numbered(names: Sequence[str]) -> tuple[list[str], Ints]:
    """The distinct names in order, and the position of each given one among them."""
    positions = {name: at for at, name in enumerate(sorted(set(names)))}
    return list(positions), np.array([positions[name] for name in names], dtype=np.int64)


def _categories(table: Table, column: str) -> list[str]:
    names = []
    for row, place in zip(table.rows, table.places, strict=True):
        try:
            names.append(category(row.get(column)))
        except InputError as error:
            raise InputError(f"{place}, column {column!r}: {error}") from error
    return names


def _holds_names(table: Table, column: str, positive: Collection[str]) -> bool:
    """Whether a judge chose among the same names as the labellers. One that gave numbers is used as it is."""
    named = {name for name in positive if not name.lstrip("-").replace(".", "", 1).isdecimal()}
    return any(name.casefold() in named for name in _categories(table, column))


def _among(table: Table, column: str, positive: Collection[str]) -> Floats:
    no_value = {"", *_NO_VALUE} - set(positive)
    names = map(str.casefold, _categories(table, column))
    return np.array([math.nan if name in no_value else float(name in positive) for name in names])


def _numbers(table: Table, column: str) -> Floats:
    """The column as numbers, with NaN for an empty cell and infinity for one that cannot be read."""
    cells = [row.get(column) for row in table.rows]
    if _PLAIN.issuperset(map(type, cells)):
        return np.array(cells, dtype=np.float64)
    # Verdicts and ratings have few distinct texts, and each is read once.
    texts = [cell if isinstance(cell, str) else _as_text(cell) for cell in cells]
    first_row = dict(zip(reversed(texts), reversed(range(len(texts))), strict=True))
    values: dict[str, float] = {}
    for text in first_row:
        word = text.strip().rstrip(".").casefold()
        if word in _VERDICTS:
            values[text] = _VERDICTS[word]
        elif not text.strip() or word in _NO_VALUE:
            values[text] = math.nan
    numerals = [text for text in first_row if text not in values]
    values.update(zip(numerals, _numerals(table, column, [first_row[text] for text in numerals]), strict=True))
    return np.array([values[text] for text in texts])


def _as_text(cell: object) -> str:
    return "" if is_missing(cell) else str(cell)


def _numerals(table: Table, column: str, rows: Sequence[int]) -> list[float]:
    if not rows:
        return []
    part = replace(table, rows=[table.rows[at] for at in rows], places=[table.places[at] for at in rows])
    (numbers,) = read_numbers(part, [column], faults=[])
    values: list[float] = np.where(np.isfinite(numbers), numbers, math.inf).tolist()
    return values
