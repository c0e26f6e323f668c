"""The review page's desk for `llmconf label --web`."""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from pydantic import JsonValue

from llmconf.data.conversations import Message
from llmconf.labelling.blanks import Blank, OptionBlank
from llmconf.labelling.sessions import LabelSession
from llmconf.labelling.sheets import OpenRow
from llmconf.labelling.verdicts import ClaimBlank
from llmconf.routing import AlreadyReviewedError, UnknownIdError
from llmconf.server.cards import (
    UNNUMBERED,
    Card,
    CardQuestion,
    GivenReview,
    conversation_of,
    passages_of,
    with_own_options,
)
from llmconf.server.desks import RECENT_REVIEWS, Desk, RecentReview, Standing

_HOLD_SECONDS = 300
_CANNOT_TELL = "cannot tell"
_TURN = re.compile(r"^(system|user|assistant): ", re.MULTILINE)


class _Hold(NamedTuple):
    holder: str
    until: float


class LabelDesk(Desk):
    """The open rows of a labelling. Each answer is in the output file before the page is told that it is saved."""

    serving = False

    def __init__(self, session: LabelSession) -> None:
        self._session = session
        self._open_rows = session.open_rows()
        self._lock = threading.RLock()
        self._shown: dict[str, OpenRow] = {}
        self._holds: dict[str, _Hold] = {}
        self._history: dict[str, list[GivenReview]] = {}
        self._answered: dict[str, GivenReview] = {}  # in the order of their answers

    def take(self, holder: str, skipped: Sequence[str]) -> Card | None:
        with self._lock:
            now = time.monotonic()
            taken = {key for key, hold in self._holds.items() if hold.holder != holder and hold.until > now}
            taken.update(skipped)
            row = next((row for row in self._open_rows if row.key not in taken), None)
            if row is None:
                return None
            self._shown[row.key] = row
            return self._held(row.key, holder)

    def release(self, key: str) -> None:
        with self._lock:
            self._holds.pop(key, None)

    def card(self, key: str) -> Card:
        with self._lock:
            card = _card(self._row(key), self._session)
            return replace(card, answered=key in self._answered, history=list(self._history.get(key, ())))

    def decide(self, key: str, cells: Mapping[str, JsonValue] | None, reviewer: str, correcting: bool) -> str:
        with self._lock:
            self._row(key)
            if key in self._answered and not correcting:
                raise AlreadyReviewedError("That one was labelled meanwhile. You can correct it under History.")
            if cells is not None:
                self._session.decide(key, cells)
            else:
                if key in self._answered:
                    self._session.undo(key)
                self._session.skip(key)
            self._save()
            review = GivenReview(_in_words(cells), None, time.time())
            self._answered.pop(key, None)
            self._answered[key] = review
            self._history.setdefault(key, []).append(review)
            self.release(key)
            return review.answer

    def undo(self, key: str, reviewer: str, holder: str) -> Card:
        with self._lock:
            self._session.undo(self._row(key).key)
            self._answered.pop(key, None)
            self._save()
            return self._held(key, holder)

    def recent(self) -> list[RecentReview]:
        with self._lock:
            latest = islice(reversed(self._answered.items()), RECENT_REVIEWS)
            return [RecentReview(key, self.card(key).summary, review) for key, review in latest]

    def standing(self) -> Standing:
        with self._lock:
            done, total = self._session.progress
            return Standing(done, total - done if self._open_rows else 0)

    def _save(self) -> None:
        self._session.save()
        self._open_rows = self._session.open_rows()

    def _row(self, key: str) -> OpenRow:
        if key not in self._shown:
            raise UnknownIdError("That row is from an earlier run of `llmconf label`. Load the page again.")
        return self._shown[key]

    def _held(self, key: str, holder: str) -> Card:
        self._holds[key] = _Hold(holder, time.monotonic() + _HOLD_SECONDS)
        return self.card(key)


def _card(row: OpenRow, session: LabelSession) -> Card:
    cells = dict(row.shown)
    conversation = conversation_of(_messages(cells.pop("messages", "")), cells.pop("question", None))
    cells.pop("options", None)  # which are the buttons
    claim = cells.pop("claim", "")
    if claim and "response" in cells:
        cells = {"response": cells["response"]} | cells
    questions = [_question(blank, claim) for blank in row.blanks]
    passages = passages_of(cells, {UNNUMBERED: claim})
    consequence = None if claim else session.skipping
    return Card(row.key, f"Label this {session.noun}", conversation, passages, questions, if_unanswerable=consequence)


def _messages(shown: str) -> list[Message]:
    """Read the turns of a conversation as a sheet shows it."""
    _, *parts = _TURN.split(shown)
    return [Message(role, content.rstrip("\n")) for role, content in zip(parts[::2], parts[1::2], strict=True)]


def _question(blank: Blank, claim: str) -> CardQuestion:
    if isinstance(blank, ClaimBlank):
        return CardQuestion("choice", blank.name, "Is this claim true?", claim, options=("true", "false", "unknown"))
    if not blank.options:
        return CardQuestion(
            "number" if blank.takes_numbers else "text", blank.name, blank.prompt, optional=blank.optional
        )
    question = CardQuestion("choice", blank.name, blank.prompt, options=blank.options, optional=blank.optional)
    return with_own_options(question) if isinstance(blank, OptionBlank) and blank.lettered else question


def _in_words(cells: Mapping[str, JsonValue] | None) -> str:
    if cells is None:
        return _CANNOT_TELL
    if len(cells) == 1:
        return str(*cells.values())
    return "; ".join(f"{name}: {cell}" for name, cell in cells.items() if cell)
