"""What a `Router` decides about one input."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from llmconf.data.tables import Row


class Ticket(NamedTuple):
    """What a handler returns when the answer will come later."""

    id: Any


@dataclass(frozen=True, slots=True)
class Decision:
    """`reason` is None for an automatic answer, or else the prediction's, or backend_error, low_retention, too_wide
    or disagrees. `proposed` is the tool that an agent wanted to call, if a guard was asked.

    A handler gets the decision with `answer` None. What it returns becomes the answer, or the `ticket`.
    """

    input: Row
    answer: Any
    escalate: bool
    reason: str | None
    candidates: list[Any]
    prediction: Any
    error: str | None = None
    ticket: Ticket | None = None
    proposed: Any = None

    @property
    def pending(self) -> bool:
        return self.ticket is not None

    @property
    def proceed(self) -> bool:
        """Whether the proposed tool may be called: it is the automatic answer, or the handler's."""
        return self.proposed is not None and self.answer == self.proposed

    @property
    def question(self) -> str:
        """The candidates as a clarifying question."""
        *others, last = [*map(str, self.candidates)] or [""]
        if not last:
            return "Could you say more about what you need?"
        return f"Do you mean {', '.join(others)} or {last}?" if others else f"Do you mean {last}?"

    def to_dict(self) -> dict[str, Any]:
        """The prediction's fields, with those that the router decides."""
        own = {"id": self.input.get("id"), "escalate": self.escalate, "reason": self.reason}
        more = {"candidates": self.candidates, "error": self.error, "proposed": self.proposed}
        predicted = {} if self.prediction is None else self.prediction.to_dict()
        return predicted | own | {name: value for name, value in more.items() if value is not None}
