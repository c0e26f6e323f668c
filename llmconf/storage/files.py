"""Reading text and replacing files atomically."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, TextIO

from llmconf.errors import InputError, option

PathLike = str | os.PathLike[str]
STDIN = "-"


@contextmanager
def reading(path: PathLike, encoding: str | None = None, name: object = None) -> Iterator[TextIO]:
    """A file or standard input as text, with its line ends as they are. UTF-8 unless told otherwise."""
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).open("rb") as binary:
            file = io.TextIOWrapper(binary, encoding=encoding or "utf-8", newline="")
            try:
                yield file
            finally:
                file.detach()
    except OSError as error:
        raise InputError(f"Cannot read {name or path}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"Cannot read {name or path} as {encoding or 'UTF-8'} text ({error}). Save it as UTF-8 or, for a data "
            f"file, name its encoding with {option('encoding')}, such as cp1252 or utf-16."
        ) from error


def read_text(path: PathLike, encoding: str | None = None) -> str:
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
    if target.is_file() and any(own.samefile(given) for given in existing for own in (target, target.resolve().parent)):
        raise InputError(f"{path} is an input too, and would be overwritten. Choose another output.")


@contextmanager
def replacing(path: PathLike) -> Iterator[TextIO]:
    """Open a file for writing. It takes the place of `path` only if the block ends without an error."""
    with replacing_bytes(path) as binary:
        file = io.TextIOWrapper(binary, encoding="utf-8", newline="\n")
        try:
            yield file
        finally:
            file.detach()


@contextmanager
def replacing_bytes(path: PathLike) -> Iterator[BinaryIO]:
    target = Path(path)
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        with _open(target, "wb", path) as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with _open(draft, "xb", path) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """A folder to fill, which gets the name `path` only if the block ends without an error."""
    target = Path(path).absolute()
    if target.exists() or not target.parent.is_dir():
        cause = (
            "it exists, and this output is a new folder" if target.exists() else f"there is no folder {target.parent}"
        )
        raise InputError(f"Cannot write {path}: {cause}.")
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    draft.mkdir()
    try:
        yield draft
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _open(path: Path, mode: str, shown_as: PathLike) -> BinaryIO:
    try:
        return path.open(mode)  # type: ignore[return-value]
    except OSError as error:
        raise InputError(f"Cannot write {shown_as}: {error.strerror}.") from error
