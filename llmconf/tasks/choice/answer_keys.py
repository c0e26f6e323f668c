"""Answer keys: a letter, an option's text, or a number from 0 or from 1. One reading holds for a whole file."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from llmconf.data.bad_rows import BadRowsError, Fault, refuse
from llmconf.data.cells import WrittenList, excerpt, items, letters, text
from llmconf.errors import InputError, option

OUTSIDE = -1  # the truth is not among the candidates
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
_POOLS = f"If the options are retrieved and may lack the right answer, calibrate with {option('pools')}."
_LETTERS = {letters(position): position for position in range(26 * 27)}
_MARKED = re.compile(
    r"[(\[]?(?:(?P<alone>[A-Za-z]{1,2}|\d{1,4})[.):\]]?|(?P<mark>[A-Za-z]|\d{1,4})(?:[)\]]|[.:] | - )\s*(?P<text>.+))",
    re.DOTALL,
)
_WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]0+)?")
_SEVERAL_LETTERS = re.compile(r"[A-Z](?: ?[,;|] ?[A-Z])+")


class Key(NamedTuple):
    """A row's answer as typed. `options` is None where only their number, `width`, is known.

    `labels` are the row's own names for its options, such as A to D in one row and 1 to 4 in the next.
    """

    value: str
    options: Sequence[str] | None
    width: int
    place: str
    labels: Sequence[str] | None = None


def _by_letter(key: Key) -> int | None:
    """The position of B, (B) or B. green. A text after the letter must be that option's."""
    if len(key.value) == 1 and key.labels is None:
        return _if_in_range(_LETTERS.get(key.value.upper(), -1), key)
    if not (match := _MARKED.fullmatch(key.value)):
        return None
    mark, rest = (match["alone"] or match["mark"]).upper(), match["text"]
    if key.labels and mark in key.labels:
        position = key.labels.index(mark)
    elif key.labels and key.labels[0].isalpha():
        return None
    else:
        position = _LETTERS.get(mark, -1)
    if _if_in_range(position, key) is None:
        return None
    if rest and key.options and _loosely(rest) not in (_loosely(key.options[position]), _unmarked(key, position)):
        return None
    return position


def _unmarked(key: Key, position: int) -> str | None:
    """An option's text without the letter that it brings, if that is the letter of its place."""
    match = _MARKED.fullmatch(key.options[position]) if key.options else None
    return _loosely(match["text"]) if match and (match["mark"] or "").upper() == letters(position) else None


def _by_text(key: Key) -> int | None:
    if key.options is None:
        return None
    if key.value in key.options:
        return key.options.index(key.value)
    wanted = _loosely(key.value)
    matches = {typed for typed in key.options if _loosely(typed) == wanted}
    if not matches and _unmarked(key, 0):
        matches = {typed for at, typed in enumerate(key.options) if _unmarked(key, at) == wanted}
    return key.options.index(matches.pop()) if len(matches) == 1 else None


def _by_number(key: Key, first: int) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(key.value)
    return _if_in_range(int(match.group(1)) - first, key) if match else None


_READINGS: dict[str, tuple[str, Callable[[Key], int | None]]] = {
    "letter": ("letters", _by_letter),
    "text": ("option texts", _by_text),
    "index0": ("numbers from 0", lambda key: _by_number(key, 0)),
    "index1": ("numbers from 1", lambda key: _by_number(key, 1)),
}


def key_values(cell: object, options: Sequence[str] | None) -> list[str] | None:
    """The answers in a cell, as typed, or None if it is empty. A cell that is an option's text is never a list.

    >>> key_values('["A", "C"]', None), key_values("A, C", None), key_values("[1]", ["[1]", "[2]"])
    (['A', 'C'], ['A', 'C'], ['[1]'])
    """
    if type(cell) is int:
        return [str(cell)]
    if type(cell) is WrittenList and text(cell.typed) in (options or ()):
        return [text(cell.typed)]
    if isinstance(cell, str):
        typed = text(cell)
        if len(typed) == 1 or (typed and typed in (options or ())):
            return [typed]
        if _SEVERAL_LETTERS.fullmatch(typed):
            return re.findall("[A-Z]", typed)
    if (several := items(cell)) is not None:
        return list(filter(None, map(text, several)))
    return [typed] if (typed := text(cell)) else None


