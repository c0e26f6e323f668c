"""From a row to a decision: the prediction within its deadline, the router's limits, and a guard's comparison."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from threading import Event
from typing import Generic, Literal, NamedTuple

from llmconf.backends.deadlines import DeadlineError, until
from llmconf.backends.openai.pacing import in_parallel
from llmconf.backends.requests import RequestError, TooLongError
from llmconf.backends.threads import OneThread
from llmconf.core.statements import percent
from llmconf.data.bad_rows import BadRowsError
from llmconf.data.cells import category, is_missing, text
from llmconf.data.tables import Row
from llmconf.errors import BackendError, InputError, LlmconfError, option
from llmconf.routing.audits import episode_of
from llmconf.routing.decisions import Decision
from llmconf.routing.guards import Guard, Proposed, extractor_of
from llmconf.routing.retries import RequestKey
from llmconf.routing.verdicts import OBJECT
from llmconf.storage.forks import PerProcess
from llmconf.tasks.adapter import RowT
from llmconf.tasks.calibrated import CalibratedTask, EvaluationT
from llmconf.tasks.claims import CalibratedClaims, ClaimsPrediction
from llmconf.tasks.escalation import BatchSelection, CalibratedEscalation, EscalationPrediction
from llmconf.tasks.escalation.proposals import PROPOSED
from llmconf.tasks.evaluation import SetEvaluation
from llmconf.tasks.extraction import ExtractionPrediction
from llmconf.tasks.predictions import PredictionT, Reason
from llmconf.tasks.regression import CalibratedRegression, RegressionPrediction
from llmconf.text.json_replies import plain_json, storable

API_DEADLINE_SECONDS = 10.0
_API = "openai:"
_CALLED_ROW_BY_ROW = (_API, "pipeline:")
_MOST_ROWS_AT_ONCE = 64
_MESSAGE_FIELDS = ("question", "messages", "context")


class RouterSettings(NamedTuple):
    """The arguments of a `Router` that its decisions depend on."""

    min_retention: float | None
    max_width: float | None
    deadline: float | Literal["auto"] | None
    choices: Sequence[object]


class Asked(NamedTuple):
    """A row to decide, the call that an agent proposes for it if one does, and its key if it has an id."""

    row: Row
    proposed: Proposed
    key: RequestKey | None


class Decider(Generic[PredictionT]):
    """One calibration with a router's settings. It stores nothing, so a router can swap it for another."""

    def __init__(self, task: CalibratedTask[RowT, PredictionT, EvaluationT], settings: RouterSettings) -> None:
        _check(task, settings)
        self.task = task
        self.settings = settings
        self.guard = Guard(task)
        self._extractor = extractor_of(task)
        self._truth_field = OBJECT if self._extractor else task.loss.truth_field
        models = task.adapter.models
        self.prefers_batches = not any(name.startswith(_CALLED_ROW_BY_ROW) for name in models)
        usual_deadline = API_DEADLINE_SECONDS if any(_API in name for name in models) else None
        self.deadline = usual_deadline if settings.deadline == "auto" else settings.deadline
        self._has_a_local_model = bool(models) and self.prefers_batches
        self._model_thread = PerProcess(OneThread)

    @property
    def guarantee(self) -> str:
        task = self.task
        if task.outdated:
            return task.guarantee
        sentences = [task.guarantee]
        if not isinstance(task, CalibratedEscalation):
            sentences.append(f"Of the automatic answers alone, more than {percent(task.alpha)} can be wrong.")
            if isinstance(task.holdout, SetEvaluation) and task.holdout.error_among_singletons is not None:
                sentences.append(f"On the held-out rows, {task.holdout.error_among_singletons:.1%} of them were wrong.")
            else:
                sentences.append("`evaluate` measures how many.")
        if self.deadline is not None:
            sentences.append(
                f"A row that takes over {self.deadline:g} s is escalated. The promise assumes that such timeouts are "
                "unrelated to whether the answer would have been right."
            )
        return " ".join(sentences)

    def asked(self, arguments: tuple[object, ...], fields: Row, proposed: object = None) -> Asked:
        """Read the arguments of `route`, or of `guard` if there is a `proposed` call."""
        call: Proposed = None
        if proposed is not None:
            row, call = self.guard.row_and_call(proposed, arguments, fields)
        elif self.guard.required:
            raise InputError("This gate was calibrated on proposed tool calls, and bounds only those. Use `guard`.")
        else:
            row = self.task.row_of(*arguments, **fields)
        try:  # found now, it is this row's error; found later, it would be that of its batch, or of the monitor
            episode_of(row)
            category(row.get(self.task.provenance.unit or "id"))
            return Asked(row, call, RequestKey.of(self.as_recorded(row)))
        except InputError as error:
            raise InputError(f"An id, a unit or an episode is a text or a number: {error}") from error
        except (TypeError, RecursionError) as error:
            raise InputError(f"The row cannot be stored as JSON: {error}.") from error

    def asked_in(self, rows: Iterable[object]) -> list[Asked | InputError]:
        """Read the rows of `route_many`. A bad one gives its error."""
        if isinstance(rows, str | Mapping) or len(getattr(rows, "shape", ())) > 1:  # a loop over these gives no rows
            raise InputError(f"The rows to route are a list of texts or of dicts; got a {type(rows).__name__}.")
        return list(map(self._asked_or_error, rows))

    def _asked_or_error(self, row: object) -> Asked | InputError:
        if not isinstance(row, str | Mapping):
            return InputError(f"A row to route is a text or a dict; got {type(row).__name__}.")
        try:
            if isinstance(row, str):
                return self.asked((row,), {})
            return self.asked((), {name: value for name, value in row.items() if name != PROPOSED}, row.get(PROPOSED))
        except InputError as error:
            return error
        except TypeError as error:  # a key that cannot be a keyword, such as 3 or self
            return InputError(f"The row has a field that cannot be used: {error}.")

    def as_recorded(self, row: Row) -> Row:
        """Return a row as the queue and the log keep it."""
        if self._extractor is None:
            return row
        return row | {name: storable(row[name]) for name in ("prediction", "samples") if name in row}

    def typed(self, stored: object) -> object:
        """Return a stored object as an instance of the schema's pydantic model, if there is one."""
        if self._extractor is None or stored is None:
            return stored
        return self._extractor.schema.built(plain_json(stored), plain_json(stored)) or stored

    def for_reviewers(self, row: Row) -> Row:
        """Return what a queue's item needs beside the row and its decision."""
        adapter = self.task.adapter
        options = self._options(row)
        if self._truth_field == "correct":
            options = list(own if isinstance(own := row.get("choices"), list | tuple) else self.settings.choices)
        variables = sorted(set(adapter.variables) - adapter.fields)
        return {"truth_field": self._truth_field, "options": options} | ({"variables": variables} if variables else {})

    def decide(self, requests: Sequence[Asked], waited: float) -> list[Decision[PredictionT] | LlmconfError]:
        """Decide each row, or give the error that it alone caused. The deadline began `waited` seconds ago."""
        ends_at = math.inf if self.deadline is None else time.monotonic() - waited + self.deadline
        results = self._predict([request.row for request in requests], ends_at)
        return [
            self._after_failure(request, result) if isinstance(result, LlmconfError) else self._judged(request, result)
            for request, result in zip(requests, results, strict=True)
        ]

    def beyond_limit(self, size: float) -> Reason | None:
        """Tell why a retention or a width is escalated, if it is."""
        least, most = self.settings.min_retention, self.settings.max_width
        if least is not None and size < least:
            return "low_retention"
        return "too_wide" if most is not None and size > most else None

    def _options(self, row: Row) -> Sequence[object]:
        try:
            return self.task.adapter.options_for(row)
        except BadRowsError:  # it reads the whole row, and an empty message has options too
            return self.task.adapter.options_for(row | {"question": "?"})

    def _predict(self, rows: Sequence[Row], ends_at: float) -> list[PredictionT | LlmconfError]:
        if self.prefers_batches or len(rows) < 2:
            return self._in_time(rows, ends_at)

        def alone(at: int, stop: Event) -> tuple[int, PredictionT | LlmconfError]:
            return at, self._in_time([rows[at]], ends_at)[0]

        # In one batch, a call that hangs would take all the rows past the deadline.
        found = dict(pair for done in in_parallel(alone, range(len(rows)), _MOST_ROWS_AT_ONCE) for pair in done)
        return [found[at] for at in range(len(rows))]

    def _in_time(self, rows: Sequence[Row], ends_at: float) -> list[PredictionT | LlmconfError]:
        thread = self._model_thread.get() if self._has_a_local_model else None
        try:
            return until(ends_at, lambda: self._together(rows), thread) if rows else []
        except DeadlineError as error:
            return [error] * len(rows)

    def _together(self, rows: Sequence[Row]) -> list[PredictionT | LlmconfError]:
        """Predict rows in one batch. A row that spoils it is found by halving."""
        try:
            return [self.task.predict_row(rows[0])] if len(rows) == 1 else list(self.task.predict_rows(rows))
        except InputError as error:
            if len(rows) == 1:
                return [error]
        except LlmconfError as error:
            return [error] * len(rows)
        middle = len(rows) // 2
        return self._together(rows[:middle]) + self._together(rows[middle:])

    def _after_failure(self, request: Asked, error: LlmconfError) -> Decision[PredictionT] | LlmconfError:
        """Escalate what the model or the user's message is to blame for. The caller's own mistakes stay errors."""
        row, proposed, _ = request
        explanation = str(error)
        reason: Reason
        if isinstance(error, DeadlineError):
            reason = "timeout"
            explanation = f"There was no decision within the deadline of {self.deadline:g} s."
        elif isinstance(error, BackendError):
            reason = "backend_error"
        elif isinstance(error.__cause__, RequestError):
            reason = "too_long" if isinstance(error.__cause__, TooLongError) else "backend_error"
            explanation = str(error.__cause__)
        elif isinstance(error, BadRowsError) and _is_empty_message(row, error):
            reason = "empty"
            explanation = "The message is empty."
        else:
            return error
        try:
            offered = [proposed] if isinstance(proposed, dict | list) else self._options(row)
        except InputError as bad_options:
            return bad_options
        return Decision(
            row, None, True, reason, offered, None, explanation, None, proposed, (), self.task.calibration_id
        )

    def _judged(self, request: Asked, prediction: PredictionT) -> Decision[PredictionT]:
        row, proposed, _ = request
        reason = prediction.reason
        candidates = prediction.candidates
        if reason is None and isinstance(prediction, ClaimsPrediction):
            reason = self.beyond_limit(prediction.retention)
        elif reason is None and isinstance(prediction, RegressionPrediction):
            reason = self.beyond_limit(prediction.width)
        doubtful = prediction.doubtful if isinstance(prediction, ExtractionPrediction | EscalationPrediction) else ()
        answer = prediction.answer
        if proposed is not None:
            if reason is None and (differences := self.guard.differences(proposed, answer)) is not None:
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
            calibration_id=prediction.calibration_id,
        )


