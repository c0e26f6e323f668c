"""What a `Router` decides about one input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from llmconf.data.tables import Row
from llmconf.tasks.predictions import Prediction, Reason

Predicted = TypeVar("Predicted", bound=Prediction, covariant=True)


class Ticket(NamedTuple):
    """A promise of an answer that will come later, which a handler may return."""

    id: object


@dataclass(frozen=True, slots=True)
class Decision(Generic[Predicted]):
    """What a `Router` does with one input: it answers, or hands the input over.

    `reason` is None for an automatic answer, or else the prediction's, or backend_error, low_retention, too_wide or
    disagrees. `prediction` is None where the model could not be reached, and `error` then says why. `proposed` is the
    tool that an agent wanted to call, if a guard was asked.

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
    proposed: str | None = None

    @property
    def pending(self) -> bool:
        """Whether the answer is still to come, under the `ticket`."""
        return self.ticket is not None

    @property
    def proceed(self) -> bool:
        """Whether the proposed tool may be called: it is the automatic answer, or the handler's."""
        return self.proposed is not None and self.answer == self.proposed

    @property
    def question(self) -> str:
        """The candidates as a clarifying question."""
        if not self.candidates:
            return "Could you say more about what you need?"
        *others, last = map(str, self.candidates)
        return f"Do you mean {', '.join(others)} or {last}?" if others else f"Do you mean {last}?"

    def to_dict(self) -> Row:
        """The prediction's fields, with those that the router decides."""
        predicted = {} if self.prediction is None else self.prediction.to_dict()
        decided = {"id": self.input.get("id"), "escalate": self.escalate, "reason": self.reason}
        optional = {"candidates": self.candidates, "error": self.error, "proposed": self.proposed}
        return predicted | decided | {name: value for name, value in optional.items() if value is not None}
