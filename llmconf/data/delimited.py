"""CSV, TSV and workbooks as people save them. Every cell stays text."""

import csv
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple

from llmconf.data import escapes, limits
from llmconf.data.bad_rows import BadRowsError, Fault
from llmconf.data.cells import column_name, excerpt
from llmconf.data.workbooks import workbook_sheets
from llmconf.errors import InputError, option

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_HEADERS_OF_MESSAGES = ("text", "message", "utterance", "query", "prompt", "input")
_MOST_ROWS = 0.8  # of a table have as many cells as its first
_FENCES = ("```", "```csv", "```tsv")  # around what was pasted from a chat

Record = tuple[int, list[str]]
NamedRows = Iterator[tuple[int, dict[str, str] | BadRowsError]]


class Layout(NamedTuple):
    """The settings by which a file is read.

    known              column names, which tell the header from a title
    header             the names of the columns, for a file that has none
    errors             what becomes of bytes that are not in the `encoding`
    takes_options      False for a file that the reading options do not reach, so that no message advises them
    takes_any_columns  whether the rows are for no one task, so that they need have none of the `known` columns
    holds_numbers      tells the columns whose decimals are never taken as text
    """

    known: Collection[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    header: Sequence[str] | None = None
    errors: Literal["strict", "replace"] = "strict"
    takes_options: bool = True
    takes_any_columns: bool = False
    holds_numbers: Callable[[str], bool] = frozenset[str]().__contains__

    @property
    def header_remedy(self) -> str:
        if not self.takes_options:
            return "If it has no header, add one."
        return f"If it has no header, name its columns with {option('header')}, as in question,A,B,C,D,answer."

    @property
    def sheet_remedy(self) -> str:
        return f"Name one with {option('sheet')}." if self.takes_options else "Save the right one in a file of its own."


class _Header(NamedTuple):
    """A row that may be the header. `position` counts the rows above it."""

    known_names: int
    position: int
    width: int

    def likelihood(self) -> tuple[int, int, int]:
        return self.known_names, -self.position, self.width


def delimiter_of(head: Sequence[str], layout: Layout) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.CHARACTERS))
    if names := layout.header:
        # Of those that fit alike, the first wins. Among bare numbers, a comma beside semicolons is a decimal mark.
        order = "\t,;|" if any(map(str.isalpha, "".join(head))) else "\t;,|"
        fits = {each: sum(len(cells) == len(names) for _, cells in _records(head, each, None)) for each in order}
        return max(fits, key=fits.__getitem__), 0
    headers = {delimiter: _header(_records(head, delimiter, None), layout.known) for delimiter in _DELIMITERS}
    delimiter = max(headers, key=lambda each: headers[each].likelihood())
    return delimiter, headers[delimiter].position


def is_list_of_messages(head: Sequence[str], layout: Layout) -> bool:
    """Whether these lines are a message each, since they have neither a header nor columns."""
    if layout.header or "question" not in layout.known:
        return False
    for delimiter in _DELIMITERS:
        records = list(_records(head, delimiter, None))
        widths = [len(cells) for _, cells in records]
        has_columns = bool(widths) and widths[0] > 1 and widths.count(widths[0]) >= _MOST_ROWS * len(widths)
        if has_columns or _header(records, {*layout.known, *_HEADERS_OF_MESSAGES}).known_names:
            return False
    return True


def read_delimited(lines: Iterable[str], delimiter: str, titles: int, name: str, layout: Layout) -> NamedRows:
    """Each row with its line number."""
    remedy = f"Put quotes around a cell that holds {delimiter!r}."
    return _named(islice(_records(lines, delimiter, name), titles, None), name, "line", remedy, layout)


def read_workbook(path: Path, name: str, layout: Layout) -> NamedRows:
    """The sheet that the layout names, or else the only one that has known columns, or data."""
    with workbook_sheets(path, name) as sheets:
        heads = {title: head for title, rows in sheets.items() if (head := list(islice(rows, _HEADER_WITHIN)))}
        headers = {title: _header(head, layout.known) for title, head in heads.items()}
        if layout.sheet is None:
            titles = [title for title, header in headers.items() if header.known_names] or list(heads)
        elif not (titles := [title for title in heads if column_name(title) == column_name(layout.sheet)]):
            raise InputError(f"{name} has no sheet {layout.sheet!r} with data. It has: {', '.join(heads) or 'none'}.")
        if len(titles) > 1:
            raise InputError(f"{name} has data on the sheets {' and '.join(map(repr, titles))}. {layout.sheet_remedy}")
        for title in titles:
            above = 0 if layout.header else headers[title].position
            records = chain(heads[title][above:], sheets[title])
            yield from _named(records, name, "row", "Give its column a name, or remove it.", layout)


def _named(records: Iterator[Record], name: str, counted: str, remedy: str, layout: Layout) -> NamedRows:
    header = list(layout.header) if layout.header else next(records, (0, list[str]()))[1]
    columns = list(map(column_name, header))
    expects_names = bool(layout.known) and not (layout.header or layout.takes_any_columns)
    unknown = expects_names and set(columns).isdisjoint(layout.known)
    if repeated := [column for column, count in Counter(columns).items() if column and count > 1]:
        advice = layout.header_remedy if unknown else "Rename one."
        raise InputError(f"{name} has two columns named {repeated[0]!r}. {advice}")
    width = max((at + 1 for at, column in enumerate(columns) if column), default=0)
    opening = "".join(header[:1]).casefold().strip()  # joined files repeat their header
    has_escapes = escapes.COLUMN in columns
    line = None
    for line, cells in records:
        if len(cells) > width and (beyond := [cell for cell in cells[width:] if cell.strip()]):
            cause = f"{excerpt(beyond[0])} is under no column name. {remedy}"
            yield line, BadRowsError([Fault(f"{name}, {counted} {line}", cause)])
        elif (
            cells[0].casefold().strip('\ufeff" ') != opening
            or list(map(column_name, cells[1:width])) != columns[1:width]
        ):
            row = dict(zip(columns, cells, strict=False))
            row.pop("", None)
            if has_escapes:
                escapes.unescape(row)
            yield line, row
    if unknown and header and line is None:
        raise InputError(f"{name} has one row, which names no known column. {layout.header_remedy}")


def _records(lines: Iterable[str], delimiter: str, name: str | None) -> Iterator[Record]:
    """The rows that are not empty. Without a name, this is a first look, which ends quietly where it cannot go on."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=bool(name))
    line = 1
    try:
        for cells in reader:
            is_fence = len(cells) == 1 and cells[0].rstrip() in _FENCES
            if not is_fence and "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if name:
            raise InputError(
                f"{name}, line {line}: a quoted cell does not end properly ({error}). Close the quote, "
                "and double any quote inside the cell."
            ) from error


def _header(records: Iterable[Record], known: Collection[str]) -> _Header:
    """The row that is most like a header."""
    candidates = []
    widest_above = 0
    for position, (_, cells) in enumerate(islice(records, _HEADER_WITHIN)):
        names = {column_name(cell) for cell in cells} - {""}
        recognised = sum(name in known for name in names)
        if not position or (recognised and widest_above < max(len(names), 2)):
            candidates.append(_Header(recognised, position, len(names)))
        widest_above = max(widest_above, len(names))
    return max(candidates, key=_Header.likelihood, default=_Header(0, 0, 0))
