"""The hashes of many rows at once: what tells repeats, and what a randomised rule draws from."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from llmconf.data.cells import category
from llmconf.data.columns import Columns, Same, column_of, parts_of_rows
from llmconf.data.examples import SHORT_HASH_BYTES, Example, kind_of
from llmconf.data.json_columns import digests, json_of, json_of_lists


def identities(rows: Sequence[Example]) -> list[bytes]:
    """Give the `identity` of each row."""
    return list(chain.from_iterable(kind_of(part).identities(part) for part in parts_of_rows(rows)))


def short_hashes(rows: Sequence[Example]) -> list[str]:
    """Give the `short_hash` of each row. It stays what it was when it was first asked for."""
    if isinstance(rows, Columns):
        return list(rows.remembered(_shortened))
    fresh = [row for row in rows if not row.known_hash]
    for row, short in zip(fresh, _shortened(fresh), strict=True):
        row.known_hash = short
    return [row.known_hash for row in rows]


def _shortened(rows: Sequence[Example]) -> list[str]:
    hashes: list[str] = []
    for part in parts_of_rows(rows):
        whole = np.frombuffer(b"".join(identities(part)), dtype=np.uint8).reshape(len(part), -1)
        hashes += whole[:, :SHORT_HASH_BYTES].tobytes().hex(" ", SHORT_HASH_BYTES).split()
    return hashes


def draw_keys(rows: Sequence[Example], with_ids: bool) -> list[bytes]:
    """Give what a randomised rule draws from: the text and any id, never a position or a model's last digits."""
    ids = list(map(category, column_of(rows, "id"))) if with_ids else Same("", len(rows))
    return digests(json_of_lists(json_of(list(map(bytes.hex, identities(rows)))), json_of(ids)))
