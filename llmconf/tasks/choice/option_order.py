"""How a model sees the options: in which order, and without letters of their own."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from llmconf.storage.documents import digest

_MOST_ROTATIONS = 5
_OWN_LETTER = re.compile(
    r"(?:[(\[\uff08]([a-z])[)\]\uff09][.:]?"
    r"|([a-z])(?:\.?[)\uff09]|[:\uff1a\uff0e、]| [-\u2013](?= )|\.(?![a-z]\.)))\s*(?=\S)",
    re.IGNORECASE,
)
_BARE_LETTER = re.compile(r"\(?([a-z])[.)]?", re.IGNORECASE)
# "All of the above" and its kin mean the same wherever the others stand, as long as they come last.
_SUMS_UP = re.compile(
    r"(all|none|both|neither|any|either)( (one|two|three|four))?"
    r"( of)?( (the|these|those|them|above|other|previous|preceding|options?|answers?|choices?|listed))*"
    r"( (is|are) (correct|true|right|false|wrong))?\W*",
    re.IGNORECASE,
)
_SPEAKS_OF_THE_REST = re.compile(
    r"\b(?:of|all|both) (?:the )?(?:above|foregoing|aforementioned)\b|\b(?:listed|mentioned|given|stated) above\b"
    r"|^(?:all|none|both|neither|any|either|each|some|(?:more than |only |at least )?(?:one|two|three)) of "
    r"(?:these|those|them|the (?:\w+ )?(?:options|answers|choices|statements|others|preceding|previous))\b"
    r"|^(?:all|no) (?:\w+ )?(?:options?|answers?|choices?)\b|^(?:以上|上述)|\b(?:las|los|as|os) anteriores\b"
    r"|\bci-dessus\b|\bder (?:oben )?genannten\b|^(?:hepsi|hiçbiri)\W*$",
    re.IGNORECASE,
)
_DENIES_ALL = re.compile(
    r"(?:none|neither|no|ningun\w+|nenhum\w*|aucune?|keine?|hiçbiri)\b|(?:以上|上述).*[不非]", re.IGNORECASE
)
# "Both A and C" and "options 1 and 2" mean something else in any other order.
_LETTERS = r"\(?[a-h]\)?(?:\s*(?:,|&|/|\+|,?\s*\b(?:and|or|nor|but not)\b)\s*\(?[a-h]\)?)+"
_NUMBERS = r"(?:options?|choices?|answers?) \(?(?:[a-h]|\d)\b.*"
_POINTS_AT_OTHERS = re.compile(
    rf"(?:(?:both|either|neither|only|all of|none of) )?(?:{_LETTERS}|{_NUMBERS})"
    r"(?: only| above| (?:is|are) (?:both |all )?(?:correct|true|right|false|wrong))?\W*",
    re.IGNORECASE,
)
_LETTER = r"(?:\([A-Ha-h]\)|[A-H](?![\w'+-]|\.\s?\w))"
_NAMES_ANOTHER = re.compile(
    rf"(?:^|(?i:\b(?:both|either|neither|of|only|true for|except) )){_LETTER}(?:,| ?&| and| or| nor| but| y| et| und)"
    rf"(?: and| or| not)? ?{_LETTER}"
    rf"|(?i:\b(?:same as|as in|except|but not|other than|options?|choices?|answers?)|^(?:only|not|like|see)) {_LETTER}"
    rf"(?! (?!and|or|but|is|are|above|only|with|plus)[a-z])"
    rf"|^{_LETTER} (?:only|alone|(?:is|are) (?:not )?(?:correct|incorrect|true|false|right|wrong))\b"
    rf"|{_LETTER} above\b|(?<![A-Za-z])[A-H][和与或、][A-H]"
    r"|(?i:\b(?:both|either|neither) [a-h] (?:and|or|nor) [a-h]\b|\bsame as (?:[a-h]\W*$|(?:the )?(?:above|previous))"
    r"|\bof the (?:below|following)\W*$|^(?:only )?the (?:former|latter)\b"
    r"|\b(?:first|second|third|last|previous|next) (?:(?:two|three) )?(?:options?|choices?|answers?|of the above)\b"
    r"|^(?:only |both of )?the (?:first|last) (?:two|three)(?: only| above| are \w+)?\W*$)"
)
_TWO_ABOVE = re.compile(r"(?:both|neither|either)\b.*\babove\b", re.IGNORECASE)


class OptionOrder(NamedTuple):
    """Positions in the row's own list: `free` ones may be rotated, and `pinned` ones follow them."""

    free: list[int]
    pinned: list[int]

    def rotations(self) -> list[list[int]]:
        """List the order itself, then evenly spaced rotations of it.

        >>> OptionOrder([2, 0, 1], [3]).rotations()
        [[2, 0, 1, 3], [0, 1, 2, 3], [1, 2, 0, 3]]
        """
        count = max(1, min(len(self.free), _MOST_ROTATIONS))
        steps = (turn * len(self.free) // count for turn in range(count))
        return [self.free[step:] + self.free[:step] + self.pinned for step in steps]


def without_own_letters(options: Sequence[str]) -> list[str]:
    """Return the options' texts. A letter is dropped only where the options are lettered from A on.

    >>> without_own_letters(["(A)red", "B) green"]), without_own_letters(["E. coli", "B. subtilis"])
    (['red', 'green'], ['E. coli', 'B. subtilis'])
    """
    texts = list(options)
    while lettered := _own_letters(texts):  # some files have them twice
        texts[: len(lettered)] = [found.string[found.end() :] for found in lettered]
    return texts


def shuffled(options: Sequence[str], item: bytes, seed: int) -> OptionOrder:
    """Return an order that depends on the seed, the item and the options' texts, but not on the order they came in.

    So where a sheet puts its answers reaches neither the model nor the calibration.
    """
    texts = without_own_letters(options)
    last = [at for at, text in enumerate(texts) if _sums_up_the_rest(text)]
    if _depend_on_their_order(texts, ordinary=[text for at, text in enumerate(texts) if at not in last]):
        own = [_letter(found) for found in _own_letters(options)]
        return OptionOrder([], [*sorted(range(len(own)), key=own.__getitem__), *range(len(own), len(options))])
    last.sort(key=lambda at: (bool(_DENIES_ALL.match(texts[at])), texts[at].casefold()))
    return _with_last(texts, last, item, seed)


def shuffled_as_first_released(options: Sequence[str], item: bytes, seed: int) -> OptionOrder:
    """Return the order for a fingerprint without a version, whose guarantee rests on the prompts that it had."""
    if any(map(_POINTS_AT_OTHERS.fullmatch, options)):
        return OptionOrder([], list(range(len(options))))
    last = [at for at, text in enumerate(options) if _SUMS_UP.fullmatch(text)]
    return _with_last(options, sorted(last, key=lambda at: options[at].casefold()), item, seed)


def _with_last(texts: Sequence[str], last: list[int], item: bytes, seed: int) -> OptionOrder:
    free = [at for at in range(len(texts)) if at not in last]
    return OptionOrder(sorted(free, key=lambda at: digest([seed, item.hex(), texts[at]])), last)


def _sums_up_the_rest(text: str) -> bool:
    return bool(_SUMS_UP.fullmatch(text) or _SPEAKS_OF_THE_REST.search(text))


def _depend_on_their_order(texts: Sequence[str], ordinary: Sequence[str]) -> bool:
    if any(_POINTS_AT_OTHERS.fullmatch(text) or _NAMES_ANOTHER.search(text) for text in texts):
        return True
    if len(ordinary) > 2 and any(map(_TWO_ABOVE.match, texts)):
        return True
    # Options that are only letters point into the question, and "A. C" would make no sense.
    bare = [found[1].lower() if (found := _BARE_LETTER.fullmatch(text)) else "" for text in ordinary]
    return len(bare) > 1 and bare == _alphabet(len(bare))


def _own_letters(options: Sequence[str]) -> list[re.Match[str]]:
    """Match the letter of each option, if they have one each. A closing "None of these" may go without."""
    found = []
    for text in options:
        if not (letter := _OWN_LETTER.match(text)):
            break
        found.append(letter)
    if len(found) < 2 or sorted(map(_letter, found)) != _alphabet(len(found)):
        return []
    return found if all(map(_sums_up_the_rest, options[len(found) :])) else []


def _letter(found: re.Match[str]) -> str:
    return (found[1] or found[2]).lower()


def _alphabet(length: int) -> list[str]:
    return [chr(ord("a") + at) for at in range(length)]
