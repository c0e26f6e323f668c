"""A versioned SQLite file that threads and processes can share."""

import atexit
import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Literal
from weakref import WeakSet

from llmconf.errors import DamagedFileError, StorageError
from llmconf.storage.documents import check_version

Migration = Callable[[sqlite3.Connection], None]
# rollback     one file, which also works on a network drive
# write_ahead  commits several times faster, and readers hold up no writer; all its users must be on one machine
# scratch      a file that nobody needs after a crash
Journal = Literal["rollback", "write_ahead", "scratch"]
_SECONDS_UNTIL_CHECKPOINT = 1.0
_sync_contents = os.fdatasync if sys.platform == "linux" else os.fsync
_OPEN: "WeakSet[Database]" = WeakSet()
_REGISTERING = threading.RLock()
_HELD_FOR_A_FORK = ExitStack()


class Database:
    """A SQLite file that is made on first use, for its owner only.

    `schema` makes the format `first_version`, and each of the `migrations` the next format. An older file is brought
    up to date when it is opened, in one transaction. A message calls the file by its `name`, and ends in the `remedy`,
    or in `if_damaged` where that is given and the file's content is at fault.
    """

    def __init__(
        self,
        path: Path,
        table: str,
        schema: str,
        name: str,
        remedy: str,
        migrations: Sequence[Migration] = (),
        journal: Journal = "rollback",
        first_version: int = 1,
        if_damaged: str | None = None,
    ) -> None:
        self.path = path.absolute()  # the program may change its working folder
        self._table = table
        self._schema = schema
        self._migrations = migrations
        self._journal = journal
        self._first_version = first_version
        self._newest_version = first_version + len(migrations)
        self._name = f"{name} {path}"
        self._remedy = remedy
        self._if_damaged = remedy if if_damaged is None else if_damaged
        self._start()

    def _start(self) -> None:
        self._lock = threading.RLock()
        self._real_path = os.path.realpath(self.path)
        self._connections: dict[tuple[int, int], sqlite3.Connection] = {}
        self._next_checkpoint: threading.Timer | None = None
        with _REGISTERING:
            _OPEN.add(self)

    def __getstate__(self) -> dict[str, object]:
        of_this_process = ("_lock", "_connections", "_next_checkpoint")
        return {name: value for name, value in vars(self).items() if name not in of_this_process}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._start()

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Yield the connection to one thread at a time, and commit if the block ends without an error.

        A write-ahead commit that is not `durable` does not wait for the disk. It outlives a kill, but not a power cut
        before `sync`.
        """
        try:
            with self._lock:
                database = self._connection()
                changes = database.total_changes
                if self._journal == "write_ahead":
                    database.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                with database:
                    yield database
                if self._journal == "write_ahead" and database.total_changes != changes:
                    self._plan_a_checkpoint()
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            raise self._unusable(error) from error

    def sync(self) -> None:
        """Wait until the write-ahead commits so far are on disk. It takes no lock, so others can commit meanwhile."""
        try:
            # Without the file, a checkpoint has synced them. SQLite holds no lock on it that closing could drop.
            with suppress(FileNotFoundError), FileIO(self._beside("wal"), "r+") as commits:
                _sync_contents(commits)
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> StorageError:
        if _is_damage(error):
            return DamagedFileError(f"The {self._name} is damaged: {error}. {self._if_damaged}")
        return StorageError(f"Cannot use the {self._name}: {error}. {self._remedy}")

    def remove(self) -> None:
        """Delete the file. That also works when it is damaged or the disk is full."""
        self.release()
        self.path.unlink(missing_ok=True)

    def release(self) -> None:
        """Close the file and drop its journals, before it is deleted or replaced. They would damage the next one."""
        self.disconnect()
        self._remove_beside("journal", "wal", "shm")

    def _remove_beside(self, *endings: str) -> None:
        for ending in endings:
            self._beside(ending).unlink(missing_ok=True)

    def _beside(self, ending: str) -> Path:
        """Name one of SQLite's journals. It keeps them beside the file itself, not beside a link to it."""
        return Path(f"{self.path.resolve()}-{ending}")

    def _plan_a_checkpoint(self) -> None:
        """Move commits from the write-ahead log into the file soon, or a copy of the file alone could lack days."""
        if not (self._next_checkpoint and self._next_checkpoint.is_alive()):
            self._next_checkpoint = threading.Timer(_SECONDS_UNTIL_CHECKPOINT, self._checkpoint)
            self._next_checkpoint.daemon = True
            self._next_checkpoint.start()

    def _checkpoint(self) -> None:
        with self._lock, suppress(sqlite3.Error):  # the commits stay in the write-ahead log until the next one
            self._next_checkpoint = None
            for database in self._connections.values():
                database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def disconnect(self) -> None:
        """Close the connection. The next transaction opens the file again."""
        with self._lock:
            while self._connections:
                self._connections.popitem()[1].close()

    def _connection(self) -> sqlite3.Connection:
        """Return this process's connection. None may cross a fork, nor outlive a file that was removed."""
        try:
            found = self.path.stat()
        except FileNotFoundError:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)  # SQLite gives its journals the same mode
                self._remove_beside("wal", "shm")  # of a file that was removed, which a process may still have open
            found = self.path.stat()
        owner = os.getpid(), found.st_ino
        if owner not in self._connections:
            self.disconnect()
            self._connections[owner] = self._connect()
        return self._connections[owner]

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if tables and self._table not in tables:
            database.close()
            raise sqlite3.DatabaseError("it is a database of another kind")
        if self._journal == "scratch":
            database.execute("PRAGMA synchronous = OFF")
        if self._version_of(database) < self._newest_version:
            with database:
                self._bring_up_to_date(database)
        if self._journal == "write_ahead":
            with suppress(sqlite3.OperationalError):  # the switch waits for no lock, so a later connection makes it
                database.execute("PRAGMA journal_mode = WAL")
        elif self._journal == "scratch":
            database.execute("PRAGMA journal_mode = TRUNCATE")  # which is quicker, but leaves an empty file
        return database

    def _version_of(self, database: sqlite3.Connection) -> int:
        """Return the file's format, which is 0 if it is new."""
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if version:
            check_version(version, self._newest_version, f"The {self._name}")
        return version

    def _bring_up_to_date(self, database: sqlite3.Connection) -> None:
        database.execute("BEGIN IMMEDIATE")
        version = self._version_of(database)  # another process may have been first
        if not version:
            for statement in self._schema.split(";"):
                database.execute(statement)
        for migrate in self._migrations[max(version - self._first_version, 0) :]:
            migrate(database)
        database.execute(f"PRAGMA user_version = {self._newest_version}")


