"""CSV, TSV and workbooks as people save them. Every cell stays text."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from llmconf.data.cells import column_name, excerpt
from llmconf.data.sheets import workbook_sheets
from llmconf.errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_LONGEST_CELL = 2**30

Record = tuple[int, list[str]]


def read_delimited(content: str, name: str, known: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row with its line number. `known` column names tell the header from a title above it."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    delimiter, titles = _layout(content, known)
    remedy = f"Put quotes around a cell that holds {delimiter!r}."
    return _named(islice(_records(content, delimiter, name), titles, None), name, "line", remedy)


def read_workbook(path: Path, name: str, known: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The one sheet that has data, or known columns."""
    sheets = workbook_sheets(path, name)
    headers = {title: _header(rows, known) for title, rows in sheets.items()}
    titles = [title for title, (recognised, _, _) in headers.items() if recognised] or list(sheets)
    if len(titles) > 1:
        raise InputError(f"{name} has data on the sheets {' and '.join(map(repr, titles))}. Save one as a file.")
    rows = [row for title in titles for row in sheets[title][-headers[title][1] :]]
    return _named(iter(rows), name, "row", "Give its column a name, or remove it.")


def _named(records: Iterator[Record], name: str, counted: str, remedy: str) -> Iterator[tuple[int, dict[str, str]]]:
    _, header = next(records, (0, []))
    columns = list(map(column_name, header))
    if repeated := [column for column in columns if column and columns.count(column) > 1]:
        raise InputError(f"{name} has two columns named {repeated[0]!r}. Rename or remove one.")
    width = max((at + 1 for at, column in enumerate(columns) if column), default=0)
    for line, cells in records:
        if beyond := [cell for cell in cells[width:] if cell.strip()]:
            raise InputError(f"{name}, {counted} {line}: {excerpt(beyond[0])} is under no column name. {remedy}")
        if list(map(column_name, cells[:width])) != columns[:width]:  # joined files repeat their header
            yield line, {column: cell for column, cell in zip(columns, cells, strict=False) if column}


def _records(content: str, delimiter: str, name: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: a quoted cell does not end properly ({error}). Close the quote, "
            "and double any quote inside the cell."
        ) from error


def _layout(content: str, known: Collection[str]) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header."""
    headers = {delimiter: _header(_records(content, delimiter, "", False), known) for delimiter in _DELIMITERS}
    delimiter = max(headers, key=headers.__getitem__)
    return delimiter, -headers[delimiter][1]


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
