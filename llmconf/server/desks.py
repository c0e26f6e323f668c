"""What the review page needs of whatever is being reviewed."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from pydantic import JsonValue

from llmconf.server.cards import Card, GivenReview

RECENT_REVIEWS = 30


@dataclass(frozen=True)
class Standing:
    """How many rows are answered, and how many are still to come."""

    done: int
    left: int


@dataclass(frozen=True)
class RecentReview:
    key: str
    asked: str
    review: GivenReview


class Desk(ABC):
    """Hands out cards to several reviewers at once, and keeps their answers. It is safe across threads.

    A `holder` is one open page. An answer that comes after somebody else's is an `AlreadyReviewedError`.
    """

    serving: ClassVar[bool]  # whether rows keep arriving, and there is a front page

    @abstractmethod
    def take(self, holder: str, skipped: Sequence[str]) -> Card | None:
        """Return the next open card that nobody else holds, past those that this page has skipped."""

    @abstractmethod
    def release(self, key: str) -> None:
        """Offer a card to the others again."""

    @abstractmethod
    def card(self, key: str) -> Card:
        """Return any card, with its history."""

    @abstractmethod
    def decide(self, key: str, cells: Mapping[str, JsonValue] | None, reviewer: str, correcting: bool) -> str:
        """Store the replies to a card's questions, and return them in words. None stands for "I cannot tell"."""

    @abstractmethod
    def undo(self, key: str, reviewer: str, holder: str) -> Card:
        """Take an answer back, and return its card, which the page then holds."""

    @abstractmethod
    def recent(self) -> list[RecentReview]:
        """List the latest answers, the newest first."""

    @abstractmethod
    def standing(self) -> Standing: ...
