"""JSON Lines files that several processes append to. What is added is there whole, or not at all."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from io import FileIO

from llmconf.errors import StorageError
from llmconf.storage.documents import json_lines
from llmconf.storage.files import PathLike

Append = Callable[[Iterable[Mapping[str, object]]], None]


@contextmanager
def appending(path: PathLike) -> Iterator[Append]:
    """Lock a log, and yield a function that adds rows. If the block fails, as on a full disk, they are taken back.

    A new file is for its owner only.
    """
    try:
        with FileIO(path, "a+", opener=partial(os.open, mode=0o600)) as file, _locked(file):
            found = os.fstat(file.fileno())
            try:
                yield partial(_append, file)
            except Exception:
                if stat.S_ISREG(found.st_mode):
                    file.truncate(found.st_size)
                raise
    except OSError as error:
        raise StorageError(f"Cannot write the log {path}: {error.strerror}.") from error


def append_line(path: PathLike, row: Mapping[str, object]) -> None:
    """Add one row to a log."""
    with appending(path) as append:
        append([row])


def settled_size(path: PathLike) -> int:
    """Return a log's size at a moment when nobody is writing. No byte before that will be taken back."""
    with FileIO(path) as file, _locked(file):
        return os.fstat(file.fileno()).st_size


def _append(file: FileIO, rows: Iterable[Mapping[str, object]]) -> None:
    content = "".join(json_lines(rows)).encode()
    if file.seekable() and file.seek(0, os.SEEK_END):
        file.seek(-1, os.SEEK_END)
        if file.read(1) != b"\n":  # a writer was killed in the middle of a line
            content = b"\n" + content
    while content:
        content = content[file.write(content) :]


@contextmanager
def _locked(file: FileIO) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # closing would not release it while a forked child has the file
