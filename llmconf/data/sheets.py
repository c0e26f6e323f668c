"""Workbooks, read and written, and CSV files for a spreadsheet program. A cell is never written as a formula."""

import csv
import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llmconf.data.cells import Shown
from llmconf.data.escapes import OPENS_A_FORMULA
from llmconf.errors import InputError
from llmconf.storage.files import PathLike, reading_bytes, replacing, replacing_bytes
from llmconf.terminal import printable

_NOT_IN_XML = re.compile("[\ufffe\uffff]")
_SIGN = r'(?:"[^"]*"|\\.|\[\$[^\]]*\]|[$\u00a3\u00a5\u20ac ])*'
_NUMBER_FORMAT = re.compile(rf"({_SIGN})(#,##)?(0+)(?:\.(0+))?(%?)({_SIGN})")
LONGEST_CELL = 32_767
_WIDEST_COLUMN = 60


def write_sheet(path: PathLike, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Columns that are empty throughout are left out, apart from the first."""
    used = [at for at in range(len(header)) if not at or any(row[at] for row in rows)]
    lines = [[_fitted(line[at]) for at in used] for line in (header, *rows)]
    suffix = Path(path).suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(path, lines)
    elif suffix == ".csv":
        with replacing(path) as file:
            file.write("\ufeff")  # by which Excel knows UTF-8
            quoted = ([f"'{cell}" if OPENS_A_FORMULA.match(cell) else cell for cell in line] for line in lines)
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(quoted)
    else:
        raise InputError(f"A sheet is an .xlsx or a .csv file; got {path}.")


def _fitted(cell: str) -> str:
    shown = _NOT_IN_XML.sub("\ufffd", printable(cell))
    return shown if len(shown) < LONGEST_CELL else shown[: LONGEST_CELL - 30] + " [cut to fit a cell]"


def _write_workbook(path: PathLike, lines: Sequence[Sequence[str]]) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font

    book, wrapped = Workbook(), Alignment(wrap_text=True, vertical="top")
    sheet = book.active
    for line in lines:
        sheet.append(line)
    for column in sheet.columns:
        sheet.column_dimensions[column[0].column_letter].width = min(
            max(len(c.value) for c in column) + 3, _WIDEST_COLUMN
        )
        column[0].font = Font(bold=True)
        for cell in column:
            cell.data_type, cell.alignment = "s", wrapped
    sheet.freeze_panes = "A2"
    with replacing_bytes(path) as file:
        book.save(file)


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


def _rows(typed: Any, worked_out: Any) -> Iterator[tuple[int, list[str]]]:
    """A formula stands for its stored result. Without one it is text that a library took for a formula."""
    for sheet in (typed, worked_out):
        sheet.reset_dimensions()  # some programs state a wrong size
    results = enumerate(worked_out.iter_rows(), 1)
    for number, row in enumerate(typed.iter_rows(), 1):
        if any(cell.data_type == "f" for cell in row):
            pairs = zip(row, next(cells for at, cells in results if at == number), strict=True)
            row = [own if result.value is None and result.data_type != "str" else result for own, result in pairs]
        if any(map(str.strip, cells := list(map(_shown, row)))):
            yield number, cells


def _shown(cell: Any) -> str:
    """A program stores 007, $1.50 and 5% as numbers with a format, which gives back what was typed."""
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
        return Shown.of(value, str(value))
    before, thousands, whole, decimals, percent, after = form.groups("")
    scaled = abs(round(value * 100, 12) if percent else value)
    width = len(whole) + (1 + len(decimals) if decimals else 0)
    layout = f"0{width}{',' if thousands else ''}.{len(decimals)}f"
    digits = format(scaled, layout) if round(scaled, len(decimals)) == scaled else scaled  # or it would lose digits
    before, after = (re.sub(r'["\\]|\[\$|-\w+\]|\]', "", sign) for sign in (before, after))
    return Shown.of(value, f"{'-' if value < 0 else ''}{before}{digits}{percent}{after}")
