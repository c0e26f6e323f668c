"""Intervals and sets as a user gets them, and as a state keeps them until their outcome is known."""

from collections.abc import Hashable
from typing import NamedTuple

from llmconf.storage.documents import Document

# A value, or the positions of all right options.
Outcome = float | tuple[int, ...]
_ENDS = ("lower", "upper", "raw_lower", "raw_upper")


class IssuedInterval(NamedTuple):
    """The interval that an online calibration issued for one forecast.

    Attributes:
        id: What `update` finds it by.
        lower: The lower end to publish. If it is above the upper end, the interval is empty.
        upper: The upper end to publish.
        raw_lower: The lower end that the guarantee is for. It differs from `lower` only under `max_width`.
        raw_upper: The upper end that the guarantee is for.
        prediction: The forecast.
        time: Its time, in seconds since 1970.
    """

    id: Hashable
    lower: float
    upper: float
    raw_lower: float
    raw_upper: float
    prediction: float
    time: float | None

    def to_dict(self) -> dict[str, object]:
        """The fields that `llmconf online predict` writes."""
        return {name: value for name, value in self._asdict().items() if name != "time"}


class IssuedSet(NamedTuple):
    """The set of options that an online calibration issued for one question.

    Attributes:
        id: What `update` finds it by.
        set: The texts of the options that are kept, or their positions from 0 where they have none.
        escalate: Whether the set holds more or fewer options than one.
        options: All the options, and `probs` their probabilities.
        time: Its time, in seconds since 1970.
    """

    id: Hashable
    set: list[str | int]
    escalate: bool
    options: list[str | int]
    probs: list[float]
    time: float | None

    def to_dict(self) -> dict[str, object]:
        """The fields that `llmconf online predict` writes."""
        return {"id": self.id, "set": self.set, "escalate": self.escalate}


class PendingInterval(NamedTuple):
    """An issued interval, with what is needed to learn from its outcome.

    `forecast` is the prediction after any isotonic curve. `shift`, `scale` and `features` are the recentring's, and
    `turn` counts what its state has issued.
    """

    id: Hashable
    lower: float
    upper: float
    raw_lower: float
    raw_upper: float
    prediction: float
    time: float | None
    forecast: float
    shift: float
    scale: float
    features: list[float]
    turn: int

    def as_issued(self) -> IssuedInterval:
        return IssuedInterval(
            self.id, self.lower, self.upper, self.raw_lower, self.raw_upper, self.prediction, self.time
        )


class PendingSet(NamedTuple):
    """An issued set, with the `turn` that counts what its state has issued."""

    id: Hashable
    set: list[str | int]
    escalate: bool
    options: list[str | int]
    probs: list[float]
    time: float | None
    turn: int

    def as_issued(self) -> IssuedSet:
        # The lists are copied, so that a caller who changes them does not change what is judged.
        return IssuedSet(self.id, list(self.set), self.escalate, list(self.options), list(self.probs), self.time)

    def covers(self, right: tuple[int, ...]) -> bool:
        """Whether the set holds any of the options at these positions."""
        return any(self.options[position] in self.set for position in right)


Issued = IssuedInterval | IssuedSet
Pending = PendingInterval | PendingSet


def pending_from_dict(stored: Document) -> Pending:
    """Read back the fields of a pending interval or set. An infinite end is stored as text."""
    if "set" in stored:
        return PendingSet(**stored)
    return PendingInterval(**{**stored, **{end: float(stored[end]) for end in _ENDS}})
