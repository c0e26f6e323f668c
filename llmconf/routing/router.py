"""Passes on what a calibration answers, and hands every other case to a function or a queue."""

import asyncio
import inspect
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Generic, NamedTuple, Unpack

from llmconf.core.statements import percent
from llmconf.data.tables import Data, Row
from llmconf.errors import BackendError, InputError
from llmconf.routing.decisions import Decision, Ticket
from llmconf.routing.guards import Guard, Proposed, as_answer, extractor_of
from llmconf.routing.queue import ReviewQueue
from llmconf.routing.verdicts import OBJECT
from llmconf.storage.documents import append_line
from llmconf.storage.files import PathLike, check_output
from llmconf.tasks.adapter import RowT
from llmconf.tasks.calibrated import CalibratedTask, EvaluationT
from llmconf.tasks.claims import CalibratedClaims, ClaimsPrediction
from llmconf.tasks.escalation import BatchSelection, CalibratedEscalation, EscalationPrediction
from llmconf.tasks.evaluation import EscalationEvaluation, SetEvaluation
from llmconf.tasks.extraction import ExtractionPrediction
from llmconf.tasks.predictions import PredictionT, Reason
from llmconf.tasks.reading import Reading
from llmconf.tasks.regression import CalibratedRegression, RegressionPrediction
from llmconf.text.json_replies import storable

LOG_FORMAT_VERSION = 1


class _Asked(NamedTuple, Generic[PredictionT]):
    """A decision that has been stored, its ticket in the queue, and what the handler replied."""

    decision: Decision[PredictionT]
    ticket: Ticket | None
    reply: object


