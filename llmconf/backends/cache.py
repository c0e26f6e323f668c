"""The call cache: one SQLite file of results, keyed by a hash of the model and the request."""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from llmconf.storage.databases import Database
from llmconf.storage.files import PathLike

MAX_BYTES = 2**30
_KEYS_PER_QUERY = 500
_SCHEMA = "CREATE TABLE IF NOT EXISTS calls (id INTEGER PRIMARY KEY, key BLOB UNIQUE, model TEXT, result TEXT)"
_REMEDY = (
    "Free some space if the disk is full, or run `llmconf cache clear` if the file is damaged. Else point "
    "LLMCONF_CACHE_DIR at another folder, or run with --no-cache (cache=False in Python)."
)


def default_path() -> Path:
    """Return the cache file in LLMCONF_CACHE_DIR, or else in the user's cache folder."""
    folder = os.environ.get("LLMCONF_CACHE_DIR") or platformdirs.user_cache_dir("llmconf")
    return Path(folder) / "calls.sqlite"


class CallCache:
    """A store of results that threads and processes can share. Its file is made on first use, for its owner only."""

    def __init__(self, path: PathLike | None = None, max_bytes: int = MAX_BYTES) -> None:
        self.path = (Path(path) if path else default_path()).absolute()
        self.max_bytes = max_bytes
        self._is_default = not path
        self._database = Database(self.path, "calls", _SCHEMA, "call cache", _REMEDY)

    def __reduce__(self) -> tuple[object, ...]:
        # Another machine has a default of its own.
        return type(self), (None if self._is_default else self.path, self.max_bytes)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        """Return the stored results of those keys that have one."""
        found = {}
        with self._database.transaction() as database:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                part = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT key, result FROM calls WHERE key IN ({','.join('?' * len(part))})"
                found.update({key: json.loads(result) for key, result in database.execute(query, part)})
        return found

    def put(self, results: Mapping[bytes, object], model: str) -> None:
        """Store results, and make room by dropping the oldest tenth of the entries when full."""
        with self._database.transaction() as database:
            database.executemany(
                "INSERT OR REPLACE INTO calls (key, model, result) VALUES (?, ?, ?)",
                [(key, model, json.dumps(result)) for key, result in results.items()],
            )
            while _bytes_used(database) > self.max_bytes:
                dropped = database.execute(
                    "DELETE FROM calls WHERE id IN "
                    "(SELECT id FROM calls ORDER BY id LIMIT (SELECT count(*) / 10 + 1 FROM calls))"
                )
                if not dropped.rowcount:
                    break

    def remove(self, keys: Sequence[bytes]) -> None:
        """Drop the results of these keys."""
        with self._database.transaction() as database:
            database.executemany("DELETE FROM calls WHERE key = ?", [(key,) for key in keys])

    def entries(self) -> dict[str, int]:
        """Count the results of each model."""
        if not self.path.exists():
            return {}
        with self._database.transaction() as database:
            return dict(database.execute("SELECT model, count(*) FROM calls GROUP BY model ORDER BY model"))

    def clear(self, model: str | None = None) -> None:
        """Drop the results of one model, or else the whole file."""
        if model is None:
            self._database.remove()
        elif self.path.exists():
            with self._database.transaction() as database:
                database.execute("DELETE FROM calls WHERE model = ?", (model,))
                database.commit()
                database.execute("VACUUM")


def _bytes_used(database: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    return int(database.execute(query + "pragma_page_size").fetchone()[0])
