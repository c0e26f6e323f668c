"""What happened to one labelled row."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

from llmconf.data.examples import Example


class Miss(NamedTuple):
    """A row on which the promise failed. `severity` orders the misses of one task: higher is worse."""

    id: object
    asked: str
    given: object
    truth: object
    severity: float

    @classmethod
    def of(cls, row: Example, given: object, truth: object, severity: float = 0.0) -> Self:
        return cls(row.name, row.text, given, truth, severity)


class FieldOutcome(NamedTuple):
    """One field of an extracted object. Its `pattern` is its path without the positions in lists."""

    pattern: str
    right: bool
    vouched: bool


class Outcome(NamedTuple):
    """`size` is a set's members, an interval's width or the share of claims kept.

    `covered` is 1 or 0, or the share that is right where the promise is about a share. A row that `abstained` is
    outside the promise, and so outside the coverage. A field is None where the task or the rule has no such thing.
    `group` and `truth`, the position of the right option, tell its stratum. `available` says whether any set could
    have held the truth, where the promise is about such rows. The `weight`s of a unit's rows add up to 1.
    """

    covered: float
    size: float
    escalated: bool
    failed: bool = False
    miss: Miss | None = None
    top_is_right: bool = False
    draws: int | None = None
    abstained: bool | None = None
    sentences_right: bool | None = None
    false_share: float | None = None
    tier: int | None = None
    cost: float | None = None
    episode: str | None = None
    unit: Hashable = None
    weight: float = 1.0
    group: str | None = None
    truth: int | None = None
    available: bool | None = None
    fields: Sequence[FieldOutcome] = ()
