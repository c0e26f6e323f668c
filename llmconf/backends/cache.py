"""The call cache: one SQLite file of results, keyed by a hash of the model and the request."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from llmconf.errors import LlmconfError
from llmconf.storage.documents import check_version
from llmconf.storage.files import PathLike

FORMAT_VERSION = 1
MAX_BYTES = 2**30
_KEYS_PER_QUERY = 500


def default_path() -> Path:
    folder = os.environ.get("LLMCONF_CACHE_DIR") or platformdirs.user_cache_dir("llmconf")
    return Path(folder) / "calls.sqlite"


class CallCache:
    """Safe across threads and processes. The file is opened on first use, for its owner only."""

    def __init__(self, path: PathLike | None = None, max_bytes: int = MAX_BYTES) -> None:
        self.path = Path(path) if path else default_path()
        self.max_bytes = max_bytes
        self._lock = threading.Lock()
        self._connections: dict[int, sqlite3.Connection] = {}  # by process: none may cross a fork

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        found = {}
        with self._transaction() as database:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                part = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT key, result FROM calls WHERE key IN ({','.join('?' * len(part))})"
                found.update({key: json.loads(result) for key, result in database.execute(query, part)})
        return found

    def put(self, results: Mapping[bytes, Any]) -> None:
        """Store results, and make room by dropping the oldest tenth of the entries when full."""
        with self._transaction() as database:
            database.executemany(
                "INSERT OR IGNORE INTO calls (key, result) VALUES (?, ?)",
                [(key, json.dumps(result)) for key, result in results.items()],
            )
            while _bytes_used(database) > self.max_bytes:
                dropped = database.execute(
                    "DELETE FROM calls WHERE id IN "
                    "(SELECT id FROM calls ORDER BY id LIMIT (SELECT count(*) / 10 + 1 FROM calls))"
                )
                if not dropped.rowcount:
                    break

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if os.getpid() not in self._connections:
                    self._connections[os.getpid()] = self._connect()
                with self._connections[os.getpid()] as database:
                    yield database
        except (sqlite3.Error, OSError) as error:
            raise LlmconfError(
                f"Cannot use the call cache {self.path}: {error}. Point LLMCONF_CACHE_DIR at another "
                "folder, or run with --no-cache (cache=False in Python)."
            ) from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(mode=0o600)  # SQLite gives its side files the same mode
        database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        if version := database.execute("PRAGMA user_version").fetchone()[0]:
            check_version(version, FORMAT_VERSION, f"The call cache {self.path}")
        else:
            database.executescript(
                "BEGIN IMMEDIATE;"
                "CREATE TABLE IF NOT EXISTS calls (id INTEGER PRIMARY KEY, key BLOB UNIQUE, result TEXT);"
                f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            )
        # WAL would be faster, but switching to it ignores the timeout and it fails on network drives.
        database.execute("PRAGMA journal_mode = TRUNCATE")
        return database


def _bytes_used(database: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    return int(database.execute(query + "pragma_page_size").fetchone()[0])
