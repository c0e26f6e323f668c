"""One reader for every kind of data: a file, a folder, a named set, a DataFrame, a Dataset or a list of dicts."""

import os
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any, Literal

from llmconf.data.bad_rows import BadRowsError, Fault, refuse
from llmconf.data.blocks import RowBlock
from llmconf.data.cells import LIST_FIELDS, as_list_if_written
from llmconf.data.collector import collector_paused
from llmconf.data.columns import PART_ROWS as PART_ROWS
from llmconf.data.columns import Computed, Positions, Same, take
from llmconf.data.delimited import Layout
from llmconf.data.fine_tuning import take_labels
from llmconf.data.renaming import Renaming
from llmconf.data.sources import open_sources
from llmconf.errors import InputError, option
from llmconf.storage.files import STDIN, PathLike

Row = dict[str, Any]
# A path, the name of a set, a DataFrame, a Dataset, or rows that are dicts.
Data = PathLike | Iterable[object]
# Columns that are only ever read as numbers, by a reader that knows them. The fingerprint is compared as stored.
_NUMBER_FIELDS = frozenset(
    {"probs", "logits", "mass", "confidence", "y", "lower", "upper", "scale"}
    | {"logprobs", "confidences", "claims", "fingerprint"}
)
_ANY_TASKS_FIELDS = frozenset(
    {"id", "question", "context", "answer", "choices", "response", "prediction", "confidence", "correct", "probs", "y"}
)
IN_MEMORY = "the data"  # its name in a message
_PLAIN = frozenset({str, int, float, bool, list, dict, type(None)})
_MOST_FAULTS = 1000  # of rows that cannot be read at all, after which it is the wrong kind of file


@dataclass(frozen=True)
class Table:
    """Rows with their column names in lower case, and where each came from. It may be a part of longer data."""

    name: str
    rows: list[Row]
    places: Sequence[str]
    found: frozenset[str] = frozenset()  # the columns that were there to be renamed
    renamed: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # llmconf's name, and the data's or a path
    semicolons: bool = False  # which a file has where decimals may be written with a comma
    start: int = 0  # the position of the first row
    decimal_marks: set[str] = field(default_factory=lambda: {".", ","})  # those that fit the parts so far
    benchmark: bool = False  # from a named set or a harness log, whose equal rows are copies and not traffic
    takes_options: bool = True  # whether the reading options reach this data
    header_remedy: str | None = None  # where the first row of a file was taken for the names of its columns
    unreadable: Sequence[Fault] = ()  # lines that gave no row, which `read_examples` reports with the other bad rows

    def missing_column(self, column: str, purpose: str = "") -> InputError:
        """The error for a column that the task needs, with the ways to supply it."""
        message = f"{self.name} has no column {column!r}{purpose}. Its columns are: {self.column_names()}."
        if self.takes_options:
            message += f" To use another, pass --column {column}=NAME (columns= in Python)."
        if self.header_remedy:
            message += f" {self.header_remedy}"
        if self.unreadable:  # which may be why
            message += f"\n{BadRowsError(self.unreadable)}"
        return InputError(message)

    def column_names(self) -> str:
        return textwrap.shorten(", ".join(dict.fromkeys(name for row in self.rows[:100] for name in row)), 400)

    @cached_property
    def names(self) -> frozenset[str]:
        """The columns that some row has."""
        return frozenset[str]().union(*self.rows)

    def has(self, column: str) -> bool:
        return column in self.names

    def column(self, name: str) -> Sequence[Any]:
        """Each row's cell, or None where it has none."""
        return list(map(dict.get, self.rows, repeat(name))) if name in self.names else Same(None, len(self.rows))

    def part(self, positions: Positions) -> "Table":
        """The rows at these positions."""
        return replace(self, rows=list(take(self.rows, positions)), places=take(self.places, positions))