class Router(Generic[PredictionT]):
    """A calibration in service: it passes on automatic answers, and hands every other case over.

    `guarantee` says what holds for its automatic answers. Only over an `Escalation` is their error rate bounded.

    Args:
        task: What `calibrate` or `llmconf.load` returned.
        escalate: A function that takes a `Decision` and returns an answer or a `Ticket`; or a `ReviewQueue`.
        queue: A `ReviewQueue` that gets each escalation before the function does, and its audit share of all rows.
        log: A JSON Lines file that gets every decision, with its input.
        min_retention: For claims, escalate an answer that keeps a smaller share of them.
        max_width: For regression, escalate a wider interval.
    """

    def __init__(
        self,
        task: CalibratedTask[RowT, PredictionT, EvaluationT],
        escalate: Callable[[Decision[PredictionT]], object] | ReviewQueue,
        *,
        queue: ReviewQueue | None = None,
        log: PathLike | None = None,
        min_retention: float | None = None,
        max_width: float | None = None,
    ) -> None:
        _check(task, min_retention, max_width)
        if not (callable(escalate) or (isinstance(escalate, ReviewQueue) and queue is None)):
            raise InputError(f"escalate must be a callable that takes a decision, or a ReviewQueue; got {escalate!r}.")
        if log is not None:
            check_output(log, ())
        self._task = task
        self._log = log
        self._min_retention = min_retention
        self._max_width = max_width
        self._handler = None if isinstance(escalate, ReviewQueue) else escalate
        self._queue = escalate if isinstance(escalate, ReviewQueue) else queue
        self._guard = Guard(task)
        self._truth_field = OBJECT if extractor_of(task) else task.loss.truth_field

    @property
    def guarantee(self) -> str:
        """What holds for the automatic answers."""
        task = self._task
        if isinstance(task, CalibratedEscalation) or task.outdated:
            return task.guarantee
        narrowed = f"{task.guarantee} Among the automatic answers alone, more than {percent(task.alpha)} can fail."
        if isinstance(task.holdout, SetEvaluation) and task.holdout.error_among_singletons is not None:
            return f"{narrowed} On the held-out rows, {task.holdout.error_among_singletons:.1%} of them were wrong."
        return f"{narrowed} `evaluate` measures how many."

    def route(self, *arguments: object, **fields: object) -> Decision[PredictionT]:
        """Answer one input, or hand it over. It takes what `predict` takes, and an error in the handler is raised."""
        return self._handle(self._task.row_of(*arguments, **fields), None)

    async def aroute(self, *arguments: object, **fields: object) -> Decision[PredictionT]:
        """Run `route` in a thread. The handler may be a coroutine function."""
        return await self._ahandle(self._task.row_of(*arguments, **fields), None)

    def guard(self, proposed: object, *row: object, **fields: object) -> Decision[PredictionT]:
        """Route for an agent that wants to make the call `proposed`. Make it only if the decision says `proceed`.

        Args:
            proposed: What the labelled rows had: a tool's name, or a whole call in the form of OpenAI, Anthropic or
                LangChain, or the list of a turn's calls. A handler approves a whole call by returning True or that
                call, and may return a corrected one, which becomes the `answer`.
        """
        return self._handle(*self._guard.row_and_call(proposed, row, fields))

    async def aguard(self, proposed: object, *row: object, **fields: object) -> Decision[PredictionT]:
        """Run `guard` in a thread. The handler may be a coroutine function."""
        return await self._ahandle(*self._guard.row_and_call(proposed, row, fields))

    def evaluate(self, data: Data, **reading: Unpack[Reading]) -> EscalationEvaluation:
        """Measure the share of labelled rows that it would answer, and the error among those. No handler is called."""
        measured = self._task.evaluate(data, **reading)
        outcomes = []
        for outcome in measured.outcomes:
            escalated = outcome.escalated or self._beyond_limit(outcome.size) is not None
            weight = 1.0 if outcome.episode else outcome.weight
            outcomes.append(outcome._replace(escalated=escalated, abstained=escalated, episode=None, weight=weight))
        routed = EscalationEvaluation.measure(outcomes, measured.alpha, measured.calibration_id, None, ())
        return replace(routed, overlap=measured.overlap)

    def _handle(self, row: Row, proposed: Proposed) -> Decision[PredictionT]:
        asked = self._ask(row, proposed)
        if inspect.iscoroutine(asked.reply):
            asked.reply.close()
            raise InputError("The handler is a coroutine function, so use aroute or aguard.")
        return self._settle(*asked)

    async def _ahandle(self, row: Row, proposed: Proposed) -> Decision[PredictionT]:
        decision, ticket, reply = await asyncio.to_thread(self._ask, row, proposed)
        reply = await reply if inspect.isawaitable(reply) else reply
        return await asyncio.to_thread(self._settle, decision, ticket, reply) if decision.escalate else decision

    def _ask(self, row: Row, proposed: Proposed) -> _Asked[PredictionT]:
        """The decision is stored before the handler runs, so that nothing it does can lose it."""
        decision = self._decide(row, proposed)
        ticket = None
        if self._truth_field == OBJECT:
            row = row | {name: storable(row[name]) for name in ("prediction", "samples") if name in row}
            decision = replace(decision, input=row)
        if row.get("id") is None and (self._log is not None or self._queue is not None):
            decision = replace(decision, input=row | {"id": uuid.uuid4().hex})  # by which its truth can be found later
        if self._queue is not None:
            ticket = self._queue.add(decision, self._truth_field, self._task.adapter.options_for(row))
        if self._log is not None:
            head = {"format_version": LOG_FORMAT_VERSION, "time": datetime.now(UTC).isoformat()}
            append_line(self._log, head | decision.to_dict() | {"input": decision.input})
        return _Asked(decision, ticket, self._handler(decision) if decision.escalate and self._handler else ticket)

    def _settle(self, decision: Decision[PredictionT], ticket: Ticket | None, reply: object) -> Decision[PredictionT]:
        if not decision.escalate:
            return decision
        if isinstance(reply, Ticket) or reply is None:
            return replace(decision, ticket=reply or ticket)
        reply = as_answer(reply, decision.proposed)
        if self._queue is not None and ticket is not None:
            self._queue.note_handled(ticket, storable(reply))
        return replace(decision, answer=reply)

    def _decide(self, row: Row, proposed: Proposed) -> Decision[PredictionT]:
        if proposed is None and self._guard.required:
            raise InputError("This gate was calibrated on proposed tool calls, and bounds only those. Use `guard`.")
        try:
            prediction = self._task.predict_row(row)
        except BackendError as error:
            options = self._task.adapter.options_for(row)
            offered = [proposed] if isinstance(proposed, dict | list) else options
            return Decision(row, None, True, "backend_error", offered, None, error=str(error), proposed=proposed)
        reason = prediction.reason
        candidates = prediction.candidates
        if reason is None and isinstance(prediction, ClaimsPrediction):
            reason = self._beyond_limit(prediction.retention)
        elif reason is None and isinstance(prediction, RegressionPrediction):
            reason = self._beyond_limit(prediction.width)
        doubtful = prediction.doubtful if isinstance(prediction, ExtractionPrediction | EscalationPrediction) else ()
        answer = prediction.answer
        if proposed is not None:
            if reason is None and (differences := self._guard.differences(proposed, answer)) is not None:
                reason = "disagrees"
                doubtful = differences
            elif proposed not in candidates[:1]:  # its doubts are then about another call
                doubtful = ()
            answer = proposed
            if isinstance(proposed, dict | list):  # questions and reviews are about the first candidate
                candidates = [proposed, *(other for other in candidates if other != proposed)]
            elif proposed not in candidates:
                candidates = [*candidates, proposed]
        return Decision(
            input=row,
            answer=None if reason else answer,
            escalate=reason is not None,
            reason=reason,
            candidates=candidates,
            prediction=prediction,
            proposed=proposed,
            doubtful=doubtful,
        )

    def _beyond_limit(self, size: float) -> Reason | None:
        if self._min_retention is not None and size < self._min_retention:
            return "low_retention"
        return "too_wide" if self._max_width is not None and size > self._max_width else None


def _check(task: object, min_retention: float | None, max_width: float | None) -> None:
    if not isinstance(task, CalibratedTask):
        raise InputError("A Router needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
    if isinstance(task, BatchSelection):
        raise InputError("A Router decides one row at a time. Give it the gate itself, not gate.for_batches().")
    if min_retention is not None and not (isinstance(task, CalibratedClaims) and 0 <= min_retention <= 1):
        raise InputError(f"min_retention is a limit for the task claims; got {min_retention!r} for {task.task}.")
    if max_width is not None and not (isinstance(task, CalibratedRegression) and max_width >= 0):
        raise InputError(f"max_width is a limit for the task regression; got {max_width!r} for {task.task}.")
