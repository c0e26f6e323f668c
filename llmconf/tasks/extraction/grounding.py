"""Whether a field's value stands in the document."""

import re
from decimal import Decimal
from functools import cached_property

from llmconf.tasks.extraction.comparing import Node
from llmconf.tasks.extraction.scalars import MONTHS, Moment

_WORD = re.compile(r"[^\W\d_]+|\d+")
_NUMERAL = re.compile(r"\d+(?:[.,'\u00a0\u202f]\d+)*", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"(?<=\d) (?=\d{3}(?!\d))")
_WITHOUT_SPACERS = str.maketrans("", "", "'\u00a0\u202f")
_DAY = re.compile(r"(\d{4})-(\d\d)-(\d\d)")
_SMALL_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_WORDS_OF_A_DATE = 5  # as in "3rd of March 2026"
_SCATTERED = 0.75  # for a text all of whose words are there, but not in a row


class IndexedDocument:
    """A document, indexed for looking up values."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._words = _words(text)
        self._line = f" {' '.join(self._words)} "
        self._vocabulary = set(self._words)
        self._beside: dict[str, set[tuple[int | None, ...]]] = {}

    def holds(self, node: Node) -> float | None:
        """From 0 for a value that is not there to 1 for one that is. None for a null, a flag, or without a document."""
        if not self._text or node.kind != "scalar":
            return None
        if isinstance(node.key, Decimal):
            size = abs(node.key)
            return float(str(size) in self._numerals or size in self._numbers)
        if isinstance(node.key, Moment) and (day := _DAY.match(node.key.name)):
            return float(self._has_date(*map(int, day.groups())))
        if not isinstance(node.value, str) or not (words := _words(node.value)):
            return None
        if self._has_phrase(words):
            return 1.0
        if node.shape.members:  # a category is seldom spelt out
            return None
        return _SCATTERED * sum(word in self._vocabulary for word in words) / len(words)

    def _has_phrase(self, words: list[str]) -> bool:
        phrase = " ".join(words)
        if not phrase.isascii():  # Chinese, Japanese and Thai have no gaps between words
            return phrase in self._line
        if len(words) == 1 or not self._vocabulary.issuperset(words):
            return phrase in self._vocabulary
        return f" {phrase} " in self._line

    @cached_property
    def _numerals(self) -> set[str]:
        """The numerals as they are written, among which most numbers are found at once."""
        return set(_NUMERAL.findall(self._text))

    @cached_property
    def _numbers(self) -> set[Decimal]:
        """Every reading of every numeral: with a decimal point or comma, as a list, and 5% as 0.05."""
        numbers = {Decimal(_SMALL_NUMBERS.index(word)) for word in self._vocabulary.intersection(_SMALL_NUMBERS)}
        for text in {self._text, _SPACED_THOUSANDS.sub("", self._text)}:
            for match in _NUMERAL.finditer(text):
                found = _readings(match[0])
                numbers.update(found)
                if text[match.end() : match.end() + 9].lstrip().startswith(("%", "percent", "per cent")):
                    numbers.update(number / 100 for number in found)
        return numbers

    def _has_date(self, year: int, month: int, day: int) -> bool:
        """The year, with the month and the day next to it in any order."""
        beside = (parts for word in (str(year), f"{year % 100:02}") for parts in self._parts_beside(word))
        return any(day in parts and parts.count(month) > (month == day) for parts in beside)

    def _parts_beside(self, year: str) -> set[tuple[int | None, ...]]:
        """The months and small numbers that stand just before, and just after, each place of this word."""
        if year not in self._beside:
            words = self._words
            places = [at for at, word in enumerate(words) if word == year] if year in self._vocabulary else []
            before = [words[max(at - _WORDS_OF_A_DATE + 1, 0) : at] for at in places]
            after = [words[at + 1 : at + _WORDS_OF_A_DATE] for at in places]
            self._beside[year] = {tuple(map(_month_or_day, near)) for near in before + after}
        return self._beside[year]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _month_or_day(word: str) -> int | None:
    if word[:3] in MONTHS:
        return MONTHS.index(word[:3]) + 1
    return int(word) if word.isdecimal() and len(word) <= 2 else None


def _readings(numeral: str) -> list[Decimal]:
    if numeral.isdecimal():
        return [Decimal(numeral)]
    digits = numeral.translate(_WITHOUT_SPACERS)
    readings = {*numeral.split(","), digits.replace(",", ""), digits.replace(".", "").replace(",", ".")}
    return [Decimal(each) for each in readings if each.replace(".", "", 1).isdecimal()]
