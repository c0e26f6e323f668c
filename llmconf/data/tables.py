"""One reader for every kind of data: a file, a folder, a named set, a DataFrame, a Dataset or a list of dicts."""

import os
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from llmconf.data import limits
from llmconf.data.cells import at_path, column_name, excerpt
from llmconf.data.harness_logs import from_harness, is_from_harness
from llmconf.data.sources import open_sources
from llmconf.errors import InputError
from llmconf.storage.files import STDIN

Row = dict[str, Any]
PART_ROWS = 4096
_HEADERS_REMEMBERED = 256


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

    def missing_column(self, column: str, purpose: str = "") -> InputError:
        return InputError(
            f"{self.name} has no column {column!r}{purpose}. Its columns are: {self.column_names()}. "
            f"To use another, pass --column {column}=NAME (columns= in Python)."
        )

    def column_names(self) -> str:
        return textwrap.shorten(", ".join(dict.fromkeys(name for row in self.rows[:100] for name in row)), 400)

    def has(self, column: str) -> bool:
        return any(column in row for row in self.rows)


def is_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def read_table(
    data: Any, known: Collection[str] = (), columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Table:
    """`known` are the column names to expect. `columns` maps such a name to the one that the data uses, which may be
    a path into a nested value, as in choices.text."""
    return next(read_parts(data, known, columns, encoding, None))


def read_rows(data: Any, columns: Mapping[str, str] | None = None, encoding: str | None = None) -> list[Row]:
    """Any data as a list of dicts, to slice or change before a task takes it."""
    return read_table(data, (), columns, encoding).rows


def read_parts(
    data: Any,
    known: Collection[str] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    size: int | None = PART_ROWS,
) -> Iterator[Table]:
    """One table or more, of `size` rows. The last is at least half as long, unless it is the only one."""
    name = "the data" if not is_file(data) else "standard input" if data == STDIN else os.fspath(data)
    renaming, marks, semicolons, start = _Renaming(columns or {}), {".", ","}, False, 0
    rows: list[Row] = []
    places: list[str] = []

    def table_of(rows: list[Row], places: list[str]) -> Table:
        return Table(name, rows, places, frozenset(renaming.found), semicolons, start, marks, renaming.benchmark)

    full = -1 if size is None else size + size // 2 + 1
    for source in open_sources(data, name, {*known, *renaming.sources}, encoding):
        prefix, semicolons = f"{source.name}, {source.counted} ", semicolons or source.semicolons
        renaming.benchmark |= source.named_set
        for number, given in source.rows:
            places.append(f"{prefix}{number}")
            try:
                rows.append(renaming.apply(given))
            except InputError as error:
                raise InputError(f"{places[-1]}: {error}") from error
            if len(rows) == full and size:
                yield table_of(rows[:size], places[:size])
                rows, places, start = rows[size:], places[size:], start + size
    yield table_of(rows, places)


class _Renaming:
    def __init__(self, columns: Mapping[str, str]) -> None:
        self.sources = {column_name(source): column_name(target) for target, source in columns.items()}
        self.found: set[str] = set()
        self.benchmark = False
        self._paths = [(source, column_name(target)) for target, source in columns.items() if "." in str(source)]
        self._names: dict[tuple[Any, ...], list[str | None] | None] = {}

    def apply(self, given: Any) -> Row:
        if not isinstance(given, dict | Mapping):
            raise InputError(f"expected an object with named fields, and found {excerpt(given)}.")
        if is_from_harness(given):
            given = from_harness(given)
            self.benchmark = True
        if (header := tuple(given)) not in self._names:
            if len(self._names) > _HEADERS_REMEMBERED:
                self._names.clear()
            self._names[header] = self._renamed(header)
        if (names := self._names[header]) is None:
            row = dict(given)
        else:
            row = {name: value for name, value in zip(names, given.values(), strict=True) if name is not None}
        for path, target in self._paths:
            if path not in given and (value := at_path(given, path)) is not None:
                row[target] = value
                self.found.add(column_name(path))
        return row

    def _renamed(self, header: tuple[Any, ...]) -> list[str | None] | None:
        """What each column is called from now on: None if a renamed one takes its place. None in all for no change."""
        limits.check(len(header), limits.COLUMNS, "columns")
        names = list(map(column_name, header))
        if len(set(names)) < len(names):
            raise InputError(f"two fields are named {Counter(names).most_common(1)[0][0]!r}. Rename or remove one.")
        self.found.update(name for name in names if name in self.sources)
        replaced = {self.sources[name] for name in names if name in self.sources}
        new = [self.sources.get(name, None if name in replaced else name) for name in names]
        return None if tuple(new) == header else new
