"""The review queue: escalations and audits that wait for a person, in one SQLite file."""

import json
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection

from llmconf.data.recorded import AUDIT, BIASED, SAMPLE_FIELD
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.routing import audits, schema
from llmconf.routing.decisions import Decision, Ticket
from llmconf.routing.errors import AlreadyReviewedError, UnknownIdError
from llmconf.routing.intake import Intake
from llmconf.routing.items import Review, ReviewItem
from llmconf.routing.verdicts import answer_in, labelled_row, read_verdict
from llmconf.storage.databases import Database
from llmconf.storage.documents import to_json
from llmconf.storage.files import PathLike
from llmconf.tasks.episodes import WHOLE_EPISODE
from llmconf.tasks.predictions import Prediction

__all__ = ["ReviewItem", "ReviewQueue"]

_LEASE_SECONDS = 900
_LONGEST_WAIT_SECONDS = 5
_LARGEST_NUMBER = 2**63 - 1
_COLUMNS = "id, added, audit, open, answer, reviewer, reviewed, case_"
_HAS_EPISODES = "SELECT EXISTS (SELECT 1 FROM episodes WHERE audit)"
_REMEDY = "Free some space if the disk is full, or restore the file if it is damaged."


class ReviewQueue:
    """A file of escalations and audits that wait for a person. Give it to a `Router`.

    It is durable, and safe across the threads and processes of one machine.

    Args:
        path: The SQLite file, which is made if it does not exist.
        audit: The share of all rows, answered or not, that go to review at random. Only those are a fair sample. Rows
            with an `episode` and a `step` are drawn by episode: all of its steps, or none.
    """

    _random = random.SystemRandom()  # a seeded one would repeat itself in every forked worker

    def __init__(self, path: PathLike, audit: float = 0.02) -> None:
        if not 0 <= audit <= 1:
            raise InputError(f"audit must be a share from 0 to 1; got {audit!r}.")
        self.audit = audit
        self._database = Database(
            Path(path), "items", schema.FORMAT_1, "review queue", _REMEDY, schema.MIGRATIONS, "write_ahead"
        )
        self.path = self._database.path
        self.counts()  # fails now, not at the first escalation

    def add(
        self, decision: Decision[Prediction], truth_field: str = "answer", options: Sequence[object] = ()
    ) -> Ticket | None:
        """Store an escalation, or an automatic answer that is drawn for audit. It is on disk when this returns."""
        with self.intake() as intake:
            number = intake.offer(
                decision.input, decision.to_dict(), lambda: {"truth_field": truth_field, "options": options}
            )
        return None if number is None else Ticket(number)

    @contextmanager
    def intake(self, durable: bool = True) -> Iterator[Intake]:
        """Open the transaction in which a `Router` adds rows. They are on disk when the block ends.

        If it is not `durable`, it is quicker and outlives a kill, but until `sync` a power cut can undo it.
        """
        with self._database.transaction(durable) as database:
            yield Intake(database, lambda: self._random.random() < self.audit)

    def sync(self) -> None:
        """Wait until all that was added so far would outlive a power cut."""
        self._database.sync()

    def note_handled(self, ticket: Ticket, answer: object) -> None:
        """A handler's answer closes an escalation. It is no label, so an audit stays open."""
        self._items(
            "UPDATE items SET answer = ?, open = audit WHERE id = ? AND open RETURNING {}", to_json(answer), ticket.id
        )

    def get(self, ticket: Ticket | int) -> ReviewItem:
        """Look up one item, to see whether it is still `open` and what its `answer` is."""
        number = ticket.id if isinstance(ticket, Ticket) else ticket
        in_range = not isinstance(number, int) or 0 < number <= _LARGEST_NUMBER
        if not (in_range and (found := self._items("SELECT {} FROM items WHERE id = ?", number))):
            raise UnknownIdError(f"{self.path.name} has no item {number}.")
        return found[0]

    def open_items(self, after: int = 0, limit: int | None = None, only_audits: bool = False) -> list[ReviewItem]:
        """List the items that wait for a review, from the oldest. For the next page, pass the last id as `after`."""
        query = f"SELECT {{}} FROM items WHERE {_waiting(only_audits)} AND id > ? ORDER BY id LIMIT ?"
        return self._items(query, after, -1 if limit is None else limit)

    def reviewed_items(self, reviewer: str | None = None, limit: int = 20) -> list[ReviewItem]:
        """List the items that were reviewed last, by anyone or by one person, from the newest."""
        query = "SELECT {} FROM items WHERE reviewer IS NOT NULL AND reviewer = coalesce(?, reviewer)"
        return self._items(query + " ORDER BY reviewed DESC LIMIT ?", reviewer, limit)

    def take(self, after: int = 0, reviewer: str | None = None, only_audits: bool = False) -> ReviewItem | None:
        """Take the oldest open item that nobody is looking at. Others get it after 15 minutes, or after `release`.

        Args:
            after: Take only an item with a greater id.
            reviewer: Who takes it. A reviewer who holds an item already gets that one again.
            only_audits: Whether to pass over the escalations that are no audits.
        """
        now = time.time()
        waiting = _waiting(only_audits)
        held = f"SELECT min(id) FROM items INDEXED BY taken_items WHERE taken_by = ?1 AND {waiting} AND id > ?2"
        oldest = f"SELECT min(id) FROM items WHERE {waiting} AND id > ?2 AND taken_until < ?3"
        query = f"UPDATE items SET taken_by = ?1, taken_until = ?4 WHERE id = coalesce(({held}), ({oldest}))"
        return next(iter(self._items(query + " RETURNING {}", reviewer, after, now, now + _LEASE_SECONDS)), None)

    def release(self, item: ReviewItem) -> None:
        """Offer an item that `take` gave to the other reviewers again."""
        self._items("UPDATE items SET taken_until = 0, taken_by = NULL WHERE id = ? RETURNING {}", item.id)

    def resolve(self, ticket: Ticket | int, answer: object, reviewer: str = "person") -> ReviewItem:
        """Record the right answer to an item that has no review yet. `correct` changes one that has.

        For a row with a recorded confidence, yes and no judge its prediction, and anything else is the right answer.
        {"answer": ...} and {"correct": ...} say which of the two is meant.
        """
        return self.resolve_many({self.get(ticket).id: answer}, reviewer)[0]

    def resolve_many(self, answers: Mapping[int, object], reviewer: str = "person") -> list[ReviewItem]:
        """Record the first review of several items, by their numbers: of all of them, or of none."""
        verdicts = {number: _stored_verdict(self.get(number), answer) for number, answer in answers.items()}
        with self._database.transaction() as database:
            database.execute("BEGIN IMMEDIATE")
            for number, verdict in verdicts.items():
                (first,) = database.execute("SELECT reviewer FROM items WHERE id = ?", (number,)).fetchone()
                if first is not None:
                    raise AlreadyReviewedError(
                        f"Item {number} has been reviewed already, by {first}. To change that, use "
                        f"`llmconf review QUEUE --correct {number} ANSWER` (queue.correct in Python)."
                    )
                _write_review(database, number, verdict, reviewer)
        return list(map(self.get, verdicts))

    def correct(self, ticket: Ticket | int, answer: object, reviewer: str = "person") -> ReviewItem:
        """Replace an item's review. The earlier one stays in its `history`."""
        item = self._reviewed(ticket)
        return self._replace_review(item, _stored_verdict(item, answer), reviewer)

    def reopen(self, ticket: Ticket | int, reviewer: str = "person") -> ReviewItem:
        """Withdraw an item's review, so that it waits again. The review stays in its `history`."""
        return self._replace_review(self._reviewed(ticket), None, reviewer)

    def history(self, ticket: Ticket | int) -> list[Review]:
        """List an item's reviews, corrections and withdrawals, from the first."""
        item = self.get(ticket)
        with self._database.transaction() as database:
            query = "SELECT time, reviewer, answer FROM reviews WHERE item = ? ORDER BY id"
            found = database.execute(query, (item.id,)).fetchall()
        return [
            Review(when, reviewer, answer_in(json.loads(verdict or "null"), item.truth_field), undone=verdict is None)
            for when, reviewer, verdict in found
        ]

    def counts(self) -> dict[str, int]:
        """Count the open escalations, the open audits and the closed items."""
        query = "SELECT sum(count * (open AND NOT audit)), sum(count * (open AND audit)), sum(count * (NOT open))"
        with self._database.transaction() as database:
            totals = database.execute(query + " FROM tallies").fetchone()
        return dict(zip(("open_escalations", "open_audits", "closed"), totals, strict=True))

    def audited_rows(self, quiet_seconds: float | None = None) -> list[Row]:
        """Return the reviewed audits, which are a fair labelled sample of the traffic, to monitor or calibrate with.

        The list ends before the first audit that is still open, since people leave the hard ones for later, and before
        the first episode that may still be running.

        Args:
            quiet_seconds: How long an episode must have had no step to count as over. By default it is four times the
                longest pause between two steps in this queue, and at most a day.
        """
        if quiet_seconds is not None and not quiet_seconds >= 0:
            raise InputError(f"quiet_seconds must be 0 or more; got {quiet_seconds!r}.")
        return list(map(_as_audit, self._fair_audits(quiet_seconds)))

    def audited_table(self) -> Table:
        """Return `audited_rows`, each with the name of its item for messages."""
        items = self._fair_audits(None)
        places = [f"{self.path.name}, item {item.id}" for item in items]
        return Table(self.path.name, list(map(_as_audit, items)), places, takes_options=False)

    def audit_revision(self) -> float | None:
        """Return a number that changes whenever `audited_rows` does. It is None with episodes, which end unseen."""
        query = """SELECT time FROM reviews CROSS JOIN items ON item = items.id WHERE audit
            ORDER BY reviews.id DESC LIMIT 1"""
        with self._database.transaction() as database:
            (changed,) = database.execute(query).fetchone() or (0.0,)
            return None if database.execute(_HAS_EPISODES).fetchone()[0] else float(changed)

    def reviewed_rows(self) -> list[Row]:
        """Return every reviewed row, as for training. They are no random sample, so calibration refuses them."""
        return [
            _exported(item, BIASED)
            for item in self._items("SELECT {} FROM items WHERE reviewer IS NOT NULL ORDER BY id")
        ]

    def _fair_audits(self, quiet_seconds: float | None) -> list[ReviewItem]:
        # The open audits after the last reviewed one may be very many, and matter only as the steps of episodes.
        last_reviewed = "SELECT max(id) FROM items WHERE audit AND reviewer IS NOT NULL"
        last = f"iif(({_HAS_EPISODES}), {_LARGEST_NUMBER}, ({last_reviewed}))"
        query = f"SELECT {{}} FROM items WHERE audit AND id <= {last} ORDER BY id"
        sample = audits.AuditSample(self._items(query), time.time(), quiet_seconds)
        if 0 < sample.seconds_to_wait <= _LONGEST_WAIT_SECONDS:  # as in a script that routes, reviews and exports
            time.sleep(sample.seconds_to_wait)
            sample = audits.AuditSample(self._items(query), time.time(), quiet_seconds)
        return sample.fair_items()

    def _reviewed(self, ticket: Ticket | int) -> ReviewItem:
        item = self.get(ticket)
        if item.reviewer is None:
            raise InputError(
                f"Item {item.id} has no review to change. Give its first with `llmconf review QUEUE --resolve "
                f"{item.id} ANSWER` (queue.resolve in Python)."
            )
        return item

    def _replace_review(self, item: ReviewItem, verdict: str | None, reviewer: str) -> ReviewItem:
        with self._database.transaction() as database:
            _write_review(database, item.id, verdict, reviewer)
        return self.get(item.id)

    def _items(self, query: str, *parameters: object) -> list[ReviewItem]:
        with self._database.transaction() as database:
            found = database.execute(query.format(_COLUMNS), parameters).fetchall()
        items = []
        for number, added, audit, is_open, stored_answer, reviewer, reviewed, stored_case in found:
            try:
                case = json.loads(stored_case)
                answer = json.loads(stored_answer or "null")
                if reviewer is not None:
                    case["verdict"] = answer
                    answer = answer_in(answer, case["truth_field"])
                item = ReviewItem(
                    number, added, bool(audit), bool(is_open), answer, reviewer, reviewed=reviewed, **case
                )
            except (ValueError, TypeError, KeyError) as error:
                raise InputError(f"Item {number} of {self.path} is damaged ({error}). Restore the file.") from error
            items.append(item)
        return items


