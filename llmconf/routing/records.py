"""Putting decisions on record: in the queue, in the log and in memory, in all of them or in none."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, NamedTuple, cast

from llmconf.data.tables import Row
from llmconf.routing.deciding import Decider
from llmconf.routing.decisions import Decision, Ticket
from llmconf.routing.intake import Intake, StoredRequest
from llmconf.routing.queue import ReviewQueue
from llmconf.routing.retries import RecentRequests, RequestKey, Routed, overridden, restored
from llmconf.storage.forks import PerProcess
from llmconf.storage.logs import appending
from llmconf.tasks.predictions import PredictionT
from llmconf.text.json_replies import storable

LOG_FORMAT_VERSION = 2
OUTCOME = "outcome"  # the field of a log's line that holds a truth, and no decision


def line_head() -> Row:
    """Return the fields that every line of a router's log begins with."""
    return {"format_version": LOG_FORMAT_VERSION, "time": datetime.now(UTC).isoformat()}


class NewDecision(NamedTuple, Generic[PredictionT]):
    """A decision that is not yet on record, and the key of its row if that came with an id."""

    key: RequestKey | None
    decision: Decision[PredictionT]


class Records(Generic[PredictionT]):
    """All that a router keeps. It outlives a change of calibration."""

    def __init__(self, queue: ReviewQueue | None, log: Path | None) -> None:
        self.queue = queue
        self.log = log
        self._recent: PerProcess[RecentRequests[PredictionT]] = PerProcess(RecentRequests)

    @property
    def recent(self) -> RecentRequests[PredictionT]:
        return self._recent.get()

    def recall(self, keys: Sequence[RequestKey], typed: Callable[[object], object]) -> dict[str, Routed[PredictionT]]:
        """Return what is on record for those of the keys' ids that were routed before."""
        recent = self.recent
        found = {key.id: routed for key in keys if (routed := recent.get(key))}
        if self.queue is not None and (others := [key.id for key in keys if key.id not in found]):
            with self.queue.intake() as intake:
                found |= {name: self._restored(stored, typed) for name, stored in intake.requests(others).items()}
        return found

    def add(self, new: Sequence[NewDecision[PredictionT]], decider: Decider[PredictionT]) -> list[Routed[PredictionT]]:
        """Put decisions on record with one commit and one write. Where another caller was first with an id, theirs
        comes back, marked as `retried`.

        The log is written before the queue commits. So a kill can leave a line too many, which the monitor takes for
        a retry, and never an acknowledged decision without its line. The commit does not wait for the disk, since
        every other thread would wait with it. The queue's `sync` does that.
        """
        if not new:
            return []
        recent = self.recent
        with recent.lock:
            with ExitStack() as stack:
                append = stack.enter_context(appending(self.log)) if self.log else None
                intake = stack.enter_context(self.queue.intake(durable=False)) if self.queue else None
                keys = [key for key, _ in new if key]
                stored = intake.requests([key.id for key in keys], to_write=True) if intake and keys else {}
                first = {name: self._restored(request, decider.typed) for name, request in stored.items()}
                first |= {key.id: routed for key in keys if (routed := recent.get(key))}
                head = line_head()
                lines: list[Row] = []
                results = []
                for key, decision in new:
                    if key and (routed := first.get(key.id)):
                        results.append(routed.as_retried())
                        continue
                    routed, logged = self._entered(key, decision, decider, intake)
                    lines.append(head | logged | {"input": routed.decision.input})
                    results.append(routed)
                    if key:
                        first[key.id] = routed
                if append and lines:
                    append(lines)
            for key in keys:
                recent.keep(key, first[key.id])
        return results

    def note_handled(self, key: RequestKey | None, routed: Routed[PredictionT]) -> None:
        """Keep a handler's answer or ticket, which `routed` has, so that a retry does not call it again."""
        if self.queue is not None:
            decision = routed.decision
            if routed.item is not None and not decision.pending:
                self.queue.note_handled(Ticket(routed.item), storable(decision.answer))
            if key:
                reply = {"ticket": decision.ticket.id} if decision.ticket else {"answer": storable(decision.answer)}
                with self.queue.intake() as intake:
                    intake.note_reply(key.id, reply)
        if key:
            self.recent.keep(key, routed)

    def _entered(
        self,
        key: RequestKey | None,
        decision: Decision[PredictionT],
        decider: Decider[PredictionT],
        intake: Intake | None,
    ) -> tuple[Routed[PredictionT], Row]:
        """Give a decision its id and ticket, and return it with its `to_dict()`."""
        body = key.body if key else ""
        if intake is None and self.log is None:
            return Routed(decision, body), {}
        row = decider.as_recorded(decision.input)
        if key is None:
            row = row | {"id": _new_id()}  # by which its truth can be found later
        if row is not decision.input:
            decision = replace(decision, input=row)
        logged = decision.to_dict()
        item = None
        if intake is not None:
            item = intake.offer(row, logged, lambda: decider.for_reviewers(row))
            if decision.escalate:
                decision = replace(decision, ticket=Ticket(item))
                logged["ticket"] = item
            if key:
                intake.remember(key.id, StoredRequest(body, item, logged, overridden(decision, logged), None))
        return Routed(decision, body, item), logged

    def _restored(self, stored: StoredRequest, typed: Callable[[object], object]) -> Routed[PredictionT]:
        decision = cast(Decision[PredictionT], restored(stored.decision, stored.overridden, typed))
        if (reply := stored.reply) is not None:
            ticket = Ticket(reply["ticket"]) if "ticket" in reply else None
            decision = replace(decision, answer=reply.get("answer"), ticket=ticket)
        return Routed(decision, stored.body, stored.item, handled=reply is not None)


def _new_id() -> str:
    """Make an id that begins with the time, so that an index of such ids grows at its end."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"
