"""Sheets for a person to fill in, as a workbook or a CSV file. A cell is never written as a formula."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from llmconf.data.escapes import OPENS_A_FORMULA
from llmconf.errors import InputError
from llmconf.storage.files import PathLike, replacing, replacing_bytes
from llmconf.terminal import printable

_NOT_IN_XML = re.compile("[\ufffe\uffff]")
LONGEST_CELL = 32_767
_WIDEST_COLUMN = 60


def write_sheet(path: PathLike, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Write an xlsx or a CSV file. Columns that are empty throughout are left out, apart from the first."""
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

    book = Workbook()
    wrapped = Alignment(wrap_text=True, vertical="top")
    sheet = book.active
    for line in lines:
        sheet.append(line)
    for column in sheet.columns:
        longest = max(len(cell.value) for cell in column)
        sheet.column_dimensions[column[0].column_letter].width = min(longest + 3, _WIDEST_COLUMN)
        column[0].font = Font(bold=True)
        for cell in column:
            cell.data_type = "s"
            cell.alignment = wrapped
    sheet.freeze_panes = "A2"
    with replacing_bytes(path) as file:
        book.save(file)
