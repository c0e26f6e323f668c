"""Reading one cell of a table, whichever format it came in."""

import json
import math
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from llmconf.data import limits
from llmconf.data.bad_rows import BadRowsError, Fault
from llmconf.data.literals import read_literal
from llmconf.errors import InputError

# Decimals keep a number as it was typed, so that an option 1.50 does not become 1.5.
JSON_AS_TYPED = json.JSONDecoder(parse_float=Decimal)
parse_json = JSON_AS_TYPED.decode
_TOO_DEEP = f"it is nested more deeply than the {limits.NESTING} levels that llmconf takes."
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
# A text that opens with a word, other than one that JSON, Python or NumPy would read as a value or a call.
_PLAIN_WORDS = re.compile(r"(?!true|false|null|True|False|None|NaN|nan|Infinity|inf)[^\W\d]\w*+(?![.('\"]|\s+[.(])")
LIST_FIELDS = ("answer", "context", "reference")  # those that take a text as well as a list of texts
_NEVER_MISSING = frozenset({list, dict, int, bool, Decimal})
_PANDAS_MISSING = ("NAType", "NaTType")
_NUMPY_FLOATS = ("float16", "float32")
_TRUTH_VALUES = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}


class FormattedNumber(str):
    """A number in a workbook. As text it is what the cell shows, and as a number it is exact."""

    value: float

    @classmethod
    def of(cls, value: float, shown: str) -> "FormattedNumber":
        cell = cls(shown)
        cell.value = value
        return cell

    def __float__(self) -> float:
        return float(self.value)


class WrittenList(list[object]):
    """A list that a spreadsheet cell held as text, which is `typed`."""

    typed: str


def read_json(content: str, name: str, line: int = 1) -> Any:
    """The value of some JSON text, which starts on that `line` of the file `name`."""
    try:
        return _within_nesting(parse_json(content), content)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg} at character {error.colno})."
        if error.msg == "Extra data":
            cause += " Write one object on each line, or one list of them."
        raise BadRowsError([Fault(f"{name}, line {line + error.lineno - 1}", cause)]) from error
    except (RecursionError, ValueError, ArithmeticError) as error:
        cause = _TOO_DEEP if isinstance(error, RecursionError) else f"cannot read this JSON ({error})."
        raise BadRowsError([Fault(f"{name}, line {line}", cause)]) from error


def _within_nesting(value: object, source: str) -> object:
    if source.count("[") + source.count("{") <= limits.NESTING:
        return value
    level = [value]
    for _ in range(limits.NESTING + 1):
        containers = [each for each in level if isinstance(each, list | tuple | dict)]
        if not containers:
            return value
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    raise RecursionError


def at_path(row: object, path: str) -> Any:
    """The value at a dotted path, or None. A name applies to each item of a list, and -1 is its last.

    >>> at_path({"a": [{"b": 1}, {"b": 2}]}, "a.b"), at_path({"a": [5, 6]}, "a.1")
    ([1, 2], 6)
    """
    name, _, rest = path.partition(".")
    row = structure(row)
    found = None
    if isinstance(row, list | tuple):
        if not name.removeprefix("-").isdecimal():
            return [at_path(item, path) for item in row]
        if -len(row) <= int(name) < len(row):
            found = row[int(name)]
    elif isinstance(row, Mapping):
        found = next((value for key, value in row.items() if column_name(key) == column_name(name)), None)
    return at_path(found, rest) if rest else found


def is_missing(value: object) -> bool:
    """Whether a cell is empty: None, blank text, NaN, or one of pandas' marks for no value."""
    if value is None:
        return True
    if isinstance(value, str):
        return not value.strip()
    if type(value) in _NEVER_MISSING:
        return False
    kind = type(value).__name__
    if isinstance(value, float) or kind in _NUMPY_FLOATS:
        return bool(value != value)
    return kind in _PANDAS_MISSING


