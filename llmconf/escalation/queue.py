"""The review queue: escalations and audits that wait for a person, in one SQLite file."""

import json
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from llmconf.data.recorded import AUDIT, BIASED, SAMPLE_FIELD
from llmconf.data.tables import Row
from llmconf.errors import InputError, warn
from llmconf.escalation.decisions import Decision, Ticket
from llmconf.escalation.verdicts import labelled_row, read_verdict
from llmconf.storage.databases import Database
from llmconf.storage.documents import to_json
from llmconf.storage.files import PathLike

FORMAT_VERSION = 1
_LEASE_SECONDS = 900
_SCHEMA = """
CREATE TABLE IF NOT EXISTS items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, added REAL, audit INTEGER, case_ TEXT, open INTEGER DEFAULT 1,
    taken_until REAL DEFAULT 0, answer TEXT, reviewer TEXT, reviewed REAL
);
CREATE INDEX IF NOT EXISTS open_items ON items (id) WHERE open
"""
_COLUMNS = "id, added, audit, open, answer, reviewer, case_"


@dataclass(frozen=True)
class Item:
    """`decision` is as a log has it. `truth_field` is what a review gives, and `options` what it chooses among.

    `reviewer` is None until a person has decided. Before that, `answer` may be the handler's.
    """

    id: int
    added: float
    audit: bool
    open: bool
    answer: Any
    reviewer: str | None
    input: Row
    decision: Row
    truth_field: str
    options: list[Any]


class ReviewQueue:
    """Durable, and safe across threads and processes. Give it to a `Router`.

    `audit` is the share of *all* rows, answered or not, that go to review at random. Only those are a fair sample.
    """

    def __init__(self, path: PathLike, audit: float = 0.02) -> None:
        if not 0 <= audit <= 1:
            raise InputError(f"audit must be a share from 0 to 1; got {audit!r}.")
        self.path, self.audit = Path(path), audit
        remedy = "Free some space if the disk is full, or restore the file if it is damaged."
        self._database = Database(self.path, "items", _SCHEMA, FORMAT_VERSION, "review queue", remedy)
        self._random = random.SystemRandom()  # a seeded one would repeat itself in every forked worker
        self.counts()  # fails now, not at the first escalation

    def add(self, decision: Decision, truth_field: str = "answer", options: Sequence[Any] = ()) -> Ticket | None:
        """Store an escalation, or an automatic answer that is drawn for audit. It is on disk when this returns."""
        audit = self._random.random() < self.audit
        if not (audit or decision.escalate):
            return None
        case = {"input": decision.input, "decision": decision.to_dict(), "truth_field": truth_field, "options": options}
        with self._database.transaction() as database:
            query = "INSERT INTO items (added, audit, case_) VALUES (?, ?, ?)"
            return Ticket(database.execute(query, (time.time(), audit, to_json(case))).lastrowid)

    def note_handled(self, ticket: Ticket, answer: Any) -> None:
        """A handler's answer closes an escalation. It is no label, so an audit stays open."""
        self._items(
            "UPDATE items SET answer = ?, open = audit WHERE id = ? AND open RETURNING {}", to_json(answer), ticket.id
        )

    def get(self, ticket: Ticket | int) -> Item:
        number = ticket.id if isinstance(ticket, Ticket) else ticket
        if not (found := self._items("SELECT {} FROM items WHERE id = ?", number)):
            raise InputError(f"{self.path} has no item {number}.")
        return found[0]

    def open_items(self) -> list[Item]:
        return self._items("SELECT {} FROM items WHERE open ORDER BY id")

    def take(self, after: int = 0) -> Item | None:
        """The oldest open item that nobody is looking at. It is offered again after 15 minutes, or `release`."""
        oldest, now = "SELECT min(id) FROM items WHERE open AND id > ? AND taken_until < ?", time.time()
        query = f"UPDATE items SET taken_until = ? WHERE id = ({oldest}) RETURNING {{}}"
        return next(iter(self._items(query, now + _LEASE_SECONDS, after, now)), None)

    def release(self, item: Item) -> None:
        self._items("UPDATE items SET taken_until = 0 WHERE id = ? RETURNING {}", item.id)

    def resolve(self, ticket: Ticket | int, answer: Any, reviewer: str = "person") -> Item:
        """Record the right answer. An item is reviewed once."""
        item = self.get(ticket)
        verdict = to_json(read_verdict(answer, item.truth_field, item.options, item.decision))
        query = "UPDATE items SET answer = ?, reviewer = ?, reviewed = ?, open = 0 WHERE id = ? AND reviewer IS NULL"
        if not (changed := self._items(query + " RETURNING {}", verdict, reviewer, time.time(), item.id)):
            raise InputError(f"Item {item.id} has been reviewed already, by {self.get(item.id).reviewer}.")
        return changed[0]

    def counts(self) -> dict[str, int]:
        query = "SELECT total(open AND NOT audit), total(open AND audit), total(NOT open) FROM items"
        with self._database.transaction() as database:
            totals = database.execute(query).fetchone()
        return dict(zip(("open_escalations", "open_audits", "closed"), map(int, totals), strict=True))

    def audited_rows(self) -> list[Row]:
        """A fair labelled sample of the traffic, for `monitor` and for calibrating again.

        It ends before the first audit that is still open, since people leave the hard ones for later.
        """
        audits = self._items("SELECT {} FROM items WHERE audit ORDER BY id")
        complete = list(takewhile(lambda item: item.reviewer is not None, audits))
        if behind := sum(item.reviewer is not None for item in audits) - len(complete):
            warn(f"{behind:,} reviewed audits are held back until item {audits[len(complete)].id} is reviewed.")
        return [_exported(item, AUDIT) for item in complete]

    def reviewed_rows(self) -> list[Row]:
        """Everything that was reviewed, as for training. It is marked as biased, and calibration refuses it."""
        return [
            _exported(item, BIASED)
            for item in self._items("SELECT {} FROM items WHERE reviewer IS NOT NULL ORDER BY id")
        ]

    def _items(self, query: str, *parameters: Any) -> list[Item]:
        with self._database.transaction() as database:
            found = database.execute(query.format(_COLUMNS), parameters).fetchall()
        items = []
        for number, added, audit, is_open, answer, reviewer, case in found:
            try:
                items.append(
                    Item(
                        number,
                        added,
                        bool(audit),
                        bool(is_open),
                        json.loads(answer or "null"),
                        reviewer,
                        **json.loads(case),
                    )
                )
            except (ValueError, TypeError) as error:
                raise InputError(f"Item {number} of {self.path} is damaged ({error}). Restore the file.") from error
        return items


def _exported(item: Item, sample: str) -> Row:
    row = labelled_row(item.input, item.answer, item.truth_field, item.options, item.decision)
    return row | {SAMPLE_FIELD: sample, "decision": item.decision}
