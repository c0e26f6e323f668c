"""What the review page shows of one row, and what it asks. A card holds nothing that its reviewer may not see."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from llmconf.data.cells import letters
from llmconf.data.conversations import Message
from llmconf.server.fields import ObjectField
from llmconf.tasks.choice.option_order import shuffled, without_own_letters

UNNUMBERED = 0  # the number of a claim that is the only one asked about
_LONGEST_SUMMARY = 200


@dataclass(frozen=True)
class Piece:
    """A stretch of a passage. `claim` is the number of the claim that it states, if it does."""

    text: str
    claim: int | None = None


@dataclass(frozen=True)
class Passage:
    title: str
    pieces: Sequence[Piece]


@dataclass(frozen=True)
class Bubble:
    """One turn of a conversation."""

    role: str
    content: str


@dataclass(frozen=True)
class CardQuestion:
    """One thing to answer, which may be about a `quoted` text. The reply depends on the `kind`:

    choice, text, number   a text
    verdict                {"correct": true or false}, or {"answer": the right one}
    claims                 the numbers of the false `claims`, from 1
    object                 the `field`, as it was edited; or, if it `is_call`, an empty list for no call at all
    """

    kind: Literal["choice", "text", "number", "verdict", "claims", "object"]
    name: str
    prompt: str
    quoted: str = ""
    hint: str = ""
    options: Sequence[str] = ()
    letters: Sequence[str] | None = None
    likely: Sequence[str] = ()
    claims: Sequence[str] = ()
    field: ObjectField | None = None
    is_call: bool = False
    optional: bool = False


@dataclass(frozen=True)
class GivenReview:
    """An answer in words, with who gave it and when."""

    answer: str
    reviewer: str | None
    time: float | None


@dataclass(frozen=True)
class Card:
    """One row in front of a reviewer. Where "I cannot tell" is offered, `if_unanswerable` says what follows."""

    key: str
    title: str
    conversation: Sequence[Bubble]
    passages: Sequence[Passage]
    questions: Sequence[CardQuestion]
    note: str | None = None
    answered: bool = False
    history: Sequence[GivenReview] = ()
    if_unanswerable: str | None = None

    @property
    def summary(self) -> str:
        """The start of what was asked, by which a reviewer knows the row again."""
        texts = [bubble.content for bubble in reversed(self.conversation)]
        texts += ["".join(piece.text for piece in passage.pieces) for passage in self.passages]
        return next(iter(texts), self.title)[:_LONGEST_SUMMARY]


def conversation_of(messages: Sequence[Message], question: str | None) -> list[Bubble]:
    bubbles = [Bubble(message.role, message.content) for message in messages]
    asked = Bubble("user", question or "")
    return [*bubbles, asked] if question and bubbles[-1:] != [asked] else bubbles


def passages_of(cells: Mapping[str, str], claims: Mapping[int, str]) -> list[Passage]:
    """Lay out cells by their columns' names. In the response, each claim that stands there word for word is marked."""
    return [
        Passage(name.replace("_", " "), _marked(cell, claims if name == "response" else {}))
        for name, cell in cells.items()
    ]


def _marked(response: str, claims: Mapping[int, str]) -> list[Piece]:
    pieces = []
    done = 0
    for number, claim in claims.items():
        if claim and (start := response.find(claim, done)) >= 0:
            pieces += [Piece(response[done:start]), Piece(claim, number)]
            done = start + len(claim)
    return [piece for piece in (*pieces, Piece(response[done:])) if piece.text]


def with_own_options(question: CardQuestion) -> CardQuestion:
    """Order a row's own options so that the order says nothing: a pipeline may list its best guess first.

    Options such as "Both A and B" depend on their order. Those keep it, and get their letters.
    """
    options = question.options
    order = shuffled(options, b"", seed=0)
    if order.free:
        free = sorted((options[at] for at in order.free), key=_alphabetical)
        return replace(question, options=[*free, *(options[at] for at in order.pinned)])
    has_letters = without_own_letters(options) != list(options)
    return question if has_letters else replace(question, letters=list(map(letters, range(len(options)))))


def _alphabetical(option: str) -> str:
    """Return a key that puts 9 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), option.casefold())
