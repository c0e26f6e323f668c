"""Columns of numbers as people type them. One way of writing decimals holds for a whole table."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import excerpt, is_missing
from llmconf.data.tables import Table
from llmconf.errors import InputError

_SPACES = " '\u2019"
# By decimal mark: a number whose thousands may be set off by the other mark or by a space, or as in India.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+|{indian}\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for mark, other, indian in ((".", ",", r"[1-9]\d?(?:,\d\d)+,\d{3}|"), (",", ".", ""))
}
_CURRENCY = re.compile(r"[A-Z]{0,2}\$|[\u00a3\u00a5\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|z\u0142")
_WITH_DECIMAL_POINTS = ("$", "US$", "\u00a3", "\u00a5", "\u20b9")
_AS_IN_ACCOUNTS = re.compile(r"\((.+)\)|(.+)-")  # (5) and 5- are both -5
_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}([.,]\d{3})+\s*")


def read_numbers(
    table: Table,
    columns: Sequence[str],
    required: Sequence[str] = (),
    whole: bool = False,
    faults: list[Fault] | None = None,
) -> list[NDArray[np.float64]]:
    """Finite numbers, with NaN for an empty cell in a column that is not `required`. 5% is 0.05, and $5 is 5.

    Where the numbers are known to be `whole`, 1,200 and 1.200 are both twelve hundred. Bad cells are reported together,
    or added to `faults` if that is given.
    """
    cells = list(map(table.column, columns))
    if whole:
        cells = [list(map(_without_thousands, series)) for series in cells]
    arrays = None if table.semicolons or "." not in table.decimal_marks else _plain(cells)
    if arrays is None:
        arrays = _as_typed(table, columns, cells)
    found = []
    for column, series, array in zip(columns, cells, arrays, strict=True):
        for at in np.flatnonzero(~np.isfinite(array)).tolist():
            cell = series[at]
            is_blank = cell is None or (isinstance(cell, str) and is_missing(cell))
            if column in required or not is_blank:
                found.append(_not_a_number(table, column, at))
    if faults is None:
        refuse([*table.unreadable, *found])
    else:
        faults += found
    return arrays


def _without_thousands(cell: object) -> object:
    return re.sub("[.,]", "", cell) if type(cell) is str and _THOUSANDS.fullmatch(cell) else cell


def refuse_totals(table: Table, columns: Sequence[NDArray[np.float64]]) -> None:
    """Refuse a spreadsheet's last row of sums, which would pass for one more observation."""
    if all(
        np.count_nonzero(series[:-1]) > 3 and np.isclose(series[-1], series[:-1].sum(), 1e-6, 0) for series in columns
    ):
        raise InputError(f"{table.places[-1]}: it is the sum of the rows above it. Remove the total.")


def _plain(cells: Sequence[Sequence[Any]]) -> list[NDArray[np.float64]] | None:
    try:
        return [np.array(list(map(float, _with_nan_for_empty(series)))) for series in cells]
    except (TypeError, ValueError, OverflowError):
        return None


def _with_nan_for_empty(cells: Sequence[Any]) -> Sequence[Any]:
    if {str, type(None)}.isdisjoint(map(type, cells)):
        return cells
    return [math.nan if cell is None or cell == "" else cell for cell in cells]


def _as_typed(table: Table, columns: Sequence[str], cells: Sequence[Sequence[object]]) -> list[NDArray[np.float64]]:
    """The numbers by the decimal mark that fits the most cells, with NaN for the others.

    Where both fit all, 1,234 between semicolons is a decimal, and $1,234 between commas is not.
    """
    empty = np.array([list(map(is_missing, series)) for series in cells], dtype=np.bool_)
    currency = _usual_currency(cells)
    if currency:
        cells = [[_without_currency(cell, currency) for cell in series] for series in cells]
    readings = {
        mark: np.array([[_number(cell, mark) for cell in series] for series in cells])
        for mark in sorted(table.decimal_marks)
    }
    misfits = {mark: np.count_nonzero(np.isnan(values) & ~empty) for mark, values in readings.items()}
    if all(misfits.values()):
        return list(readings[min(misfits, key=misfits.__getitem__)])
    table.decimal_marks.difference_update(mark for mark, count in misfits.items() if count)
    if len(table.decimal_marks) == 1:
        return list(readings[min(table.decimal_marks)])
    decides = table.semicolons or currency in _WITH_DECIMAL_POINTS
    for column, row in np.argwhere((readings[","] != readings["."]) & ~empty).tolist():
        if not (decides and "," in str(cells[column][row])):
            either = f"{readings[','][column, row]:g} or {readings['.'][column, row]:g}"
            raise InputError(
                f"{table.places[row]}: {columns[column]} is {table.rows[row][columns[column]]!r}, which could be "
                f"{either}. Save the numbers without marks for thousands, with decimal points, and with commas "
                "between cells."
            )
    return list(readings["." if currency in _WITH_DECIMAL_POINTS else ","])


def _usual_currency(cells: Sequence[Sequence[object]]) -> str | None:
    """The commonest currency. A cell in another currency is then no number."""
    texts = (cell for series in cells for cell in series if type(cell) is str)
    counts = Counter(match[0] for match in map(_CURRENCY.search, texts) if match)
    return counts.most_common(1)[0][0] if counts else None


def _without_currency(cell: object, currency: str) -> object:
    """The amount of -$5, $-5, ($5) or 5 €. A spreadsheet's accounting format shows zero as $ -."""
    if type(cell) is not str or currency not in cell:
        return cell
    before, _, after = map(str.strip, cell.partition(currency))
    if before.strip("(-+\u2212") and after.strip(")"):
        return cell
    amount = before + after
    return "0" if amount == "-" else amount


def _number(cell: object, mark: str) -> float:
    if type(cell) is not str:
        return math.nan if (plain := _plain([[cell]])) is None else float(plain[0][0])
    typed = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    if negative := _AS_IN_ACCOUNTS.fullmatch(typed):
        typed = f"-{negative[1] or negative[2]}"
    digits = typed.removesuffix("%").rstrip()
    if not _NUMBERS[mark].fullmatch(digits):
        return math.nan
    value = float(re.sub(rf"[^-+\deE{mark}]", "", digits).replace(",", "."))
    return value / 100 if typed.endswith("%") else value


def _not_a_number(table: Table, column: str, row: int) -> Fault:
    cell = table.rows[row].get(column)
    found = "it is empty" if cell is None or cell == "" else f"found {excerpt(cell)}"
    return Fault(table.places[row], f"{column} must be a finite number, written like the others; {found}.")
