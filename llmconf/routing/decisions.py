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
    """A promise of an answer that will come later. A `ReviewQueue` gives one, and a router's handler may return one.

    Args:
        id: What the answer can be looked up by, such as the number of an item in a queue.
    """

    id: object


@dataclass(frozen=True, slots=True)
class Decision(Generic[Predicted]):
    """What a `Router` does with one input: it answers, or hands the input over.

    A handler gets the decision with `answer` None. What it returns becomes the answer, or the `ticket`.

    Attributes:
        input: The row that was routed.
        answer: The automatic answer, or the handler's.
        escalate: Whether the input was handed over.
        reason: Why it was, as one of the words of `Reason`, or None for an automatic answer.
        candidates: The answers to offer to whoever takes over.
        prediction: The calibration's own prediction. There is none with the reasons "backend_error", "timeout", "empty"
            and "too_long".
        error: Why there is no prediction, if so.
        ticket: The `Ticket` under which the answer will come, if it is still to come.
        proposed: What a guard was asked about: a tool's name, or a call as {"name": ..., "arguments": {...}}.
        doubtful: For an escalated object or call, the paths of the fields or arguments to ask about.
        retried: Whether this answers a retry. Apart from that, it is the first decision again.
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
