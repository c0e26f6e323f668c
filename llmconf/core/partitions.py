"""The groups or classes of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmconf.core.arrays import Ints, one_per_row
from llmconf.errors import InputError, warn

_NAMES_SHOWN = 5
_BLOCK_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class Partition:
    """Each calibration row's group or class, as an index into `names`."""

    names: tuple[str, ...]
    codes: Ints

    @classmethod
    def of(cls, groups: ArrayLike, rows: int) -> Self:
        """Groups are told apart by their text, and 1, 1.0 and "1" are one group."""
        values = one_per_row("groups", groups, rows)
        if values.dtype == object:
            values = np.array([_group_name(value) for value in values], dtype=str)
        if (count := _count_of_numbered(values)) and (np.bincount(values) > 0).all():  # which needs no sort
            distinct, codes = np.arange(count), values.astype(np.min_scalar_type(count))
        else:
            distinct, codes = np.unique(values, return_inverse=True)
        return cls(tuple(map(_group_name, distinct.tolist())), codes)

    def members(self) -> list[Ints]:
        """The row numbers of each name, in order."""
        return self.divide(np.arange(len(self.codes)))

    def divide(self, values: NDArray[Any]) -> list[Any]:
        """The values of each name. Narrow integers sort by radix, and a block at a time stays in the cache."""
        codes, names = self.codes.astype(np.min_scalar_type(len(self.names)), copy=False), len(self.names)
        blocks, step = [], max(_BLOCK_ROWS, 1024 * names)
        for start in range(0, max(len(codes), 1), step):
            order = np.argsort(own := codes[start : start + step], kind="stable")
            ordered = values[start : start + step].take(order)
            ends = np.searchsorted(own, np.arange(names, dtype=own.dtype), "right", order).tolist()
            blocks.append([ordered[first:end] for first, end in pairwise([0, *ends])])
        return blocks[0] if len(blocks) == 1 else list(map(np.concatenate, zip(*blocks, strict=True)))

    def to_dict(self) -> dict[str, Any]:
        return {"names": list(self.names), "codes": self.codes.tolist()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any] | None) -> Self | None:
        return None if stored is None else cls(tuple(stored["names"]), np.array(stored["codes"], dtype=np.int64))


def codes_of(known: Partition | None, groups: ArrayLike | None, rows: int, needed: int, consequence: str) -> Ints:
    """The groups of new rows, or 0 throughout. An unseen one gets -1, and a warning that ends in the `consequence`."""
    if known is None:
        if groups is not None:
            raise InputError("groups were given, but this calibration was made without groups.")
        return np.zeros(rows, dtype=np.int64)
    if groups is None:
        raise InputError("This calibration has a threshold per group, so it needs groups.")
    values = one_per_row("groups", groups, rows)
    if (count := _count_of_numbered(values)) and known.names[:count] == tuple(
        map(str, range(min(count, len(known.names) + 1)))
    ):
        return values
    given, codes = Partition.of(values, rows), {name: code for code, name in enumerate(known.names)}
    if unseen := [repr(name) for name in given.names if name not in codes]:
        warn(
            f"The calibration has no rows of group {few(unseen)}, so {consequence} there. "
            f"A group needs {needed} labelled rows."
        )
    return np.array([codes.get(name, -1) for name in given.names], dtype=np.int64).take(given.codes)


def _count_of_numbered(values: NDArray[Any]) -> int:
    """One more than the greatest, where groups are small whole numbers from 0, and else 0."""
    count = int(values.view(np.uint64).max(initial=0)) + 1 if values.dtype == np.int64 else 0
    return count if count <= len(values) else 0


def _group_name(value: Any) -> str:
    if value is None or str(value) in ("<NA>", "NaT") or value != value:
        raise InputError("groups has a missing value. Give such rows a group of their own.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def few(items: Sequence[str]) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" (and {more} more)" if more > 0 else "")
