"""The cells of an xlsx workbook, as the text that a spreadsheet program shows."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from llmconf.data.cells import FormattedNumber
from llmconf.errors import InputError
from llmconf.storage.files import reading_bytes

_SIGN = r'(?:"[^"]*"|\\.|\[\$[^\]]*\]|[$\u00a3\u00a5\u20ac ])*'
_NUMBER_FORMAT = re.compile(rf"({_SIGN})(#,##)?(0+)(?:\.(0+))?(%?)({_SIGN})")


class _Cell(Protocol):
    value: object
    data_type: str
    number_format: str


class _Sheet(Protocol):
    def reset_dimensions(self) -> None: ...

    def iter_rows(self) -> Iterator[Sequence[_Cell]]: ...


@contextmanager
def workbook_sheets(path: Path, name: str) -> Iterator[dict[str, Iterator[tuple[int, list[str]]]]]:
    """For each visible sheet, its rows that are not empty, with their numbers. A cell is the text that it shows."""
    from openpyxl import load_workbook

    try:
        with reading_bytes(path, name) as first, reading_bytes(path, name) as second:
            with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which do not matter here
                typed = load_workbook(first, read_only=True)
                worked_out = load_workbook(second, read_only=True, data_only=True)
            visible = (sheet for sheet in typed.worksheets if sheet.sheet_state == "visible")
            yield {sheet.title: _rows(sheet, worked_out[sheet.title]) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # a damaged archive can fail in any way
        raise InputError(f"Cannot read {name} as an xlsx workbook: {error}") from error


def _rows(typed: _Sheet, worked_out: _Sheet) -> Iterator[tuple[int, list[str]]]:
    """The numbered rows. A formula stands for its stored result, and without one is text that a library mistook."""
    for sheet in (typed, worked_out):
        sheet.reset_dimensions()  # some programs state a wrong size
    results = enumerate(worked_out.iter_rows(), 1)
    for number, row in enumerate(typed.iter_rows(), 1):
        if any(cell.data_type == "f" for cell in row):
            pairs = zip(row, next(cells for at, cells in results if at == number), strict=True)
            row = [cell if result.value is None and result.data_type != "str" else result for cell, result in pairs]
        if any(map(str.strip, cells := list(map(_shown, row)))):
            yield number, cells


def _shown(cell: _Cell) -> str:
    """The cell as it was typed. A program stores 007, $1.50 and 5% as numbers with a format."""
    value = cell.value
    if value is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    if not (form := _NUMBER_FORMAT.fullmatch(re.sub("_.", "", cell.number_format.partition(";")[0]))):
        return FormattedNumber.of(value, str(value))
    before, thousands, whole, decimals, percent, after = form.groups("")
    scaled = abs(round(value * 100, 12) if percent else value)
    width = len(whole) + (1 + len(decimals) if decimals else 0)
    layout = f"0{width}{',' if thousands else ''}.{len(decimals)}f"
    digits = format(scaled, layout) if round(scaled, len(decimals)) == scaled else scaled  # or it would lose digits
    before, after = (re.sub(r'["\\]|\[\$|-\w+\]|\]', "", sign) for sign in (before, after))
    return FormattedNumber.of(value, f"{'-' if value < 0 else ''}{before}{digits}{percent}{after}")
