"""Reading text and replacing files atomically."""

import bz2
import gzip
import io
import json
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, TextIO

from llmconf.errors import InputError, option
from llmconf.storage.temporary import draft_of, temporary_folder

PathLike = str | os.PathLike[str]
STDIN = "-"
_WITH_A_MARK = ("utf-8-sig", "utf-16", "utf-32")


def _zstandard(binary: BinaryIO, mode: str) -> object:
    import pyarrow

    if mode != "rb":
        raise InputError("llmconf reads .zst files, and writes none. Let the name end in .gz, .bz2 or .xz.")
    return pyarrow.CompressedInputStream(binary, "zstd")


_COMPRESSED: dict[str, Callable[[BinaryIO, str], Any]] = {
    ".gz": lambda binary, mode: gzip.GzipFile("", mode, fileobj=binary, mtime=0),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstandard,
}


def format_of(path: PathLike) -> str:
    """Return the ending that says a file's format, in lower case.

    >>> format_of("rows.CSV"), format_of("rows.jsonl.gz")
    ('.csv', '.jsonl')
    """
    name = Path(os.fspath(path).lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix


@contextmanager
def reading_bytes(path: PathLike, name: object = None) -> Iterator[BinaryIO]:
    """Open a file or standard input, decompressed if its name says so."""
    try:
        with ExitStack() as stack:
            binary = sys.stdin.buffer if path == STDIN else stack.enter_context(Path(path).open("rb"))
            if decompressing := _COMPRESSED.get(Path(path).suffix.lower()):
                binary = stack.enter_context(decompressing(binary, "rb"))
            yield binary
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {name or path}: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def reading(
    path: PathLike, encoding: str | None = None, name: object = None, errors: Literal["strict", "replace"] = "strict"
) -> Iterator[TextIO]:
    """Open a file or standard input as text, with its line ends as they are.

    The encoding is that of its byte-order mark, or else the one given, or else UTF-8.
    """
    with reading_bytes(path, name) as binary, ExitStack() as stack:
        source: Any = binary
        if not hasattr(source, "peek"):
            source = io.BufferedReader(source)
            stack.callback(source.detach)
        if (marked := json.detect_encoding(source.peek(4)[:4])) in _WITH_A_MARK:
            encoding = marked
        try:
            file = io.TextIOWrapper(source, encoding=encoding or "utf-8", errors=errors, newline="")
            stack.callback(file.detach)
            yield file
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"Cannot read {name or path} as {encoding or 'UTF-8'} text ({error}). Save it as UTF-8 or, for a data "
                f"file, name its encoding with {option('encoding')}, such as cp1252."
            ) from error


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """Read all of a text file, without its byte-order mark."""
    with reading(path, encoding) as file:
        return file.read().removeprefix("\ufeff")


def check_output(path: PathLike, inputs: Iterable[object]) -> None:
    """Refuse, before the work, an output that could not be written or that would replace an input."""
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else f"there is no folder {target.parent}"
        raise InputError(f"Cannot write {path}: {cause}.")
    paths = ["/dev/stdin" if given == STDIN else given for given in inputs if isinstance(given, str | os.PathLike)]
    existing = list(filter(os.path.exists, map(os.path.expanduser, paths)))
    # An input is a file, or a folder that holds it.
    places = (target, target.resolve().parent) if target.is_file() else ()
    if any(place.samefile(given) for given in existing for place in places):
        raise InputError(f"{path} is an input too, and would be overwritten. Choose another output.")


@contextmanager
def replacing(path: PathLike) -> Iterator[TextIO]:
    """Open a text file to write, compressed if its name says so. It replaces `path` only if the block ends well."""
    with replacing_bytes(path) as binary, ExitStack() as stack:
        if compressing := _COMPRESSED.get(Path(path).suffix.lower()):
            binary = stack.enter_context(compressing(binary, "wb"))
        file = io.TextIOWrapper(binary, encoding="utf-8", newline="\n")
        stack.callback(file.detach)
        yield file


@contextmanager
def replacing_bytes(path: PathLike) -> Iterator[BinaryIO]:
    """Open a binary file to write. It replaces `path` only if the block ends well."""
    target = Path(path)
    with ExitStack() as stack:
        try:
            if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
                file: BinaryIO = stack.enter_context(target.open("wb"))
            else:
                file = stack.enter_context(draft_of(target.resolve()))
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error
        yield file


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """Make a folder to fill, which gets the name `path` only if the block ends without an error."""
    target = Path(path).absolute()
    if target.exists() or not target.parent.is_dir():
        cause = (
            "it exists, and this output is a new folder" if target.exists() else f"there is no folder {target.parent}"
        )
        raise InputError(f"Cannot write {path}: {cause}.")
    with temporary_folder(target.parent) as draft:
        yield draft
        draft.rename(target)