def _is_damage(error: Exception) -> bool:
    """Tell a fault in the file's bytes from one in its surroundings, such as a full disk or a lock."""
    if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes the damaged bytes
        return True
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    signs = ("no such ", "has no column", "already exists", "unsupported file format", "Could not decode")
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or any(sign in str(error) for sign in signs)


def is_database(path: Path) -> bool:
    """Tell whether a path names a SQLite file."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    # Closing any handle on a file drops this process's SQLite locks on it, so no transaction may be open meanwhile.
    with _REGISTERING, ExitStack() as stack:
        real_path = os.path.realpath(path)
        for database in list(_OPEN):
            if database._real_path == real_path:
                stack.enter_context(database._lock)
        with path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\0"


def _before_a_fork() -> None:
    """Wait for every transaction, and close every connection. SQLite notes a process's file locks in its memory, so a
    child that was forked during a transaction would find the file locked for ever, even on a new connection."""
    _REGISTERING.acquire()
    for database in list(_OPEN):
        _HELD_FOR_A_FORK.enter_context(database._lock)
        database.disconnect()


def _after_a_fork() -> None:
    _HELD_FOR_A_FORK.close()
    _REGISTERING.release()


@atexit.register
def _close_all() -> None:
    """The last connection to close moves a write-ahead log into its file, and removes it."""
    for database in list(_OPEN):
        if database._lock.acquire(timeout=_SECONDS_UNTIL_CHECKPOINT):
            database.disconnect()
            database._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_a_fork, after_in_parent=_after_a_fork, after_in_child=_after_a_fork)
