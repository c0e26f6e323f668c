"""Mappings whose entries are rows of a SQLite table, and are read only when they are asked for."""

import json
import zlib
from collections.abc import Callable, Iterator, MutableMapping
from sqlite3 import Connection
from typing import Any, TypeVar

from llmconf.errors import DamagedFileError
from llmconf.storage.documents import to_json

Key = TypeVar("Key")
Value = TypeVar("Value")
Change = tuple[str, tuple[object, ...]]  # a statement and its parameters


def table_schema(name: str) -> str:
    return f"CREATE TABLE {name} (position INTEGER PRIMARY KEY, key TEXT UNIQUE, value TEXT, checksum INTEGER)"


class ChangeLog:
    """A connection, and the changes that were made through it, which can be made again on a copy of the file."""

    def __init__(self, database: Connection, name: object) -> None:
        self.database = database
        self.name = name
        self.changes: list[Change] = []

    def change(self, statement: str, *parameters: object) -> None:
        self.database.execute(statement, parameters)
        self.changes.append((statement, parameters))

    def damage(self) -> DamagedFileError:
        return DamagedFileError(f"{self.name} is damaged, or was edited.")


class StoredMapping(MutableMapping[Key, Value]):
    """The rows of one table, oldest first. Keys and values are JSON, and each row has a checksum.

    `size` is the number of rows, which the owner stores, since counting them would read the whole table.
    """

    def __init__(
        self,
        log: ChangeLog,
        table: str,
        size: int,
        encode: Callable[[Value], object],
        decode: Callable[[Any], Value],
    ) -> None:
        self._log = log
        self._table = table
        self._size = size
        self._encode = encode
        self._decode = decode
        self._values: dict[Key, Value] = {}
        self._texts: dict[Key, str | None] = {}  # what the file has for each key that was asked for

    def __len__(self) -> int:
        return self._size

    def __contains__(self, key: Any) -> bool:
        return self._text(key) is not None

    def __getitem__(self, key: Key) -> Value:
        if key not in self._values:
            if (text := self._text(key)) is None:
                raise KeyError(key)
            self._values[key] = self._decode(json.loads(text))
        return self._values[key]

    def __setitem__(self, key: Key, value: Value) -> None:
        self._values[key] = value
        earlier = self._text(key)
        text = to_json(self._encode(value))
        if text == earlier:
            return
        name = json.dumps(key)
        if earlier is None:
            self._size += 1
            statement = f"INSERT INTO {self._table} (value, checksum, key) VALUES (?, ?, ?)"
        else:
            statement = f"UPDATE {self._table} SET value = ?, checksum = ? WHERE key = ?"
        self._log.change(statement, text, _checksum(name, text), name)
        self._texts[key] = text

    def __delitem__(self, key: Key) -> None:
        if key not in self:
            raise KeyError(key)
        self._log.change(f"DELETE FROM {self._table} WHERE key = ?", json.dumps(key))
        self._size -= 1
        self._values.pop(key, None)
        self._texts[key] = None

    def __iter__(self) -> Iterator[Key]:
        count = 0
        for name, text, checksum in self._select("ORDER BY position"):
            self._check(name, text, checksum)
            key: Any = json.loads(name)
            key = tuple(key) if isinstance(key, list) else key
            self._texts.setdefault(key, text)
            count += 1
            yield key
        if count != self._size:
            raise self._log.damage()

    def save_changed_values(self) -> None:
        """Write the values that were changed in place since they were read."""
        self.update(self._values.copy())

    def _text(self, key: Key) -> str | None:
        if key not in self._texts:
            self._texts[key] = self._read(json.dumps(key))
        return self._texts[key]

    def _read(self, name: str) -> str | None:
        for row in self._select("WHERE key = ?", name):
            self._check(*row)
            return str(row[1])
        return None

    def _select(self, clause: str, *parameters: object) -> Iterator[tuple[str, str, int]]:
        return self._log.database.execute(f"SELECT key, value, checksum FROM {self._table} {clause}", parameters)

    def _check(self, name: str, text: str, checksum: int) -> None:
        if checksum != _checksum(name, text):
            raise self._log.damage()


def _checksum(name: str, text: str) -> int:
    return zlib.crc32(f"{name}{text}".encode())
