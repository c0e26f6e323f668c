"""Reading text and replacing files atomically."""

import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from llmconf.errors import InputError, option

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """The text of a file, with its line ends as they are. UTF-8 unless told otherwise."""
    try:
        with Path(path).open(encoding=encoding or "utf-8", newline="") as file:
            return file.read().removeprefix("\ufeff")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"Cannot read {path} as {encoding or 'UTF-8'} text ({error}). Save it as UTF-8 or, for a data "
            f"file, name its encoding with {option('encoding')}, such as cp1252 or utf-16."
        ) from error


def check_output(path: PathLike, inputs: Iterable[object]) -> None:
    """Refuse, before the work, an output that could not be written or that would replace an input."""
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else f"there is no folder {target.parent}"
        raise InputError(f"Cannot write {path}: {cause}.")
    files = [given for given in inputs if isinstance(given, str | os.PathLike) and os.path.isfile(given)]  # noqa: PTH113
    if target.is_file() and any(map(target.samefile, files)):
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


def _open(path: Path, mode: str, shown_as: PathLike) -> BinaryIO:
    try:
        return path.open(mode)  # type: ignore[return-value]
    except OSError as error:
        raise InputError(f"Cannot write {shown_as}: {error.strerror}.") from error
