"""Rows that are kept by column, as JSON: the lines that they are written as, and their hashes."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

import numpy as np

from llmconf.data.columns import Array, DictColumns, Ragged, Same
from llmconf.storage.documents import CANONICAL, DIGEST_BYTES, WRITTEN
from llmconf.storage.json_texts import JsonStyle


def json_of(column: Sequence[object], style: JsonStyle = CANONICAL) -> Sequence[str]:
    """Give the JSON of each item."""
    if type(column) is Same:
        return Same(style.encode(column.value), len(column))
    if type(column) is Array and column.values.dtype == np.float64:
        return style.floats(column.values)
    if type(column) is not Ragged:
        return style.texts(column if type(column) is list else list(column))
    texts = style.lists(json_of(Array(column.flat()), style), np.maximum(column.sizes, 0).tolist())
    for at in np.flatnonzero(column.sizes < 0).tolist():
        texts[at] = "null"
    return texts


def json_of_lists(*texts: Sequence[str]) -> list[str]:
    """Give each row's texts as one list, in the form that is hashed."""
    return [f"[{items}]" for items in map(",".join, zip(*texts, strict=True))]


def digests(texts: Sequence[str]) -> list[bytes]:
    """Give what `digest` gives for the values whose JSON these are.

    >>> from llmconf.storage.documents import digest
    >>> digests(json_of_lists(json_of([0.5]), json_of(["a"]))) == [digest([0.5, "a"])]
    True
    """
    return [sha256(text).digest()[:DIGEST_BYTES] for text in map(str.encode, texts)]


def as_json_lines(rows: Sequence[Mapping[str, object]]) -> str:
    """Give the rows as JSON Lines."""
    if not isinstance(rows, DictColumns):
        return "".join([f"{text}\n" for text in map(WRITTEN.encode, rows)])
    pieces: list[Sequence[str]] = []
    for name, column in rows.columns.items():
        opening = ", " if pieces else "{"
        pieces += [Same(f"{opening}{WRITTEN.encode(name)}: ", len(rows)), json_of(column, WRITTEN)]
    return "".join(map("".join, zip(*pieces, Same("}\n", len(rows)), strict=True)))
