"""The names of fields.

A *path* names one field of one object, as in items.0.price. Its *pattern* leaves out the positions in lists, as in
items.price, and so names that field in every object.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from pydantic import JsonValue

from llmconf.text.json_replies import Steps

COMPLETE = "*"  # the path of the field which says that nothing else is missing
_EMPTY_KEY = '""'
_SPECIAL = re.compile(r'[\\.]|\A\*\Z|\A""\Z')
_STEP = re.compile(r"(?:\\.|[^.\\])+")
_ESCAPE = re.compile(r"\\(.)")
_EVERY_ITEM = re.compile(r"(?:\A|\.)\*(?=\.|\Z)|\[\*?\]")


@lru_cache(maxsize=2**12)
def below(parent: str, step: str | int) -> str:
    r"""Give the path or pattern of a key or position. A dot in a key gets a backslash.

    >>> below("items", 0), below("", "no."), below("", "*")
    ('items.0', 'no\\.', '\\*')
    """
    name = str(step) if isinstance(step, int) or step.isidentifier() else _SPECIAL.sub(r"\\\g<0>", step) or _EMPTY_KEY
    return f"{parent}.{name}" if parent else name


def path_of(steps: Steps) -> str:
    path = ""
    for step in steps:
        path = below(path, step)
    return path or COMPLETE


def as_pattern(typed: str) -> str:
    """Read a pattern as people write one.

    >>> as_pattern("items.*.price"), as_pattern("items[].price")
    ('items.price', 'items.price')
    """
    return _EVERY_ITEM.sub("", typed.strip()).removeprefix(".")


def steps_in(value: JsonValue, path: str) -> list[str | int]:
    r"""Read a path as the keys and positions that it stands for in this value.

    >>> steps_in({"a": [{"no.": 1}]}, r"a.0.no\.")
    ['a', 0, 'no.']
    """
    if path == COMPLETE:
        return []
    steps: list[str | int] = []
    for escaped in _STEP.findall(path) or [_EMPTY_KEY]:
        step = "" if escaped == _EMPTY_KEY else _ESCAPE.sub(r"\1", escaped)
        steps.append(int(step) if step.isdecimal() and isinstance(value_at(value, steps), list) else step)
    return steps


def value_at(value: JsonValue, steps: Sequence[str | int]) -> JsonValue:
    """Give the value that these steps lead to, or None."""
    for step in steps:
        if isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            value = value.get(str(step)) if isinstance(value, dict) else None
    return value


def replaced(value: JsonValue, steps: Sequence[str | int], new: JsonValue) -> JsonValue:
    """Give a copy with another value at one place. If no list or object is there to hold it, nothing changes."""
    return all_replaced(value, {tuple(steps): new})


def all_replaced(value: JsonValue, changes: Mapping[Steps, JsonValue]) -> JsonValue:
    """Do what `replaced` does for several places, and copy each list and object once."""
    if () in changes:
        return changes[()]
    by_step: dict[str | int, dict[Steps, JsonValue]] = {}
    for steps, new in changes.items():
        by_step.setdefault(steps[0], {})[steps[1:]] = new
    if isinstance(value, list):
        return [all_replaced(item, by_step[at]) if at in by_step else item for at, item in enumerate(value)]
    if isinstance(value, dict):
        keys = [key for key in by_step if isinstance(key, str) and (key in value or () in by_step[key])]
        return value | {key: all_replaced(value.get(key), by_step[key]) for key in keys}
    return value
