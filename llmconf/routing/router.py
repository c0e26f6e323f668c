"""Passes on what a calibration answers, and hands every other case to a callable or a queue."""

import asyncio
import inspect
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Unpack

from llmconf.core.statements import percent
from llmconf.data.tables import Row
from llmconf.errors import BackendError, InputError
from llmconf.routing.decisions import Decision, Ticket
from llmconf.routing.queue import ReviewQueue
from llmconf.storage.documents import append_line
from llmconf.storage.files import PathLike, check_output
from llmconf.tasks.calibrated import CalibratedTask
from llmconf.tasks.escalation.proposals import PROPOSED
from llmconf.tasks.evaluation import EscalationFigures, Evaluation, SetFigures
from llmconf.tasks.reading import Reading

LOG_FORMAT_VERSION = 1


class Router:
    """`guarantee` says what holds for its automatic answers. Only over an `Escalation` is their error rate bounded.

    escalate       a function that takes a `Decision` and returns an answer or a `Ticket`; or a `ReviewQueue`
    queue          a `ReviewQueue` that gets each escalation before the function does, and its audit share of all rows
    log            a JSON Lines file that gets every decision, with its input
    min_retention  for claims: escalate an answer that keeps a smaller share of them
    max_width      for regression: escalate a wider interval
    """

    def __init__(
        self,
        task: CalibratedTask[Any, Any],
        escalate: Callable[[Decision], Any] | ReviewQueue,
        *,
        queue: ReviewQueue | None = None,
        log: PathLike | None = None,
        min_retention: float | None = None,
        max_width: float | None = None,
    ) -> None:
        if not isinstance(task, CalibratedTask):
            raise InputError("A Router needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
        if getattr(task, "selects", False):
            raise InputError("A Router decides one row at a time. Give it the gate itself, not gate.for_batches().")
        if not (callable(escalate) or (isinstance(escalate, ReviewQueue) and queue is None)):
            raise InputError(f"escalate must be a callable that takes a decision, or a ReviewQueue; got {escalate!r}.")
        for name, limit, owner in (("min_retention", min_retention, "claims"), ("max_width", max_width, "regression")):
            if limit is not None and (task.task != owner or not limit >= 0 or (owner == "claims" and limit > 1)):
                raise InputError(f"{name} is a limit for the task {owner}; got {limit!r} for {task.task}.")
        if log is not None:
            check_output(log, ())
        self._task, self._log, self._min_retention, self._max_width = task, log, min_retention, max_width
        self._handler = None if isinstance(escalate, ReviewQueue) else escalate
        self._queue = escalate if isinstance(escalate, ReviewQueue) else queue

    @property
    def guarantee(self) -> str:
        task, holdout = self._task, self._task.holdout
        if task.task == "escalation":
            return task.guarantee
        told = f"{task.guarantee} Among the automatic answers alone, more than {percent(task.alpha)} can fail."
        if holdout and isinstance(holdout.figures, SetFigures) and holdout.error_among_singletons is not None:
            return f"{told} On the held-out rows, {holdout.error_among_singletons:.1%} of them were wrong."
        return f"{told} `evaluate` measures how many."

    def route(self, *arguments: Any, **fields: Any) -> Decision:
        """Takes what the task's `predict` takes. An error in the handler reaches the caller."""
        return self._handle(self._task.as_row(*arguments, **fields), None)

    async def aroute(self, *arguments: Any, **fields: Any) -> Decision:
        """`route` in a thread. The handler may be a coroutine function."""
        return await self._ahandle(self._task.as_row(*arguments, **fields), None)

    def guard(self, proposed: str, *arguments: Any, **fields: Any) -> Decision:
        """`route`, for an agent that wants to call the tool `proposed`. Call it only if the decision says `proceed`."""
        return self._handle(self._task.as_row(*arguments, **fields) | {PROPOSED: proposed}, proposed)

    async def aguard(self, proposed: str, *arguments: Any, **fields: Any) -> Decision:
        return await self._ahandle(self._task.as_row(*arguments, **fields) | {PROPOSED: proposed}, proposed)

    def evaluate(self, data: Any, **reading: Unpack[Reading]) -> Evaluation:
        """The share of labelled rows that it would answer, and the error among those. No handler is called."""
        measured, outcomes = self._task.evaluate(data, **reading), []
        for outcome in measured.outcomes:
            escalated = outcome.escalated or self._beyond_limit(outcome.size) is not None
            outcomes.append(outcome._replace(escalated=escalated, abstained=escalated, episode=None))
        return Evaluation.of(EscalationFigures, outcomes, measured.alpha, measured.calibration_id, None, ())

    def _handle(self, row: Row, proposed: Any) -> Decision:
        decision, ticket, reply = self._ask(row, proposed)
        if decision.escalate and inspect.iscoroutine(reply):
            reply.close()
            raise InputError("The handler is a coroutine function, so use aroute or aguard.")
        return self._settle(decision, ticket, reply)

    async def _ahandle(self, row: Row, proposed: Any) -> Decision:
        decision, ticket, reply = await asyncio.to_thread(self._ask, row, proposed)
        reply = await reply if inspect.isawaitable(reply) else reply
        return await asyncio.to_thread(self._settle, decision, ticket, reply) if decision.escalate else decision

    def _ask(self, row: Row, proposed: Any) -> tuple[Decision, Ticket | None, Any]:
        """The decision is stored before the handler runs, so that nothing it does can lose it."""
        decision, ticket = self._decide(row, proposed), None
        if self._log is not None or self._queue is not None:
            if row.get("id") is None:  # by which its truth can be found later
                decision = replace(decision, input=row | {"id": uuid.uuid4().hex})
            if self._queue is not None:
                ticket = self._queue.add(decision, self._task.truth_field, self._task.options_for(row))
            if self._log is not None:
                head = {"format_version": LOG_FORMAT_VERSION, "time": datetime.now(UTC).isoformat()}
                append_line(self._log, head | decision.to_dict() | {"input": decision.input})
        return decision, ticket, self._handler(decision) if decision.escalate and self._handler else ticket

    def _settle(self, decision: Decision, ticket: Ticket | None, reply: Any) -> Decision:
        if not decision.escalate:
            return decision
        if isinstance(reply, Ticket) or reply is None:
            return replace(decision, ticket=reply or ticket)
        if self._queue is not None and ticket is not None:
            self._queue.note_handled(ticket, reply)
        return replace(decision, answer=reply)

    def _decide(self, row: Row, proposed: Any) -> Decision:
        if proposed is None and getattr(self._task, "guards", False):
            raise InputError("This gate was calibrated on proposed tool calls, and bounds only those. Use `guard`.")
        try:
            prediction = self._task.predict_row(row)
        except BackendError as error:
            return Decision(
                row, None, True, "backend_error", self._task.options_for(row), None, str(error), None, proposed
            )
        reason, candidates = prediction.reason, prediction.candidates
        if reason is None and (self._min_retention is not None or self._max_width is not None):
            reason = self._beyond_limit(prediction.retention if self._max_width is None else prediction.width)
        if proposed is not None:
            reason = reason or (None if prediction.answer == proposed else "disagrees")
            candidates = candidates if proposed in candidates else [*candidates, proposed]
        answer = None if reason else prediction.answer
        return Decision(row, answer, reason is not None, reason, candidates, prediction, None, None, proposed)

    def _beyond_limit(self, size: float) -> str | None:
        if self._min_retention is not None and size < self._min_retention:
            return "low_retention"
        return "too_wide" if self._max_width is not None and size > self._max_width else None
