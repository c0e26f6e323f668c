"""The places where a label is filled in, and how each reads what was typed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from llmconf.data.cells import as_list_if_written, category, excerpt, items, letters, number, text, truth_value
from llmconf.errors import InputError
from llmconf.storage.documents import to_json

_PASS_OR_FAIL = {"pass": True, "fail": False}


@dataclass(frozen=True)
class Blank:
    """A column of a sheet, or a question in the terminal, that takes any text.

    `options` are offered in a drop-down and a search. A blank is `optional` if a label may leave it empty.
    """

    name: str
    prompt: str
    options: tuple[str, ...] = ()
    optional: bool = False

    def read(self, cell: object) -> object:
        """Return the value that a cell or a reply stands for. Several right answers are written as a JSON list."""
        value = as_list_if_written(cell) if isinstance(cell, str) else cell
        return list(map(text, value)) if isinstance(value, list | tuple) else text(value)

    def written(self, value: object) -> str:
        """Return the cell that `read` turns into this value."""
        return value if isinstance(value, str) else to_json(value)

    @property
    def takes_numbers(self) -> bool:
        return False

    @property
    def lists_options(self) -> bool:
        """Whether a short list of options is worth printing, since neither the row nor the prompt shows them."""
        return False

    def search(self, typed: str) -> list[str]:
        """Return the options that hold every typed word, first those that start with what was typed."""
        words = _plain(typed).split()
        found = [option for option in self.options if all(word in _plain(option) for word in words)]
        return sorted(found, key=lambda option: not _plain(option).startswith(_plain(typed)))


@dataclass(frozen=True)
class OptionBlank(Blank):
    """A blank for one of the options, or a list of several. A letter counts only if the options are `lettered`."""

    lettered: bool = False

    @property
    def lists_options(self) -> bool:
        return not (self.lettered or all(option.isdecimal() for option in self.options))

    def read(self, cell: object) -> object:
        if isinstance(cell, str) and text(cell) in self.options:
            return text(cell)
        if not (several := items(cell)):
            return self._option(cell)
        right = list(dict.fromkeys(map(self._option, several)))
        return right if len(right) > 1 else right[0]

    def _option(self, cell: object) -> str:
        typed = text(cell)
        if typed in self.options:
            return typed
        # A CSV sheet shows an apostrophe before an option that looks like a formula.
        spellings = {_plain(category(typed)), _plain(typed.removeprefix("'"))}
        found = {option for option in self.options if _plain(option) in spellings}
        if self.lettered:
            found |= {option for at, option in enumerate(self.options) if letters(at) == typed.upper()}
        if len(found) > 1:
            raise InputError(f"{excerpt(typed)} could be any of {excerpt(sorted(found))}. Write the option exactly.")
        if not found:
            near = self.search(typed)
            advice = f"Did you mean {excerpt(near[0])}?" if near else f"They are {excerpt(list(self.options), 160)}."
            raise InputError(f"{excerpt(typed)} is none of the options. {advice}")
        return found.pop()


@dataclass(frozen=True)
class VerdictBlank(Blank):
    """A blank for yes or no."""

    options: tuple[str, ...] = ("yes", "no")

    def read(self, cell: object) -> bool:
        return truth_value(cell, self.name)

    def written(self, value: object) -> str:
        return "yes" if value else "no"


class NumberBlank(Blank):
    """A blank for a finite number."""

    def read(self, cell: object) -> float:
        return number(cell, self.name)

    @property
    def takes_numbers(self) -> bool:
        return True


class ScoreBlank(NumberBlank):
    """A blank for a rating, or for a pass or a failure, which count as 1 and 0."""

    def read(self, cell: object) -> float:
        typed = text(cell).lower()
        if typed.isalpha():
            return float(_PASS_OR_FAIL[typed] if typed in _PASS_OR_FAIL else truth_value(typed, self.name))
        return number(cell, self.name)

    def written(self, value: object) -> str:
        return category(value)


def lettered(options: Sequence[str]) -> str:
    """Lay out a row's own options, one to a line."""
    return "\n".join(f"{letters(at)}. {option}" for at, option in enumerate(options))


def _plain(typed: str) -> str:
    """Return the words of a text in lower case, so that `Card arrival` finds `card_arrival`."""
    return " ".join(re.split(r"[\s_]+", category(typed).casefold())).strip()
