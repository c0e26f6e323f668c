"""The review page's desk for a router's queue."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import JsonValue, ValidationError

from llmconf.data.cells import text
from llmconf.data.conversations import Message, message_list, read_turn
from llmconf.errors import InputError
from llmconf.labelling.forms import RIGHT_ANSWER, as_shown
from llmconf.routing import AlreadyReviewedError, Review, ReviewItem, ReviewQueue
from llmconf.routing.guards import extractor_of
from llmconf.routing.objects import object_shown
from llmconf.routing.verdicts import OBJECT
from llmconf.server.cards import Card, CardQuestion, GivenReview, conversation_of, passages_of, with_own_options
from llmconf.server.desks import RECENT_REVIEWS, Desk, RecentReview, Standing
from llmconf.server.fields import ObjectField, filled_in, left_blank
from llmconf.storage.documents import as_stored
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.extraction.calls import holds_calls
from llmconf.tasks.extraction.shapes import ANYTHING, Shape

_REPLY = "answer"
_MOST_LIKELY = 5
_UNSURE = "The model was not sure"
_NO_ANSWER = "The model gave no answer"
_WHY_ESCALATED = {
    "ambiguous": "Several answers fit",
    "low_confidence": _UNSURE,
    "empty_set": _UNSURE,
    "abstained": _UNSURE,
    "too_wide": _UNSURE,
    "low_retention": "Many claims are in doubt",
    "disagrees": "The check disagrees with the agent",
    "no_call": "The agent made no call",
    "too_few_labels": "Rows like this are not automated yet",
    "nothing_certified": "Rows like this are not automated yet",
    "timeout": "The model took too long",
    "empty": "The message is empty",
    "too_long": "The message is too long for the model",
}


class QueueDesk(Desk):
    """A queue's open items, from the oldest. An audit looks the same whether or not its row was escalated."""

    serving = True

    def __init__(self, queue: ReviewQueue, calibrated: Callable[[], AnyCalibrated]) -> None:
        self._queue = queue
        self._calibrated = calibrated

    def take(self, holder: str, skipped: Sequence[str]) -> Card | None:
        item = self._queue.take(after=self._item(skipped[-1]).id if skipped else 0, reviewer=holder)
        return None if item is None else self._card(item)

    def release(self, key: str) -> None:
        self._queue.release(self._item(key))

    def card(self, key: str) -> Card:
        return self._card(self._item(key))

    def decide(self, key: str, cells: Mapping[str, JsonValue] | None, reviewer: str, correcting: bool) -> str:
        item = self._item(key)
        reply = (cells or {}).get(_REPLY)
        if item.truth_field == OBJECT and isinstance(reply, dict):
            reply = _object_in(reply)
        elif item.truth_field == "correct" and item.options:
            reply = {"answer": reply}
        record = self._queue.correct if correcting and item.reviewer else self._queue.resolve
        try:
            return _in_words(record(item.id, reply, reviewer).answer, item)
        except AlreadyReviewedError:
            first = self._item(key)
            raise AlreadyReviewedError(
                f"Item {item.id} was answered already, by {first.reviewer}: {_in_words(first.answer, item)}. "
                "You can correct it under History."
            ) from None

    def undo(self, key: str, reviewer: str, holder: str) -> Card:
        item = self._item(key)
        if item.reviewer not in (None, reviewer):
            raise AlreadyReviewedError(f"{item.reviewer} gave the last answer to item {item.id}. See History.")
        if item.reviewer is not None:
            self._queue.reopen(item.id, reviewer)
        # Under its own name, the page would get the item that it holds already.
        taken = self._queue.take(after=item.id - 1, reviewer=f"{holder}, undoing {key}")
        if taken is not None and taken.id != item.id:  # somebody else was quicker
            self._queue.release(taken)
        return self.card(key)

    def recent(self) -> list[RecentReview]:
        return [
            RecentReview(
                str(item.id),
                self._card(item).summary,
                GivenReview(_in_words(item.answer, item), item.reviewer, item.reviewed),
            )
            for item in self._queue.reviewed_items(limit=RECENT_REVIEWS)
        ]

    def standing(self) -> Standing:
        counts = self._queue.counts()
        return Standing(counts["closed"], counts["open_escalations"] + counts["open_audits"])

    def _item(self, key: str) -> ReviewItem:
        return self._queue.get(int(key) if key.isdecimal() and len(key) < 20 else 0)

    def _card(self, item: ReviewItem) -> Card:
        cells = dict(item.shown)
        if messages := _messages(item):
            cells.pop("messages", None)
        conversation = conversation_of(messages, cells.pop("question", None))
        if response := item.decision.get("response"):  # which the model may have written
            cells.pop("response", None)
            cells = {"response": response} | cells
        return Card(
            str(item.id),
            f"Item {item.id:,}",
            conversation,
            passages_of(cells, _claims_as_written(item)),
            [self._question(item)],
            note="Spot check" if item.audit else _WHY_ESCALATED.get(item.decision["reason"], _NO_ANSWER),
            answered=item.reviewer is not None,
            history=[_given(review, item) for review in self._queue.history(item.id)],
        )

    def _question(self, item: ReviewItem) -> CardQuestion:
        if item.truth_field == "claims":
            claims = [claim or f"Claim {number}" for number, claim in enumerate(item.claims, 1)]
            return CardQuestion("claims", _REPLY, "Are these claims true?", claims=claims)
        if item.truth_field == OBJECT:
            extractor = extractor_of(self._calibrated())
            return _about_an_object(item, extractor.schema.shape if extractor else ANYTHING)
        if item.truth_field == "y":
            return CardQuestion("number", _REPLY, "The true value")
        likely = list(dict.fromkeys(map(text, item.likely)))[:_MOST_LIKELY]
        if options := list(map(text, item.options)):
            question = CardQuestion("choice", _REPLY, RIGHT_ANSWER, options=options)
            if "choices" in item.input or isinstance(item.input.get("probs") or item.input.get("logits"), dict):
                question = with_own_options(question)
            return replace(question, likely=[answer for answer in likely if answer in options])
        if item.truth_field == "correct":
            quoted = "" if item.judged is None else as_shown(item.judged)
            return CardQuestion("verdict", _REPLY, "Was the model's answer right?", quoted)
        return CardQuestion("text", _REPLY, RIGHT_ANSWER, likely=likely)


