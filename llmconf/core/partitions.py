"""The groups or classes of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmconf.core.arrays import Ints, one_per_row
from llmconf.errors import InputError, warn

Value = TypeVar("Value", bound=np.generic)
_NAMES_SHOWN = 5
_BLOCK_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class Partition:
    """A division of the calibration rows. `codes` has each row's group or class, as an index into `names`."""

    names: tuple[str, ...]
    codes: Ints

    @classmethod
    def of(cls, groups: ArrayLike, rows: int) -> Self:
        """Divide rows by their groups, which are told apart by their text: 1, 1.0 and "1" are one group."""
        values = one_per_row("groups", groups, rows)
        if values.dtype == object:
            values = np.array([_group_name(value) for value in values], dtype=str)
        if (count := _count_of_numbered(values)) and (np.bincount(values) > 0).all():  # which needs no sort
            distinct = np.arange(count)
            codes = values.astype(np.min_scalar_type(count))
        else:
            distinct, codes = np.unique(values, return_inverse=True)
        return cls(tuple(map(_group_name, distinct.tolist())), codes)

    @cached_property
    def code_by_name(self) -> dict[str, int]:
        """The index of each name."""
        return {name: code for code, name in enumerate(self.names)}

    def members(self) -> list[Ints]:
        """List the row numbers of each name, in order."""
        return self.divide(np.arange(len(self.codes)))

    def divide(self, values: NDArray[Value]) -> list[NDArray[Value]]:
        """List the values of each name."""
        names = len(self.names)
        # Narrow integers sort by radix, and a block at a time stays in the cache.
        codes = self.codes.astype(np.min_scalar_type(names), copy=False)
        step = max(_BLOCK_ROWS, 1024 * names)
        blocks = []
        for start in range(0, max(len(codes), 1), step):
            block = codes[start : start + step]
            order = np.argsort(block, kind="stable")
            ordered = values[start : start + step].take(order)
            ends = np.searchsorted(block, np.arange(names, dtype=block.dtype), "right", order).tolist()
            blocks.append([ordered[first:end] for first, end in pairwise([0, *ends])])
        return blocks[0] if len(blocks) == 1 else list(map(np.concatenate, zip(*blocks, strict=True)))


def codes_of(known: Partition | None, groups: ArrayLike | None, rows: int, needed: int, consequence: str) -> Ints:
    """Give the code of each new row's group, or 0 throughout if there are no groups. An unseen group gets -1, and a
    warning that ends in the `consequence`."""
    if known is None:
        if groups is not None:
            raise InputError("groups were given, but this calibration was made without groups.")
        return np.zeros(rows, dtype=np.int64)
    if groups is None:
        raise InputError("This calibration has a threshold per group, so it needs groups.")
    values = one_per_row("groups", groups, rows)
    count = _count_of_numbered(values)
    if 0 < count <= len(known.names) and known.names[:count] == tuple(map(str, range(count))):
        return values  # each group is its own code
    given = Partition.of(values, rows)
    codes = known.code_by_name
    if unseen := [repr(name) for name in given.names if name not in codes]:
        warn(
            f"The calibration has no rows of group {few(unseen)}, so {consequence} there. "
            f"A group needs {needed} labelled rows."
        )
    return np.array([codes.get(name, -1) for name in given.names], dtype=np.int64).take(given.codes)


def rows_by_code(codes: Ints) -> dict[int, Ints]:
    """Give the row numbers of each code that occurs, in order. The cost does not grow with the codes that do not.

    >>> rows_by_code(np.array([7, -1, 7]))
    {-1: array([1]), 7: array([0, 2])}
    """
    if len(codes) and codes.min() == codes.max():
        return {int(codes[0]): np.arange(len(codes))}
    present, positions = np.unique(codes, return_inverse=True)
    return dict(zip(present.tolist(), Partition(("",) * len(present), positions).members(), strict=True))


def _count_of_numbered(values: NDArray[np.generic]) -> int:
    """One more than the greatest, where groups are small whole numbers from 0, and else 0."""
    count = int(values.view(np.uint64).max(initial=0)) + 1 if values.dtype == np.int64 else 0
    return count if count <= len(values) else 0


def _group_name(value: object) -> str:
    if value is None or str(value) in ("<NA>", "NaT") or value != value:
        raise InputError("groups has a missing value. Give such rows a group of their own.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def few(items: Sequence[str]) -> str:
    """Join the first few items for a message, and count the rest."""
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" (and {more:,} more)" if more > 0 else "")
