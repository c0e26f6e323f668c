"""Writing rows in the format that a file's name says, so that they read back as the same rows."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import compress, islice
from pathlib import Path
from typing import Any

from llmconf.data import escapes
from llmconf.data.cells import LIST_FIELDS, column_name
from llmconf.data.json_columns import as_json_lines
from llmconf.data.row_faults import RowFaults
from llmconf.data.sheets import LONGEST_CELL
from llmconf.data.sources import DELIMITED, JSON_COLUMNS, UNREAD
from llmconf.data.spools import Part, Spool, spooled
from llmconf.errors import InputError
from llmconf.storage.documents import strict, to_json
from llmconf.storage.files import PathLike, check_output, format_of, replacing, replacing_bytes
from llmconf.storage.temporary import temporary_file

_BLOCK_ROWS = 4096
_SHEET_ROWS = 2**20
_EXACT_IN_A_SHEET = 10**15


def check_rows_output(path: PathLike, inputs: Iterable[object]) -> None:
    """Refuse, before the work, what `check_output` refuses and a format that cannot be written."""
    check_output(path, inputs)
    _check_format(path)


def write_rows(path: PathLike, rows: Iterable[Mapping[str, object]]) -> None:
    """Write CSV, TSV, xlsx, Parquet or a JSON list, by the name's ending, and JSON Lines for any other name.

    Memory stays flat, and the file appears whole or not at all. In a cell, a list or a map is JSON.
    """
    remaining = iter(rows)
    # Each row is copied, since a generator may change it and yield it again.
    write_parts(path, iter(lambda: list(map(dict, islice(remaining, _BLOCK_ROWS))), []))


def write_parts(path: PathLike, parts: Iterable[Part]) -> None:
    """Do what `write_rows` does, for rows that come some thousand at a time and may be kept by column."""
    _check_format(path)
    kind = format_of(path)
    if kind in (*DELIMITED, ".xlsx", ".parquet"):
        with spooled(parts) as spool:
            if kind == ".parquet":
                _write_parquet(path, spool)
            elif kind == ".xlsx":
                _write_workbook(path, spool)
            else:
                _write_delimited(path, spool, "\t" if kind == ".tsv" else ",")
        return
    with replacing(path) as file:
        texts = filter(None, map(as_json_lines, parts))
        if kind == ".json":
            file.write("[")
            for at, lines in enumerate(texts):
                file.write((",\n" if at else "\n") + lines.removesuffix("\n").replace("\n", ",\n"))
            file.write("\n]\n")
        else:
            file.writelines(texts)


def _check_format(path: PathLike) -> None:
    kind = format_of(path)
    ending = Path(path).suffix.lower()
    if kind in (*UNREAD, ".xlsm") or ending == ".zst" or (kind in (".xlsx", ".parquet") and ending != kind):
        raise InputError(
            f"Cannot write {path}: name a .jsonl, .json, .csv, .tsv, .xlsx or .parquet file. The first four may end in "
            ".gz, .bz2 or .xz."
        )


def _sheet_lines(spool: Spool, has_formulas: bool) -> Iterator[Sequence[object]]:
    """The header and the rows, of text, finite numbers, truth values and None."""
    names = list(spool.kinds)
    any_escaped = any(
        escapes.escaped(text, has_formulas, name in LIST_FIELDS) != text
        for block in spool.blocks()
        for name, cells in block.items()
        for text in {cell for cell in cells if type(cell) is str}
    )
    header = [escapes.escaped(name, has_formulas, False) for name in names]
    if names:
        yield [*header, escapes.COLUMN] if any_escaped else header
    for block in spool.blocks():
        columns = [_sheet_cells(block[name], has_formulas, name in LIST_FIELDS) for name in names]
        if any_escaped:
            columns.append(_escaped_cells(block, columns))
        yield from zip(*columns, strict=True)


def _sheet_cells(values: list[Any], has_formulas: bool, may_be_list: bool) -> Sequence[object]:
    def cell_for(value: object) -> object:
        if isinstance(value, str):
            return escapes.escaped(value, has_formulas, may_be_list)
        return escapes.as_json(value) if isinstance(value, list | dict) else strict(value)

    return RowFaults().read_distinct(cell_for, values, otherwise=None)


def _escaped_cells(block: Mapping[str, list[Any]], written: Sequence[Sequence[object]]) -> list[str | None]:
    """For each row, the names of the columns whose text was changed."""
    changed = [
        [type(value) is str and value != cell for value, cell in zip(values, cells, strict=True)]
        for values, cells in zip(block.values(), written, strict=True)
    ]
    names = list(map(column_name, block))
    return [escapes.as_json(list(compress(names, row))) if any(row) else None for row in zip(*changed, strict=True)]


def _write_delimited(path: PathLike, spool: Spool, delimiter: str) -> None:
    with replacing(path) as file:
        file.write("\ufeff")  # by which Excel knows UTF-8
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(_sheet_lines(spool, has_formulas=True))


def _write_workbook(path: PathLike, spool: Spool) -> None:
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
                sheet.append(list(map(typed, line)))
        book.save(file)


def _write_parquet(path: PathLike, spool: Spool) -> None:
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
    try:
        with replacing_bytes(path) as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for block in spool.blocks():
                for name in encoded:
                    block[name] = [None if value is None else to_json(value) for value in block[name]]
                writer.write_table(pyarrow.Table.from_pydict(block, schema))
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise InputError(f"Cannot write {path} as Parquet ({error}). Name a .jsonl file.") from error
