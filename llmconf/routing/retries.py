"""How a retry is recognised, and how it gets the decision that was made the first time."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from typing import Generic, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from llmconf.data.cells import category, is_missing
from llmconf.data.tables import Row
from llmconf.routing.decisions import Decision, Ticket
from llmconf.storage.documents import content_id
from llmconf.tasks.choice import ChoicePrediction
from llmconf.tasks.claims import ClaimsPrediction
from llmconf.tasks.escalation import EscalationPrediction
from llmconf.tasks.extraction import ExtractionPrediction
from llmconf.tasks.predictions import Prediction, PredictionT
from llmconf.tasks.regression import RegressionPrediction
from llmconf.tasks.sampling import SamplingPrediction

RECENT_IDS = 100_000
_PREDICTIONS = (
    EscalationPrediction, ChoicePrediction, SamplingPrediction, ClaimsPrediction, RegressionPrediction,
    ExtractionPrediction,
)  # fmt: skip


class RequestKey(NamedTuple):
    """The id that a caller gave a row, and a hash of the rest of the row."""

    id: str
    body: str

    @classmethod
    def of(cls, row: Row) -> Self | None:
        """Return a row's key, or None if it has no id, so that no retry of it can be recognised."""
        if is_missing(row.get("id")):
            return None
        return cls(category(row["id"]), content_id({name: value for name, value in row.items() if name != "id"}))


class Routed(NamedTuple, Generic[PredictionT]):
    """A decision that is on record, the hash of its input, and the number of its item if the queue has one.

    `handled` says whether a handler has replied. Its answer or ticket is then in the decision.
    """

    decision: Decision[PredictionT]
    body: str
    item: int | None = None
    handled: bool = False

    def as_retried(self) -> Self:
        return self._replace(decision=replace(self.decision, retried=True))


class RecentRequests(Generic[PredictionT]):
    """What one process remembers of its latest ids, and which of them a handler is busy with."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._routed: OrderedDict[str, Routed[PredictionT]] = OrderedDict()
        self._with_a_handler: dict[str, Future[None]] = {}

    def get(self, key: RequestKey) -> Routed[PredictionT] | None:
        return self._routed.get(key.id)

    def keep(self, key: RequestKey, routed: Routed[PredictionT]) -> None:
        without_input = replace(routed.decision, input={})  # it can be large, and a retry brings it again
        with self.lock:
            self._routed[key.id] = routed._replace(decision=without_input)
            if len(self._routed) > RECENT_IDS:
                self._routed.popitem(last=False)

    def claim(self, key: RequestKey | None) -> Future[None] | None:
        """Take the right to call the handler for an id. If another call has it, return what ends with that call."""
        if key is None:
            return None
        own: Future[None] = Future()
        own.set_running_or_notify_cancel()  # so that a waiter who gives up cannot cancel it for the others
        holder = self._with_a_handler.setdefault(key.id, own)
        return None if holder is own else holder

    def release(self, key: RequestKey | None) -> None:
        if key is not None:
            self._with_a_handler.pop(key.id).set_result(None)


def overridden(decision: Decision[Prediction], logged: Row) -> Row:
    """Return the fields of a decision's prediction that its `to_dict()`, which is `logged`, has other values for."""
    predicted = {} if decision.prediction is None else decision.prediction.to_dict()
    return {name: value for name, value in predicted.items() if value is not logged[name] and value != logged[name]}


def restored(logged: Row, own_fields: Row, typed: Callable[[object], object]) -> Decision[Prediction]:
    """Make a decision again from its stored form, without its input. `typed` gives an object its pydantic model."""
    fields = logged | own_fields
    fields |= {name: typed(fields[name]) for name in ("answer", "value") if name in fields}
    if "candidates" in fields:
        fields["candidates"] = list(map(typed, fields["candidates"]))
    prediction = _prediction_in(fields)
    proposed = logged.get("proposed")
    answer = fields.get("answer") if prediction is None else prediction.answer
    if proposed is not None:
        answer = proposed
    candidates = logged["candidates"]
    return Decision(
        input={},
        answer=None if logged["escalate"] else answer,
        escalate=logged["escalate"],
        reason=logged["reason"],
        candidates=list(map(typed, candidates)) if proposed is None else candidates,
        prediction=prediction,
        error=logged.get("error"),
        ticket=None if logged.get("ticket") is None else Ticket(logged["ticket"]),
        proposed=proposed,
        doubtful=logged.get("doubtful", ()),
        calibration_id=logged.get("calibration_id"),
    )


def _prediction_in(fields: Row) -> Prediction | None:
    """Each task's prediction needs a field that no other has, so at most one kind fits."""
    for kind in _PREDICTIONS:
        try:
            return _reader(kind).validate_python(fields)
        except ValidationError:
            continue
    return None


@cache
def _reader(kind: type[Prediction]) -> TypeAdapter[Prediction]:
    return TypeAdapter(kind)
