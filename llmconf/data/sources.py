"""Where rows come from. Each source gives them a block at a time, as they are stored."""

import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

from llmconf.data import frames, limits, public_sets, shipped
from llmconf.data.blocks import RowBlock, counted_blocks, numbered_blocks
from llmconf.data.cells import read_json
from llmconf.data.delimited import Layout, delimiter_of, is_list_of_messages, read_delimited, read_workbook
from llmconf.data.json_files import JsonLines, rows_within
from llmconf.errors import InputError, option, warn
from llmconf.storage.files import STDIN, format_of, reading, reading_bytes

JSON, DELIMITED, WORKBOOKS = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv"), (".xlsx", ".xlsm")
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".7z", ".rar", ".tar", ".tgz", ".lz4", ".arrow", ".feather")
JSON_COLUMNS = b"llmconf.json_columns"  # in a Parquet file's metadata: the columns whose text is JSON
_KINDS = (*JSON, *DELIMITED, *WORKBOOKS, ".parquet")
_HEAD_LINES = 200
_BLOCK_ROWS = 4096
_BLOCK_CHARACTERS = 2**16


class Source(NamedTuple):
    """The numbered rows of one file or object. `counted` says whether as lines or as rows.

    In an `untyped` source, a list is text. `used_options` names the settings of the layout that had a meaning here.
    """

    name: str
    counted: Literal["line", "row"]
    blocks: Iterable[RowBlock]
    semicolons: bool = False
    named_set: bool = False
    untyped: bool = False
    used_options: Collection[str] = ()


def open_sources(data: object, name: str, layout: Layout) -> Iterator[Source]:
    """The sources that the data stands for. Those of a folder are its data files, in the order of their names."""
    if not isinstance(data, str) and not hasattr(data, "__fspath__"):
        in_memory, untyped = frames.rows_in_memory(data)
        yield Source(name, "row", counted_blocks(in_memory), untyped=untyped)
    elif data == STDIN:
        yield from _text(STDIN, name, layout)
    elif (path := Path(name).expanduser()).exists() and not path.is_dir():
        yield from _file(path, name, layout)
    elif name in shipped.eval_sets():
        for source in _file(shipped.eval_sets()[name], name, Layout(layout.known, holds_numbers=layout.holds_numbers)):
            yield source._replace(named_set=True)
    elif (rows := public_sets.rows_named(name)) is not None:
        yield Source(name, "row", counted_blocks(rows), named_set=name.partition(":")[0] in shipped.manifests())
    elif path.is_dir():
        for file in _data_files(path, name):
            yield from _file(file, str(Path(name) / file.name), layout)
    else:
        raise InputError(f"There is no file {name}, and no eval set of that name. `llmconf eval-sets` lists those.")


def _data_files(folder: Path, name: str) -> list[Path]:
    """The folder's data files, with those of a kind that llmconf cannot read, which must not be passed over."""
    entries = sorted(entry for entry in folder.iterdir() if entry.name[0] not in "._~")
    files = [entry for entry in entries if not entry.is_dir() and format_of(entry) in (*_KINDS, *UNREAD)]
    if not files:
        raise InputError(f"The folder {name} has no data files.")
    if others := [entry.name for entry in sorted(set(entries) - set(files)) if _may_hold_rows(entry)]:
        warn(
            f"Not read from the folder {name}: {', '.join(others[:5])}{', ...' if others[5:] else ''}. Only its own "
            f"files that end in {', '.join(_KINDS)} are, compressed or not."
        )
    return files


def _may_hold_rows(entry: Path) -> bool:
    if entry.is_dir():
        return any(format_of(file) in _KINDS for file in entry.rglob("*"))
    is_numbered_shard = format_of(entry) in ("", ".txt") and re.search(r"\d", entry.name)
    return bool(is_numbered_shard or set(entry.suffixes) & set(_KINDS))


def _file(path: Path, name: str, layout: Layout) -> Iterator[Source]:
    kind = format_of(path)
    if kind == ".parquet":
        yield Source(name, "row", counted_blocks(_parquet(path, name)))
    elif kind in WORKBOOKS:
        blocks = numbered_blocks(read_workbook(path, name, layout))
        yield Source(name, "row", blocks, untyped=True, used_options=("sheet", "header"))
    elif kind in UNREAD:
        raise InputError(f"llmconf does not read {kind} files. Save {name} as xlsx, CSV or Parquet, or unpack it.")
    else:
        yield from _text(path, name, layout)


