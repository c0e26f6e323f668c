"""Dataclasses as the JSON objects that a calibration file holds, with one key for each field."""

from dataclasses import fields, is_dataclass
from typing import TypeVar, get_args, get_origin

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.storage.documents import Document

Record = TypeVar("Record")
_DTYPES: dict[object, type[np.generic]] = {Floats: np.float64, Ints: np.int64, Bools: np.bool_}


def to_fields(record: object, *names: str) -> dict[str, object]:
    """Give the named fields of a dataclass, or all of them, as JSON values."""
    return {name: _to_json(getattr(record, name)) for name in names or _types_of(type(record))}


def from_fields(kind: type[Record], stored: Document, /, **given: object) -> Record:
    """Build a dataclass from the keys that are named like its fields, each read as its annotation says.

    A field that is `given` is not looked up, and one that is not stored keeps its default.
    """
    types = _types_of(kind)
    read = {name: _from_json(types[name], stored[name]) for name in types if name in stored and name not in given}
    return kind(**read, **given)


def _types_of(kind: type) -> dict[str, object]:
    return {each.name: each.type for each in fields(kind)}


def _to_json(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist()
    if is_dataclass(value):
        return to_fields(value)
    return list(value) if isinstance(value, tuple) else value


def _from_json(annotation: object, value: object) -> object:
    if value is None:
        return None
    for kind in (annotation, *get_args(annotation)):  # the arguments are for `X | None`
        if kind in _DTYPES:
            return np.array(value, dtype=_DTYPES[kind])
        if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
            return from_fields(kind, value)
    if get_origin(annotation) is tuple and isinstance(value, list):
        return tuple(value)
    return value
