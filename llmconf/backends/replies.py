"""Reading what a model wrote. Where a reply could mean two things, it means nothing."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

_THINKING = re.compile(r"\A.*</think(?:ing)?>\s*|\A\s*<think(?:ing)?>.*", re.DOTALL)
_MARKS = r"""[\s*_`"'(\[{$]"""
_CLOSERS = r"""[*_`"')\]}$]*"""
_NAMING = r"(?i:answer|option|choice|label|letter)"
_ALTERNATIVE = rf"{_CLOSERS}\s*(?:,|/|&|or|and){_MARKS}*[A-Z]{{1,3}}\b(?! [a-z])"
# "A" and "I" before a word are words themselves.
_LABEL = rf"(?![AI] (?!is |because )[a-z]|I')([A-Z]{{1,3}})\b(?!{_ALTERNATIVE})"
_STATED = re.compile(
    rf"(?:{_NAMING}[*_\"]*(?:\s+(?:is|would be)\b:?|\s*:)|\\boxed){_MARKS}*(?:{_NAMING}{_MARKS}+)?{_LABEL}"
)
_OPENING = re.compile(
    rf"^{_MARKS}*(?:{_NAMING}{_MARKS}+)?{_LABEL}{_CLOSERS}(?:[.:,]|(?<=\))|\s*$| - | is (?!not|inc|wr))", re.M
)
_BOLD = re.compile(rf"\*\*\(?{_LABEL}(?:[.):][^*]*)?\*\*")
_PREAMBLE = re.compile(rf"{_MARKS}*(?:(?i:the )?(?i:correct |best )?{_NAMING}(?: is)?(?:{_MARKS}|:)+)*")
_SHARE = r"(\d+(?:\.\d+)?(?:[eE]-?\d+)?|\.\d+)\s*(%?)"


def without_thinking(text: str) -> str:
    """What follows the model's thoughts: nothing, if it was cut off in them."""
    return _THINKING.sub("", text)


def bare_label(text: str) -> str:
    """The start of a reply without what may stand before a label.

    >>> bare_label("**Answer:** (B)")
    'B'
    """
    preamble = _PREAMBLE.match(text)
    return text[preamble.end() if preamble else 0 :].rstrip(" \n*_.:,)]\"'`")


def opens_with_a_word(text: str) -> bool:
    return bool(re.match(r"\s*(?:[AI] (?!is |because )[a-z]|I')", text))


def label_in(reply: str, labels: Sequence[str], options: Sequence[str]) -> int | None:
    """The position of the label that a reply chooses.

    >>> [label_in(reply, "ABC", "xyz") for reply in ("<think>maybe A</think> C", "A good choice is C", "A or B")]
    [2, 2, None]
    """
    text = without_thinking(reply).strip()
    if stated := [label for label in _STATED.findall(text) if label in labels]:
        return labels.index(stated[-1])
    for pattern in (_OPENING, _BOLD):
        if named := {label for label in pattern.findall(text) if label in labels}:
            return labels.index(named.pop()) if len(named) == 1 else None
    whole = bare_label(text).casefold()
    for names in (options, labels):
        if matches := [at for at, name in enumerate(names) if name.rstrip(".").casefold() == whole]:
            return matches[0]
    return None


def shares_in(reply: str, labels: Sequence[str]) -> list[float] | None:
    """The probability that a reply gives each label, as JSON or as lines. They are scaled to sum to 1.

    >>> shares_in('{"A": 0.75, "C": "25%"}', "ABC")
    [0.75, 0.0, 0.25]
    """
    pairs = re.findall(rf"\b([A-Z]{{1,3}}){_CLOSERS}\s*[:=][\s*\"]*{_SHARE}", without_thinking(reply))
    stated = {label: float(number) / (100 if percent else 1) for label, number, percent in pairs}
    shares = [stated.get(label, 0.0) for label in labels]
    return [share / sum(shares) for share in shares] if 0 < sum(shares) < math.inf else None


def json_in(reply: str) -> Any:
    """The JSON value that a reply holds, with or without a code fence and words around it, or None."""
    text = without_thinking(reply)
    if not (opening := re.search(r"[\[{]", text)):
        return None
    try:
        return json.JSONDecoder().raw_decode(text, opening.start())[0]
    except (ValueError, RecursionError):
        return None
