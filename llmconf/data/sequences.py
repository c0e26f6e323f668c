"""The kinds of column: sequences that hold their items more cheaply than a list."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from operator import eq
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
# As in the core, which nothing that reads rows may import.
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Positions = Ints | Sequence[int]


class Column(Sequence[Item]):
    """A sequence that works out its items only when they are asked for. It compares and pickles as their list."""

    @abstractmethod
    def take(self, positions: Ints) -> Sequence[Item]:
        """Give the items at these positions."""

    @abstractmethod
    def __iter__(self) -> Iterator[Item]: ...

    @overload
    def __getitem__(self, at: int) -> Item: ...

    @overload
    def __getitem__(self, at: slice) -> Sequence[Item]: ...

    def __getitem__(self, at: int | slice) -> Item | Sequence[Item]:
        span = range(len(self))[at]
        if isinstance(span, int):
            return self._item(span)
        return self if span == range(len(self)) else self.take(np.arange(span.start, span.stop, span.step))

    def _item(self, at: int) -> Item:
        return next(iter(self.take(np.array([at]))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column | list) and len(self) == len(other) and all(map(eq, self, other))

    def __reduce__(self) -> tuple[type, tuple[list[Item]]]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return repr(list(self))


class Same(Column[Item]):
    """One value in every row. If it is a dict, each row gets a copy."""

    def __init__(self, value: Item, rows: int) -> None:
        self.value = value
        self._rows = rows

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[Item]:
        values: Iterator[Any] = repeat(self.value, self._rows)
        return map(dict.copy, values) if type(self.value) is dict else values  # type: ignore[arg-type]

    def take(self, positions: Ints) -> "Same[Item]":
        return Same(self.value, len(positions))


class SameWhenAsked(Column[Item]):
    """One value in every row, which is not worked out unless it is read."""

    def __init__(self, work_out: Callable[[], Item], rows: int) -> None:
        self._work_out = work_out
        self._rows = rows

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[Item]:
        return repeat(self._work_out(), self._rows)

    def take(self, positions: Ints) -> "SameWhenAsked[Item]":
        return SameWhenAsked(self._work_out, len(positions))


class Computed(Column[Item]):
    """A function of each row's items in the `sources`.

    >>> Computed("line {}".format, [3, 5, 8])[1:]
    ['line 5', 'line 8']
    """

    def __init__(self, function: Callable[..., Item], *sources: Sequence[object]) -> None:
        self._function = function
        self.sources = sources

    def __len__(self) -> int:
        return len(self.sources[0])

    def __iter__(self) -> Iterator[Item]:
        return map(self._function, *self.sources)

    def _item(self, at: int) -> Item:
        return self._function(*[source[at] for source in self.sources])

    def take(self, positions: Ints) -> "Computed[Item]":
        return Computed(self._function, *[take(source, positions) for source in self.sources])


class Array(Column[Any]):
    """A NumPy array, whose items come out as Python's own numbers."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        items: list[Any] = self.values.tolist()
        return iter(items)

    def take(self, positions: Ints) -> "Array":
        return Array(self.values[positions])


class Ragged(Column[Any]):
    """A list in each row, cut from one array of `values`. A row whose size is -1 has None."""

    def __init__(self, values: NDArray[Any], sizes: Ints, starts: Ints | None = None) -> None:
        self._values = values
        self.sizes = sizes
        self._starts = starts  # None where the lists follow each other, and fill the array

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Any]:
        return iter(cut_into(self.flat().tolist(), self.sizes.tolist()))

    def flat(self) -> NDArray[Any]:
        """Give the items of all the lists, in order."""
        if self._starts is None:
            return self._values
        sizes = np.maximum(self.sizes, 0)
        return self._values.take(np.repeat(self._starts - starts_of(sizes), sizes) + np.arange(sizes.sum()))

    def with_none(self, rows: Bools) -> "Ragged":
        """Give the same lists, with None in these rows."""
        return Ragged(self.flat(), np.where(rows, -1, self.sizes), starts_of(np.maximum(self.sizes, 0)))

    def owners(self) -> Ints:
        """Give the row of each item in `flat`."""
        return np.arange(len(self.sizes)).repeat(np.maximum(self.sizes, 0))

    def take(self, positions: Ints) -> "Ragged":
        if self._starts is None:
            self._starts = starts_of(np.maximum(self.sizes, 0))
        return Ragged(self._values, self.sizes[positions], self._starts[positions])


class DictColumns(Column[dict[str, Any]]):
    """Dicts that all have the same keys."""

    def __init__(self, columns: Mapping[str, Sequence[object]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(dict, map(zip, repeat(list(self.columns)), zip(*self.columns.values(), strict=True)))

    def take(self, positions: Ints) -> "DictColumns":
        return DictColumns({name: take(column, positions) for name, column in self.columns.items()})


def take(items: Sequence[Item], positions: Positions) -> Sequence[Item]:
    """Give the items at these positions.

    >>> take("abc", [2, 0])
    ['c', 'a']
    """
    if type(items) is not list and isinstance(items, Column):
        return items.take(np.asarray(positions, dtype=np.int64))
    return list(map(items.__getitem__, positions.tolist() if isinstance(positions, np.ndarray) else positions))


def starts_of(sizes: Ints) -> Ints:
    """Give the place at which each list starts, where all follow each other."""
    starts: Ints = np.add.accumulate(sizes) - sizes
    return starts


def cut_into(items: list[Item], sizes: Iterable[int]) -> list[list[Item] | None]:
    """Cut a list into lists of these sizes. A size of -1 gives None.

    >>> cut_into([1, 2, 3], [2, -1, 1])
    [[1, 2], None, [3]]
    """
    end = 0
    return [items[end : (end := end + size)] if size >= 0 else None for size in sizes]
