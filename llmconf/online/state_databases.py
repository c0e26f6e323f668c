"""An online state in SQLite, with a row for each series and each forecast, so that a call reads only its own."""

import secrets
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from llmconf.errors import LlmconfError
from llmconf.online.issued import Pending, pending_from_dict
from llmconf.online.ledgers import ForecastKey, Ledger
from llmconf.online.state import OnlineState
from llmconf.online.streams import Stream
from llmconf.online.tables import Change, ChangeLog, StoredMapping, table_schema
from llmconf.storage.databases import Database, is_database
from llmconf.storage.documents import Document, as_stored
from llmconf.storage.files import replacing_bytes

FORMAT_VERSION = 3
_TABLES = ("online_head", "streams", "pending", "judged")
_SCHEMA = ";".join(map(table_schema, _TABLES))
_REMEDY = "Nothing was changed. Free some space if the disk is full, and check that its folder can be written to."


class StoredState:
    """The state in an open transaction. `state` reads rows as it needs them, and `save` writes what has changed.

    The head is the one row with all that belongs to no series. Its `revision` is new after every change, and so tells
    whether a copy of the file is up to date. `head` is given only for a new file, which has none yet.
    """

    def __init__(self, log: ChangeLog, head: Document | None = None) -> None:
        self.log = log
        self._heads = StoredMapping[str, Document](log, "online_head", 0, dict, dict)
        head = head or self._heads.get("head")
        if head is None:
            raise log.damage()
        self._head = head
        sizes = head["sizes"]
        self.state = state = OnlineState.without_series(head)
        self._streams = StoredMapping[str, Stream](
            log, "streams", sizes["streams"], Stream.to_dict, partial(Stream.from_dict, state.settings)
        )
        state.streams = self._streams
        state.ledger = Ledger(
            StoredMapping[ForecastKey, Pending](log, "pending", sizes["pending"], _fields, pending_from_dict),
            StoredMapping[str, str](log, "judged", sizes["judged"], str, str),
            head["serial"],
            head["expired"],
        )

    @property
    def revision(self) -> str:
        return str(self._head["revision"])

    def check(self) -> None:
        """Read the whole file, and refuse it if any part is damaged."""
        if self.log.database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
            raise self.log.damage()
        for table in (self.state.streams, self.state.ledger.pending, self.state.ledger.judged):
            list(table)  # which checks each row

    def save(self) -> None:
        """Write the series that have changed, and the head if anything has."""
        self._streams.save_changed_values()
        state = self.state
        ledger = state.ledger
        sizes = {"streams": len(state.streams), "pending": len(ledger.pending), "judged": len(ledger.judged)}
        head = {**self._head, **as_stored(state.head()), "sizes": sizes}
        if sizes["streams"] != self._head["sizes"]["streams"]:
            head["names"] = self._check_names()
        if self.log.changes or head != self._head or "head" not in self._heads:
            self._head = self._heads["head"] = head | {"revision": secrets.token_hex(8)}

    def _check_names(self) -> int:
        """Return a checksum of the series' names. A damaged index could hide a series, which would start anew."""
        known = self._head["sizes"]["streams"]
        earlier = total = 0
        for position, name in self.log.database.execute("SELECT position, key FROM streams ORDER BY key"):
            checksum = zlib.crc32(str(name).encode())
            total += checksum
            earlier += checksum if position <= known else 0
        if earlier != self._head["names"]:
            raise self.log.damage()
        return total


class StateDatabase:
    """One SQLite file of a state. Its writers take turns under a lock of their own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = Database(
            path, _TABLES[0], _SCHEMA, "online state", _REMEDY, first_version=FORMAT_VERSION, if_damaged=""
        )

    @contextmanager
    def opened(self) -> Iterator[StoredState]:
        """Yield the state in a transaction, which is committed if the block ends well."""
        with self._transaction() as database:
            database.execute("BEGIN")
            yield StoredState(ChangeLog(database, self.path))

    @contextmanager
    def checked_copy(self) -> Iterator[StoredState]:
        """Yield the state from a copy in memory, which holds up no writer, once every row has been checked."""
        with self._transaction() as database, closing(sqlite3.connect(":memory:")) as copy:
            database.backup(copy)
            stored = StoredState(ChangeLog(copy, self.path))
            stored.check()
            yield stored

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database.transaction() as database:
                yield database
        finally:
            self._database.disconnect()  # or it would keep damaged pages in memory after the backup is copied back

    def follow(self, revision: str, changes: Sequence[Change]) -> bool:
        """Make the changes that the original made since this revision. Return False if this is no copy of that."""
        if not is_database(self.path):
            return False
        try:
            with self.opened() as copy:
                if copy.revision != revision:
                    return False
                for change in changes:
                    copy.log.database.execute(*change)
        except LlmconfError:
            return False
        return True

    def replace_with(self, content: bytes) -> None:
        """Replace the whole file, atomically."""
        self._database.release()
        with replacing_bytes(self.path) as file:
            file.write(content)


def as_database(state: OnlineState) -> bytes:
    """The content of a SQLite file that holds all of this state."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(f"{_SCHEMA}; PRAGMA user_version = {FORMAT_VERSION}")
        empty = {"revision": "", "names": 0, "sizes": dict.fromkeys(_TABLES[1:], 0)}
        stored = StoredState(ChangeLog(database, "The state"), as_stored(state.head()) | empty)
        stored.state.streams.update(state.streams)
        stored.state.ledger.pending.update(state.ledger.pending)
        stored.state.ledger.judged.update(state.ledger.judged)
        stored.save()
        database.commit()
        return database.serialize()


def _fields(pending: Pending) -> dict[str, object]:
    return pending._asdict()
