"""The call cache: one SQLite file of results, keyed by a hash of the model and the request.

A write to it waits for the disk, and a job must store each result before it pays for the next. So a job's results go
to a second file first, which waits for nothing and outlives a kill, and are moved over every few seconds.

Each entry has a checksum, and one that is damaged counts as missing. Release 0.1.0 reads and writes the same file, and
its entries have none.
"""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from llmconf.errors import DamagedFileError
from llmconf.storage.databases import Database
from llmconf.storage.files import PathLike

MAX_BYTES = 2**30
_KEYS_PER_QUERY = 500
_SECONDS_BETWEEN_MOVES = 5.0
_Entry = tuple[bytes, str, str, int]  # a key, a model, a result as JSON, and a checksum
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS calls (id INTEGER PRIMARY KEY, key BLOB UNIQUE, model TEXT, result TEXT, checksum INT)"
)
_REMEDY = (
    "Free some space if the disk is full. Else point LLMCONF_CACHE_DIR at another folder, or run with --no-cache "
    "(cache=False in Python)."
)
_IF_DAMAGED = (
    "Delete the file, as `llmconf cache clear` does for the default cache, and its calls will be made again. Or run "
    "with --no-cache (cache=False in Python)."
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
        self._database = Database(self.path, "calls", _SCHEMA, "call cache", _REMEDY, if_damaged=_IF_DAMAGED)
        recent = self.path.with_name(f"{self.path.name}-recent")
        self._recent = Database(recent, "calls", _SCHEMA, "call cache", _REMEDY, journal="scratch")
        self._moved_at = time.monotonic()

    def __reduce__(self) -> tuple[object, ...]:
        # Another machine has a default of its own.
        return type(self), (None if self._is_default else self.path, self.max_bytes)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        """Return the stored results of those keys that have an undamaged one."""
        self.settle()
        found = {}
        with self._database.transaction() as database:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                part = keys[start : start + _KEYS_PER_QUERY]
                for key, _, result, _ in _sound_entries(database, f"WHERE key IN ({','.join('?' * len(part))})", part):
                    with suppress(ValueError, RecursionError):  # an entry without a checksum can still be damaged
                        found[key] = json.loads(result)
        return found

    def put(self, results: Mapping[bytes, object], model: str) -> None:
        """Store results, and make room by dropping the oldest tenth of the entries when full."""
        self._store(_entries(results, model))

    def put_quickly(self, results: Mapping[bytes, object], model: str) -> None:
        """Store results without waiting for the disk. Until `settle`, a power cut can lose them."""
        with self._recent.transaction() as recent:
            _insert(recent, _entries(results, model))
        if time.monotonic() - self._moved_at > _SECONDS_BETWEEN_MOVES:
            self.settle()

    def settle(self) -> None:
        """Move the recent results into the cache's file, also those of a process that was killed."""
        self._moved_at = time.monotonic()
        if entries := self._recent_entries():
            self._store(entries)
            with self._recent.transaction() as recent:
                recent.executemany("DELETE FROM calls WHERE key = ?", [entry[:1] for entry in entries])

    def _recent_entries(self) -> list[_Entry]:
        if not self._recent.path.exists():
            return []
        try:
            with self._recent.transaction() as recent:
                return _sound_entries(recent, "ORDER BY id")
        except DamagedFileError:
            self._recent.remove()  # a power cut has damaged it
            return []

    def _store(self, entries: Sequence[_Entry]) -> None:
        with self._database.transaction() as database:
            _insert(database, entries)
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
        self.settle()
        if not self.path.exists():
            return {}
        with self._database.transaction() as database:
            return dict(database.execute("SELECT model, count(*) FROM calls GROUP BY model ORDER BY model"))

    def clear(self, model: str | None = None) -> None:
        """Drop the results of one model, or else the whole file."""
        if model is None:
            self._database.remove()
            self._recent.remove()
        elif self.path.exists():
            self.settle()
            with self._database.transaction() as database:
                database.execute("DELETE FROM calls WHERE model = ?", (model,))
                database.commit()
                database.execute("VACUUM")


def _entries(results: Mapping[bytes, object], model: str) -> list[_Entry]:
    texts = {key: json.dumps(result) for key, result in results.items()}
    return [(key, model, text, zlib.crc32(key + text.encode())) for key, text in texts.items()]


def _insert(database: sqlite3.Connection, entries: Sequence[_Entry]) -> None:
    if not _has_checksums(database):
        database.execute("BEGIN IMMEDIATE")
        if not _has_checksums(database):  # another process may have been first
            database.execute("ALTER TABLE calls ADD COLUMN checksum INT")
    database.executemany("INSERT OR REPLACE INTO calls (key, model, result, checksum) VALUES (?, ?, ?, ?)", entries)


def _has_checksums(database: sqlite3.Connection) -> bool:
    return any(column[0] == "checksum" for column in database.execute("SELECT * FROM calls LIMIT 0").description)


def _sound_entries(database: sqlite3.Connection, clause: str, keys: Sequence[bytes] = ()) -> list[_Entry]:
    """Select entries, without those that are damaged. They are read as bytes, since damage need not leave a text."""
    stored_checksum = "checksum" if _has_checksums(database) else "NULL"
    columns = ", ".join(f"CAST(ifnull({name}, '') AS BLOB)" for name in ("key", "model", "result"))
    entries = []
    for key, model, result, stored in database.execute(
        f"SELECT {columns}, {stored_checksum} FROM calls {clause}", keys
    ):
        checksum = zlib.crc32(key + result)
        if stored in (checksum, None) and result.isascii():
            entries.append((key, model.decode(errors="replace"), result.decode(), checksum))
    return entries


def _bytes_used(database: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    return int(database.execute(query + "pragma_page_size").fetchone()[0])
