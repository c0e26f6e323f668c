"""Temporary files and folders that do not pile up when processes are killed.

Each is named `.llmconf-` and sixteen random digits, and is locked while it is in use. One that has such a name and no
lock was left by a kill, and the next process that writes in that folder removes it.
"""

import os
import re
import secrets
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from llmconf.storage.locks import is_still_at, try_to_lock

_NAME = re.compile(r"\.llmconf-[0-9a-f]{16}\.tmp")
_OPEN_FILES = Path("/proc/self/fd")


@contextmanager
def temporary_file(folder: Path | None = None) -> Iterator[Path]:
    """Make an empty file, which is removed after the block unless it has been renamed.

    Without a `folder` it is in the system's temporary one, and for its owner only.
    """
    mode = 0o666 if folder else 0o600
    folder = folder or Path(tempfile.gettempdir())
    remove_stale(folder)
    owner = os.getpid()
    while True:
        path = _new_name(folder)
        try:
            with _marked_in_use(path, mode) as is_ours:
                if is_ours:
                    yield path
                    return
        finally:
            if os.getpid() == owner:  # a forked child that ends must leave its parent's alone
                with suppress(OSError):
                    _remove(path)


@contextmanager
def temporary_folder(folder: Path | None = None) -> Iterator[Path]:
    """Make an empty folder, as `temporary_file` makes a file. Such a file beside it holds its lock."""
    with temporary_file(folder) as marker:
        _folder_of(marker).mkdir(mode=0o777 if folder else 0o700)
        yield _folder_of(marker)


def temporary_folder_for(owner: object) -> Path:
    """Make a private folder that lasts as long as this object does."""
    stack = ExitStack()
    weakref.finalize(owner, stack.close)
    return stack.enter_context(temporary_folder())


@contextmanager
def draft_of(target: Path) -> Iterator[BinaryIO]:
    """Open a file to write, which replaces `target` and takes its permissions if the block ends well.

    On Linux it has no name until it is complete, so that not even `kill -9` leaves it behind.
    """
    remove_stale(target.parent)
    with ExitStack() as stack:
        nameless = _nameless_file(target.parent)
        if nameless is None:
            draft = stack.enter_context(temporary_file(target.parent))
        else:
            draft = _OPEN_FILES / str(nameless)
            stack.callback(os.close, nameless)
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if nameless is not None:
            draft = _new_name(target.parent)
            stack.callback(draft.unlink, missing_ok=True)
            # Given a folder's descriptor, which an absolute path does not use, `link` follows the link in /proc.
            os.link(_OPEN_FILES / str(nameless), draft, src_dir_fd=nameless)
        draft.replace(target)


@lru_cache(maxsize=1024)
def remove_stale(folder: Path) -> None:
    """Remove what killed processes have left in a folder. A folder may be large, so a process looks once."""
    with suppress(OSError):
        with os.scandir(folder) as entries:
            names = [
                each.name for each in entries if _NAME.fullmatch(each.name) and each.is_file(follow_symlinks=False)
            ]
        for name in names:
            with suppress(OSError), (folder / name).open("rb") as file:
                if try_to_lock(file.fileno(), shared=True):
                    _remove(folder / name)


@contextmanager
def _marked_in_use(path: Path, mode: int) -> Iterator[bool]:
    """Make the file and lock it. Yield False if another process took it for stale between the two steps."""
    if sys.platform == "win32":  # which renames no open file
        path.touch(mode, exist_ok=False)
        yield True
        return
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
    try:
        is_ours = True
        with suppress(OSError):  # where there are no locks, nothing is taken for stale either
            is_ours = try_to_lock(descriptor) and is_still_at(path, descriptor)
        yield is_ours
    finally:
        os.close(descriptor)


def _nameless_file(folder: Path) -> int | None:
    """Open a locked file that is in no folder yet, or return None where the system has no such files."""
    if sys.platform != "linux" or not _OPEN_FILES.is_dir():
        return None
    try:
        descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    except OSError:
        return None
    with suppress(OSError):
        try_to_lock(descriptor)
    return descriptor


def _new_name(folder: Path) -> Path:
    return folder / f".llmconf-{secrets.token_hex(8)}.tmp"


def _folder_of(marker: Path) -> Path:
    return marker.with_suffix(".d")


def _remove(marker: Path) -> None:
    shutil.rmtree(_folder_of(marker), ignore_errors=True)
    marker.unlink(missing_ok=True)
