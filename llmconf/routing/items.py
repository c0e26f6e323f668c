"""One entry of a review queue, and what its reviewer may see of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmconf.data.cells import column_name
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.labelling.asking import shown_cells
from llmconf.labelling.forms import as_shown
from llmconf.routing.objects import is_about_calls
from llmconf.routing.verdicts import OBJECT, is_right, prediction_in

_INPUTS = ("context", "messages", "question", "response", "response_a", "response_b", "reference")
# The columns that hold a model's choice, or that are shown in another way.
_HIDDEN = (
    "id", "choices", "claims", "probs", "logits", "logprobs", "confidence", "prediction", "proposed", "samples",
    "answer", "correct", "lower", "upper", "fingerprint", "format_version",
)  # fmt: skip


class Review(NamedTuple):
    """One step in an item's history. If it is `undone`, the review before it was withdrawn and there is no `answer`."""

    time: float
    reviewer: str
    answer: object
    undone: bool


@dataclass(frozen=True)
class ReviewItem:
    """An escalation or an audit in a `ReviewQueue`.

    `shown`, `likely`, `judged`, `doubtful` and `claims` are what a reviewer may see. In an audit they hide the model's
    choice wherever the answer can be given without it, since seeing it would sway the label.

    Attributes:
        id: The item's number, which is the id of its `Ticket`.
        audit: Whether the row was drawn at random to be checked.
        open: Whether it still waits for a review.
        answer: The reviewed answer. Before a person has decided, it may be the handler's.
        reviewer: Who decided, and `reviewed` when. Both are None until a person has.
        input: The row that was routed.
        decision: The router's decision, as a log has it.
        truth_field: The column that a review fills in, such as "answer".
        options: What a review chooses among.
        verdict: The review as it is stored.
        whole_episode: Whether it is a step that is audited with all the others of its episode.
        variables: The columns that the model's prompt shows.
    """

    id: int
    added: float
    audit: bool
    open: bool
    answer: object
    reviewer: str | None
    input: Row
    decision: Row
    truth_field: str
    options: list[object]
    reviewed: float | None = None
    whole_episode: bool = False
    verdict: object = None
    variables: Sequence[str] = ()

    @property
    def kind(self) -> str:
        """Why it is in the queue: "audit", or the reason for its escalation."""
        return "audit" if self.audit else str(self.decision["reason"])

    @property
    def right_answer(self) -> object:
        """The answer to pass on. It is `answer`, except that a yes to a recorded prediction gives that prediction,
        and a bare no gives None."""
        if self.truth_field == "correct" and isinstance(self.verdict, bool):
            return prediction_in(self.decision) if self.verdict else None
        return self.answer

    @property
    def correct(self) -> bool | None:
        """Whether the review found a recorded prediction right. It is None before that, and for other kinds of rows."""
        if self.truth_field != "correct" or self.reviewer is None:
            return None
        return self.verdict if isinstance(self.verdict, bool) else is_right(prediction_in(self.decision), self.answer)

    @property
    def shown(self) -> dict[str, str]:
        """The input as texts by column, without scores and predictions. A row that has no more shows its id.

        Any column of the user's own could hold the model's choice, so an audit shows one only if the model saw it, or
        if there is nothing else to go by.
        """
        others = [name for name in self.input if not _is_hidden(name)]
        inputs = [name for known in (*_INPUTS, *self.variables) for name in others if column_name(name) == known]
        columns = list(dict.fromkeys(inputs if self.audit and inputs else [*inputs, *others]))
        try:
            cells = shown_cells(self.input, columns)
        except InputError:  # a gate on recorded confidences has never read them
            cells = {name: as_shown(self.input[name]) for name in columns}
        return cells or shown_cells(self.input, ["id"])

    @property
    def likely(self) -> list[object]:
        """The answers to offer first. There are none in an audit, nor where the model gave no prediction."""
        if self.audit or self.decision.get("error") or self.truth_field not in ("answer", "correct"):
            return []
        return list(self.decision["candidates"])

    @property
    def hides_object(self) -> bool:
        """Whether it is an audit of an object, which is filled in blind. A tool call is shown, and judged."""
        return self.audit and self.truth_field == OBJECT and not is_about_calls(self.decision)

    @property
    def judged(self) -> object:
        """The model's answer, where the review is a verdict on it: an object, or a prediction without options."""
        if self.hides_object:
            return None
        if self.truth_field == OBJECT or (self.truth_field == "correct" and not self.options):
            return prediction_in(self.decision)
        return None

    @property
    def doubtful(self) -> list[str]:
        """The paths of the object's fields to look at first."""
        return [] if self.audit else list(self.decision.get("doubtful", ()))

    @property
    def claims(self) -> list[str]:
        """The texts of the claims. A review names the false ones by their numbers, from 1."""
        return [claim["text"] for claim in self.decision.get("claims", ())]


def _is_hidden(column: str) -> bool:
    name = column_name(column)
    return name in _HIDDEN or name.startswith(("confidence_", "prediction_", "correct_"))