def is_file(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def read_table(
    data: object,
    known: Collection[str] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    *,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
    errors: Literal["strict", "replace"] = "strict",
) -> Table:
    """All the rows of a file that goes with the data, such as a label list, as one table.

    A command's options do not reach such a file, so no message advises them. `known` are the column names to expect.
    """
    layout = Layout(known, encoding, sheet, header, errors, takes_options=False)
    return next(read_parts(data, layout, columns, size=None))


def read_rows(
    data: Data,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    *,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
) -> list[Row]:
    """Read data as a list of dicts, which you can slice or change before a task takes them.

    Args:
        data: A file, a folder, the name of an eval set, a DataFrame, a Dataset, or dicts.
        columns: A map from llmconf's name for a column to the data's, which may be a path such as choices.text.
        encoding: The encoding of a text file that is not UTF-8 and has no byte-order mark.
        sheet: Which sheet of a workbook to read, or which list of a JSON object that has several.
        header: The names of the columns, for a file whose first row is data.

    >>> read_rows([{"Text": "Why?"}], {"question": "text"})
    [{'question': 'Why?'}]
    """
    layout = Layout(_ANY_TASKS_FIELDS, encoding, sheet, header, takes_any_columns=True)
    with collector_paused():
        return next(read_parts(data, layout, columns, size=None)).rows


def read_parts(
    data: object,
    layout: Layout | None = None,
    columns: Mapping[str, str] | None = None,
    size: int | None = PART_ROWS,
    keep_unreadable: bool = False,
) -> Iterator[Table]:
    """One table or more, of `size` rows. The last is at least half as long, unless it is the only one.

    Lines that cannot be read are an error. With `keep_unreadable` they are left on the table, for `read_examples`.
    """
    name = _name_of(data)
    layout = layout or Layout()
    renaming = Renaming(columns or {})
    if isinstance(layout.header, str):
        layout = layout._replace(header=layout.header.split(","))
    marks = {".", ","}
    start = 0
    semicolons = False
    used_options: set[str] = set()
    rows: list[Row] = []
    prefixes: list[str] = []
    numbers: list[int] = []
    faults: list[Fault] = []

    def table_of(count: int) -> Table:
        """Take the first rows that are waiting."""
        taken = rows[:count]
        places = Computed("{}{}".format, prefixes[:count], numbers[:count])
        del rows[:count], prefixes[:count], numbers[:count]
        if not (keep_unreadable and taken):
            refuse(faults)
        if "messages" in layout.known and any(map(dict.__contains__, taken, repeat("messages"))):
            take_labels(taken, places, "response" if "response" in layout.known else "answer")
        return Table(
            name,
            taken,
            places,
            found=frozenset(renaming.found),
            renamed=columns or {},
            semicolons=semicolons,
            start=start,
            decimal_marks=marks,
            benchmark=renaming.benchmark,
            takes_options=layout.takes_options,
            header_remedy=layout.header_remedy if "header" in used_options and not layout.header else None,
            unreadable=tuple(faults),
        )

    numeric = frozenset() if layout.takes_any_columns else _number_fields(layout.known)
    expecting = layout._replace(
        known={*layout.known, *renaming.sources}, holds_numbers=lambda column: renaming.name_for(column) in numeric
    )
    for source in open_sources(data, name, expecting):
        prefix = f"{source.name}, {source.counted} "
        semicolons |= source.semicolons
        renaming.benchmark |= source.named_set
        used_options.update(source.used_options)
        for given in source.blocks:
            block = _renamed(given, renaming, source.untyped, prefix, faults)
            rows += block.rows
            numbers += block.numbers
            prefixes += [prefix] * len(block.rows)
            while size and len(rows) > size + size // 2:  # a part, and enough for the last one
                yield table_of(size)
                start += size
    if layout.sheet is not None and "sheet" not in used_options:
        raise InputError(f"{option('sheet')} has no meaning here: {name} is no workbook.")
    if layout.header is not None and "header" not in used_options:
        raise InputError(f"{option('header')} has no meaning here: {name} is no CSV file or workbook.")
    yield table_of(len(rows))


def as_they_are(rows: Sequence[Row], start: int) -> Table | None:
    """Live rows as a table, if reading would change nothing about them. The first is at the position `start`."""
    if not all(
        type(row) is dict and _are_final(tuple(row)) and _PLAIN.issuperset(map(type, row.values())) for row in rows
    ):
        return None
    places = [f"{IN_MEMORY}, row {at + 1}" for at in range(start, start + len(rows))]
    return Table(IN_MEMORY, list(rows), places, start=start)


@lru_cache(maxsize=256)
def _are_final(names: tuple[str, ...]) -> bool:
    return "messages" not in names and Renaming({}).leaves_as_they_are([dict.fromkeys(names)])


def _number_fields(known: Collection[str]) -> frozenset[str]:
    """Some depend on the task. An extraction's objects hold numbers, where another task's answers are texts."""
    numeric = _NUMBER_FIELDS.intersection(known)
    if "prediction" in known and "scale" in known:  # a regression
        return numeric | {"prediction"}
    if "prediction" in known and "samples" in known and {"aliases", "choices"}.isdisjoint(known):  # an extraction
        return numeric | {"samples", "prediction", "answer"}
    return numeric


def _renamed(block: RowBlock, renaming: Renaming, untyped: bool, prefix: str, faults: list[Fault]) -> RowBlock:
    """The rows under llmconf's names. Those that cannot be read go to `faults` instead."""
    is_renamed = renaming.leaves_as_they_are(block.rows)
    if is_renamed and not (untyped and _may_hold_lists(block.rows)):
        return block
    kept = []
    for number, given in zip(*block, strict=True):
        try:
            if (row := given if is_renamed else renaming.apply(given)) is None:
                continue
            if untyped:
                _read_lists(row)
            kept.append((number, row))
        except InputError as error:
            faults += given.faults if isinstance(given, BadRowsError) else [Fault(f"{prefix}{number}", str(error))]
            if len(faults) >= _MOST_FAULTS:
                refuse(faults)
    return RowBlock.of(kept)


def _name_of(data: object) -> str:
    if not isinstance(data, str | os.PathLike):
        return IN_MEMORY
    return "standard input" if data == STDIN else str(os.fspath(data))


def _may_hold_lists(rows: list[Row]) -> bool:
    return any(type(cell := row.get(name)) is str and "[" in cell for name in LIST_FIELDS for row in rows)


def _read_lists(row: Row) -> None:
    for name in LIST_FIELDS:
        if type(cell := row.get(name)) is str and "[" in cell:
            row[name] = as_list_if_written(cell)
