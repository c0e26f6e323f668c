"""Where rows come from. Each source gives them one at a time, as they are stored."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from llmconf.data import limits, public_sets, shipped
from llmconf.data.cells import read_json
from llmconf.data.delimited import delimiter_of, read_delimited, read_workbook
from llmconf.errors import InputError, option
from llmconf.storage.files import STDIN, reading

_JSON, _DELIMITED, _WORKBOOKS = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv"), (".xlsx", ".xlsm")
_HEAD_LINES = 200
_BLOCK_ROWS = 4096


class Source(NamedTuple):
    """`rows` are numbered, and `counted` says whether as lines or as rows."""

    name: str
    counted: str
    rows: Iterable[tuple[int, Any]]
    semicolons: bool = False
    named_set: bool = False


def open_sources(data: Any, name: str, known: Collection[str], encoding: str | None) -> Iterator[Source]:
    """A folder is its data files, in the order of their names."""
    if type(data) is list:
        yield Source(name, "row", enumerate(data, 1))
    elif not isinstance(data, str) and not hasattr(data, "__fspath__"):
        yield Source(name, "row", enumerate(_in_memory(data), 1))
    elif data == STDIN:
        yield from _text(STDIN, name, known, encoding)
    elif (path := Path(name).expanduser()).exists() and not path.is_dir():
        yield from _file(path, name, known, encoding)
    elif name in shipped.eval_sets():
        for source in _file(shipped.eval_sets()[name], name, known, None):
            yield source._replace(named_set=True)
    elif (rows := public_sets.rows_named(name)) is not None:
        yield Source(name, "row", enumerate(rows, 1), named_set=name.partition(":")[0] in shipped.manifests())
    elif path.is_dir():
        kinds = (*_JSON, *_DELIMITED, *_WORKBOOKS, ".parquet")
        files = sorted(file for file in path.iterdir() if file.suffix.lower() in kinds and file.name[0] not in "._~")
        if not files:
            raise InputError(f"The folder {name} has no data files.")
        for file in files:
            yield from _file(file, str(Path(name) / file.name), known, encoding)
    else:
        raise InputError(f"There is no file {name}, and no eval set of that name. `llmconf eval-sets` lists those.")


def _in_memory(data: Any) -> Iterator[Any]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        if not data.columns.is_unique:
            raise InputError(f"The data has two columns named {data.columns[data.columns.duplicated()][0]!r}.")
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        frame = data.reset_index(named) if named else data  # such as an index of ids, or of times
        for start in range(0, len(frame), _BLOCK_ROWS):
            block = frame.iloc[start : start + _BLOCK_ROWS]
            yield from block.astype(object).where(block.notna(), None).to_dict("records")
    elif hasattr(data, "features") and hasattr(data, "with_format"):
        yield from public_sets.rows_of(data)
    elif isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(
            "Data is a path, an eval set's name, a DataFrame, a Dataset (one split) or a list of dicts; "
            f"got {type(data).__name__}."
        )
    else:
        yield from data


def _file(path: Path, name: str, known: Collection[str], encoding: str | None) -> Iterator[Source]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        yield Source(name, "row", enumerate(_parquet(path, name), 1))
    elif suffix in _WORKBOOKS:
        yield Source(name, "row", read_workbook(path, name, known))
    elif suffix in (".xls", ".ods", ".numbers", ".gz", ".zip"):
        raise InputError(f"llmconf does not read {suffix} files. Save {name} as xlsx or CSV, or unpack it.")
    else:
        yield from _text(path, name, known, encoding)


def _text(path: Path | str, name: str, known: Collection[str], encoding: str | None) -> Iterator[Source]:
    suffix = Path(path).suffix.lower()
    with reading(path, encoding, name) as file:
        head = [file.readline(limits.CHARACTERS + 1).removeprefix("\ufeff")]
        while head[-1] and not head[-1].strip():
            head.append(file.readline(limits.CHARACTERS + 1))
        if "\0" in head[-1]:
            raise InputError(f"{name} is not UTF-8 text. Name its encoding with {option('encoding')}, such as utf-16.")
        opening = head[-1].lstrip()[:1]
        if opening == "[" and suffix not in _DELIMITED:
            rows = read_json("".join(head) + file.read(), name)
            yield Source(name, "row", enumerate(rows, 1))
            return
        lines = _bounded(chain(head, iter(lambda: file.readline(limits.CHARACTERS + 1), "")), name)
        if suffix in _JSON or (opening == "{" and suffix not in _DELIMITED):
            yield Source(name, "line", _json_lines(lines, name))
        else:
            first = [line for _, line in zip(range(_HEAD_LINES), lines, strict=False)]
            delimiter, titles = delimiter_of(first, known)
            yield Source(name, "line", read_delimited(chain(first, lines), delimiter, titles, name), delimiter == ";")


def _bounded(lines: Iterable[str], name: str) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > limits.CHARACTERS:
            raise InputError(
                f"{name}, line {number}: it is longer than the {limits.CHARACTERS:,} characters that llmconf takes."
            )
        yield line


def _json_lines(lines: Iterable[str], name: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if (content := line.strip().removeprefix("\ufeff")) == "{":
            raise InputError(
                f"{name}, line {number}: an object spans several lines. Write one on each line, or a list of them."
            )
        if content:
            yield number, read_json(content, name, number)


def _parquet(path: Path, name: str) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(_BLOCK_ROWS):
            yield from batch.to_pylist(maps_as_pydicts="strict")
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {name} as Parquet: {error}") from error
