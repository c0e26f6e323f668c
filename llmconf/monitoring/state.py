"""What the monitor has read so far, in a SQLite file. It can always be made again from the log and the truths."""

import json
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from sqlite3 import Connection

from pydantic import BaseModel, Field

from llmconf.data.tables import Row
from llmconf.monitoring.feeds import Bookmark, Feed
from llmconf.monitoring.logs import Entry, entry_in
from llmconf.storage.databases import Database, Journal
from llmconf.storage.documents import to_json
from llmconf.tasks.calibrated import AnyCalibrated

# A `place` is a text, or the number of a line in a feed. Ids and units are kept as bytes, which can hold any text.
_SCHEMA = """
CREATE TABLE progress (settings TEXT, document TEXT, drift_pool BLOB);

-- Each logged prediction. `source` is where its line starts in the feed, or else the line itself.
CREATE TABLE entries (
    line INTEGER PRIMARY KEY, id BLOB, kind INTEGER, place, source, audited INTEGER, minute INTEGER,
    unit BLOB, unit_by_truth BLOB
);
CREATE INDEX entries_by_id ON entries (id) WHERE id IS NOT NULL;

-- Each truth in the order of its arrival, and whether its prediction has been found.
CREATE TABLE truths (
    number INTEGER PRIMARY KEY, origin INTEGER, id BLOB, place, row TEXT, labelled INTEGER, matched INTEGER DEFAULT 0
);
CREATE INDEX waiting_truths ON truths (number) WHERE NOT matched;

-- Each prediction that has a truth, in the order in which the alarm sees them, with its loss once that is needed.
CREATE TABLE known (
    position INTEGER PRIMARY KEY, line INTEGER UNIQUE, truth INTEGER, origin INTEGER, promised INTEGER,
    audited INTEGER, minute INTEGER, loss REAL, stratum INTEGER, tightest REAL, loosest REAL
);

-- The rows that count where units or episodes do. `trial` is the position of the first of those that count as one.
CREATE TABLE drawn (position INTEGER PRIMARY KEY, trial INTEGER);

CREATE TABLE traffic (minute INTEGER PRIMARY KEY, rows INTEGER, automatic INTEGER, timed_out INTEGER)
"""
_TABLES = ("entries", "truths", "known", "drawn", "traffic")
_REMEDY = "Free some space if the disk is full. The file only saves time, so it can be removed."


class Kind(IntEnum):
    """What a logged line is to this calibration. The guarantee is about `PROMISED` ones."""

    PROMISED = 0
    ESCALATED = 1
    FAILED = 2
    OF_ANOTHER = 3


class Origin(IntEnum):
    """Where a truth is from. Of two for one prediction, the higher one counts."""

    OWN_LINE = 0
    OUTCOME = 1
    GIVEN = 2


class LineCounts(BaseModel):
    """The counts of this calibration's lines. A retry is in none of them."""

    lines: int = 0
    predictions: int = 0
    promised: int = 0
    automatic: int = 0
    audits: int = 0
    audits_of_episodes: int = 0
    reasons: dict[str, int] = Field(default_factory=dict)


class MonitorProgress(BaseModel):
    """All of the state that is in no table.

    examples  by each short answer, a position in `known` that has it. They show how to read the next such answers.
    """

    log: Bookmark = Field(default_factory=Bookmark)
    truths: Bookmark = Field(default_factory=Bookmark)
    audit_revision: float | None = None
    counts: LineCounts = Field(default_factory=LineCounts)
    other_calibrations: set[str] = Field(default_factory=set)
    drift: dict[str, object] | None = None
    drift_warning: str | None = None
    examples: dict[str, int] = Field(default_factory=dict)


def state_file(path: Path, journal: Journal) -> Database:
    return Database(path, "entries", _SCHEMA, "monitor's state", _REMEDY, journal=journal)


class MonitorState:
    """One transaction on the state. It starts afresh for a replaced log, and for other `settings` or None."""

    def __init__(
        self,
        database: Connection,
        settings: str | None,
        calibrated: AnyCalibrated,
        log: Feed | None,
        truths: Feed | None,
    ) -> None:
        self.database = database
        self.calibrated = calibrated
        self.log = log
        self.truths = truths
        database.execute("PRAGMA cache_size = -32768")  # in KiB
        database.execute("BEGIN IMMEDIATE")
        stored = database.execute("SELECT document FROM progress WHERE settings = ?", (settings,)).fetchone()
        self.progress = MonitorProgress.model_validate(json.loads(stored[0])) if stored else MonitorProgress()
        if not stored or (log and not log.still_begins_with(self.progress.log)):
            self.progress = MonitorProgress()
            for table in ("progress", *_TABLES):
                database.execute(f"DELETE FROM {table}")
            database.execute("INSERT INTO progress VALUES (?, '{}', NULL)", (settings,))

    def save(self) -> None:
        document = to_json(self.progress.model_dump(mode="json"))
        self.database.execute("UPDATE progress SET document = ?1 WHERE document != ?1", (document,))

    def count(self, query: str, *parameters: object) -> int:
        return int(self.database.execute(query, parameters).fetchone()[0] or 0)

    def place_in_log(self, place: int | str) -> str:
        return self.log.place(place) if self.log and isinstance(place, int) else str(place)

    def place_of_truth(self, place: int | str, origin: int) -> str:
        if origin == Origin.GIVEN and self.truths and isinstance(place, int):
            return self.truths.place(place)
        return self.place_in_log(place)

    def entries(self, lines: Sequence[int]) -> list[Entry]:
        """Read logged predictions again."""
        query = "SELECT place, source FROM entries WHERE line = ?"
        found = [self.database.execute(query, (line,)).fetchone() for line in lines]
        offsets = [source for _, source in found if isinstance(source, int)]
        from_feed = iter(self.log.rows_at(offsets) if self.log and offsets else ())
        rows: list[Row] = [next(from_feed) if isinstance(source, int) else json.loads(source) for _, source in found]
        return [
            entry_in(row, self.place_in_log(place), self.calibrated)
            for row, (place, _) in zip(rows, found, strict=True)
        ]

    def with_truths(self, positions: Sequence[int]) -> list[Entry]:
        """Read predictions again with their truths, by their positions in `known`. A place is then the truth's."""
        query = """SELECT line, truths.origin, place, row FROM known LEFT JOIN truths ON number = truth
            WHERE position = ?"""
        found = [self.database.execute(query, (position,)).fetchone() for position in positions]
        return [
            entry if row is None else entry.with_truth(json.loads(row), self.place_of_truth(place, origin))
            for entry, (_, origin, place, row) in zip(self.entries([each[0] for each in found]), found, strict=True)
        ]


def as_key(name: str) -> bytes | None:
    """Return an id or a unit as it is stored."""
    return name.encode(errors="surrogatepass") or None


def from_key(key: bytes) -> str:
    return key.decode(errors="surrogatepass")
