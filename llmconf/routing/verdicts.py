"""What a reviewer says about a queued item, and the labelled row that this makes."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from llmconf.data.cells import category, excerpt, number, structure, text, truth_value
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.labelling.blanks import OptionBlank
from llmconf.routing.objects import read_object
from llmconf.tasks.escalation.rows import cell_of_tier

MOST_LETTERED = 16  # which is up to P, so that a q that is typed to quit is never an option
OBJECT = "object"  # what a review gives for an extraction. It is exported as `answer`.
PROMPTS = {
    OBJECT: "Is this right? yes, corrections such as total=12.5; tax=null, or the right object as JSON",
    "answer": "The right answer",
    "correct": "Is the prediction right? yes, no, or the right answer",
    "claims": "The numbers of the false claims, or none",
    "y": "The true value",
}


def read_verdict(reply: object, truth_field: str, options: Sequence[object], decision: Row) -> object:
    """Return a reply as it is stored. An option may be given as its text or, in a short list, as its letter."""
    if truth_field == "correct":
        return _about_a_prediction(reply, options, decision)
    if truth_field == OBJECT:
        return read_object(reply, decision)
    if truth_field == "y":
        return number(reply, "The true value")
    if truth_field == "claims":
        return _false_claims(reply, len(decision.get("claims", ())))
    return _answer(reply, options)


def answer_in(verdict: object, truth_field: str) -> object:
    """Return a stored verdict as the reviewer gave it."""
    return verdict["answer"] if truth_field == "correct" and isinstance(verdict, dict) else verdict


def option_blank(options: Sequence[object], prompt: str = "") -> OptionBlank:
    return OptionBlank("answer", prompt, tuple(map(text, options)), lettered=len(options) <= MOST_LETTERED)


def prediction_in(decision: Row) -> object:
    """Return the answer that a gate gave or held back, or None if it had none."""
    return next(iter(decision.get("candidates") or ()), None)


def is_right(prediction: object, answer: object) -> bool:
    """Tell whether a recorded prediction is the reviewer's answer, or one of their several."""
    right = [answer, *answer] if isinstance(answer, list) else [answer]
    return prediction is not None and _spelling(prediction) in map(_spelling, right)


def _spelling(answer: object) -> object:
    nested = structure(answer)
    return nested if isinstance(nested, dict | list) else " ".join(re.split(r"[\s_]+", category(answer).casefold()))


def _answer(reply: object, options: Sequence[object]) -> object:
    if not options:
        if not text(reply):
            raise InputError("The answer is empty.")
        return text(reply)
    blank = option_blank(options)
    chosen = blank.read(reply)
    if isinstance(chosen, list):
        return [options[blank.options.index(each)] for each in chosen]
    return options[blank.options.index(str(chosen))]


def _about_a_prediction(reply: object, options: Sequence[object], decision: Row) -> bool | Row:
    """Return whether the prediction is right, or else the right answer as {"answer": ...}."""
    if isinstance(reply, Mapping) and reply.keys() == {"correct"}:
        return truth_value(reply["correct"], "The verdict")
    if isinstance(reply, Mapping) and reply.keys() == {"answer"}:
        reply = reply["answer"]
    elif _is_a_verdict(reply, options, prediction_in(decision)):
        return truth_value(reply, "The verdict")
    return {"answer": dict(reply) if isinstance(reply, Mapping) else _answer(reply, options)}


def _is_a_verdict(reply: object, options: Sequence[object], prediction: object) -> bool:
    """A word such as yes is a verdict unless it is an option. So is 1 or 0, unless the answers are numbers."""
    if isinstance(reply, bool):
        return True
    if isinstance(reply, Mapping | list) or any(is_right(option, reply) for option in options):
        return False
    if text(reply).isdecimal() and re.fullmatch(r"[-+.\d]+", str(prediction)):
        return False
    with suppress(InputError):
        truth_value(reply, "")
        return True
    return False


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
    if truth_field == "correct" and isinstance(verdict, dict):
        return given | {"answer": verdict["answer"], "correct": _verdicts_on(given, decision, verdict["answer"])}
    if truth_field == "answer" and options:
        by_position = not given.get("choices") and isinstance(options[0], int)
        return given | {"answer": verdict, "answer_format": "index0" if by_position else "text"}
    return given | {"answer" if truth_field == OBJECT else truth_field: verdict}


def _verdicts_on(given: Row, decision: Row, answer: object) -> bool | dict[str, bool]:
    """The right answer judges every tier of a cascade, and not only the one that was asked last."""
    confidences = structure(given.get("confidence"))
    tiers = list(confidences) if isinstance(confidences, Mapping) else []
    if confidences is None:
        tiers = [name.removeprefix("confidence_") for name in given if name.startswith("confidence_")]
    by_tier = {tier: cell_of_tier(given, "prediction", tier)[1] for tier in tiers}
    if by_tier:
        return {tier: is_right(prediction, answer) for tier, prediction in by_tier.items()}
    return is_right(given.get("prediction", prediction_in(decision)), answer)
