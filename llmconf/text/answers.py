"""Comparing answers by their kind: JSON as values, numbers exactly, formulas by algebra, and words as words.

A text is first read into `Answer`s, and all comparing is done on those. So two texts that read alike get the same
verdict against any reference.
"""

import re
from collections.abc import Hashable
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

from llmconf.text.algebra import Expression, proved_equal
from llmconf.text.final_answers import final_answer, is_bare
from llmconf.text.formulas import formula
from llmconf.text.json_values import json_value
from llmconf.text.notation import plain_characters, plain_latex, unwrapped
from llmconf.text.prose import folded
from llmconf.text.quantities import quantity
from llmconf.text.units import Unit, unit_at

# Most answers are one of these two, and need none of the steps below.
_ONLY_WORDS = re.compile(r"(?!pi\b)[A-Za-z][A-Za-z ,'&]{2,}+(?<=[A-Za-z]{2})[.?]?")
_WHOLE_NUMBER = re.compile(r"[1-9][0-9]{0,18}")
_MAY_BE_MATHEMATICS = re.compile(r"[\d\\^<>=+*/(π√∞]| - |\b[xyzn]-|\Api\Z")
_OPENS_WITH_A_WORD = re.compile(r"(?!Negative|Minus|Rs)[A-Z][a-z]")
_NAMED = re.compile(r"([a-zA-Z](?:_\w|_\{\w+\})?|\\[a-z]+) ?= ?([^=<>,]*(?:\d,\d[^=<>,]*)*|[(\[][^=<>]*)")
_BEFORE_A_UNIT = re.compile(r"(?:(?<=[\d}])|(?<=\\pi)|(?<=π))(?=[°%]| +[a-zA-Z]{2})")
_CODE = re.compile(r"0\d|\+\d{7}")  # a postcode or a telephone number
_BARE_LEAD = re.compile(r"[\W_]*(?:(?:the|final|correct) )*(?:answer(?: is)?|答案是?)?[\W_]*", re.IGNORECASE)
_UNIT_OUTSIDE_A_BOX = re.compile(r"\\boxed\{[-\d.,]+\}.+")  # the box alone is an answer too
_NO_UNIT = Unit()


class Answer(NamedTuple):
    """One way to take a text: words, mathematics or JSON. `name` is the x of x = 3."""

    kind: Literal["words", "mathematics", "json"]
    value: Hashable
    unit: Unit = _NO_UNIT
    name: str = ""

    def agrees_with(self, other: "Answer") -> bool:
        """Tell whether the values are equal, and the units and names too where both sides have one."""
        if self.kind == "words":
            return self == other
        if not self.unit.agrees_with(other.unit) or (self.name and other.name and self.name != other.name):
            return False
        if self.value == other.value:
            return True
        first, second = self.value, other.value
        if not (isinstance(first, Expression) or isinstance(second, Expression)):
            return False
        scalar = int | Fraction | Expression
        return isinstance(first, scalar) and isinstance(second, scalar) and proved_equal(first, second)


Reading = tuple[Answer, ...]  # the ways in which one text may be taken


@lru_cache(maxsize=2**16)
def read(text: str) -> Reading:
    """Read a text that is an answer and nothing else.

    >>> read("**0.50**") == read(r"\\frac12"), read("$50") == read("€50"), read("The Who") == read("who.")
    (True, False, True)
    """
    return _read(text)


def _read(text: str) -> Reading:
    if _ONLY_WORDS.fullmatch(text):
        return (Answer("words", folded(text.rstrip(".?"))),)
    if _WHOLE_NUMBER.fullmatch(text):
        return (Answer("mathematics", int(text)),)
    if ("{" in text or "[" in text) and (value := json_value(unwrapped(text))):
        return (Answer("json", value),)
    plain = _plain(text)
    if not plain:
        return ()
    if not _OPENS_WITH_A_WORD.match(plain) and _MAY_BE_MATHEMATICS.search(plain) and (found := _mathematics(plain)):
        if _UNIT_OUTSIDE_A_BOX.fullmatch(text):
            return tuple(each._replace(unit=each.unit._replace(essential=False)) for each in found)
        return found
    return (_as_words(plain),)


@lru_cache(maxsize=2**16)
def read_reply(reply: str) -> Reading:
    """Read a reply as a whole, and also its final answer."""
    if reply.isdigit() or is_bare(reply):
        return _read(reply)
    final = final_answer(reply).text
    if final == reply:
        return read(reply)
    if final and _BARE_LEAD.fullmatch(reply.replace(final, "", 1)):
        return read(final)
    return tuple(dict.fromkeys(read(reply) + read(final)))


@lru_cache(maxsize=2**16)
def read_reference(reference: str) -> Reading:
    """Read a reference, or only the marked answer of one that is a worked solution."""
    final = final_answer(reference)
    text = final.text if final.marked and (final.text or "\\" in reference) else reference
    found = read(text)
    if found and found[0].kind == "mathematics" and not found[0].unit.name:
        return (*found, _as_words(_plain(text)))  # "4g" looks like a formula, and "4G" does not
    return found


def agree(reading: Reading, reference: Reading) -> bool:
    """Tell whether some way to take a text agrees with some way to take the reference.

    >>> [agree(read(text), read("5 km")) for text in ("5", "5.0 kilometres", "5 m", "-5 km")]
    [True, True, False, False]
    """
    for answer in reading:
        for other in reference:
            if answer.agrees_with(other):
                return True
    return False


def _plain(text: str) -> str:
    bare = unwrapped(plain_characters(text))
    plain = plain_latex(bare)
    return bare if plain == bare else unwrapped(plain)


def _as_words(plain: str) -> Answer:
    if "^" in plain or "\\" in plain:  # a formula that cannot be evaluated equals only itself
        return Answer("words", re.sub(r"(?<!\w) | (?!\w)", "", " ".join(plain.split())))
    return Answer("words", folded(plain))


def _mathematics(plain: str) -> Reading:
    if not (named := _NAMED.fullmatch(plain)):
        return _measured(plain)
    values = tuple(each._replace(name=named[1]) for each in _measured(named[2]))
    if values and (values[0].unit.name or isinstance(values[0].value, int | Fraction)):
        return values
    equation = formula(plain)
    return values if equation is None else (*values, Answer("mathematics", equation))


def _measured(plain: str) -> Reading:
    """Read a number or a formula, with the unit after it."""
    plain = " ".join(plain.split())
    if _CODE.match(plain):
        return ()
    if number := quantity(plain):
        return (Answer("mathematics", number.value, number.unit),)
    unit = _NO_UNIT
    for position in _BEFORE_A_UNIT.finditer(plain, 0, 400):
        found, end = unit_at(plain, position.end())
        if end == len(plain) and not re.search(r"[<>=,]|sin|cos|tan|cot|sec\b|csc", plain[: position.end()]):
            plain = plain[: position.end()]
            unit = found
            break
    value = formula(plain)
    return () if value is None else (Answer("mathematics", value, unit),)
