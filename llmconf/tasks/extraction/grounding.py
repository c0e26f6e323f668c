"""Whether a field's value stands in the document."""

import re
from decimal import Decimal
from functools import cached_property

from llmconf.tasks.extraction.comparing import Node
from llmconf.tasks.extraction.scalars import MONTHS, Moment

_WORD = re.compile(r"[^\W\d_]+|\d+")
_NUMERAL = re.compile(r"\d+(?:[.,'\u00a0\u202f]\d+)*", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"(?<=\d) (?=\d{3}(?!\d))")
_DAY = re.compile(r"(\d{4})-(\d\d)-(\d\d)")
_SMALL_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_WORDS_OF_A_DATE = 5  # as in "3rd of March 2026"
_SCATTERED = 0.75  # for a text all of whose words are there, but not in a row


class IndexedDocument:
    """A document, indexed for looking up values."""

    def __init__(self, text: str) -> None:
        self._text = text

    def holds(self, node: Node) -> float | None:
        """From 0 for a value that is not there to 1 for one that is. None for a null, a flag, or without a document."""
        if not self._text or node.kind != "scalar":
            return None
        if isinstance(node.key, Decimal):
            return float(abs(node.key) in self._numbers)
        if isinstance(node.key, Moment) and (day := _DAY.match(node.key.name)):
            return float(self._has_date(*map(int, day.groups())))
        if not isinstance(node.value, str) or not (words := _words(node.value)):
            return None
        is_spaced = all(word.isascii() for word in words)  # Chinese, Japanese and Thai have no gaps between words
        if (f" {' '.join(words)} " if is_spaced else " ".join(words)) in self._line:
            return 1.0
        if node.shape.members:  # a category is seldom spelt out
            return None
        return _SCATTERED * sum(word in self._vocabulary for word in words) / len(words)

    @cached_property
    def _words(self) -> list[str]:
        return _words(self._text)

    @cached_property
    def _line(self) -> str:
        return f" {' '.join(self._words)} "

    @cached_property
    def _vocabulary(self) -> set[str]:
        return set(self._words)

    @cached_property
    def _numbers(self) -> set[Decimal]:
        """Every reading of every numeral: with a decimal point or comma, as a list, and 5% as 0.05."""
        numbers = {Decimal(at) for at, word in enumerate(_SMALL_NUMBERS) if word in self._vocabulary}
        for text in {self._text, _SPACED_THOUSANDS.sub("", self._text)}:
            for match in _NUMERAL.finditer(text):
                readings = {*match[0].split(","), *(_with_decimal_mark(match[0], mark) for mark in ".,")}
                found = {Decimal(each) for each in readings if each.replace(".", "", 1).isdecimal()}
                numbers |= found
                if text[match.end() : match.end() + 9].lstrip().startswith(("%", "percent", "per cent")):
                    numbers |= {number / 100 for number in found}
        return numbers

    def _has_date(self, year: int, month: int, day: int) -> bool:
        """The year, with the month and the day next to it in any order."""
        words = self._words
        for at in (at for at, word in enumerate(words) if word in (str(year), f"{year % 100:02}")):
            for near in (words[max(at - _WORDS_OF_A_DATE + 1, 0) : at], words[at + 1 : at + _WORDS_OF_A_DATE]):
                parts = [MONTHS.index(word[:3]) + 1 if word[:3] in MONTHS else _small(word) for word in near]
                if day in parts and parts.count(month) > (month == day):
                    return True
        return False


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _small(word: str) -> int | None:
    return int(word) if word.isdecimal() and len(word) <= 2 else None


def _with_decimal_mark(numeral: str, mark: str) -> str:
    return re.sub(rf"[^\d{mark}]", "", numeral).replace(",", ".")
