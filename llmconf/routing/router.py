"""Passes on what a calibration answers, and hands every other case to a function or a queue."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, Literal, NamedTuple, Unpack, overload

from llmconf.backends.event_loops import in_thread
from llmconf.data.tables import Data, Row
from llmconf.errors import InputError, LlmconfError, StorageError
from llmconf.routing.deciding import Asked, Decider, RouterSettings
from llmconf.routing.decisions import Decision, Ticket
from llmconf.routing.errors import IdConflictError
from llmconf.routing.guards import as_answer
from llmconf.routing.queue import ReviewQueue
from llmconf.routing.records import NewDecision, Records
from llmconf.routing.retries import RequestKey, Routed
from llmconf.storage.files import PathLike, check_output
from llmconf.tasks.adapter import RowT
from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask, EvaluationT
from llmconf.tasks.escalation import CalibratedEscalation
from llmconf.tasks.evaluation import EscalationEvaluation
from llmconf.tasks.predictions import PredictionT
from llmconf.tasks.reading import Reading


class _OnRecord(NamedTuple, Generic[PredictionT]):
    """A row's decision before any handler has seen it in this call, and the row's key if it came with an id."""

    key: RequestKey | None
    routed: Routed[PredictionT]


class Router(Generic[PredictionT]):
    """A calibration in service: it passes on automatic answers, and hands every other case over.

    `guarantee` says what holds for its automatic answers. Only over an `Escalation` is their error rate bounded.

    A row that comes again with the same `id` is a retry, and gets the same decision and ticket. The same id with
    another input is an error. A queue remembers every id; without one, the router remembers its last 100,000.

    Args:
        task: What `calibrate` or `llmconf.load` returned.
        escalate: A function that takes a `Decision` and returns an answer or a `Ticket`; or a `ReviewQueue`.
        queue: A `ReviewQueue` that gets each escalation before the function does, and its audit share of all rows.
        log: A JSON Lines file that gets every decision, with its input.
        min_retention: For claims, escalate an answer that keeps a smaller share of them.
        max_width: For regression, escalate a wider interval.
        deadline: The seconds after which a row is escalated with the reason timeout, or None for no limit. By default
            it is 10 for a model behind an API, and there is none for any other.
        choices: For a gate on recorded confidences, the possible answers. Reviewers then pick the right one, and an
            audit does not show them the prediction.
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
        deadline: float | Literal["auto"] | None = "auto",
        choices: Sequence[object] = (),
    ) -> None:
        if isinstance(choices, str):
            raise InputError(f"choices must be a list of the possible answers; got {choices!r}.")
        self._decider = Decider(task, RouterSettings(min_retention, max_width, deadline, list(choices)))
        if not (callable(escalate) or (isinstance(escalate, ReviewQueue) and queue is None)):
            raise InputError(f"escalate must be a callable that takes a decision, or a ReviewQueue; got {escalate!r}.")
        if log is not None:
            check_output(log, ())
        self._handler = None if isinstance(escalate, ReviewQueue) else escalate
        self.queue = escalate if isinstance(escalate, ReviewQueue) else queue
        self.log = None if log is None else Path(log).absolute()  # the program may change its working folder
        self._records: Records[PredictionT] = Records(self.queue, self.log)

    @property
    def calibrated(self) -> AnyCalibrated:
        """The calibration in use."""
        return self._decider.task

    @property
    def guarantee(self) -> str:
        """What holds for the automatic answers."""
        return self._decider.guarantee

    @property
    def deadline(self) -> float | None:
        """The seconds that a decision may take, or None if there is no limit."""
        return self._decider.deadline

    @property
    def prefers_batches(self) -> bool:
        """Whether it pays to gather rows for `route_many`. It does not for an API or a pipeline."""
        return self._decider.prefers_batches

    def take_up(self, task: CalibratedTask[RowT, PredictionT, EvaluationT]) -> None:
        """Decide by another calibration from now on. Rows under way, and retries, get the earlier one's decision."""
        self._decider = Decider(task, self._decider.settings)

    def route(self, *arguments: object, **fields: object) -> Decision[PredictionT]:
        """Answer one input, or hand it over. It takes the arguments of the calibration's `predict`.

        An exception in the handler is raised to the caller.
        """
        return self._handle(self._record_one(arguments, fields))

    async def aroute(self, *arguments: object, **fields: object) -> Decision[PredictionT]:
        """Run `route` in a thread. The handler may be a coroutine function."""
        return await self._ahandle(await in_thread(self._record_one, arguments, fields))

    @overload
    def route_many(
        self,
        rows: Iterable[Row | str],
        *,
        return_errors: Literal[False] = False,
        waited: float = 0.0,
        sync: bool = True,
    ) -> list[Decision[PredictionT]]: ...

    @overload
    def route_many(
        self, rows: Iterable[Row | str], *, return_errors: Literal[True], waited: float = 0.0, sync: bool = True
    ) -> list[Decision[PredictionT] | LlmconfError]: ...

    def route_many(
        self, rows: Iterable[Row | str], *, return_errors: bool = False, waited: float = 0.0, sync: bool = True
    ) -> Sequence[Decision[PredictionT] | LlmconfError]:
        """Route the rows that have come in together, with one batch for the model and one commit for the queue.

        They share one deadline. To predict a whole file, use the calibration's `predict_many`.

        Args:
            rows: Each is a bare text, or a dict of the keywords of `route`. One with `proposed` goes through the guard.
            return_errors: Put a bad row's error in its place, and route the others. Without it, that error is raised.
            waited: The seconds that the rows have waited already, which count towards the deadline.
            sync: Wait until the escalations would outlive a power cut. Without it they outlive a kill, and you call
                the queue's `sync` before you give out their tickets.
        """
        decider = self._decider
        results = self._record(decider.asked_in(rows), decider, waited, strict=not return_errors)
        if sync:
            results = self._synced(results, strict=not return_errors)
        return [result if isinstance(result, LlmconfError) else self._handle(result) for result in results]

    def preview(self, rows: Iterable[Row | str], *, waited: float = 0.0) -> list[Decision[PredictionT] | LlmconfError]:
        """Decide rows as `route_many` would with `return_errors`, but store nothing, call no handler and keep no id."""
        decider = self._decider
        asked = decider.asked_in(rows)
        decided = iter(decider.decide([request for request in asked if isinstance(request, Asked)], waited))
        return [next(decided) if isinstance(request, Asked) else request for request in asked]

    def guard(self, proposed: object, *row: object, **fields: object) -> Decision[PredictionT]:
        """Route for an agent that wants to make the call `proposed`. Make it only if the decision says `proceed`.

        Args:
            proposed: What the labelled rows had: a tool's name, or a whole call in the form of OpenAI, Anthropic or
                LangChain, or the list of a turn's calls. A handler approves a whole call by returning True or that
                call, and may return a corrected one, which becomes the `answer`.
        """
        return self._handle(self._record_one(row, fields, _a_call(proposed)))

    async def aguard(self, proposed: object, *row: object, **fields: object) -> Decision[PredictionT]:
        """Run `guard` in a thread. The handler may be a coroutine function."""
        return await self._ahandle(await in_thread(self._record_one, row, fields, _a_call(proposed)))

    def evaluate(self, data: Data, **reading: Unpack[Reading]) -> EscalationEvaluation:
        """Measure the share of labelled rows that it would answer, and the error among those. No handler is called."""
        decider = self._decider
        measured = decider.task.evaluate(data, **reading)
        counts_every_row = isinstance(decider.task, CalibratedEscalation) and decider.task.bound == "final"
        outcomes = []
        for outcome in measured.outcomes:
            escalated = outcome.escalated or decider.beyond_limit(outcome.size) is not None
            weight = 1.0 if outcome.episode else outcome.weight
            abstained = escalated and not counts_every_row
            outcomes.append(outcome._replace(escalated=escalated, abstained=abstained, episode=None, weight=weight))
        routed = EscalationEvaluation.measure(outcomes, measured.alpha, measured.calibration_id, None, ())
        return replace(routed, overlap=measured.overlap)

    def _record_one(
        self, arguments: tuple[object, ...], fields: Row, proposed: object = None
    ) -> _OnRecord[PredictionT]:
        decider = self._decider
        asked = decider.asked(arguments, fields, proposed)
        (result,) = self._synced(self._record([asked], decider, 0.0, strict=True), strict=True)
        assert not isinstance(result, LlmconfError)
        return result

    def _record(
        self, asked: Sequence[Asked | InputError], decider: Decider[PredictionT], waited: float, strict: bool
    ) -> list[_OnRecord[PredictionT] | LlmconfError]:
        """Decide the rows that are no retries, and store them before a handler runs, so that it cannot lose one.

        If `strict`, an error is raised as soon as it is known.
        """
        results: dict[int, _OnRecord[PredictionT] | LlmconfError] = {}
        requests = {at: request for at, request in enumerate(asked) if isinstance(request, Asked)}
        keys = {at: request.key for at, request in requests.items()}

        def settle(at: int, result: Routed[PredictionT] | LlmconfError) -> None:
            results[at] = result if isinstance(result, LlmconfError) else _for_caller(requests[at], result, decider)
            if strict and isinstance(error := results[at], LlmconfError):
                raise error

        for at, request in enumerate(asked):
            if isinstance(request, InputError):
                settle(at, request)
        try:
            earlier = self._records.recall([key for key in keys.values() if key], decider.typed)
            for at, key in keys.items():
                if key and key.id in earlier:
                    settle(at, earlier[key.id].as_retried())
            waiting = [at for at in requests if at not in results]
            new: dict[int, NewDecision[PredictionT]] = {}
            for at, made in zip(waiting, decider.decide([requests[at] for at in waiting], waited), strict=True):
                if isinstance(made, LlmconfError):
                    settle(at, made)
                else:
                    new[at] = NewDecision(keys[at], made)
            for at, routed in zip(new, self._records.add(list(new.values()), decider), strict=True):
                settle(at, routed)
        except LlmconfError as error:  # the queue or the log has failed, so no new decision may be given out
            if strict:
                raise
            results = dict.fromkeys(requests, error) | results
        return [results[at] for at in range(len(asked))]

    def _synced(
        self, results: list[_OnRecord[PredictionT] | LlmconfError], strict: bool
    ) -> list[_OnRecord[PredictionT] | LlmconfError]:
        """Wait for the disk if any row is escalated. A retry waits too, since it may have overtaken its first call."""
        try:
            if self.queue is not None and any(map(_is_escalated, results)):
                self.queue.sync()
        except StorageError as error:
            if strict:
                raise
            return [error if _is_escalated(result) else result for result in results]
        return results

    def _handle(self, record: _OnRecord[PredictionT]) -> Decision[PredictionT]:
        """Hand an escalation to the handler. A retry waits for a call that is under way, and takes its reply."""
        if self._handler is None or not record.routed.decision.escalate:
            return record.routed.decision
        recent = self._records.recent
        while other_call := recent.claim(record.key):
            other_call.result()
        try:
            if handled := self._handled_before(record):
                return handled
            reply = self._handler(record.routed.decision)
            if inspect.iscoroutine(reply):
                reply.close()
                raise InputError("The handler is a coroutine function, so use aroute or aguard.")
            return self._take_reply(record, reply)
        finally:
            recent.release(record.key)

    async def _ahandle(self, record: _OnRecord[PredictionT]) -> Decision[PredictionT]:
        if self._handler is None or not record.routed.decision.escalate:
            return record.routed.decision
        recent = self._records.recent
        while other_call := recent.claim(record.key):
            await asyncio.wrap_future(other_call)
        try:
            if handled := self._handled_before(record):
                return handled
            reply = await in_thread(self._handler, record.routed.decision)
            return await in_thread(self._take_reply, record, await reply if inspect.isawaitable(reply) else reply)
        finally:
            recent.release(record.key)

    def _handled_before(self, record: _OnRecord[PredictionT]) -> Decision[PredictionT] | None:
        key, routed = record
        if routed.handled:
            return routed.decision
        if key and (latest := self._records.recent.get(key)) and latest.handled:
            return replace(latest.decision, input=routed.decision.input, retried=True)
        return None

    def _take_reply(self, record: _OnRecord[PredictionT], reply: object) -> Decision[PredictionT]:
        key, routed = record
        decision = routed.decision
        if isinstance(reply, Ticket):
            decision = replace(decision, ticket=reply)
        elif reply is not None:
            decision = replace(decision, answer=as_answer(reply, decision.proposed), ticket=None)
        self._records.note_handled(key, routed._replace(decision=decision, handled=True))
        return decision


def _is_escalated(result: _OnRecord[PredictionT] | LlmconfError) -> bool:
    return not isinstance(result, LlmconfError) and result.routed.decision.escalate


def _a_call(proposed: object) -> object:
    if proposed is None:
        raise InputError("A guard takes a tool's name, or a whole call; got None.")
    return proposed


def _for_caller(
    request: Asked, routed: Routed[PredictionT], decider: Decider[PredictionT]
) -> _OnRecord[PredictionT] | IdConflictError:
    """A retry gets the earlier decision only if it has the same input."""
    key = request.key
    if key is None or not routed.decision.retried:
        return _OnRecord(key, routed)
    if key.body != routed.body:
        return IdConflictError(
            f"The id {key.id!r} was routed before, with another input. An id names one request, and is sent again "
            "only to retry it. Give this row an id of its own."
        )
    return _OnRecord(key, routed._replace(decision=replace(routed.decision, input=decider.as_recorded(request.row))))
