"""Rows as a source gives them: some hundred at a time, each with its number."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

_BLOCK_ROWS = 512


class RowBlock(NamedTuple):
    """A row that cannot be read comes as its error. The dicts are new ones, which the reader may change."""

    numbers: Sequence[int]
    rows: list[Any]

    @classmethod
    def of(cls, numbered: Sequence[tuple[int, object]]) -> "RowBlock":
        return cls([number for number, _ in numbered], [row for _, row in numbered])


def numbered_blocks(numbered: Iterable[tuple[int, object]]) -> Iterator[RowBlock]:
    """The blocks of rows that come with their numbers."""
    remaining = iter(numbered)
    while some := list(islice(remaining, _BLOCK_ROWS)):
        yield RowBlock.of(some)


def counted_blocks(rows: Iterable[object]) -> Iterator[RowBlock]:
    """The blocks of rows that are numbered from 1."""
    remaining = iter(rows)
    first = 1
    while some := list(islice(remaining, _BLOCK_ROWS)):
        yield RowBlock(range(first, first + len(some)), some)
        first += len(some)