def _waiting(only_audits: bool) -> str:
    return "open AND audit" if only_audits else "open"


def _stored_verdict(item: ReviewItem, answer: object) -> str:
    return to_json(read_verdict(answer, item.truth_field, item.options, item.decision))


def _write_review(database: Connection, number: int, verdict: str | None, reviewer: str) -> None:
    """Add to an item's history, and make that its present state. Without a verdict it is open again."""
    if not (isinstance(reviewer, str) and reviewer.strip() and reviewer.isprintable()):
        raise InputError(f"reviewer must be a name; got {reviewer!r}.")
    now = time.time()
    database.execute(
        "INSERT INTO reviews (item, time, reviewer, answer) VALUES (?, ?, ?, ?)", (number, now, reviewer, verdict)
    )
    state = (True, None, None, None) if verdict is None else (False, verdict, reviewer, now)
    database.execute(
        "UPDATE items SET open = ?, answer = ?, reviewer = ?, reviewed = ?, taken_until = 0, taken_by = NULL "
        "WHERE id = ?",
        (*state, number),
    )


def _as_audit(item: ReviewItem) -> Row:
    return _exported(item, AUDIT) | ({WHOLE_EPISODE: True} if item.whole_episode else {})


def _exported(item: ReviewItem, sample: str) -> Row:
    row = labelled_row(item.input, item.verdict, item.truth_field, item.options, item.decision)
    decided = datetime.fromtimestamp(item.added, UTC).isoformat()
    return row | {SAMPLE_FIELD: sample, "decision": item.decision | {"time": decided}}
