"""CSV, TSV and workbooks as people save them. Every cell stays text."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from llmconf.data import limits
from llmconf.data.cells import column_name, excerpt
from llmconf.data.sheets import workbook_sheets
from llmconf.errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20

Record = tuple[int, list[str]]
Rows = Iterator[tuple[int, dict[str, str]]]


def delimiter_of(head: Sequence[str], known: Collection[str]) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header. `known` column names tell the header from a title."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.CHARACTERS))
    headers = {delimiter: _header(_records(head, delimiter, None), known) for delimiter in _DELIMITERS}
    delimiter = max(headers, key=headers.__getitem__)
    return delimiter, -headers[delimiter][1]


def read_delimited(lines: Iterable[str], delimiter: str, titles: int, name: str) -> Rows:
    """Each row with its line number."""
    remedy = f"Put quotes around a cell that holds {delimiter!r}."
    return _named(islice(_records(lines, delimiter, name), titles, None), name, "line", remedy)


def read_workbook(path: Path, name: str, known: Collection[str]) -> Rows:
    """The one sheet that has data, or known columns."""
    with workbook_sheets(path, name) as sheets:
        heads = {title: head for title, rows in sheets.items() if (head := list(islice(rows, _HEADER_WITHIN)))}
        headers = {title: _header(head, known) for title, head in heads.items()}
        titles = [title for title, (recognised, _, _) in headers.items() if recognised] or list(heads)
        if len(titles) > 1:
            raise InputError(f"{name} has data on the sheets {' and '.join(map(repr, titles))}. Save one as a file.")
        for title in titles:
            records = chain(heads[title][-headers[title][1] :], sheets[title])
            yield from _named(records, name, "row", "Give its column a name, or remove it.")


def _named(records: Iterator[Record], name: str, counted: str, remedy: str) -> Rows:
    _, header = next(records, (0, []))
    columns = list(map(column_name, header))
    if repeated := [column for column, count in Counter(columns).items() if column and count > 1]:
        raise InputError(f"{name} has two columns named {repeated[0]!r}. Rename or remove one.")
    width = max((at + 1 for at, column in enumerate(columns) if column), default=0)
    opening = "".join(header[:1]).casefold().strip()  # joined files repeat their header
    for line, cells in records:
        if len(cells) > width and (beyond := [cell for cell in cells[width:] if cell.strip()]):
            raise InputError(f"{name}, {counted} {line}: {excerpt(beyond[0])} is under no column name. {remedy}")
        if (
            cells[0].casefold().strip('\ufeff" ') != opening
            or list(map(column_name, cells[1:width])) != columns[1:width]
        ):
            row = dict(zip(columns, cells, strict=False))
            row.pop("", None)
            yield line, row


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
