"""Reading a plain number exactly, with its sign and its unit."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from llmconf.text.units import CURRENCY, Unit, unit_at

_SCALES = {
    "hundred": 10**2, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7,
    "billion": 10**9, "bn": 10**9, "trillion": 10**12, "百": 10**2, "千": 10**3, "万": 10**4, "萬": 10**4,
    "亿": 10**8, "億": 10**8,
}  # fmt: skip
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9}  # after a sum of money: 5m alone may be metres
_SCALE = "|".join(rf"{name}\b" if name.isascii() else f"{name}(?![米克])" for name in _SCALES)
_DIGITS = r"(?:[1-9]\d{0,2}(?: \d{3}(?![\d/]))+(?:[.,]\d+)?|\d+(?:[.,']\d+)*|(?<![\w.])\.\d+)"
_NUMBER = re.compile(
    rf"(?P<sign>(?<![a-zA-Z\d)}}%-])[-+]|\A- (?=\\)|(?<== )- "
    r"|(?i:\bnegative |\Aminus |(?<=is )minus )|[负負]|マイナス)?"
    rf"(?:(?P<currency>{CURRENCY}) ?(?P<inner_sign>-)?)?"
    r"(?:(?:(?P<whole>\d+) ?)?\\frac\s*\{\s*(?P<top>-?\d+)\s*\}\s*\{\s*(?P<bottom>-?\d+)\s*\}"
    r"|(?:(?P<plain_whole>\d+) (?:and )?(?=\d+/))?(?P<plain_top>\d+) ?/ ?(?P<plain_bottom>\d+)(?![.,]?\d)"
    rf"|(?P<digits>{_DIGITS})"
    r"(?:(?:[eE]| ?(?:[x*\u00d7·]|\\times|\\cdot) ?10 ?(?:\^|\*\*) ?)"
    r"(?P<exponent>[-+]?\d{1,3}(?!\d)|\{[-+]?\d{1,3}\}|\([-+]?\d{1,3}\)))?)"
    rf"(?P<scales>(?: ?(?i:{_SCALE})){{0,3}})"
    r"(?(currency)(?P<short_scale>[kKmMbB]\b)?)"
)
_POINT_DECIMAL = re.compile(r"(?:\d*|(?!0)\d{1,3}(?:(?:[, ']\d{3})+|(?:,\d\d)+,\d{3}))(?:\.\d+)?")
_COMMA_DECIMAL = re.compile(r"(?:\d+|\d{1,3}(?:[. ']\d{3})+),\d\d?|0,\d+")
_LONGEST = 1000


class Quantity(NamedTuple):
    """A number and its place in a text. `value` is None for digits that make no number, such as 1.2.3."""

    value: Fraction | None
    unit: Unit
    start: int
    end: int


def quantities(text: str, position: int = 0) -> Iterator[Quantity]:
    """Find the numbers of a text whose notation is plain, from `position` on.

    >>> [(str(found.value), found.unit.name) for found in quantities("-$1,250.50, then 3,75 km and 2 1/2")]
    [('-2501/2', '$'), ('15/4', 'km'), ('5/2', '')]
    """
    while match := _NUMBER.search(text, position):
        found = _quantity(match)
        position = found.end
        yield found


def quantity(text: str) -> Quantity | None:
    """Read a text that is one number and nothing else."""
    found = _quantity(match) if (match := _NUMBER.match(text)) else None
    return found if found and found.value is not None and found.end == len(text) else None


def _quantity(match: re.Match[str]) -> Quantity:
    unit, end = unit_at(match.string, match.end(), match["currency"] or "")
    value = _magnitude(match) if len(match[0]) <= _LONGEST and not (match["sign"] and match["inner_sign"]) else None
    if value is not None:
        if scales := match["scales"]:
            value *= math.prod(_SCALES[scale] for scale in re.findall(_SCALE, scales.lower()))
        if short_scale := match["short_scale"]:
            value *= _SHORT_SCALES[short_scale.lower()]
        if match["inner_sign"] or match["sign"] not in (None, "+"):
            value = -value
    return Quantity(value, unit, match.start(), end)


def _magnitude(match: re.Match[str]) -> Fraction | None:
    if digits := match["digits"]:
        if digits.isdecimal() and not match["exponent"]:
            return Fraction(int(digits))
        if _COMMA_DECIMAL.fullmatch(digits):
            digits = digits.replace(".", "").replace(",", ".")
        elif not _POINT_DECIMAL.fullmatch(digits):
            return None
        exponent = (match["exponent"] or "0").strip("{}()")
        return Fraction(Decimal(re.sub("[, ']", "", digits) + f"e{exponent}"))
    top, bottom = int(match["top"] or match["plain_top"]), int(match["bottom"] or match["plain_bottom"])
    whole = match["whole"] or match["plain_whole"]
    if bottom == 0 or (whole and not 0 < top < bottom):
        return None
    return int(whole or 0) + Fraction(top, bottom)
