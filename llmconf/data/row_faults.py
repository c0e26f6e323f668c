"""Checking a table a column at a time, while each bad row is still reported with its own cause."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from llmconf.data.bad_rows import Fault
from llmconf.data.columns import Bools, Same, take
from llmconf.data.distinct import distinct_rows
from llmconf.errors import InputError

Read = TypeVar("Read")


class RowFaults:
    """The first thing that is wrong with each row, by the row's position."""

    def __init__(self) -> None:
        self.causes: dict[int, str] = {}

    def add(self, bad: Bools, cause: Callable[[int], str]) -> None:
        """Note a fault in the rows where `bad` is true."""
        for at in bad.nonzero()[0].tolist():
            if at not in self.causes:
                self.causes[at] = cause(at)

    def read(self, function: Callable[..., Read], *columns: Sequence[Any], otherwise: Any) -> Sequence[Read]:
        """Give a function of each row's cells. A row for which it raises an `InputError` gets `otherwise`."""
        try:
            if len(columns) == 1 and type(column := columns[0]) is Same and column:
                return Same(function(column.value), len(column))
            return list(map(function, *columns))
        except InputError:
            rows = enumerate(zip(*columns, strict=True))
            return [self._tried(at, function, cells, otherwise) for at, cells in rows]

    def read_distinct(self, function: Callable[..., Read], *columns: Sequence[Any], otherwise: Any) -> Sequence[Read]:
        """Give what `read` does, with one call for all the rows that have the same cells. They share its result."""
        if len(columns[0]) < 2:
            return self.read(function, *columns, otherwise=otherwise)
        firsts, codes = distinct_rows(*columns)
        if len(firsts) == len(codes):
            return self.read(function, *columns, otherwise=otherwise)
        own = RowFaults()
        found = own.read(function, *[take(column, firsts) for column in columns], otherwise=otherwise)
        if own.causes:
            self.add(np.isin(codes, list(own.causes)), lambda at: own.causes[codes[at]])
        return Same(found[0], len(codes)) if len(found) == 1 else take(found, codes)

    def good(self, rows: int) -> Bools:
        """Tell which of so many rows have no fault."""
        good = np.ones(rows, dtype=np.bool_)
        good[list(self.causes)] = False
        return good

    def at(self, places: Sequence[str]) -> list[Fault]:
        """Give the faults, each with the place of its row."""
        return [Fault(places[at], cause) for at, cause in self.causes.items()]

    def _tried(self, at: int, function: Callable[..., Read], cells: Sequence[object], otherwise: Read) -> Read:
        try:
            return function(*cells)
        except InputError as error:
            self.causes.setdefault(at, str(error))
            return otherwise
