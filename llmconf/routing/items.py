"""One entry of a review queue."""

from dataclasses import dataclass

from llmconf.data.tables import Row


@dataclass(frozen=True)
class ReviewItem:
    """An escalation or an audit. `decision` is as a log has it. `truth_field` is what a review gives, and `options`
    what it chooses among.

    `reviewer`, and the time when it was `reviewed`, are None until a person has decided. Before that, `answer` may
    be the handler's. `whole_episode` marks a step that is audited with all the others of its episode.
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
