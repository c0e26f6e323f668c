"""JSON in a reply."""

import json
import re
from collections.abc import Hashable
from decimal import Decimal

from llmconf.text.thinking import without_thinking


def json_in(reply: str) -> object:
    """Return the JSON value that a reply holds, with or without a code fence and words around it, or None."""
    text = without_thinking(reply)
    if not (opening := re.search(r"[\[{]", text)):
        return None
    try:
        return json.JSONDecoder().raw_decode(text, opening.start())[0]
    except (ValueError, RecursionError):
        return None


def json_value(text: str) -> Hashable | None:
    """Read a text that is one JSON object or array. What comes back is equal only for equal values.

    >>> json_value('{"a": 1.50, "b": []}') == json_value('{"b":[],"a":1.5}'), json_value("[1]") == json_value("[true]")
    (True, False)
    """
    if not text.startswith(("{", "[")):
        return None
    try:
        return _frozen(json.loads(text, parse_float=Decimal, parse_constant=_constant, object_pairs_hook=_object))
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _frozen(value: object) -> Hashable:
    if isinstance(value, list):
        return "[]", tuple(map(_frozen, value))
    return _constant(str(value)) if isinstance(value, bool) else value


def _constant(name: str) -> Hashable:
    return "constant", name


def _object(pairs: list[tuple[str, object]]) -> Hashable:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key stands twice")
    return "object", frozenset((key, _frozen(value)) for key, value in pairs)
