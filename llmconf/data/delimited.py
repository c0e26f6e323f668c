"""CSV, TSV and workbooks as people save them. Every cell stays text."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple

from llmconf.data import escapes, limits
from llmconf.data.bad_rows import BadRowsError, Fault
from llmconf.data.cells import column_name, excerpt
from llmconf.data.sheets import workbook_sheets
from llmconf.errors import InputError, option

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
NO_HEADER = f"If it has no header, name its columns with {option('header')}, as in question,A,B,C,D,answer."

Record = tuple[int, list[str]]
Rows = Iterator[tuple[int, dict[str, str] | BadRowsError]]


class Layout(NamedTuple):
    """How to read a file. `known` column names tell its header from a title, and `header` names the columns of a file
    that has none. `errors` says what becomes of bytes that are not in the `encoding`."""

    known: Collection[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    header: Sequence[str] | None = None
    errors: Literal["strict", "replace"] = "strict"


def delimiter_of(head: Sequence[str], layout: Layout) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.CHARACTERS))
    if names := layout.header:
        fits = {each: sum(len(cells) == len(names) for _, cells in _records(head, each, None)) for each in _DELIMITERS}
        return max(fits, key=fits.__getitem__), 0
    headers = {delimiter: _header(_records(head, delimiter, None), layout.known) for delimiter in _DELIMITERS}
    delimiter = max(headers, key=headers.__getitem__)
    return delimiter, -headers[delimiter][1]


def read_delimited(lines: Iterable[str], delimiter: str, titles: int, name: str, layout: Layout) -> Rows:
    """Each row with its line number."""
    remedy = f"Put quotes around a cell that holds {delimiter!r}."
    return _named(islice(_records(lines, delimiter, name), titles, None), name, "line", remedy, layout)


def read_workbook(path: Path, name: str, layout: Layout) -> Rows:
    """The sheet that the layout names, or else the only one that has known columns, or data."""
    with workbook_sheets(path, name) as sheets:
        heads = {title: head for title, rows in sheets.items() if (head := list(islice(rows, _HEADER_WITHIN)))}
        headers = {title: _header(head, layout.known) for title, head in heads.items()}
        if layout.sheet is None:
            titles = [title for title, (recognised, _, _) in headers.items() if recognised] or list(heads)
        elif not (titles := [title for title in heads if column_name(title) == column_name(layout.sheet)]):
            raise InputError(f"{name} has no sheet {layout.sheet!r} with data. It has: {', '.join(heads) or 'none'}.")
        if len(titles) > 1:
            raise InputError(
                f"{name} has data on the sheets {' and '.join(map(repr, titles))}. Name one with {option('sheet')}."
            )
        for title in titles:
            above = 0 if layout.header else -headers[title][1]
            records = chain(heads[title][above:], sheets[title])
            yield from _named(records, name, "row", "Give its column a name, or remove it.", layout)


def _named(records: Iterator[Record], name: str, counted: str, remedy: str, layout: Layout) -> Rows:
    header = list(layout.header) if layout.header else next(records, (0, list[str]()))[1]
    columns = list(map(column_name, header))
    unknown = bool(layout.known) and not layout.header and set(columns).isdisjoint(layout.known)
    if repeated := [column for column, count in Counter(columns).items() if column and count > 1]:
        raise InputError(f"{name} has two columns named {repeated[0]!r}. {NO_HEADER if unknown else 'Rename one.'}")
    width = max((at + 1 for at, column in enumerate(columns) if column), default=0)
    opening = "".join(header[:1]).casefold().strip()  # joined files repeat their header
    has_escapes, line = escapes.COLUMN in columns, None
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
        raise InputError(f"{name} has one row, which names no known column. {NO_HEADER}")


def _records(lines: Iterable[str], delimiter: str, name: str | None) -> Iterator[Record]:
    """Without a name, this is a first look, which ends quietly where it cannot go on."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=bool(name))
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not (
                len(cells) == 1 and cells[0].rstrip() in ("```", "```csv", "```tsv")
            ):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if name:
            raise InputError(
                f"{name}, line {line}: a quoted cell does not end properly ({error}). Close the quote, "
                "and double any quote inside the cell."
            ) from error


def _header(records: Iterable[Record], known: Collection[str]) -> tuple[int, int, int]:
    """For the row most like a header: how many names are known, minus its position, and how many it has."""
    candidates, widest_above = [], 0
    for position, (_, cells) in enumerate(islice(records, _HEADER_WITHIN)):
        names = {column_name(cell) for cell in cells} - {""}
        recognised = sum(name in known for name in names)
        if not position or (recognised and widest_above < max(len(names), 2)):
            candidates.append((recognised, -position, len(names)))
        widest_above = max(widest_above, len(names))
    return max(candidates, default=(0, 0, 0))
