"""Objects as plain JSON values, whether a model wrote them, a file held them or a program made them."""

import json
import marshal
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple, cast

from pydantic import BaseModel, JsonValue
from pydantic_core import PydanticSerializationError, to_jsonable_python

from llmconf.data import limits
from llmconf.data.cells import excerpt, is_missing
from llmconf.errors import InputError
from llmconf.text.thinking import without_thinking

Steps = tuple[str | int, ...]  # the keys and positions that lead to a value
# A list counts only where it opens the reply or holds objects, so that a "[1]" in the words before is passed over.
_OPENING = re.compile(r"\{|\[(?=\s*\{)|(?:\A|```(?:json)?)\s*\[")
_FILLING = re.compile(r"[\s,:]*")
# After a brace that closed too early, or before a second object, a reply goes on as JSON and not with words.
_MORE_JSON = re.compile(r"""\s*(?:[]}{]|,?\s*(?:"[^"]*"\s*:|\{))""")
_PLAIN = frozenset({str, int, bool, type(None)})
_TOO_DEEP = f"it is nested more deeply than the {limits.NESTING} levels that llmconf takes."


class WrittenJson(NamedTuple):
    """A JSON value, and the place in a reply where it starts."""

    value: JsonValue
    start: int


def plain_json(value: object, depth: int = 0) -> JsonValue:
    """Make a JSON value of a pydantic model, a date, a decimal or a NumPy value, or of anything that holds them.

    >>> plain_json({"total": Decimal("1.50"), "tax": math.nan, "tags": ("a",)})
    {'total': 1.5, 'tax': None, 'tags': ['a']}
    """
    if type(value) in _PLAIN:
        return cast(JsonValue, value)
    if isinstance(value, (float, Decimal)) and math.isfinite(number := float(value)):
        return number
    if type(value) not in (dict, list):
        return _of_another_type(value, depth)
    if depth > limits.NESTING:
        raise InputError(_TOO_DEEP)
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            name = key if type(key) is str else str.__str__(str(key))  # which is never a subclass
            fields[name] = item if type(item) in _PLAIN else plain_json(item, depth + 1)
        return fields
    return [item if type(item) in _PLAIN else plain_json(item, depth + 1) for item in cast(list[Any], value)]


def _of_another_type(value: object, depth: int) -> JsonValue:
    if isinstance(value, Enum):
        return plain_json(value.value, depth)
    if isinstance(value, str | int):  # a subclass
        return str.__str__(value) if isinstance(value, str) else int(value)
    if isinstance(value, Mapping | list | tuple):
        return plain_json(dict(value) if isinstance(value, Mapping) else list(value), depth)
    if isinstance(value, float | Decimal):  # one that is not finite
        if math.isinf(value):
            raise InputError(f"it holds {value}, which JSON has no number for.")
        return None
    if isinstance(value, BaseModel):
        return plain_json(value.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False), depth)
    if is_missing(value):
        return None
    if hasattr(value, "tolist"):
        return plain_json(value.tolist(), depth)
    try:
        return plain_json(to_jsonable_python(value), depth)
    except PydanticSerializationError:
        raise InputError(f"it holds {excerpt(value)}, which is no JSON value.") from None


def exact_key(value: JsonValue) -> str | bytes:
    """Give a key that is equal only for values that are written alike. Python takes 1, 1.0 and true for the same."""
    # Later versions of marshal also write down which objects are shared.
    return value if isinstance(value, str) else marshal.dumps(value, 2)


def storable(value: object) -> object:
    """Make a pydantic model, or each in a list, plain JSON under its aliases. Anything else stays as it is."""
    if isinstance(value, list):
        return list(map(storable, value))
    return plain_json(value) if isinstance(value, BaseModel) else value


def written_json(reply: str) -> WrittenJson | None:
    """Read the object or list in a reply, or return None. NaN, or a key that stands twice, makes it no JSON.

    >>> written_json('See [1]: {"a": 2}'), written_json('{"a": 1, "a": 2}'), written_json('{"a": {"b": 1}')
    (WrittenJson(value={'a': 2}, start=9), None, None)
    >>> written_json('{"a": [1]}, "b": 2}')
    """
    answer = without_thinking(reply)
    if not (opening := _OPENING.search(answer)):
        return None
    start = opening.end() - 1
    try:
        decoded, end = _STRICT.raw_decode(answer, start)
        value = plain_json(decoded)
    except (ValueError, RecursionError):
        return None
    return None if _MORE_JSON.match(answer, end) else WrittenJson(value, max(reply.rfind(answer), 0) + start)


def value_spans(reply: str, start: int) -> list[tuple[Steps, int, int]]:
    """List where each scalar, and the end of each list, stands in the JSON that `written_json` found.

    >>> value_spans('{"a": [7]}', 0)
    [(('a', 0), 7, 8), (('a',), 8, 9)]
    """
    found: list[tuple[Steps, int, int]] = []
    _scan(reply, start, (), found)
    return found


def _scan(text: str, at: int, steps: Steps, found: list[tuple[Steps, int, int]]) -> int:
    """Note the spans of the value that starts here, and return where it ends."""
    opening = text[at]
    if opening not in "[{":
        end: int = _STRICT.raw_decode(text, at)[1]
        found.append((steps, at, end))
        return end
    at = _next_token(text, at + 1)
    position = 0
    while text[at] not in "]}":
        step: str | int = position
        if opening == "{":
            step, at = _STRICT.raw_decode(text, at)
        at = _next_token(text, _scan(text, _next_token(text, at), (*steps, step), found))
        position += 1
    if opening == "[":
        found.append((steps, at, at + 1))
    return at + 1


def _next_token(text: str, at: int) -> int:
    filling = _FILLING.match(text, at)
    return filling.end() if filling else at


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is no JSON")


def _without_doubles(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key stands twice")
    return fields


_STRICT = json.JSONDecoder(parse_constant=_refuse_constant, object_pairs_hook=_without_doubles)
