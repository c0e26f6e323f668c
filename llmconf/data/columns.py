"""Sequences that are kept by column, so that work on many rows needs no object for each.

`column_of` and `take` work on these and on plain lists alike, so logic that uses them is written once for both.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from llmconf.data.collector import collector_paused
from llmconf.data.sequences import (
    Array,
    Bools,
    Column,
    Computed,
    DictColumns,
    Floats,
    Ints,
    Positions,
    Ragged,
    Same,
    SameWhenAsked,
    cut_into,
    starts_of,
    take,
)

__all__ = [
    "PART_ROWS",
    "Array",
    "Bools",
    "Column",
    "Columns",
    "Computed",
    "DictColumns",
    "Floats",
    "Ints",
    "Positions",
    "Ragged",
    "Same",
    "SameWhenAsked",
    "all_or_none",
    "any_true",
    "are_none",
    "as_array",
    "as_matrix",
    "column_of",
    "cut_into",
    "floats_of",
    "ints_of",
    "is_empty",
    "joined",
    "listed_once",
    "only_where",
    "parts_of_rows",
    "rows_of_matrix",
    "sizes_of",
    "starts_of",
    "take",
    "truthy",
    "where",
    "with_fields",
]

Item = TypeVar("Item")
PART_ROWS = 4096


class _Store(Generic[Item]):
    """The columns that all selections of some objects share, and the objects that have been `made` of them."""

    def __init__(self, kind: type[Item], columns: Mapping[str, Sequence[object]]) -> None:
        self.kind = kind
        self.defaults = _defaults(cast(type, kind))
        self.columns = columns
        self.rows = len(next(iter(columns.values())))
        self.made: dict[int, Item] = {}
        self.remembered: dict[object, Sequence[Any]] = {}

    def column(self, name: str, positions: Positions | None) -> Sequence[Any]:
        if name not in self.columns:
            return Same(self.defaults[name], self.rows if positions is None else len(positions))
        return self.columns[name] if positions is None else take(self.columns[name], positions)

    def new(self, positions: Positions | None) -> list[Item]:
        with collector_paused(self.rows > PART_ROWS):
            return list(map(self.kind, *[self.column(name, positions) for name in self.defaults]))


class Columns(Column[Item]):
    """Objects of a dataclass or a named tuple, kept as a column for each field. A field without one has its default.

    An object is made when it is first asked for, and is the same one from then on. Since it may then be changed,
    `column_of` reads the objects once there are any. So code for many rows should not index or iterate these.
    """

    def __init__(self, kind: type[Item], columns: Mapping[str, Sequence[object]]) -> None:
        self.kind = kind
        self._store = _Store(kind, columns)
        self._positions: Ints | None = None  # None for all the rows of the store

    def __len__(self) -> int:
        return self._store.rows if self._positions is None else len(self._positions)

    def __iter__(self) -> Iterator[Item]:
        store = self._store
        if self._positions is None and not store.made:
            store.made = dict(enumerate(store.new(None)))
            return iter(store.made.values())
        wanted = self._places().tolist()
        if lacking := [at for at in wanted if at not in store.made]:
            store.made.update(zip(lacking, store.new(lacking), strict=True))
        return map(store.made.__getitem__, wanted)

    def _item(self, at: int) -> Item:
        if not self._store.made:  # whoever asks for one row goes on to ask for the others
            self._store.made = dict(enumerate(self._store.new(None)))
        place = at if self._positions is None else int(self._positions[at])
        return self._store.made[place] if place in self._store.made else super()._item(at)

    def take(self, positions: Ints) -> "Columns[Item]":
        return self._at(positions if self._positions is None else self._positions[positions])

    def remembered(self, work_out: Callable[["Columns[Item]"], Sequence[Any]]) -> Sequence[Any]:
        """Give a function's column for these rows. It is worked out once, for all the rows of the store."""
        known = self._store.remembered
        if work_out not in known:
            known[work_out] = work_out(self._at(None))
        return known[work_out] if self._positions is None else take(known[work_out], self._positions)

    def _places(self) -> Ints:
        return np.arange(self._store.rows) if self._positions is None else self._positions

    def _at(self, positions: Ints | None) -> "Columns[Item]":
        selection: Columns[Item] = object.__new__(Columns)
        selection.kind = self.kind
        selection._store = self._store
        selection._positions = positions
        return selection


@cache
def _defaults(kind: type) -> dict[str, object]:
    """The fields that a class takes by position, with their defaults."""
    parameters = inspect.signature(kind).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD}


def column_of(rows: Sequence[object], name: str) -> Sequence[Any]:
    """Give one field of each of some objects."""
    if type(rows) is Columns and not rows._store.made:
        return rows._store.column(name, rows._positions)
    return list(map(attrgetter(name), rows))


