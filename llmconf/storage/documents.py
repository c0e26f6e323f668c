"""Versioned JSON documents. Infinities are written as strings, so that any JSON parser reads them."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cache
from typing import Any

from llmconf.errors import InputError
from llmconf.storage.files import PathLike, read_text, replacing

Document = Mapping[str, Any]  # a stored JSON object, as it was read


def _plain(value: object) -> object:
    """Return what stands in JSON for a decimal, a NumPy value, a date and the like."""
    if isinstance(value, Decimal):
        return float(value)
    if hasattr(value, "model_dump"):  # the messages of the openai client
        return value.model_dump(exclude_none=True)
    return strict(value.tolist()) if hasattr(value, "tolist") else str(value)


_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_plain).encode


def digest(value: object) -> bytes:
    """Hash a JSON value to 16 bytes that are the same in every process. Stored files rely on them."""
    return hashlib.sha256(_canonical(value).encode()).digest()[:16]


def content_id(document: Mapping[str, object]) -> str:
    """Hash a document so that reformatting does not show, and an edit or damage does."""
    return digest(_as_any_parser_reads(document)).hex()[:16]


def _as_any_parser_reads(value: object) -> object:
    """Make whole floats integers: JSON has one kind of number, and tools that reformat a file write 1.0 as 1."""
    if isinstance(value, float):
        if value.is_integer():
            return int(value)
        return value if math.isfinite(value) else strict(value)
    if isinstance(value, dict):
        return {key: _as_any_parser_reads(item) for key, item in value.items()}
    return list(map(_as_any_parser_reads, value)) if isinstance(value, list | tuple) else value


def to_json(value: object, indent: int | None = None) -> str:
    """Write a value as strict JSON.

    >>> to_json({"threshold": math.inf})
    '{"threshold": "Infinity"}'
    """
    try:
        return _encoder(indent).encode(value)
    except ValueError:
        return _encoder(indent).encode(strict(value))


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
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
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
        file.write(to_json(document, indent=1) + "\n")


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
