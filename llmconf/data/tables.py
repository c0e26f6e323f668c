"""One reader for every kind of data: a file, an eval set's name, a DataFrame, a Dataset or a list of dicts."""

import json
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmconf.data import shipped
from llmconf.data.cells import column_name, excerpt, parse_json
from llmconf.data.delimited import read_delimited, read_workbook
from llmconf.errors import InputError, option
from llmconf.storage.files import read_text

Row = dict[str, Any]
_Numbered = Iterable[tuple[int, Any]]


@dataclass(frozen=True)
class Table:
    """Rows with their column names in lower case, and where each came from."""

    name: str
    rows: list[Row]
    places: list[str]
    found: frozenset[str] = frozenset()  # the column names before any was renamed
    semicolons: bool = False  # which a file has where decimals are written with a comma
    start: int = 0  # the position of the first row, where the table is a part of longer data

    def missing_column(self, column: str, purpose: str = "") -> InputError:
        return InputError(
            f"{self.name} has no column {column!r}{purpose}. Its columns are: {self.column_names()}. "
            f"To use another, pass --column {column}=NAME (columns= in Python)."
        )

    def column_names(self) -> str:
        return ", ".join(dict.fromkeys(name for row in self.rows[:100] for name in row))

    def has(self, column: str) -> bool:
        return any(column in row for row in self.rows)


def is_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def read_table(
    data: Any, known: Collection[str] = (), columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Table:
    """`known` are the column names to expect. `columns` maps such a name to the one that the data uses."""
    renamed = {column_name(source): column_name(target) for target, source in (columns or {}).items()}
    if is_file(data):
        name = os.fspath(data)
        counted, numbered = _read_file(name, {*known, *renamed}, encoding)
    else:
        name, counted, numbered = "the data", "row", enumerate(_rows_of(data), 1)
    rows, places = [], []
    names_by_header: dict[tuple[Any, ...], list[str | None]] = {}
    for number, row in numbered:
        place = f"{name}, {counted} {number}"
        if not isinstance(row, dict | Mapping):
            raise InputError(f"{place}: expected an object with named fields, and found {excerpt(row)}.")
        if (header := tuple(row)) not in names_by_header:
            names_by_header[header] = _names(header, renamed, place)
        named = zip(names_by_header[header], row.values(), strict=True)
        rows.append({column: value for column, value in named if column is not None})
        places.append(place)
    return Table(name, rows, places, frozenset(column_name(key) for header in names_by_header for key in header))


def _names(header: tuple[Any, ...], renamed: Mapping[str, str], place: str) -> list[str | None]:
    """What each column is called from now on: None if a renamed one takes its place."""
    names = list(map(column_name, header))
    if len(set(names)) < len(names):
        raise InputError(f"{place}: two fields are named {max(names, key=names.count)!r}. Rename or remove one.")
    replaced = {renamed[name] for name in names if name in renamed}
    return [renamed.get(name, None if name in replaced else name) for name in names]


def _rows_of(data: Any) -> Iterable[Any]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        if not data.columns.is_unique:
            raise InputError(f"The data has two columns named {data.columns[data.columns.duplicated()][0]!r}.")
        return list(data.astype(object).where(data.notna(), None).to_dict("records"))
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(
            "Data is a path, an eval set's name, a DataFrame, a Dataset (one split) or a list of dicts; "
            f"got {type(data).__name__}."
        )
    return data


def _read_file(name: str, known: Collection[str], encoding: str | None) -> tuple[str, _Numbered]:
    path = Path(name).expanduser()
    if not path.is_file():
        path = shipped.eval_sets().get(name, path)
    if not path.exists():
        raise InputError(f"There is no file {name}, and no eval set of that name ({', '.join(shipped.eval_sets())}).")
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return "row", enumerate(_read_parquet(path), 1)
    if suffix in (".xlsx", ".xlsm"):
        return "row", read_workbook(path, name, known)
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"llmconf does not read {suffix} files. Save {name} as xlsx or CSV.")
    content = read_text(path, encoding)
    if "\0" in content:
        raise InputError(f"{name} is not UTF-8 text. Name its encoding with {option('encoding')}, such as utf-16.")
    opening = content.lstrip()[:1]
    if suffix in (".csv", ".tsv") or (opening not in ("[", "{") and suffix not in (".json", ".jsonl")):
        return "line", read_delimited(content, name, known)
    if opening == "[":
        return "row", enumerate(read_json(content, name), 1)
    return "line", _read_json_lines(content, name)


def read_json(content: str, name: str, line: int = 1) -> Any:
    try:
        return parse_json(content)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line + error.lineno - 1}: not valid JSON ({error.msg} at character {error.colno})."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name}, line {line}: cannot read this JSON ({error}).") from error


def _read_json_lines(content: str, name: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(content.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line.strip():
            yield number, read_json(line, name, number)


def _read_parquet(path: Path) -> list[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        return list(pyarrow.parquet.ParquetFile(path).read().to_pylist(maps_as_pydicts="strict"))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
