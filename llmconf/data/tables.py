"""One reader for every kind of data: a file, a folder, a named set, a DataFrame, a Dataset or a list of dicts."""

import os
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from llmconf.data.bad_rows import BadRowsError, Fault, refuse
from llmconf.data.cells import LIST_FIELDS, as_list_if_written, is_missing
from llmconf.data.delimited import NO_HEADER, Layout
from llmconf.data.fine_tuning import take_label
from llmconf.data.renaming import Renaming
from llmconf.data.sources import open_sources
from llmconf.errors import InputError, option, warn
from llmconf.storage.files import STDIN, PathLike

Row = dict[str, Any]
# A path, the name of a set, a DataFrame, a Dataset, or rows that are dicts.
Data = PathLike | Iterable[object]
PART_ROWS = 4096
_MOST_FAULTS = 1000  # of rows that cannot be read at all, after which it is the wrong kind of file
_NEEDS = {"sheet": "is no workbook", "header": "is no CSV file or workbook"}


@dataclass(frozen=True)
class Table:
    """Rows with their column names in lower case, and where each came from. It may be a part of longer data."""

    name: str
    rows: list[Row]
    places: list[str]
    found: frozenset[str] = frozenset()  # the columns that were there to be renamed
    semicolons: bool = False  # which a file has where decimals may be written with a comma
    start: int = 0  # the position of the first row
    decimal_marks: set[str] = field(default_factory=lambda: {".", ","})  # those that fit the parts so far
    benchmark: bool = False  # from a named set or a harness log, whose equal rows are copies and not traffic
    has_header: bool = False  # whether the first row of a file was taken for the names of its columns
    unreadable: Sequence[Fault] = ()  # lines that gave no row, which `read_examples` reports with the other bad rows

    def missing_column(self, column: str, purpose: str = "") -> InputError:
        message = (
            f"{self.name} has no column {column!r}{purpose}. Its columns are: {self.column_names()}. "
            f"To use another, pass --column {column}=NAME (columns= in Python)."
        )
        if self.has_header:
            message += f" {NO_HEADER}"
        if self.unreadable:  # which may be why
            message += f"\n{BadRowsError(self.unreadable)}"
        return InputError(message)

    def column_names(self) -> str:
        return textwrap.shorten(", ".join(dict.fromkeys(name for row in self.rows[:100] for name in row)), 400)

    def has(self, column: str) -> bool:
        return any(column in row for row in self.rows)


def is_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def read_table(
    data: Any,
    known: Collection[str] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    *,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
    errors: Literal["strict", "replace"] = "strict",
) -> Table:
    """All the rows as one table. `known` are the column names to expect, and the rest is as for `read_rows`."""
    return next(read_parts(data, Layout(known, encoding, sheet, header, errors), columns, size=None))


def read_rows(
    data: Any,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    *,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
) -> list[Row]:
    """Any data as a list of dicts, to slice or change before a task takes it.

    `columns` maps llmconf's name for a column to the data's, which may be a path such as choices.text. `sheet` is the
    one to read of a workbook, and `header` names the columns of a file whose first row is data.
    """
    return read_table(data, (), columns, encoding, sheet=sheet, header=header).rows


def read_parts(
    data: Any,
    layout: Layout | None = None,
    columns: Mapping[str, str] | None = None,
    size: int | None = PART_ROWS,
    keep_unreadable: bool = False,
) -> Iterator[Table]:
    """One table or more, of `size` rows. The last is at least half as long, unless it is the only one.

    Lines that cannot be read are an error. With `keep_unreadable` they are left on the table, for `read_examples`.
    """
    name, layout, renaming = _name_of(data), layout or Layout(), Renaming(columns or {})
    if isinstance(layout.header, str):
        layout = layout._replace(header=layout.header.split(","))
    marks, start = {".", ","}, 0
    semicolons = False
    took: set[str] = set()
    rows: list[Row] = []
    places: list[str] = []
    faults: list[Fault] = []

    def table_of(rows: list[Row], places: list[str]) -> Table:
        if not (keep_unreadable and rows):
            refuse(faults)
        if "messages" in layout.known:
            _take_labels(rows, places, "response" if "response" in layout.known else "answer")
        return Table(
            name,
            rows,
            places,
            found=frozenset(renaming.found),
            semicolons=semicolons,
            start=start,
            decimal_marks=marks,
            benchmark=renaming.benchmark,
            has_header="header" in took and not layout.header,
            unreadable=tuple(faults),
        )

    full = -1 if size is None else size + size // 2 + 1
    for source in open_sources(data, name, layout._replace(known={*layout.known, *renaming.sources})):
        prefix, untyped = f"{source.name}, {source.counted} ", source.untyped
        semicolons |= source.semicolons
        renaming.benchmark |= source.named_set
        took.update(source.took)
        for number, given in source.rows:
            try:
                row = renaming.apply(given)
                if row is None:
                    continue
                if untyped:
                    _read_lists(row)
            except InputError as error:
                faults += given.faults if isinstance(given, BadRowsError) else [Fault(f"{prefix}{number}", str(error))]
                if len(faults) >= _MOST_FAULTS:
                    refuse(faults)
                continue
            rows.append(row)
            places.append(f"{prefix}{number}")
            if len(rows) == full and size:
                yield table_of(rows[:size], places[:size])
                rows, places = rows[size:], places[size:]
                start += size
    for unused in (setting for setting in _NEEDS if getattr(layout, setting) is not None and setting not in took):
        raise InputError(f"{option(unused)} has no meaning here: {name} {_NEEDS[unused]}.")
    yield table_of(rows, places)


def _name_of(data: Any) -> str:
    if not is_file(data):
        return "the data"
    return "standard input" if data == STDIN else str(os.fspath(data))


def _read_lists(row: Row) -> None:
    for name in LIST_FIELDS:
        if type(cell := row.get(name)) is str and "[" in cell:
            row[name] = as_list_if_written(cell)


def _take_labels(rows: Sequence[Row], places: Sequence[str], field: str) -> None:
    """Score records are left as they were scored. Messages that cannot be read are for the task to report."""
    unrelated = None
    for row, place in zip(rows, places, strict=True):
        if "messages" in row and "format_version" not in row:
            with suppress(InputError):
                label, own = take_label(row, field), row.get(field)
                differs = label and isinstance(own, str) and own.strip().lower() not in str(label).lower()
                if differs and is_missing(row.get("question")):
                    unrelated = unrelated or place
    if unrelated:
        warn(
            f"{unrelated}: its messages end with the assistant's turn, which is taken for the label and kept out of "
            f"the prompt, and its {field} says something else. To ask about that turn, give the rows a question."
        )
