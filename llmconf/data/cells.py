"""Reading one cell of a table, whichever format it came in."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from llmconf.data import limits
from llmconf.errors import InputError

# Decimals keep a number as it was typed, so that an option 1.50 does not become 1.5.
parse_json = json.JSONDecoder(parse_float=Decimal).decode
_TOO_DEEP = f"it is nested more deeply than the {limits.NESTING} levels that llmconf takes."
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_STRINGS_WITHOUT_COMMAS = re.compile(r"""['"]\s+['"]""")
_TRUTH_VALUES = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


class Shown(str):
    """A workbook's number: as text it is what the cell shows, and as a number it is exact."""

    value: float

    @classmethod
    def of(cls, value: float, shown: str) -> "Shown":
        cell = cls(shown)
        cell.value = value
        return cell

    def __float__(self) -> float:
        return float(self.value)


def read_json(content: str, name: str, line: int = 1) -> Any:
    try:
        return _within_nesting(parse_json(content), content)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line + error.lineno - 1}: not valid JSON ({error.msg} at character {error.colno})."
        ) from error
    except (RecursionError, ValueError, ArithmeticError) as error:
        cause = _TOO_DEEP if isinstance(error, RecursionError) else f"cannot read this JSON ({error})."
        raise InputError(f"{name}, line {line}: {cause}") from error


def _within_nesting(value: Any, source: str) -> Any:
    if source.count("[") + source.count("{") <= limits.NESTING:
        return value
    level = [value]
    for _ in range(limits.NESTING + 1):
        if not (level := [each for each in level if isinstance(each, list | tuple | dict)]):
            return value
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
    raise RecursionError


def at_path(row: Any, path: str) -> Any:
    """None where there is nothing. A name applies to each item of a list.

    >>> at_path({"a": [{"b": 1}, {"b": 2}]}, "a.b"), at_path({"a": [5, 6]}, "a.1")
    ([1, 2], 6)
    """
    name, _, rest = path.partition(".")
    row = structure(row)
    if isinstance(row, list | tuple) and not name.isdecimal():
        return [at_path(item, path) for item in row]
    items = row.items() if isinstance(row, Mapping) else enumerate(row) if isinstance(row, list | tuple) else ()
    found = next((value for key, value in items if column_name(key) == column_name(name)), None)
    return at_path(found, rest) if rest else found


def is_missing(value: Any) -> bool:
    if value is None:
        return True
    if isinstance(value, str):
        return not value.strip()
    return isinstance(value, float) and value != value


def text(value: Any) -> str:
    """A cell as it was typed, less the space around it."""
    if isinstance(value, str):
        if value.isascii() and "\r" not in value:
            return value.strip()
        if _HALF_A_CHARACTER.search(value):
            raise InputError(f"{excerpt(value)} holds half of a character, as text that was cut in an emoji does.")
        return value.strip().replace("\r\n", "\n")
    if value is None or type(value) is int:
        return "" if value is None else str(value)
    if isinstance(value, Mapping | list | tuple):
        raise InputError(f"expected text, and found {excerpt(value)}.")
    return "" if is_missing(value) else str(value)


def category(value: Any) -> str:
    """A cell that names a group, a unit or a position, where 3, 3.0 and "3" are the same."""
    if value is None or type(value) is int:
        return text(value)
    name = unicodedata.normalize("NFC", text(value))
    return name.partition(".")[0] if re.fullmatch(r"-?\d+\.0", name) else name


def structure(value: Any) -> Any:
    """A list or a map. A spreadsheet cell holds one as JSON, or as pandas writes it."""
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else value
    try:
        try:
            return _within_nesting(parse_json(value.strip()), value)
        except ValueError:
            # Python would join the items of NumPy's ['a' 'b'] into one.
            joins = _STRINGS_WITHOUT_COMMAS.search(value)
            return value if joins else _within_nesting(ast.literal_eval(value.strip()), value)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except (ValueError, SyntaxError, TypeError, ArithmeticError, MemoryError):
        return value


def items(value: Any) -> list[Any] | None:
    """The items of a cell that holds a list, as such or written out, and None for any other cell."""
    if isinstance(value, str) and not value.lstrip().startswith("["):
        return None
    found = structure(value)
    return list(found) if isinstance(found, list | tuple) else None


def truth_value(value: Any, field: str) -> bool:
    """True or false, as people and spreadsheets write them."""
    if isinstance(value, bool):
        return value
    if (truth := _TRUTH_VALUES.get(category(value).lower())) is None:
        raise InputError(f"{field} holds {excerpt(value)}, which is neither true nor false (yes or no, 1 or 0).")
    return truth


def listed(value: Any, field: str) -> list[Any]:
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
def column_name(header: Any) -> str:
    """Headers match whatever their case and spacing.

    >>> column_name(" Correct  Answer ")
    'correct_answer'
    """
    return "_".join(str(header).casefold().split())


def letters(position: int) -> str:
    """Positions are lettered as a spreadsheet's columns are.

    >>> letters(0), letters(25), letters(26)
    ('A', 'Z', 'AA')
    """
    higher, last = divmod(position, 26)
    return (letters(higher - 1) if higher else "") + chr(ord("A") + last)


def excerpt(value: Any, length: int = 80) -> str:
    shown = str(value) if isinstance(value, Decimal) else repr(value)
    return shown if len(shown) <= length else shown[: length - 3] + "..."