def with_fields(kind: type[Item], rows: Sequence[Item], **columns: Sequence[object]) -> Columns[Item]:
    """Give objects that are like these, except in the named fields."""
    return Columns(
        kind, {name: column_of(rows, name) for name in _defaults(cast(type, kind)) if name not in columns} | columns
    )


def listed_once(rows: Sequence[Item]) -> list[Item]:
    """Give the objects as a list, for a caller who is the last to use them."""
    return rows._store.new(rows._positions) if type(rows) is Columns and not rows._store.made else list(rows)


def where(items: Sequence[Item], kept: Bools) -> Sequence[Item]:
    """Give the items for which `kept` is true."""
    if np.count_nonzero(kept) == len(kept):
        return items
    return items.take(np.flatnonzero(kept)) if isinstance(items, Column) else list(compress(items, kept.tolist()))


def joined(*parts: Sequence[Item]) -> Sequence[Item]:
    """Give the items of all the parts. Selections of the same objects stay columns."""
    filled = [part for part in parts if len(part)]
    if len(filled) == 1:
        return filled[0]
    selections = [part for part in filled if isinstance(part, Columns)]
    if len(selections) == len(filled) and len({id(part._store) for part in selections}) == 1:
        return selections[0]._at(np.concatenate([part._places() for part in selections]))
    return list(chain.from_iterable(filled))


def parts_of_rows(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Yield the items a few thousand at a time, which keeps what is made of them small."""
    if len(items) <= PART_ROWS:
        return iter([items] if items else [])
    return (items[start : start + PART_ROWS] for start in range(0, len(items), PART_ROWS))


def as_array(column: Sequence[object], dtype: type[np.generic]) -> NDArray[Any]:
    """Give a column as an array. Among floats, None is NaN."""
    if type(column) is Array:
        return column.values.astype(dtype, copy=False)
    if type(column) is Same:
        return np.array([column.value], dtype=dtype).repeat(len(column))
    if dtype is np.object_:
        return np.fromiter(column, dtype=dtype, count=len(column))
    return np.array(column if type(column) is list else list(column), dtype=dtype)


def only_where(kept: Bools, column: Sequence[Item]) -> Sequence[Item | None]:
    """Give the column with None in the other rows."""
    if np.count_nonzero(kept) == len(kept):
        return column
    items = as_array(column, np.object_).copy()
    items[~kept] = None
    return Array(items)


def as_matrix(lists: Sequence[Sequence[float]], width: int) -> Floats:
    """Give lists of so many numbers each as the rows of an array."""
    values = lists.flat() if type(lists) is Ragged else np.array(list(lists), dtype=np.float64)
    return values.reshape(len(lists), width)


def rows_of_matrix(matrix: Floats) -> Ragged:
    """Give the rows of an array as lists."""
    return Ragged(matrix.ravel(), np.full(len(matrix), matrix.shape[1]))


def floats_of(rows: Sequence[object], name: str) -> Floats:
    """Give a field of each object as a float, with NaN for None."""
    return as_array(column_of(rows, name), np.float64)


def ints_of(rows: Sequence[object], name: str) -> Ints:
    """Give a field of each object as an integer."""
    return as_array(column_of(rows, name), np.int64)


def all_or_none(rows: int, value: bool) -> Bools:
    """Give one truth value for all of so many rows."""
    none = np.zeros(rows, dtype=np.bool_)
    return ~none if value else none


def truthy(column: Sequence[object]) -> Bools:
    """Tell which items are true, as `bool` does."""
    if type(column) is Same:
        return all_or_none(len(column), bool(column.value))
    if type(column) is Array:
        return column.values.astype(np.bool_, copy=False)
    return np.fromiter(map(bool, column), dtype=np.bool_, count=len(column))


def are_none(column: Sequence[object]) -> Bools:
    """Tell which items are None."""
    if type(column) is Same:
        return all_or_none(len(column), column.value is None)
    return np.fromiter(map(is_, column, repeat(None)), dtype=np.bool_, count=len(column))


def is_empty(column: Sequence[object]) -> bool:
    """Tell whether every item is None."""
    return column.value is None if type(column) is Same else all(map(is_, column, repeat(None)))


def any_true(column: Sequence[object]) -> bool:
    """Tell whether any item is true."""
    return bool(column.value and len(column)) if type(column) is Same else any(column)


def sizes_of(lists: Sequence[Sequence[object]]) -> Ints:
    """Give the length of each list."""
    if type(lists) is Ragged:
        return lists.sizes
    if type(lists) is Same:
        return np.full(len(lists), len(lists.value))
    return np.fromiter(map(len, lists), dtype=np.int64, count=len(lists))
