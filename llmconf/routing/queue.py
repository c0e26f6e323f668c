"""The review queue: escalations and audits that wait for a person, in one SQLite file."""

import json
import random
import time
from collections.abc import Sequence
from pathlib import Path

from llmconf.data.recorded import AUDIT, BIASED, SAMPLE_FIELD
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.routing import audits
from llmconf.routing.decisions import Decision, Ticket
from llmconf.routing.items import ReviewItem
from llmconf.routing.verdicts import labelled_row, read_verdict
from llmconf.storage.databases import Database
from llmconf.storage.documents import digest, to_json
from llmconf.storage.files import PathLike
from llmconf.tasks.episodes import WHOLE_EPISODE
from llmconf.tasks.predictions import Prediction

__all__ = ["ReviewItem", "ReviewQueue"]

FORMAT_VERSION = 2
_LEASE_SECONDS = 900
_LONGEST_WAIT_SECONDS = 5
_EPISODES = "CREATE TABLE IF NOT EXISTS episodes (name_hash BLOB PRIMARY KEY, audit INTEGER) WITHOUT ROWID"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, added REAL, audit INTEGER, case_ TEXT, open INTEGER DEFAULT 1,
    taken_until REAL DEFAULT 0, answer TEXT, reviewer TEXT, reviewed REAL
);
CREATE INDEX IF NOT EXISTS open_items ON items (id) WHERE open;
{_EPISODES}
"""
_COLUMNS = "id, added, audit, open, answer, reviewer, reviewed, case_"


class ReviewQueue:
    """A file of escalations and audits that wait for a person. Give it to a `Router`.

    It is durable, and safe across threads and processes.

    `audit` is the share of *all* rows, answered or not, that go to review at random. Only those are a fair sample.
    Rows with an `episode` and a `step` are drawn by episode: all of its steps, or none.
    """

    def __init__(self, path: PathLike, audit: float = 0.02) -> None:
        if not 0 <= audit <= 1:
            raise InputError(f"audit must be a share from 0 to 1; got {audit!r}.")
        self.path, self.audit = Path(path), audit
        remedy = "Free some space if the disk is full, or restore the file if it is damaged."
        self._database = Database(self.path, "items", _SCHEMA, FORMAT_VERSION, "review queue", remedy)
        self._random = random.SystemRandom()  # a seeded one would repeat itself in every forked worker
        self.counts()  # fails now, not at the first escalation

    def add(
        self, decision: Decision[Prediction], truth_field: str = "answer", options: Sequence[object] = ()
    ) -> Ticket | None:
        """Store an escalation, or an automatic answer that is drawn for audit. It is on disk when this returns."""
        episode = audits.episode_of(decision.input)
        audit = self._random.random() < self.audit
        if episode:
            audit = self._first_draw(episode, audit)
        if not (audit or decision.escalate):
            return None
        case: Row = {
            "input": decision.input,
            "decision": decision.to_dict(),
            "truth_field": truth_field,
            "options": options,
        }
        if audit and episode:
            case["whole_episode"] = True
        with self._database.transaction() as database:
            query = "INSERT INTO items (added, audit, case_) VALUES (?, ?, ?)"
            return Ticket(database.execute(query, (time.time(), audit, to_json(case))).lastrowid)

    def note_handled(self, ticket: Ticket, answer: object) -> None:
        """A handler's answer closes an escalation. It is no label, so an audit stays open."""
        self._items(
            "UPDATE items SET answer = ?, open = audit WHERE id = ? AND open RETURNING {}", to_json(answer), ticket.id
        )

    def get(self, ticket: Ticket | int) -> ReviewItem:
        """Look up one item, to see whether it is still `open` and what its `answer` is."""
        number = ticket.id if isinstance(ticket, Ticket) else ticket
        if not (found := self._items("SELECT {} FROM items WHERE id = ?", number)):
            raise InputError(f"{self.path} has no item {number}.")
        return found[0]

    def open_items(self) -> list[ReviewItem]:
        """List the items that wait for a review, from the oldest."""
        return self._items("SELECT {} FROM items WHERE open ORDER BY id")

    def take(self, after: int = 0) -> ReviewItem | None:
        """The oldest open item that nobody is looking at. It is offered again after 15 minutes, or `release`."""
        oldest, now = "SELECT min(id) FROM items WHERE open AND id > ? AND taken_until < ?", time.time()
        query = f"UPDATE items SET taken_until = ? WHERE id = ({oldest}) RETURNING {{}}"
        return next(iter(self._items(query, now + _LEASE_SECONDS, after, now)), None)

    def release(self, item: ReviewItem) -> None:
        """Offer an item that `take` gave to the other reviewers again."""
        self._items("UPDATE items SET taken_until = 0 WHERE id = ? RETURNING {}", item.id)

    def resolve(self, ticket: Ticket | int, answer: object, reviewer: str = "person") -> ReviewItem:
        """Record the right answer. An item is reviewed once."""
        item = self.get(ticket)
        verdict = to_json(read_verdict(answer, item.truth_field, item.options, item.decision))
        query = "UPDATE items SET answer = ?, reviewer = ?, reviewed = ?, open = 0 WHERE id = ? AND reviewer IS NULL"
        if not (changed := self._items(query + " RETURNING {}", verdict, reviewer, time.time(), item.id)):
            raise InputError(f"ReviewItem {item.id} has been reviewed already, by {self.get(item.id).reviewer}.")
        return changed[0]

    def counts(self) -> dict[str, int]:
        """Count the open escalations, the open audits and the closed items."""
        query = "SELECT total(open AND NOT audit), total(open AND audit), total(NOT open) FROM items"
        with self._database.transaction() as database:
            totals = database.execute(query).fetchone()
        return dict(zip(("open_escalations", "open_audits", "closed"), map(int, totals), strict=True))

    def audited_rows(self, quiet_seconds: float | None = None) -> list[Row]:
        """A fair labelled sample of the traffic, for `monitor` and for calibrating again.

        It ends before the first audit that is still open, since people leave the hard ones for later, and before the
        first episode that may still be running. An episode is over once it has had no step for `quiet_seconds`: by
        default, four times the longest pause between two steps in this queue, and at most a day.
        """
        if quiet_seconds is not None and not quiet_seconds >= 0:
            raise InputError(f"quiet_seconds must be 0 or more; got {quiet_seconds!r}.")
        query = "SELECT {} FROM items WHERE audit ORDER BY id"
        sample = audits.AuditSample(self._items(query), time.time(), quiet_seconds)
        if 0 < sample.seconds_to_wait <= _LONGEST_WAIT_SECONDS:  # as in a script that routes, reviews and exports
            time.sleep(sample.seconds_to_wait)
            sample = audits.AuditSample(self._items(query), time.time(), quiet_seconds)
        return [
            _exported(item, AUDIT) | ({WHOLE_EPISODE: True} if item.whole_episode else {})
            for item in sample.fair_items()
        ]

    def reviewed_rows(self) -> list[Row]:
        """Everything that was reviewed, as for training. It is marked as biased, and calibration refuses it."""
        return [
            _exported(item, BIASED)
            for item in self._items("SELECT {} FROM items WHERE reviewer IS NOT NULL ORDER BY id")
        ]

    def _first_draw(self, episode: str, audit: bool) -> bool:
        """Store the draw unless the episode has one, and return the one that counts.

        A stored draw, unlike a hash of the name, also holds where workers have different audit shares.
        """
        name_hash = digest(episode)
        with self._database.transaction() as database:
            if database.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
                database.executescript(f"BEGIN IMMEDIATE; {_EPISODES}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
            database.execute("INSERT OR IGNORE INTO episodes VALUES (?, ?)", (name_hash, audit))
            return bool(database.execute("SELECT audit FROM episodes WHERE name_hash = ?", (name_hash,)).fetchone()[0])

    def _items(self, query: str, *parameters: object) -> list[ReviewItem]:
        with self._database.transaction() as database:
            found = database.execute(query.format(_COLUMNS), parameters).fetchall()
        items = []
        for number, added, audit, is_open, answer, reviewer, reviewed, case in found:
            try:
                items.append(
                    ReviewItem(
                        number,
                        added,
                        bool(audit),
                        bool(is_open),
                        json.loads(answer or "null"),
                        reviewer,
                        reviewed=reviewed,
                        **json.loads(case),
                    )
                )
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"ReviewItem {number} of {self.path} is damaged ({error}). Restore the file."
                ) from error
        return items


def _exported(item: ReviewItem, sample: str) -> Row:
    row = labelled_row(item.input, item.answer, item.truth_field, item.options, item.decision)
    return row | {SAMPLE_FIELD: sample, "decision": item.decision}
