"""Single values by their type. Two have the same key only if they are surely the same."""

import re
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from datetime import time
from decimal import Decimal
from functools import lru_cache

from llmconf.data.cells import excerpt, truth_value
from llmconf.data.times import read_time
from llmconf.errors import InputError
from llmconf.tasks.extraction.shapes import NUMBER_TYPES, NUMERAL, Shape

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
# Where no schema says that a field is a date, only these forms are taken for one.
_SURELY_A_DATE = re.compile(
    rf"\d{{4}}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[-+]\d\d:?\d\d)?)?|(?:{_DAY} {_MONTH}|{_MONTH} {_DAY}),? \d{{4}}",
    re.IGNORECASE,
)
_NUMERAL_WITHOUT_LEADING_ZEROS = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?", re.ASCII)
_WITH_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})", re.ASCII)


@dataclass(frozen=True)
class Moment:
    """A date or a time of day, under the one name that all its spellings share."""

    name: str


@dataclass(frozen=True)
class Flag:
    """True or false, which Python would take for 1 or 0."""

    value: bool


def key_of(value: str | float, shape: Shape, caseless: bool, verbatim: bool) -> Hashable:
    """Give a scalar's key: a Decimal, a `Moment`, a `Flag` or a text. One of another type than the shape's is refused.

    `verbatim` is for what a program reads, such as a tool's arguments. There the spaces in a text count, and a text is
    a date only if the schema says so.

    >>> key_of("3 March 2026", Shape({"type": "string", "format": "date"}), False, False)
    Moment(name='2026-03-03')
    """
    key = _typed(value, shape, guesses_dates=not verbatim)
    if isinstance(key, str) and verbatim and shape.format != "uuid":
        key = str(value)
    if isinstance(key, str) and caseless:
        key = key.casefold()
    if shape.members and key is not None and value not in shape.members:
        members = [member for member in shape.members if isinstance(member, str | int | float)]
        if key not in [key_of(member, shape, caseless, verbatim) for member in members]:
            raise InputError(f"is {excerpt(value)}, and not one of {excerpt(shape.members, 200)}")
    return key


def _typed(value: str | float, shape: Shape, guesses_dates: bool) -> Hashable:
    types = shape.types
    if not types:
        is_date = guesses_dates and isinstance(value, str) and _SURELY_A_DATE.fullmatch(value.strip())
        return (is_date and _moment(str(value))) or plain_key(value)
    if isinstance(value, bool):
        if "boolean" in types:
            return Flag(value)
    elif types & NUMBER_TYPES and (number := _number(value, "string" in types and "number" not in types)) is not None:
        return number
    elif "string" in types:
        return _text(str(value), shape.format)
    elif isinstance(value, str) and not value.strip():  # an empty cell of a sheet
        return None
    elif "boolean" in types:
        with suppress(InputError):
            return Flag(truth_value(value, ""))
    raise InputError(f"is {excerpt(value)}, and the schema asks for the type {' or '.join(sorted(types))}")


def plain_key(value: str | float) -> Hashable:
    if isinstance(value, bool):
        return Flag(value)
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFC", value).split())
    return Decimal(str(value))


def _number(value: str | float, may_be_a_code: bool) -> Decimal | None:
    if not isinstance(value, str):
        return Decimal(str(value))
    typed = value.strip()
    if _WITH_THOUSANDS.fullmatch(typed):
        typed = typed.replace(",", "")
    numeral = _NUMERAL_WITHOUT_LEADING_ZEROS if may_be_a_code else NUMERAL
    return Decimal(typed) if numeral.fullmatch(typed) else None


def _text(value: str, form: str | None) -> Hashable:
    if form in ("date", "date-time"):
        if value.strip() and not (moment := _moment(value)):
            raise InputError(f"is {excerpt(value)}, and must be a date that reads one way only, such as 2026-03-01")
        return moment if value.strip() else None
    if form == "time":
        with suppress(ValueError):
            return Moment(time.fromisoformat(value.strip()).isoformat())
    return value.strip().lower().replace("-", "") if form == "uuid" else plain_key(value)


@lru_cache(maxsize=4096)
def _moment(value: str) -> Moment | None:
    """A bare number is no date, and neither is a month without its day."""
    if len(re.findall(r"\d+|[^\W\d]{3,}", value)) < 3:
        return None
    try:
        return Moment(read_time(value)[1] or "")
    except InputError:
        return None


def as_number(text: str) -> Decimal | None:
    """The number in a text such as 12.50, which a number may be compared with where no schema gives the type."""
    return Decimal(text) if _NUMERAL_WITHOUT_LEADING_ZEROS.fullmatch(text) else None


def loosely(key: Hashable) -> Hashable:
    """A key without case, spaces and punctuation. It measures near agreement, and never decides what is right."""
    return re.sub(r"[\W_]+", "", key.casefold()) if isinstance(key, str) else key
