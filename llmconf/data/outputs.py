"""Writing rows in the format that a file's name says, so that they read back as the same rows."""

import csv
import json
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from llmconf.data import escapes
from llmconf.data.cells import LIST_FIELDS, column_name
from llmconf.data.json_columns import as_json_lines
from llmconf.data.sheets import LONGEST_CELL
from llmconf.data.sources import DELIMITED, JSON_COLUMNS, UNREAD
from llmconf.errors import InputError
from llmconf.storage.documents import as_stored, json_lines, strict, to_json
from llmconf.storage.files import PathLike, check_output, format_of, replacing, replacing_bytes
from llmconf.storage.temporary import temporary_file

_BLOCK_ROWS = 4096
_SHEET_ROWS = 2**20
_EXACT_IN_A_SHEET = 10**15


class _Spool(NamedTuple):
    """Rows that wait in a temporary file until all columns are known. `kinds` are those of each column's values."""

    kinds: dict[str, set[str]]
    rows: Callable[[], Iterator[dict[str, object]]]


def check_rows_output(path: PathLike, inputs: Iterable[object]) -> None:
    """Refuse, before the work, what `check_output` refuses and a format that cannot be written."""
    check_output(path, inputs)
    _check_format(path)


def write_rows(path: PathLike, rows: Iterable[Mapping[str, object]]) -> None:
    """Write CSV, TSV, xlsx, Parquet or a JSON list, by the name's ending, and JSON Lines for any other name.

    Memory stays flat, and the file appears whole or not at all. In a cell, a list or a map is JSON.
    """
    _check_format(path)
    kind = format_of(path)
    if kind in (*DELIMITED, ".xlsx", ".parquet"):
        with _spooled(rows) as spool:
            if kind == ".parquet":
                _write_parquet(path, spool)
            elif kind == ".xlsx":
                _write_workbook(path, spool)
            else:
                _write_delimited(path, spool, "\t" if kind == ".tsv" else ",")
        return
    with replacing(path) as file:
        if kind == ".json":
            file.write("[")
            file.writelines(f"{',' if at else ''}\n{to_json(row)}" for at, row in enumerate(rows))
            file.write("\n]\n")
        else:
            file.writelines(json_lines(rows))


def write_parts(path: PathLike, parts: Iterable[Sequence[Mapping[str, object]]]) -> None:
    """Do what `write_rows` does, for rows that come some thousand at a time and may be kept by column."""
    _check_format(path)
    if format_of(path) in (*DELIMITED, ".xlsx", ".parquet", ".json"):
        write_rows(path, chain.from_iterable(parts))
        return
    with replacing(path) as file:
        file.writelines(map(as_json_lines, parts))


def _check_format(path: PathLike) -> None:
    kind = format_of(path)
    ending = Path(path).suffix.lower()
    if kind in (*UNREAD, ".xlsm") or ending == ".zst" or (kind in (".xlsx", ".parquet") and ending != kind):
        raise InputError(
            f"Cannot write {path}: name a .jsonl, .json, .csv, .tsv, .xlsx or .parquet file. The first four may end in "
            ".gz, .bz2 or .xz."
        )


@contextmanager
def _spooled(rows: Iterable[Mapping[str, object]]) -> Iterator[_Spool]:
    kinds: dict[str, set[str]] = {}
    with tempfile.TemporaryFile("w+", encoding="ascii") as file:
        for row in rows:
            plain = {str(name): _plain(value) for name, value in row.items()}
            for name, value in plain.items():
                kinds.setdefault(name, set()).update(_kinds(value))
            file.write(json.dumps(plain) + "\n")

        def again() -> Iterator[dict[str, object]]:
            file.seek(0)
            return map(json.loads, file)

        yield _Spool(kinds, again)


def _plain(value: object) -> object:
    """The value as JSON has it, except that an infinite number stays a number."""
    if isinstance(value, float):
        return None if math.isnan(value) else value
    return value if value is None or isinstance(value, str | int) else as_stored(value)


def _kinds(value: object) -> set[str]:
    if isinstance(value, list):
        return {"list"} | {f"list of {_kind(item)}" for item in value}
    return set() if value is None else {_kind(value)}


def _kind(value: object) -> str:
    return "long int" if type(value) is int and abs(value) >= 2**63 else type(value).__name__