def _is_empty_message(row: Row, error: BadRowsError) -> bool:
    """Tell whether a row was refused because a message was given, and says nothing."""
    if any(fault.cause == "the question is empty." for fault in error.faults):
        return True
    given = [row[name] for name in _MESSAGE_FIELDS if name in row]
    return bool(given) and all(is_missing(cell) or (isinstance(cell, str) and not text(cell)) for cell in given)


def _check(task: object, settings: RouterSettings) -> None:
    min_retention, max_width, deadline, choices = settings
    if not isinstance(task, CalibratedTask):
        raise InputError("A Router needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
    if isinstance(task, BatchSelection):
        raise InputError("A Router decides one row at a time. Give it the gate itself, not gate.for_batches().")
    if min_retention is not None and not (isinstance(task, CalibratedClaims) and 0 <= min_retention <= 1):
        raise InputError(
            f"{option('min_retention')} is a limit for the task claims; got {min_retention!r} for {task.task}."
        )
    if max_width is not None and not (isinstance(task, CalibratedRegression) and max_width >= 0):
        raise InputError(
            f"{option('max_width')} is a limit for the task regression; got {max_width!r} for {task.task}."
        )
    is_seconds = isinstance(deadline, int | float) and not isinstance(deadline, bool) and 0 < deadline < math.inf
    if not (is_seconds or deadline in ("auto", None)):
        raise InputError(f"deadline must be a number of seconds above 0, or None for no limit; got {deadline!r}.")
    if choices and task.loss.truth_field != "correct":
        raise InputError("choices is for reviewing a gate on recorded confidences. This calibration would not use it.")