def _text(path: Path | str, name: str, layout: Layout) -> Iterator[Source]:
    kind = format_of(path)
    with reading(path, layout.encoding, name, layout.errors) as file:
        head = [file.readline(limits.CHARACTERS + 1).removeprefix("\ufeff")]
        while head[-1] and not head[-1].strip():
            head.append(file.readline(limits.CHARACTERS + 1))
        if "\0" in head[-1]:
            remedy = f"Name its encoding with {option('encoding')}, such as utf-16-le."
            raise InputError(f"{name} is not UTF-8 text. {remedy if layout.takes_options else 'Save it as UTF-8.'}")
        if kind in JSON or (kind not in DELIMITED and head[-1].lstrip().startswith(("[", "{"))):
            yield _json(head, file, name, layout, kind)
        else:
            lines = chain.from_iterable(some for _, some in _lines(head, file, name))
            first = list(islice(lines, _HEAD_LINES))
            if kind == ".txt" and is_list_of_messages(first, layout):
                yield Source(name, "line", numbered_blocks(_messages(chain(first, lines))))
                return
            delimiter, titles = delimiter_of(first, layout)
            rows = read_delimited(chain(first, lines), delimiter, titles, name, layout)
            yield Source(name, "line", numbered_blocks(rows), delimiter == ";", untyped=True, used_options=("header",))


def _messages(lines: Iterable[str]) -> Iterator[tuple[int, object]]:
    return ((number, {"question": line.strip()}) for number, line in enumerate(lines, 1) if line.strip())


def _json(head: Sequence[str], file: TextIO, name: str, layout: Layout, kind: str) -> Source:
    opening = head[-1].strip()
    goes_on = opening.endswith(("{", "[")) or (
        kind == ".json" and (len(head[-1]) > limits.CHARACTERS or not opening.endswith("}"))
    )
    if opening.startswith("[") or (opening.startswith("{") and goes_on):
        document = read_json("".join(head) + file.read(), name)
        if isinstance(document, list):
            return Source(name, "row", counted_blocks(document))
        blocks = iter([RowBlock([len(head)], [document])])
    else:
        parser = JsonLines(name, layout.holds_numbers)
        read = (parser.values(first, lines) for first, lines in _lines(head, file, name))
        blocks = (block for block in read if block.rows)
    seen = list(islice(blocks, 1))
    first = seen[0].rows[0] if seen and len(seen[0].rows) == 1 else None
    # The next line is waited for only if the first may be the whole of the data.
    if isinstance(first, dict) and (rows := rows_within(first, name, layout)) is not None:
        seen += islice(blocks, 1)
        if len(seen) == 1:
            return Source(name, "row", counted_blocks(rows), used_options=("sheet",) if layout.sheet in first else ())
    return Source(name, "line", chain(seen, blocks))


def _lines(head: Sequence[str], file: TextIO, name: str) -> Iterator[tuple[int, Sequence[str]]]:
    """Some whole lines at a time, with the number of the first."""
    first = 1
    lines = head
    while lines:
        if len(lines[-1]) > limits.CHARACTERS:  # any other is shorter than a block
            raise InputError(
                f"{name}, line {first + len(lines) - 1}: it is longer than the {limits.CHARACTERS:,} characters that "
                "llmconf takes."
            )
        yield first, lines
        first += len(lines)
        content = file.read(_BLOCK_CHARACTERS) + file.readline(limits.CHARACTERS + 1)
        lines = io.StringIO(content, newline="").readlines()


def _parquet(path: Path, name: str) -> Iterator[object]:
    import pyarrow
    import pyarrow.parquet

    try:
        with reading_bytes(path, name) as binary:
            file = pyarrow.parquet.ParquetFile(binary)
            encoded = json.loads((file.schema_arrow.metadata or {}).get(JSON_COLUMNS, b"[]"))
            for batch in file.iter_batches(_BLOCK_ROWS):
                rows = frames.rows_of_arrow(batch)
                for column in set(encoded).intersection(batch.schema.names):
                    for row in rows:
                        row[column] = row[column] and read_json(row[column], name)
                yield from rows
    except InputError:
        raise
    except (pyarrow.ArrowException, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {name} as Parquet: {error}") from error