def read_answers(rows: Sequence[Sequence[Key]], answer_format: str | None, pools: bool) -> list[tuple[int, ...]]:
    """The positions of each row's right options, without those outside its pool.

    Where every row has a 0 or a 1 for each option, as in [0, 1, 0, 0], those mark the right ones.
    """
    if answer_format is None and all(map(_are_flags, rows)) and any(len(keys) > 1 for keys in rows):
        answers = list(map(_flagged, rows))
        unmarked = [keys[0].place for keys, right in zip(rows, answers, strict=True) if not (right or pools)]
        refuse([Fault(place, f"the answer marks no option as right. {_POOLS}") for place in unmarked])
        return answers
    if mixed := next((keys for keys in rows if len(keys) > 2 and _are_flags(keys)), None):
        raise InputError(
            f"{mixed[0].place}: the answer has a 0 or a 1 for each option. Write every row's answer so, without "
            f"{option('answer_format')}, or list only the right options."
        )
    positions = read_keys([key for keys in rows for key in keys], answer_format, pools)
    if all(len(keys) == 1 for keys in rows):
        return [() if position == OUTSIDE else (position,) for position in positions]
    remaining = iter(positions)
    return [_inside(islice(remaining, len(keys))) for keys in rows]


def _inside(positions: Iterable[int]) -> tuple[int, ...]:
    return tuple(position for position in dict.fromkeys(positions) if position != OUTSIDE)


def _are_flags(keys: Sequence[Key]) -> bool:
    return all(key.width == len(keys) and key.value.lower() in _FLAGS for key in keys)


def _flagged(keys: Sequence[Key]) -> tuple[int, ...]:
    return _inside(_first_equal(at, key) for at, key in enumerate(keys) if _FLAGS[key.value.lower()])


def read_keys(keys: Sequence[Key], answer_format: str | None = None, pools: bool = False) -> list[int]:
    """Each answer's position among its options. With `pools`, a text that is no option, or -1, is OUTSIDE."""
    if answer_format is not None and answer_format not in _READINGS:
        raise InputError(f"answer_format must be one of {', '.join(_READINGS)}; got {answer_format!r}.")
    names = [answer_format] if answer_format else list(_READINGS)
    fitting = {name: found for name in names if (found := _read_all(name, keys, pools)) is not None}
    if "letter" in fitting and any(key.labels for key in keys):
        return fitting["letter"]
    if pools and len(fitting) > 1 and set(fitting.get("text", [0])) == {OUTSIDE}:
        del fitting["text"]  # any key at all reads as a text outside the pool
    if not fitting:
        raise _no_reading(keys, names, pools)
    (name, positions), *others = fitting.items()
    for other, other_positions in others:
        if other_positions != positions:
            raise _ambiguous(keys, {name: positions, other: other_positions})
    return positions


def _read(name: str, key: Key, pools: bool) -> int | None:
    position = _READINGS[name][1](key)
    if position is None:
        outside = key.options is not None if name == "text" else key.value == "-1"
        return OUTSIDE if pools and outside else None
    return _first_equal(position, key)


def _first_equal(position: int, key: Key) -> int:
    """Of two equal options, the first stands for both."""
    return key.options.index(key.options[position]) if key.options else position


def _read_all(name: str, keys: Sequence[Key], pools: bool) -> list[int] | None:
    positions = []
    for key in keys:
        if (position := _read(name, key, pools)) is None:
            return None
        positions.append(position)
    return positions


def _no_reading(keys: Sequence[Key], names: Sequence[str], pools: bool) -> InputError:
    misfits = {name: [key for key in keys if _read(name, key, pools) is None] for name in names}
    name = min(names, key=lambda name: len(misfits[name]))
    fitted = len(keys) - len(misfits[name])
    reading = f" The answers are read as {_READINGS[name][0]}." if fitted or len(names) == 1 else ""
    remedy = "" if pools else f" {_POOLS}"

    def fault(key: Key, advice: str) -> Fault:
        among = excerpt(list(key.options), 120) if key.options else f"{key.width} options"
        return Fault(key.place, f"the answer {excerpt(key.value)} is none of {among}.{advice}")

    first, *others = misfits[name]
    return BadRowsError([fault(first, reading + remedy), *(fault(key, "") for key in others)])


def _ambiguous(keys: Sequence[Key], readings: dict[str, list[int]]) -> InputError:
    row = next(row for row, pair in enumerate(zip(*readings.values(), strict=True)) if pair[0] != pair[1])
    key = keys[row]

    def meaning(position: int) -> str:
        if position == OUTSIDE:
            return "no option"
        return excerpt(key.options[position], 40) if key.options else f"option {letters(position)}"

    first, second = (f"{meaning(found[row])} if they are {_READINGS[name][0]}" for name, found in readings.items())
    return InputError(
        f"The answers can be read in two ways. At {key.place}, {excerpt(key.value)} means {first}, and "
        f"{second}. Say which with {option('answer_format')}: {' or '.join(readings)}."
    )


def _if_in_range(position: int, key: Key) -> int | None:
    return position if 0 <= position < key.width else None


def _loosely(typed: str) -> str:
    return " ".join(unicodedata.normalize("NFC", typed).casefold().split())
