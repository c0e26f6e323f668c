"""A sheet of rows for a person to label, and the labels in one that comes back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import column_name, is_missing, text
from llmconf.data.numerals import read_numbers
from llmconf.data.sheets import write_sheet
from llmconf.data.tables import Row, Table, read_table
from llmconf.errors import InputError
from llmconf.labelling.blanks import Blank
from llmconf.labelling.forms import Form, Label
from llmconf.storage.files import PathLike

KEY = "label_key"
SKIP = ":skip"
_SKIPS = (SKIP, ":s")  # the second is as in the terminal
_UNDECODED = "\ufffd"


class OpenRow(NamedTuple):
    """A row that needs a label.

    `key` finds it again, `shown` is what a labeller reads by column, and `blanks` are what is to be filled in.
    """

    key: str
    shown: Mapping[str, str]
    blanks: Sequence[Blank]


def export_rows(path: PathLike, rows: Sequence[OpenRow], with_skips: bool = False) -> None:
    """Write a sheet with the empty blanks first. All rows have the same blanks, each with its own options."""
    if Path(path).exists():
        raise InputError(f"{path} exists, and may hold labels. Import it, remove it, or choose another name.")
    names = [blank.name for blank in rows[0].blanks]
    shown = list(dict.fromkeys(name for row in rows for name in row.shown))
    taken = set(map(column_name, names))
    headings = [f"{name} (given)" if name in taken else name for name in shown]
    empty = [""] * len(names)
    lines = [[*empty, *(row.shown.get(name, "") for name in shown), row.key] for row in rows]
    drop_downs = [[row.blanks[at].options for row in rows] for at in range(len(names))]
    if with_skips:
        drop_downs[0] = [(*options, SKIP) if options else options for options in drop_downs[0]]
    write_sheet(path, [*names, *headings, KEY], lines, drop_downs)


def import_labels(
    path: PathLike,
    blanks: Sequence[Blank],
    form_of: Callable[[str], Form | None],
    encoding: str | None,
    with_skips: bool = False,
) -> dict[str, Label]:
    """Read the labels in a sheet, by key. That of a row which was skipped, if the sheet is `with_skips`, is empty.

    `form_of` gives the form of each key that the sheet may hold.
    """
    columns = [KEY, *(column_name(blank.name) for blank in blanks)]
    table = read_table(path, columns, encoding=encoding, errors="replace")  # only the labels need to be readable
    if missing := [name for name in columns if not table.has(name)]:
        raise InputError(
            f"{path} has no column {missing[0]!r}. Fill in the sheet that was exported, keep its header, and give "
            "the same options as for the export."
        )
    labels: dict[str, Label] = {}
    faults = []
    for row, place in zip(_with_numbers_read(table, blanks), table.places, strict=True):
        cells = {blank.name: row.get(column_name(blank.name)) for blank in blanks}
        if all(map(is_missing, cells.values())):
            continue
        try:
            key = text(row.get(KEY)).lower()
            label = _label(cells, form_of(key), with_skips)
            if labels.setdefault(key, label) != label:
                raise InputError("this row has another label further up.")
        except InputError as error:
            faults.append(Fault(place, str(error)))
    refuse(faults)
    return labels


def _label(cells: Mapping[str, object], form: Form | None, with_skips: bool) -> Label:
    if form is None:
        raise InputError(f"its {KEY} is that of no row to label. The data and the options must be as for the export.")
    if any(isinstance(cell, str) and _UNDECODED in cell for cell in cells.values()):
        raise InputError(
            "its label is not UTF-8 text. Save the sheet as a workbook or as CSV UTF-8, or name its encoding with "
            "--import-encoding, such as cp1252."
        )
    if with_skips and any(isinstance(cell, str) and cell.strip().lower() in _SKIPS for cell in cells.values()):
        return {}
    return form.read(cells) or {}


def _with_numbers_read(table: Table, blanks: Sequence[Blank]) -> list[Row]:
    """The rows with 1,5 or $1,200 read as numbers, by the one decimal mark that fits the sheet."""
    columns = [column_name(blank.name) for blank in blanks if blank.takes_numbers]
    typed = [{name: row[name] for name in columns if _is_numeral(row.get(name))} for row in table.rows]
    arrays = dict(zip(columns, read_numbers(replace(table, rows=typed), columns), strict=True))
    return [
        row | {name: arrays[name][at].item() for name in cells}
        for at, (row, cells) in enumerate(zip(table.rows, typed, strict=True))
    ]


def _is_numeral(cell: object) -> bool:
    """Whether a cell has digits and more. Digits alone stay as typed, since a float would round a long number."""
    return isinstance(cell, str) and any(map(str.isdecimal, cell)) and not cell.strip().removeprefix("-").isdecimal()
