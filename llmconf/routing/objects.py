"""Objects and tool calls in front of a person: the question to ask, and the reading of the reply."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial

from pydantic import JsonValue

from llmconf.data.cells import excerpt, text
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.tasks.choice.label_lists import NO_TOOL
from llmconf.tasks.extraction.calls import calls_in, holds_calls
from llmconf.tasks.extraction.paths import COMPLETE, replaced, steps_in, value_at
from llmconf.text.json_replies import plain_json, written_json

_CONFIRMATIONS = ("yes", "y", "ok", "right")
_JSON_OPENINGS = ("{", "[", "`")
_MOST_FIELDS_ASKED = 3
_EMPTY_OF_TYPE: dict[type, JsonValue] = {str: "", int: 0, float: 0.0, bool: False}
_NEXT_CORRECTION = re.compile(r";\s*(?=[^;=\s]+\s*=)")
_shown = partial(json.dumps, ensure_ascii=False)


def question_about(candidates: Sequence[object], doubtful: Sequence[str]) -> str:
    """Ask about the doubtful fields of the first candidate, in such a way that a yes confirms it.

    >>> question_about([{"name": "refund", "arguments": {"order": 7}}], ["arguments.order"])
    'For refund, should order be 7?'
    """
    value = plain_json(candidates[0])
    if not doubtful:
        return f"Is this right: {_shown(value)}?"
    questions = dict.fromkeys(_about_field(value, path) for path in doubtful)
    return " ".join(list(questions)[:_MOST_FIELDS_ASKED])


def _about_field(value: JsonValue, path: str) -> str:
    steps = steps_in(value, path)
    opening = "Should"
    if holds_calls(value) and path == COMPLETE:
        calls = value if isinstance(value, list) else [value]
        return f"Should {' and '.join(map(_being_called, calls))}, and nothing more?"
    if holds_calls(value):
        call = value[int(steps.pop(0))] if isinstance(value, list) else value
        if len(steps) < 2:
            return f"Should {_being_called(call)}?"
        opening = f"For {value_at(call, ['name'])}, should"
        value = value_at(call, [steps.pop(0)])
    if path == COMPLETE:
        return f"Is this complete: {_shown(value)}?"
    field = ".".join(map(str, steps))
    found = value_at(value, steps)
    return f"{opening} {field} be left out?" if found is None else f"{opening} {field} be {_shown(found)}?"


def _being_called(call: JsonValue) -> str:
    return f"{value_at(call, ['name'])} be called with {_shown(value_at(call, ['arguments']))}"


def object_shown(decision: Row) -> JsonValue:
    """The object that a stored decision offers, or None."""
    return next(iter(decision.get("candidates") or ()), None)


def is_about_calls(decision: Row) -> bool:
    """Tell whether the object of a stored decision is a tool call, or a list of them."""
    return "proposed" in decision or holds_calls(object_shown(decision))


def field_names(decision: Row) -> list[str]:
    """The names of the object's fields, in an order that tells nothing."""
    shown = object_shown(decision)
    return sorted(shown) if isinstance(shown, dict) else []


def read_unseen_object(reply: object, decision: Row) -> JsonValue:
    """Read the reply of a reviewer who was not shown the model's object, so that none of its values gets in.

    >>> read_unseen_object("zip=10115; total=12.5", {"candidates": [{"zip": "10117", "total": 12, "tax": 2}]})
    {'zip': '10115', 'total': 12.5}
    """
    typed = text(reply) if isinstance(reply, str) else ""
    shown = object_shown(decision)
    if isinstance(shown, dict) and "=" in typed and not typed.startswith(_JSON_OPENINGS):
        given = dict(_assignments(typed))
        if unknown := given.keys() - shown.keys():
            raise InputError(f"There is no field {min(unknown)!r}. To add one, give the whole object as JSON.")
        return {name: _as_typed(value, _EMPTY_OF_TYPE.get(type(shown[name]))) for name, value in given.items()}
    try:
        return read_object(reply, {})
    except InputError:
        raise InputError(
            f"Give the fields, as in total=12.5; vendor=Acme, or the right object as JSON; got {excerpt(reply)}."
        ) from None


def read_object(reply: object, decision: Row) -> JsonValue:
    """Read a reviewer's reply: the right object, yes for the one that was shown, or corrections to that one.

    >>> read_object("total=12.5; vendor=Acme", {"candidates": [{"vendor": "Akme", "total": 12, "tax": None}]})
    {'vendor': 'Acme', 'total': 12.5, 'tax': None}
    """
    shown = object_shown(decision)
    of_calls = is_about_calls(decision)
    if reply is True or (isinstance(reply, str) and reply.strip().lower() in _CONFIRMATIONS):
        if shown is None:
            raise InputError("There is no object to confirm. Give the right one, as JSON.")
        return shown
    given = plain_json(reply)
    if isinstance(given, str):
        typed = text(given)
        if of_calls and typed == NO_TOOL:
            return []
        if typed.startswith(_JSON_OPENINGS):
            written = written_json(typed)
            given = written and written.value
        elif "=" in typed and shown is not None:
            given = _corrected(shown, typed, decision.get("doubtful", ()))
    if of_calls:
        given = calls_in(given)
    if not isinstance(given, dict | list):
        raise InputError(
            f"Give yes, corrections such as total=12.5; tax=null, or the right {'call' if of_calls else 'object'} as "
            f"JSON; got {excerpt(reply)}."
        )
    return given


def _assignments(reply: str) -> Iterator[tuple[str, str]]:
    """Yield the path and the typed value of each part of a reply such as total=12.5; tax=null."""
    for assignment in _NEXT_CORRECTION.split(reply.rstrip("; ")):
        path, _, typed = assignment.partition("=")
        yield path.strip(), typed.strip()


def _corrected(value: JsonValue, corrections: str, doubtful: Sequence[str]) -> JsonValue:
    for path, typed in _assignments(corrections):
        if isinstance(value, dict) and holds_calls(value) and path.partition(".")[0] not in value:
            path = f"arguments.{path}"
        *parents, last = steps = steps_in(value, path)
        parent = value_at(value, parents)
        if isinstance(parent, list):
            known = isinstance(last, int) and last < len(parent)
        else:
            known = isinstance(parent, dict) and (last in parent or path in doubtful)
        if not known:
            raise InputError(f"There is no field {path!r}. To add one, give the whole object as JSON.")
        value = replaced(value, steps, _as_typed(typed, value_at(value, steps)))
    return value


def _as_typed(typed: str, old: JsonValue) -> JsonValue:
    """A text needs no quotes, and stays a text where the field was one."""
    try:
        new = plain_json(json.loads(typed))
    except (ValueError, RecursionError):
        if old is None or isinstance(old, str):
            return typed or None
        raise InputError(f"{excerpt(typed)} cannot stand for {_shown(old)}. Write it as JSON, such as 12.5.") from None
    return typed if isinstance(old, str) and isinstance(new, int | float) else new
