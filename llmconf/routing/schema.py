"""The tables of a queue's file, and the steps from each of its formats to the next."""

import json
import sqlite3
from contextlib import suppress

from llmconf.routing.intake import Intake, StoredRequest
from llmconf.routing.retries import RequestKey
from llmconf.storage.databases import Migration

FORMAT_1 = """
CREATE TABLE IF NOT EXISTS items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, added REAL, audit INTEGER, case_ TEXT, open INTEGER DEFAULT 1,
    taken_until REAL DEFAULT 0, answer TEXT, reviewer TEXT, reviewed REAL
);
CREATE INDEX IF NOT EXISTS open_items ON items (id) WHERE open
"""
_ADDED_IN_FORMAT_3 = (
    "ALTER TABLE items ADD COLUMN taken_by TEXT",
    "CREATE INDEX taken_items ON items (taken_by) WHERE taken_by IS NOT NULL",
    "CREATE INDEX audits ON items (id) WHERE audit",
    "CREATE INDEX reviewed_items ON items (reviewed) WHERE reviewer IS NOT NULL",
    # Every review, correction and withdrawal. `answer` is NULL for the last kind.
    "CREATE TABLE reviews (id INTEGER PRIMARY KEY, item INTEGER, time REAL, reviewer TEXT, answer TEXT)",
    "CREATE INDEX reviews_of_items ON reviews (item)",
    """INSERT INTO reviews (item, time, reviewer, answer)
        SELECT id, reviewed, reviewer, answer FROM items WHERE reviewer IS NOT NULL ORDER BY reviewed""",
    "CREATE TABLE requests (id TEXT UNIQUE, body TEXT, item INTEGER, decision TEXT, overridden TEXT, reply TEXT)",
    # Counting the items themselves would read the whole file.
    "CREATE TABLE tallies (open INTEGER, audit INTEGER, count INTEGER)",
    """INSERT INTO tallies
        SELECT column1, column2, (SELECT count(*) FROM items WHERE open = column1 AND audit = column2)
        FROM (VALUES (0, 0), (0, 1), (1, 0), (1, 1))""",
    """CREATE TRIGGER item_added AFTER INSERT ON items BEGIN
        UPDATE tallies SET count = count + 1 WHERE open = new.open AND audit = new.audit;
    END""",
    """CREATE TRIGGER item_removed AFTER DELETE ON items BEGIN
        UPDATE tallies SET count = count - 1 WHERE open = old.open AND audit = old.audit;
    END""",
    """CREATE TRIGGER item_changed AFTER UPDATE OF open, audit ON items BEGIN
        UPDATE tallies SET count = count - 1 WHERE open = old.open AND audit = old.audit;
        UPDATE tallies SET count = count + 1 WHERE open = new.open AND audit = new.audit;
    END""",
)


def _to_format_2(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE IF NOT EXISTS episodes (name_hash BLOB PRIMARY KEY, audit INTEGER) WITHOUT ROWID")


def _to_format_3(database: sqlite3.Connection) -> None:
    """A retry of a row that is in the queue gets that row's first ticket."""
    for statement in _ADDED_IN_FORMAT_3:
        database.execute(statement)
    intake = Intake(database, drawn=lambda: False)
    for number, stored, handled in database.execute("SELECT id, case_, iif(reviewer IS NULL, answer, NULL) FROM items"):
        with suppress(ValueError, TypeError, KeyError):  # a damaged item is reported when it is read
            case = json.loads(stored)
            decision = case["decision"] | {"ticket": number if case["decision"]["escalate"] else None}
            reply = None if handled is None else {"answer": json.loads(handled)}
            if key := RequestKey.of(case["input"]):
                intake.remember(key.id, StoredRequest(key.body, number, decision, {}, reply))


MIGRATIONS: tuple[Migration, ...] = (_to_format_2, _to_format_3)
