"""A versioned SQLite file that threads and processes can share."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llmconf.errors import LlmconfError
from llmconf.storage.documents import check_version


class Database:
    """The file is made on first use, for its owner only. `name` and `remedy` are for messages."""

    def __init__(self, path: Path, table: str, schema: str, version: int, name: str, remedy: str) -> None:
        self.path, self._table, self._schema, self._version = path, table, schema, version
        self._name, self._remedy = f"{name} {path}", remedy
        self._lock = threading.Lock()
        self._connections: dict[tuple[int, int], sqlite3.Connection] = {}

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection() as database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise LlmconfError(f"Cannot use the {self._name}: {error}. {self._remedy}") from error

    def remove(self) -> None:
        """Also works when the file is damaged or the disk is full."""
        self._connections.clear()
        for path in (self.path.with_name(f"{self.path.name}-journal"), self.path):
            path.unlink(missing_ok=True)

    def _connection(self) -> sqlite3.Connection:
        """A connection must not cross a fork, nor outlive its file, which another process may have removed."""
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
        if version := database.execute("PRAGMA user_version").fetchone()[0]:
            check_version(version, self._version, f"The {self._name}")
        else:
            database.executescript(f"BEGIN IMMEDIATE; {self._schema}; PRAGMA user_version = {self._version}; COMMIT;")
        # WAL would be faster, but switching to it ignores the timeout and it fails on network drives.
        database.execute("PRAGMA journal_mode = TRUNCATE")
        return database
