"""Versioned JSON documents. Infinities are written as strings, so that any JSON parser reads them."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

from llmconf.errors import InputError
from llmconf.storage.files import PathLike, read_text, replacing
from llmconf.storage.json_texts import JsonStyle

Document = Mapping[str, Any]  # a stored JSON object, as it was read
DIGEST_BYTES = 16
_LONG = 100  # a list of so many objects holds no long lists in them
_UNCHANGED = frozenset({str, int, bool, type(None)})


def _plain(value: object) -> object:
    """Return what stands in JSON for a decimal, a NumPy value, a date and the like."""
    if isinstance(value, Decimal):
        return float(value)
    if hasattr(value, "model_dump"):  # the messages of the openai client
        return value.model_dump(exclude_none=True)
    return strict(value.tolist()) if hasattr(value, "tolist") else str(value)


# The form that is hashed.
CANONICAL = JsonStyle(json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_plain).encode, ",")


def digest(value: object) -> bytes:
    """Hash a JSON value to 16 bytes that are the same in every process. Stored files rely on them."""
    return hashlib.sha256(CANONICAL.encode(value).encode()).digest()[:DIGEST_BYTES]


def content_id(document: Mapping[str, object]) -> str:
    """Hash a document so that reformatting does not show, and an edit or damage does."""
    return hashlib.sha256(_canonical(_as_any_parser_reads(document)).encode()).hexdigest()[:16]


def _canonical(value: object) -> str:
    """The same text as `CANONICAL.encode` gives, sooner for a document with long lists."""
    if type(value) is dict and all(type(key) is str for key in value):
        return "{" + ",".join(f"{CANONICAL.encode(key)}:{_canonical(value[key])}" for key in sorted(value)) + "}"
    if type(value) is list and value:
        is_nested = type(value[0]) is dict and len(value) < _LONG
        return f"[{','.join(map(_canonical, value)) if is_nested else CANONICAL.joined(value, ',')}]"
    return CANONICAL.encode(value)


def _as_any_parser_reads(value: object) -> object:
    """Make whole floats integers: JSON has one kind of number, and tools that reformat a file write 1.0 as 1."""
    if isinstance(value, float):
        if value.is_integer():
            return int(value)
        return value if math.isfinite(value) else strict(value)
    if isinstance(value, dict):
        return {key: _as_any_parser_reads(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    is_as_read = _needs_no_change(value) and not (float in map(type, value[:1]) and any(map(float.is_integer, value)))
    return list(value if is_as_read else map(_as_any_parser_reads, value))


def _needs_no_change(items: Sequence[Any]) -> bool:
    """Whether strict JSON can hold these items as they are. Long lists are mostly such, and this is soon told."""
    kinds = set(map(type, items))
    return kinds <= _UNCHANGED or (kinds == {float} and math.isfinite(sum(items)))


def to_json(value: object, indent: int | None = None) -> str:
    """Write a value as strict JSON.

    >>> to_json({"threshold": math.inf})
    '{"threshold": "Infinity"}'
    """
    try:
        return _encoder(indent).encode(value)
    except ValueError:
        return _encoder(indent).encode(strict(value))


WRITTEN = JsonStyle(to_json, ", ")


@cache
def _encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(indent=indent, allow_nan=False, default=_plain)


def strict(value: object) -> Any:
    """Return the value with infinities as texts, NaN as None and tuples as lists."""
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value if _needs_no_change(value) else map(strict, value))
    if isinstance(value, float | Decimal) and not math.isfinite(value):
        if math.isnan(value):
            return None
        return "Infinity" if value > 0 else "-Infinity"
    return value


def as_stored(value: object) -> Any:
    """Return the value as it will read back from a file, and so as it compares with a stored one."""
    return json.loads(to_json(value))


def check_version(version: object, newest: int, where: object) -> None:
    """Refuse a format version that is missing, or newer than this release reads."""
    if type(version) is not int or version < 1:
        raise InputError(f"{where} has no valid format_version, so llmconf did not write it.")
    if version > newest:
        raise InputError(
            f"{where} has format version {version}, and this llmconf reads up to {newest}. Upgrade llmconf."
        )


def write_document(path: PathLike, document: Mapping[str, object]) -> None:
    """Write a JSON file, atomically."""
    with replacing(path) as file:
        file.write(_indented(document, "\n") + "\n")


def _indented(value: object, newline: str) -> str:
    """The same text as `to_json` gives with an indent of 1, sooner for a document with long lists."""
    deeper = f"{newline} "
    if type(value) is dict and value and all(type(key) is str for key in value):
        entries = (f"{to_json(key)}: {_indented(item, deeper)}" for key, item in value.items())
        return "{" + deeper + f",{deeper}".join(entries) + newline + "}"
    if type(value) is list and value:
        if set(map(type, value)) <= _UNCHANGED | {float}:
            return f"[{deeper}{WRITTEN.joined(value, f',{deeper}')}{newline}]"
        if len(value) < _LONG:
            return f"[{deeper}{f',{deeper}'.join(_indented(item, deeper) for item in value)}{newline}]"
    return to_json(value, indent=1).replace("\n", newline)


def json_lines(rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """Yield each row as a line of JSON."""
    return (to_json(row) + "\n" for row in rows)


def write_lines(path: PathLike, rows: Iterable[Mapping[str, object]]) -> None:
    """Write a JSON Lines file, atomically."""
    with replacing(path) as file:
        file.writelines(json_lines(rows))


def read_document(path: PathLike, kind: str = "a calibration file") -> dict[str, Any]:
    """Read a file that holds one JSON object. `kind` says in an error what it should have been."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not {kind}, or is cut off: {error.msg} on line {error.lineno}.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is not {kind}: {error}") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} is not {kind}: it holds no JSON object.")
    return document
