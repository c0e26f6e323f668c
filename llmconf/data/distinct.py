"""Finding the rows that are alike, so that work is done once for each kind."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from typing import Any, TypeVar

import numpy as np

from llmconf.data.columns import Array, Ints, Same, take

Name = TypeVar("Name", str, int)
# Cells of these types are equal only if they are typed alike. True equals 1, so they are not mixed.
_TEXTS_OR_INTEGERS = frozenset({str, int, type(None)})
_TEXTS_OR_TRUTHS = frozenset({str, bool, type(None)})


def codes_of_values(values: Sequence[Hashable]) -> tuple[Ints, Ints]:
    """Give the first row with each distinct value, and for each row which of those it equals.

    >>> [part.tolist() for part in codes_of_values("abac")]
    [[0, 1, 3], [0, 1, 0, 2]]
    """
    if type(values) is Same or len(values) < 2:
        return np.zeros(min(len(values), 1), dtype=np.int64), np.zeros(len(values), dtype=np.int64)
    if type(values) is Array and values.values.dtype != object:
        _, firsts, codes = np.unique(values.values, return_index=True, return_inverse=True)
        return firsts, codes
    return _coded(values, len(values))


def rows_by_name(names: Sequence[Name]) -> dict[Name, Ints]:
    """Give the positions of the rows that have each name, in order."""
    firsts, codes = codes_of_values(names)
    in_order = np.argsort(codes.astype(np.min_scalar_type(len(firsts))), kind="stable")  # narrow integers sort quickly
    return dict(zip(take(names, firsts), np.split(in_order, np.bincount(codes).cumsum()), strict=False))


def distinct_rows(*columns: Sequence[Any]) -> tuple[Ints, Ints]:
    """Give the same for rows of cells. Those that are not surely alike, such as 1.0 and 1.00, count as distinct."""
    rows = len(columns[0])
    varying = [column if type(column) is list else list(column) for column in columns if type(column) is not Same]
    if not varying or rows < 2:
        return codes_of_values(Same(None, rows))
    keys = list(map(_keys, varying))
    return _coded(keys[0] if len(keys) == 1 else zip(*keys, strict=True), rows)


def _keys(cells: list[Any]) -> Iterable[Hashable]:
    kinds = set(map(type, cells))
    if kinds <= _TEXTS_OR_INTEGERS or kinds <= _TEXTS_OR_TRUTHS:
        return cells
    if kinds == {list} and _TEXTS_OR_INTEGERS.issuperset(map(type, chain.from_iterable(cells))):
        return map(tuple, cells)
    return map(id, cells)


def _coded(keys: Iterable[Hashable], rows: int) -> tuple[Ints, Ints]:
    first_with: dict[Hashable, int] = {}
    first_of_each = np.fromiter(map(first_with.setdefault, keys, count()), dtype=np.int64, count=rows)
    is_first = first_of_each == np.arange(rows)
    return np.flatnonzero(is_first), (is_first.cumsum() - 1)[first_of_each]
