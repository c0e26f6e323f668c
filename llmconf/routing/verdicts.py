"""What a reviewer says about a queued item, and the labelled row that this makes."""

import re
from collections.abc import Sequence

from llmconf.data.cells import excerpt, number, text, truth_value
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.routing.objects import read_object
from llmconf.tasks.choice.answer_keys import Key, read_keys

OBJECT = "object"  # what a review gives for an extraction. It is exported as `answer`.
PROMPTS = {
    OBJECT: "Is this right? yes, corrections such as total=12.5; tax=null, or the right object as JSON",
    "answer": "The right answer",
    "correct": "Is the model's answer right? yes or no",
    "claims": "The numbers of the false claims, or none",
    "y": "The true value",
}


def read_verdict(reply: object, truth_field: str, options: Sequence[object], decision: Row) -> object:
    """An option may be given as its text or its letter."""
    if truth_field == "correct":
        return truth_value(reply, "The verdict")
    if truth_field == OBJECT:
        return read_object(reply, decision)
    if truth_field == "y":
        return number(reply, "The true value")
    if truth_field == "claims":
        return _false_claims(reply, len(decision.get("claims", ())))
    if not text(reply):
        raise InputError("The answer is empty.")
    texts = list(map(text, options))
    if not options or text(reply) in texts:
        return options[texts.index(text(reply))] if options else text(reply)
    reading = (
        "letter"
        if re.fullmatch(r"[A-Za-z]{1,2}", text(reply)) and text(reply).casefold() not in map(str.casefold, texts)
        else "text"
    )
    try:
        return options[read_keys([Key(text(reply), texts, len(texts), "")], reading)[0]]
    except InputError:
        raise InputError(f"{excerpt(reply)} is none of {excerpt(texts, 200)}, nor the letter of one.") from None


def _false_claims(reply: object, count: int) -> list[int]:
    parts = list(map(text, reply)) if isinstance(reply, list | tuple) else re.findall(r"[^\s,;]+", text(reply).lower())
    if parts == ["none"]:
        return []
    if reply == "" or not all(part.isdecimal() and 1 <= int(part) <= count for part in parts):
        raise InputError(f"Give the false claims as numbers from 1 to {count}, or none; got {excerpt(reply)}.")
    return sorted(set(map(int, parts)))


def labelled_row(given: Row, verdict: object, truth_field: str, options: Sequence[object], decision: Row) -> Row:
    if truth_field == "claims":
        shown = decision.get("claims", ())
        false = verdict if isinstance(verdict, list) else []
        supplied = given.get("claims") or [{"text": claim["text"], "span": claim["span"]} for claim in shown]
        claims = [
            (claim if isinstance(claim, dict) else {"text": claim})
            | {"label": at not in false, "labelled_by": "person"}
            for at, claim in enumerate(supplied, 1)
        ]
        return given | {"response": decision.get("response"), "claims": claims}
    if truth_field == "answer" and options:
        by_position = not given.get("choices") and isinstance(verdict, int)
        return given | {"answer": verdict, "answer_format": "index0" if by_position else "text"}
    return given | {"answer" if truth_field == OBJECT else truth_field: verdict}