def _sheet_lines(spool: _Spool, has_formulas: bool) -> Iterator[list[object]]:
    """The header and the rows, of text, numbers, truth values and None."""
    names = list(spool.kinds)

    def line(row: Mapping[str, object]) -> tuple[list[object], list[str]]:
        cells = []
        changed = []
        for name in names:
            cell = value = row.get(name)
            if isinstance(value, str):
                if (cell := escapes.escaped(value, has_formulas, name in LIST_FIELDS)) != value:
                    changed.append(column_name(name))
            elif isinstance(value, list | dict):
                cell = escapes.as_json(value)
            cells.append(cell)
        return cells, changed

    any_escaped = any(line(row)[1] for row in spool.rows())
    header = [escapes.escaped(name, has_formulas, False) for name in names]
    if any_escaped:
        header.append(escapes.COLUMN)
    if names:
        yield list(header)
    for cells, changed in map(line, spool.rows()):
        if any_escaped:
            cells.append(escapes.as_json(changed) if changed else None)
        yield cells


def _write_delimited(path: PathLike, spool: _Spool, delimiter: str) -> None:
    with replacing(path) as file:
        file.write("\ufeff")  # by which Excel knows UTF-8
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(strict, _sheet_lines(spool, has_formulas=True)))


def _write_workbook(path: PathLike, spool: _Spool) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.worksheet._writer import WorksheetWriter

    for number, line in enumerate(_sheet_lines(spool, has_formulas=False), 1):
        if number > _SHEET_ROWS or any(isinstance(cell, str) and len(cell) > LONGEST_CELL for cell in line):
            raise InputError(
                f"Cannot write {path}: its row {number:,} does not fit a workbook, which holds {_SHEET_ROWS:,} rows "
                f"and {LONGEST_CELL:,} characters in a cell. Name a .jsonl, .csv or .parquet file."
            )
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def typed(value: object) -> object:
        if value is None or isinstance(value, bool):
            return value
        # A number goes in as its digits, since openpyxl would round it. The type keeps text from being a formula.
        cell = WriteOnlyCell(sheet, str(value))
        is_number = isinstance(value, float) or (isinstance(value, int) and abs(value) < _EXACT_IN_A_SHEET)
        cell.data_type = "n" if is_number else "s"
        return cell

    class SheetWriter(WorksheetWriter):  # type: ignore[misc]
        """Writes to a temporary file of ours. Nothing would remove openpyxl's own after a kill."""

        def cleanup(self) -> None:
            """The file goes with its block."""

    with replacing_bytes(path) as file, temporary_file() as sheet_file:
        sheet._writer = SheetWriter(sheet, str(sheet_file))
        sheet._writer.write_top()
        with closing(sheet):  # or after Ctrl-C its half-written XML prints tracebacks
            for line in _sheet_lines(spool, has_formulas=False):
                sheet.append(list(map(typed, strict(line))))
        book.save(file)


def _write_parquet(path: PathLike, spool: _Spool) -> None:
    """A column whose values share no simple type is stored as JSON text, and the file's metadata says so."""
    import pyarrow
    import pyarrow.parquet

    simple = {"str": pyarrow.string(), "bool": pyarrow.bool_(), "int": pyarrow.int64(), "float": pyarrow.float64()}
    types = {frozenset[str](): pyarrow.string(), frozenset({"int", "float"}): pyarrow.float64()}
    types[frozenset({"list"})] = pyarrow.list_(pyarrow.string())
    for kind, arrow_type in simple.items():
        types |= {frozenset({kind}): arrow_type, frozenset({"list", f"list of {kind}"}): pyarrow.list_(arrow_type)}
    columns = {name: types.get(frozenset(kinds)) for name, kinds in spool.kinds.items()}
    encoded = [name for name, arrow_type in columns.items() if arrow_type is None]
    schema = pyarrow.schema(
        {name: pyarrow.string() if arrow_type is None else arrow_type for name, arrow_type in columns.items()},
        {JSON_COLUMNS: json.dumps(encoded)},
    )
    rows = (row | {name: to_json(row[name]) for name in encoded if row.get(name) is not None} for row in spool.rows())
    try:
        with replacing_bytes(path) as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
            while block := list(islice(rows, _BLOCK_ROWS)):
                writer.write_table(pyarrow.Table.from_pylist(block, schema))
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise InputError(f"Cannot write {path} as Parquet ({error}). Name a .jsonl file.") from error
