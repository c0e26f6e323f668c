"""A versioned SQLite file that threads and processes can share."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from weakref import WeakSet

from llmconf.errors import StorageError
from llmconf.storage.documents import check_version

Migration = Callable[[sqlite3.Connection], None]
_OPEN: "WeakSet[Database]" = WeakSet()
_REGISTERING = threading.RLock()
_HELD_FOR_A_FORK = ExitStack()


class Database:
    """A SQLite file that is made on first use, for its owner only. `name` and `remedy` are for messages.

    `schema` makes format 1, and each of the `migrations` the next format. An older file is brought up to date when it
    is opened, in one transaction.
    """

    def __init__(
        self, path: Path, table: str, schema: str, name: str, remedy: str, migrations: Sequence[Migration] = ()
    ) -> None:
        self.path = path.absolute()  # the program may change its working folder
        self._table = table
        self._schema = schema
        self._migrations = migrations
        self._name = f"{name} {path}"
        self._remedy = remedy
        self._start()

    def _start(self) -> None:
        self._lock = threading.RLock()
        self._connections: dict[tuple[int, int], sqlite3.Connection] = {}
        with _REGISTERING:
            _OPEN.add(self)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_connections")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._start()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection to one thread at a time, and commit if the block ends without an error."""
        try:
            with self._lock, self._connection() as database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"Cannot use the {self._name}: {error}. {self._remedy}") from error

    def remove(self) -> None:
        """Delete the file. That also works when it is damaged or the disk is full."""
        self._disconnect()
        for path in (self.path.with_name(f"{self.path.name}-journal"), self.path):
            path.unlink(missing_ok=True)

    def _disconnect(self) -> None:
        with self._lock:
            while self._connections:
                self._connections.popitem()[1].close()

    def _connection(self) -> sqlite3.Connection:
        """Return this process's connection. None may cross a fork, nor outlive a file that was removed."""
        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)  # SQLite gives its journal the same mode
        owner = os.getpid(), self.path.stat().st_ino
        if owner not in self._connections:
            self._connections[owner] = self._connect()
        return self._connections[owner]

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if tables and self._table not in tables:
            database.close()
            raise sqlite3.DatabaseError("it is a database of another kind")
        if self._version_of(database) <= len(self._migrations):
            with database:
                self._bring_up_to_date(database)
        # WAL would be faster, but switching to it ignores the timeout and it fails on network drives.
        database.execute("PRAGMA journal_mode = TRUNCATE")
        return database

    def _version_of(self, database: sqlite3.Connection) -> int:
        """Return the file's format, which is 0 if it is new."""
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if version:
            check_version(version, 1 + len(self._migrations), f"The {self._name}")
        return version

    def _bring_up_to_date(self, database: sqlite3.Connection) -> None:
        database.execute("BEGIN IMMEDIATE")
        version = self._version_of(database)  # another process may have been first
        if not version:
            for statement in self._schema.split(";"):
                database.execute(statement)
        for migrate in self._migrations[max(version - 1, 0) :]:
            migrate(database)
        database.execute(f"PRAGMA user_version = {1 + len(self._migrations)}")


def is_database(path: Path) -> bool:
    """Tell whether a path names a SQLite file."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    # Closing any handle on a file drops this process's SQLite locks on it, so no transaction may be open meanwhile.
    with _REGISTERING, ExitStack() as stack:
        for database in list(_OPEN):
            if database.path.resolve() == path.resolve():
                stack.enter_context(database._lock)
        with path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\0"


def _before_a_fork() -> None:
    """Wait for every transaction, and close every connection. SQLite notes a process's file locks in its memory, so a
    child that was forked during a transaction would find the file locked for ever, even on a new connection."""
    _REGISTERING.acquire()
    for database in list(_OPEN):
        _HELD_FOR_A_FORK.enter_context(database._lock)
        database._disconnect()


def _after_a_fork() -> None:
    _HELD_FOR_A_FORK.close()
    _REGISTERING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_a_fork, after_in_parent=_after_a_fork, after_in_child=_after_a_fork)
