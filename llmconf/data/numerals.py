"""Columns of numbers as people type them. One way of writing decimals holds for a whole table."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmconf.data.cells import excerpt, is_missing
from llmconf.data.tables import Table
from llmconf.errors import InputError

_SPACES = " '\u2019"
# By decimal mark: a number whose thousands may be set off by the other mark or by a space.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in ((".", ","), (",", "."))
}
_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}([.,]\d{3})+\s*")


def read_numbers(
    table: Table, columns: Sequence[str], required: Sequence[str] = (), whole: bool = False
) -> list[NDArray[np.float64]]:
    """Finite numbers, with NaN for an empty cell in a column that is not `required`. 5% is 0.05.

    Where the numbers are known to be `whole`, 1,200 and 1.200 are both twelve hundred.
    """
    cells = [[row.get(column) for row in table.rows] for column in columns]
    if whole:
        cells = [
            [
                re.sub("[.,]", "", cell) if _THOUSANDS.fullmatch(str(cell)) and type(cell) is str else cell
                for cell in own
            ]
            for own in cells
        ]
    arrays = None if table.semicolons or "." not in table.decimal_marks else _plain(cells)
    arrays = _as_typed(table, columns, cells) if arrays is None else arrays
    for column, own, array in zip(columns, cells, arrays, strict=True):
        for at in np.flatnonzero(~np.isfinite(array)).tolist():
            if column in required or not (own[at] is None or (isinstance(own[at], str) and is_missing(own[at]))):
                raise _not_a_number(table, column, at)
    return arrays


def refuse_totals(table: Table, columns: Sequence[NDArray[np.float64]]) -> None:
    """A spreadsheet's row of sums would pass for one more observation."""
    if all(np.count_nonzero(own[:-1]) > 3 and np.isclose(own[-1], own[:-1].sum(), 1e-6, 0) for own in columns):
        raise InputError(f"{table.places[-1]}: it is the sum of the rows above it. Remove the total.")


def _plain(cells: Sequence[Sequence[Any]]) -> list[NDArray[np.float64]] | None:
    try:
        return [np.array([math.nan if cell is None or cell == "" else float(cell) for cell in own]) for own in cells]
    except (TypeError, ValueError, OverflowError):
        return None


def _as_typed(table: Table, columns: Sequence[str], cells: Sequence[Sequence[Any]]) -> list[NDArray[np.float64]]:
    """By the decimal mark that fits every cell. Where both do, 1,234 between semicolons is a decimal."""
    empty = np.array([list(map(is_missing, own)) for own in cells], dtype=np.bool_)
    readings = {
        mark: np.array([[_number(cell, mark) for cell in own] for own in cells]) for mark in sorted(table.decimal_marks)
    }
    misfits = {mark: np.argwhere(np.isnan(values) & ~empty).tolist() for mark, values in readings.items()}
    if all(misfits.values()):
        column, row = min(misfits.values(), key=len)[0]
        raise _not_a_number(table, columns[column], row)
    table.decimal_marks.difference_update(mark for mark, found in misfits.items() if found)
    first, *others = (readings[mark] for mark in sorted(table.decimal_marks))
    for column, row in np.argwhere((first != others[0]) & ~empty).tolist() if others else ():
        if not (table.semicolons and "," in cells[column][row]):
            either = f"{first[column, row]:g} or {others[0][column, row]:g}"
            raise InputError(
                f"{table.places[row]}: {columns[column]} is {cells[column][row]!r}, which could be {either}. "
                "Save the numbers without marks for thousands, with decimal points, and with commas between cells."
            )
    return list(first)


def _number(cell: Any, mark: str) -> float:
    if type(cell) is not str:
        return math.nan if (plain := _plain([[cell]])) is None else float(plain[0][0])
    typed = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    digits = typed.removesuffix("%").rstrip()
    if not _NUMBERS[mark].fullmatch(digits):
        return math.nan
    value = float(re.sub(rf"[^-+\deE{mark}]", "", digits).replace(",", "."))
    return value / 100 if typed.endswith("%") else value


def _not_a_number(table: Table, column: str, row: int) -> InputError:
    cell = table.rows[row].get(column)
    found = "it is empty" if cell is None or cell == "" else f"found {excerpt(cell)}"
    return InputError(f"{table.places[row]}: {column} must be a finite number, written like the others; {found}.")