def text(value: object) -> str:
    """A cell as it was typed, less the space around it."""
    if isinstance(value, str):
        if value.isascii() and "\r" not in value:
            return value.strip()
        if _HALF_A_CHARACTER.search(value):
            raise InputError(f"{excerpt(value)} holds half of a character, as text that was cut in an emoji does.")
        return value.strip().replace("\r\n", "\n")
    if value is None:
        return ""
    if type(value) is int:
        return str(value)
    if isinstance(value, Mapping | list | tuple | set | bytes) or getattr(value, "shape", ()) != ():
        raise InputError(f"expected text, and found {excerpt(value)}.")
    return "" if is_missing(value) else str(value)


def category(value: object) -> str:
    """A cell that names a group, a unit or a position, where 3, 3.0 and "3" are the same."""
    if type(value) is int:
        return str(value)
    name = unicodedata.normalize("NFC", text(value))
    return name.partition(".")[0] if name.endswith(".0") and re.fullmatch(r"-?\d+\.0", name) else name


def structure(value: object) -> Any:
    """A list or a map. A spreadsheet cell holds one as JSON, or as pandas writes it."""
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else value
    if _PLAIN_WORDS.match(value):
        return value
    try:
        if not value.startswith("['"):  # which JSON never does
            with suppress(ValueError):
                return _within_nesting(parse_json(value.strip()), value)
        return _within_nesting(read_literal(value.strip()), value)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except (ValueError, SyntaxError, TypeError, ArithmeticError, MemoryError):
        return value


def items(value: object) -> list[Any] | None:
    """The items of a cell that holds a list, as such or written out, and None for any other cell."""
    if isinstance(value, str) and not value.lstrip().startswith("["):
        return None
    found = structure(value)
    return list(found) if isinstance(found, list | tuple) else None


def as_list_if_written(cell: str) -> str | WrittenList:
    """A spreadsheet's cell that holds a list of texts, as that list. One such as [0, 1] may be an answer, and stays.

    >>> as_list_if_written('["Lima", "Quito"]'), as_list_if_written("[0, 1]"), as_list_if_written("[1] See above")
    (['Lima', 'Quito'], '[0, 1]', '[1] See above')
    """
    found = items(cell)
    if found is None or any(isinstance(item, list | tuple | dict) for item in found):
        return cell
    if found and not any(isinstance(item, str) for item in found):
        return cell
    written = WrittenList(found)
    written.typed = cell
    return written


def truth_value(value: object, field: str) -> bool:
    """True or false, as people and spreadsheets write them."""
    if isinstance(value, bool):
        return value
    if (truth := _TRUTH_VALUES.get(category(value).lower())) is None:
        raise InputError(f"{field} holds {excerpt(value)}, which is neither true nor false (yes or no, 1 or 0).")
    return truth


def listed(value: object, field: str) -> list[Any]:
    """The items of a cell that must hold a list or be empty."""
    values = [] if is_missing(value) else structure(value)
    if not isinstance(values, list | tuple):
        raise InputError(f'{field} must be a list, written in a spreadsheet as ["a", "b"]; found {excerpt(values)}.')
    return list(values)


def number(value: Any, field: str) -> float:
    """A finite number."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        found = "it is empty" if is_missing(value) else f"found {excerpt(value)}"
        raise InputError(f"{field} must be a finite number; {found}.")
    return result


@lru_cache(maxsize=4096)
def column_name(header: object) -> str:
    """A header in lower case with underscores, so that case and spacing do not matter.

    >>> column_name(" Correct  Answer ")
    'correct_answer'
    """
    return "_".join(str(header).casefold().split())


def letters(position: int) -> str:
    """The letters of a position, as a spreadsheet names its columns.

    >>> letters(0), letters(25), letters(26)
    ('A', 'Z', 'AA')
    """
    higher, last = divmod(position, 26)
    prefix = letters(higher - 1) if higher else ""
    return prefix + chr(ord("A") + last)


def excerpt(value: object, length: int = 80) -> str:
    """A value as a message quotes it."""
    shown = str(value) if isinstance(value, Decimal) else repr(value)
    return shown if len(shown) <= length else shown[: length - 3] + "..."
