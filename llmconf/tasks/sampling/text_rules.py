"""The built-in admission rules. Each says what it sees of a draw, so that equivalence can keep all of that apart."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from llmconf.data.cells import excerpt
from llmconf.errors import option
from llmconf.text.answers import Answer, Reading, agree, read, read_reference, read_reply
from llmconf.text.final_answers import final_answer
from llmconf.text.final_numbers import final_number, reference_number
from llmconf.text.overlap import rouge_l, token_f1, words
from llmconf.text.units import Unit

OVERLAPS = {"f1": 0.5, "rouge_l": 0.35}  # with their default thresholds


@dataclass(frozen=True)
class MatchRule:
    """The draw is the answer. With `final_only`, all that counts is its final answer."""

    final_only: bool

    def view(self, draw: str) -> Reading:
        return read(final_answer(draw).text) if self.final_only else read_reply(draw)

    def accepts(self, draw: str, references: Sequence[str]) -> bool:
        return agree(self.view(draw), _all_readings(tuple(references)))

    def fault_in(self, references: Sequence[str]) -> str | None:
        if any(map(read_reference, references)):
            return None
        return f"the answer {excerpt(references[0])} cannot be read. Write the answer alone."


@dataclass(frozen=True)
class NumberRule:
    """The draw arrives at the answer's number. With `final_only`, "14 pens" is just 14."""

    final_only: bool

    def view(self, draw: str) -> Answer | None:
        number = final_number(draw)
        return number._replace(unit=Unit()) if number and self.final_only and number.unit.counted else number

    def accepts(self, draw: str, references: Sequence[str]) -> bool:
        number = self.view(draw)
        return number is not None and any(map(number.agrees_with, filter(None, map(reference_number, references))))

    def fault_in(self, references: Sequence[str]) -> str | None:
        if any(map(reference_number, references)):
            return None
        return (
            f"the answer {excerpt(references[0])} has no number to match, or several. Write one, or set "
            f"{option('admit')} to match."
        )


@dataclass(frozen=True)
class OverlapRule:
    """The draw shares enough words with the answer. Two numbers, formulas or JSON values must match outright."""

    final_only: bool
    measure: str
    least: float

    def view(self, draw: str) -> Hashable:
        text = self._part(draw)
        return (words(text), _unless_words(read(text))) if text else None

    def accepts(self, draw: str, references: Sequence[str]) -> bool:
        text = self._part(draw)
        value = _unless_words(read(text))
        own_words = set(words(text))
        for reference in references:
            if value and _unless_words(read(reference)):
                is_close = agree(read(text), read(reference))
            else:
                shares_nothing = own_words and own_words.isdisjoint(words(reference))
                is_close = not shares_nothing and self._overlaps(text, reference)
            if is_close:
                return True
        return False

    def fault_in(self, references: Sequence[str]) -> str | None:
        return None

    def _part(self, draw: str) -> str:
        return final_answer(draw).text if self.final_only else draw

    def _overlaps(self, text: str, reference: str) -> bool:
        overlap = token_f1(text, reference) if self.measure == "f1" else rouge_l([text], [reference]).item()
        return overlap >= self.least - 1e-9


TextRule = MatchRule | NumberRule | OverlapRule


def text_rule(name: str, final_only: bool) -> TextRule | None:
    """Return the built-in rule of that name, or None for a judge, a function or recorded verdicts."""
    kind, _, least = name.partition(":")
    if kind in OVERLAPS:
        return OverlapRule(final_only, kind, float(least))
    if kind == "number":
        return NumberRule(final_only)
    return MatchRule(final_only) if kind == "match" else None


@lru_cache(maxsize=2**10)
def _all_readings(references: tuple[str, ...]) -> Reading:
    return tuple(answer for reference in references for answer in read_reference(reference))


def _unless_words(reading: Reading) -> Reading:
    return tuple(answer for answer in reading if answer.kind != "words")
