"""What a `Router` decides about one input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from pydantic import BaseModel, JsonValue

from llmconf.data.tables import Row
from llmconf.routing.objects import question_about
from llmconf.tasks.predictions import Prediction, Reason
from llmconf.text.json_replies import storable

Predicted = TypeVar("Predicted", bound=Prediction, covariant=True)


class Ticket(NamedTuple):
    """A promise of an answer that will come later, which a handler may return."""

    id: object


@dataclass(frozen=True, slots=True)
class Decision(Generic[Predicted]):
    """What a `Router` does with one input: it answers, or hands the input over.

    `reason` is None for an automatic answer, or else the prediction's, or low_retention, too_wide or disagrees. With
    the reasons backend_error, timeout, empty and too_long there is no `prediction`, and `error` says why. `proposed` is
    what a guard was asked about: a tool's name, or a call as {"name": ..., "arguments": {...}}. `doubtful` has the
    paths of the fields or arguments to ask about, where an object or a call is escalated. `retried` marks the answer to
    a retry, which is otherwise the first decision again.

    A handler gets the decision with `answer` None. What it returns becomes the answer, or the `ticket`.
    """

    input: Row
    answer: object
    escalate: bool
    reason: Reason | None
    candidates: Sequence[object]
    prediction: Predicted | None
    error: str | None = None
    ticket: Ticket | None = None
    proposed: JsonValue = None
    doubtful: Sequence[str] = ()
    calibration_id: str | None = None
    retried: bool = field(default=False, compare=False)

    @property
    def pending(self) -> bool:
        """Whether the answer is still to come, under the `ticket`."""
        return self.ticket is not None

    @property
    def proceed(self) -> bool:
        """Whether the proposed call may be made: it is the automatic answer, or the handler's."""
        return self.proposed is not None and self.answer == self.proposed

    @property
    def question(self) -> str:
        """A clarifying question: about the doubtful fields of an object or a call, or else among the candidates."""
        if not self.candidates:
            return "Could you say more about what you need?"
        if isinstance(self.candidates[0], dict | list | BaseModel):
            return question_about(self.candidates, self.doubtful)
        *others, last = map(str, self.candidates)
        return f"Do you mean {', '.join(others)} or {last}?" if others else f"Do you mean {last}?"

    def to_dict(self) -> Row:
        """The prediction's fields, with those that the router decides."""
        predicted = {} if self.prediction is None else self.prediction.to_dict()
        decided = {
            "id": self.input.get("id"),
            "escalate": self.escalate,
            "reason": self.reason,
            "calibration_id": self.calibration_id,
            "candidates": storable(self.candidates),
            "ticket": None if self.ticket is None else self.ticket.id,
        }
        optional = {"error": self.error, "proposed": self.proposed, "doubtful": self.doubtful or None}
        return predicted | decided | {name: value for name, value in optional.items() if value is not None}
