"""Locks between processes, on files that are removed when the lock is released.

The system releases the lock of a process that dies. That is how a file in use is told from one that a kill has left.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SECONDS_BETWEEN_TRIES = 0.002


def try_to_lock(descriptor: int, shared: bool = False) -> bool:
    """Lock an open file, unless someone else has. It is an `OSError` if the file system has no locks."""
    if sys.platform == "win32":
        raise OSError("Windows has no flock")
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_still_at(path: Path, descriptor: int) -> bool:
    """Tell whether an open file still has this name. Its last holder may have removed it just before letting go."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def holding_lock(path: Path, seconds: float, if_held: Exception) -> Iterator[None]:
    """Hold the lock file at `path`, and raise `if_held` if another still has it after so many `seconds`.

    A file that a killed holder has left is taken over, and so removed in the end.
    """
    if sys.platform == "win32":
        from filelock import FileLock, Timeout

        try:
            held = FileLock(path, timeout=seconds).acquire()
        except Timeout:
            raise if_held from None
        with held:
            yield
        return
    import fcntl

    deadline = time.monotonic() + seconds
    while True:
        with path.open("ab") as file:
            if try_to_lock(file.fileno()) and is_still_at(path, file.fileno()):
                try:
                    yield
                finally:
                    with suppress(OSError):
                        if not path.stat().st_size:  # a file with content is not one of ours
                            path.unlink()
                    fcntl.flock(file, fcntl.LOCK_UN)  # closing would not release it while a forked child has the file
                return
        if time.monotonic() >= deadline:
            raise if_held
        time.sleep(_SECONDS_BETWEEN_TRIES)
