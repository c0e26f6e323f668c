"""Workbooks, read and written, and CSV files for a spreadsheet program. A cell is never written as a formula."""

import csv
import datetime
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from llmconf.errors import InputError
from llmconf.storage.files import PathLike, replacing, replacing_bytes
from llmconf.terminal import printable

_OPENS_A_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_LONGEST_CELL = 32_767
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
            quoted = (["'" * bool(_OPENS_A_FORMULA.match(cell)) + cell for cell in line] for line in lines)
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(quoted)
    else:
        raise InputError(f"A sheet is an .xlsx or a .csv file; got {path}.")


def _fitted(cell: str) -> str:
    shown = printable(cell)
    return shown if len(shown) < _LONGEST_CELL else shown[: _LONGEST_CELL - 30] + " [cut to fit a cell]"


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


def workbook_sheets(path: Path, name: str) -> dict[str, list[tuple[int, list[str]]]]:
    """For each visible sheet that has any, its rows with their numbers. A cell is the text that it shows."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file:
            book = load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: list(_rows(sheet)) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except Exception as error:  # a damaged archive can fail in any way
        raise InputError(f"Cannot read {name} as an xlsx workbook: {error}") from error
    return {title: rows for title, rows in sheets.items() if rows}


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state a wrong size
    for number, row in enumerate(sheet.iter_rows(), 1):
        if any(map(str.strip, cells := list(map(_shown, row)))):
            yield number, cells


def _shown(cell: Any) -> str:
    """A program stores 007, 1.50 and 5% as numbers with a format, which gives back what was typed."""
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, int | float) and (form := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format or "")):
        whole, decimals, percent = len(form[1]), len(form[2] or ""), form[3]
        scaled = round(value * 100, 12) if percent else value
        if round(scaled, decimals) == scaled:  # a format that rounds would lose digits
            return f"{scaled:0{whole + bool(decimals) + decimals}.{decimals}f}{percent}"
        return f"{scaled}{percent}"
    return str(value)
