"""Sheets for a person to fill in, as a workbook or a CSV file. A cell is never written as a formula."""

import csv
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from llmconf.data.cells import letters
from llmconf.data.escapes import OPENS_A_FORMULA
from llmconf.errors import InputError
from llmconf.storage.files import PathLike, replacing, replacing_bytes
from llmconf.terminal import printable

if TYPE_CHECKING:
    from openpyxl import Workbook

_NOT_IN_XML = re.compile("[\ufffe\uffff]")
LONGEST_CELL = 32_767
_NARROWEST_COLUMN = 16
_WIDEST_COLUMN = 60


def write_sheet(
    path: PathLike,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    drop_downs: Sequence[Sequence[Sequence[str]]] | None = None,
) -> None:
    """Write an xlsx or a CSV file, whose first columns are to be filled in. Other columns are left out if empty.

    `drop_downs` has an entry for each column to fill in, with each row's options. Without it there is one such column.
    """
    to_fill = 1 if drop_downs is None else len(drop_downs)
    used = [at for at in range(len(header)) if at < to_fill or any(row[at] for row in rows)]
    lines = [[_fitted(line[at]) for at in used] for line in (header, *rows)]
    suffix = Path(path).suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(path, lines, drop_downs or ())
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


def _write_workbook(
    path: PathLike, lines: Sequence[Sequence[str]], drop_downs: Sequence[Sequence[Sequence[str]]]
) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font

    book = Workbook()
    wrapped = Alignment(wrap_text=True, vertical="top")
    sheet = book.active
    for line in lines:
        sheet.append(line)
    for at, column in enumerate(sheet.columns):
        options = chain.from_iterable(drop_downs[at]) if at < len(drop_downs) else ()
        longest = max(map(len, [*(cell.value for cell in column), *options]))
        width = min(max(longest + 3, _NARROWEST_COLUMN), _WIDEST_COLUMN)
        sheet.column_dimensions[column[0].column_letter].width = width
        column[0].font = Font(bold=True)
        for cell in column:
            cell.data_type = "s"
            cell.alignment = wrapped
            cell.number_format = "@"  # or what is typed there could become a date or a formula
    sheet.freeze_panes = "A2"
    _add_drop_downs(book, drop_downs)
    with replacing_bytes(path) as file:
        book.save(file)


def _add_drop_downs(book: "Workbook", drop_downs: Sequence[Sequence[Sequence[str]]]) -> None:
    """The options stand on a hidden sheet, since a list within the rule holds 255 characters and no comma."""
    from openpyxl.worksheet.datavalidation import DataValidation

    cells_by_list: dict[tuple[str, ...], list[str]] = {}
    for column, options_by_row in enumerate(drop_downs):
        for number, options in enumerate(options_by_row, 2):
            if options:
                cells_by_list.setdefault(tuple(options), []).append(f"{letters(column)}{number}")
    if not cells_by_list:
        return
    hidden = book.create_sheet("options")
    hidden.sheet_state = "hidden"
    first = 1
    for options, cells in cells_by_list.items():
        for number, option in enumerate(options, first):
            hidden.cell(number, 1, _fitted(option)).data_type = "s"
        source = f"options!$A${first}:$A${first + len(options) - 1}"
        book.active.add_data_validation(DataValidation("list", source, allow_blank=True, sqref=" ".join(cells)))
        first += len(options)