def _about_an_object(item: ReviewItem, shape: Shape) -> CardQuestion:
    """An audit is filled in blind, as the calibration's labels were. A tool call is shown, and judged."""
    given: JsonValue = as_stored(object_shown(item.decision) if item.reviewer is None else item.answer)
    is_call = holds_calls(given) or "proposed" in item.decision
    if given is None or (item.hides_object and item.reviewer is None):
        field = left_blank(given if given is not None or shape.types else {}, shape)
        return CardQuestion("object", _REPLY, "Fill in the fields", hint="Leave empty what is not stated.", field=field)
    prompt = "Is this the right call?" if is_call else "Are these fields right?"
    field = filled_in(given, shape, item.doubtful)
    return CardQuestion(
        "object", _REPLY, prompt, hint="Correct what is wrong, then save.", field=field, is_call=is_call
    )


def _object_in(reply: Mapping[str, JsonValue]) -> JsonValue:
    try:
        return ObjectField.model_validate(reply).value()
    except (ValidationError, json.JSONDecodeError) as error:
        raise InputError("Those are not the page's fields. Load the page again.") from error


def _claims_as_written(item: ReviewItem) -> dict[int, str]:
    """Return each claim as the response has it, with any Markdown and citation marks."""
    response = item.decision.get("response") or ""
    claims = item.decision.get("claims", ())
    written = (response[slice(*claim["span"])] if claim.get("span") else claim["text"] for claim in claims)
    return dict(enumerate(written, 1))


def _messages(item: ReviewItem) -> list[Message]:
    with suppress(InputError):  # then they are shown as they came
        return [read_turn(turn).as_message() for turn in message_list(item.input.get("messages", []))]
    return []


def _given(review: Review, item: ReviewItem) -> GivenReview:
    return GivenReview("Taken back" if review.undone else _in_words(review.answer, item), review.reviewer, review.time)


def _in_words(answer: object, item: ReviewItem) -> str:
    if item.truth_field == "claims" and isinstance(answer, list):
        return f"false claims: {', '.join(map(str, answer))}" if answer else "all claims are true"
    if item.truth_field == "correct" and isinstance(answer, bool):
        return "the model was right" if answer else "the model was wrong"
    if item.truth_field == OBJECT and answer == []:
        return "no call" if holds_calls(as_stored(item.judged)) else "nothing"
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
