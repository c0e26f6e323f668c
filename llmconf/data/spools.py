"""Rows that wait in a temporary file until all their columns, and the kinds of their values, are known."""

import json
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

from llmconf.data.columns import DictColumns
from llmconf.storage.documents import as_stored

Part = Sequence[Mapping[str, object]]
_SCALARS = frozenset({str, int, bool, type(None)})
_CONTAINERS = frozenset({list, tuple, dict, type(None)})


class Spool(NamedTuple):
    """`kinds` are those of each column's values. `blocks` gives the cells of all the columns, some rows at a time."""

    kinds: dict[str, set[str]]
    blocks: Callable[[], Iterator[dict[str, list[Any]]]]


@contextmanager
def spooled(parts: Iterable[Part]) -> Iterator[Spool]:
    """Keep these rows on disk for as long as the block lasts."""
    kinds: dict[str, set[str]] = {}
    with tempfile.TemporaryFile("w+", encoding="ascii") as file:
        for part in filter(None, parts):
            columns = {str(name): _plain_cells(cells) for name, cells in _by_column(part).items()}
            for name, cells in columns.items():
                kinds.setdefault(name, set()).update(_kinds(cells))
            file.write(json.dumps([len(part), columns]) + "\n")

        def blocks() -> Iterator[dict[str, list[Any]]]:
            file.seek(0)
            for rows, columns in map(json.loads, file):
                yield {name: columns.get(name) or [None] * rows for name in kinds}

        yield Spool(kinds, blocks)


def _by_column(part: Part) -> dict[str, list[object]]:
    if isinstance(part, DictColumns):
        return {name: list(column) for name, column in part.columns.items()}
    return {name: [row.get(name) for row in part] for name in dict.fromkeys(chain.from_iterable(part))}


def _plain_cells(cells: list[object]) -> list[Any]:
    """The cells as JSON has them, except that an infinite number stays a number."""
    kinds = set(map(type, cells))
    if kinds <= _SCALARS:
        return cells
    return list(as_stored(cells) if kinds <= _CONTAINERS else map(_plain, cells))


def _plain(value: object) -> object:
    if isinstance(value, float):
        return None if math.isnan(value) else value
    return value if value is None or isinstance(value, str | int) else as_stored(value)


def _kinds(cells: list[Any]) -> set[str]:
    kinds = _names_of_types(cells) - {"NoneType"}
    if "list" in kinds:
        items = [item for cell in cells if type(cell) is list for item in cell]
        kinds |= {f"list of {name}" for name in _names_of_types(items)}
    return kinds


def _names_of_types(values: list[Any]) -> set[str]:
    names = {kind.__name__ for kind in set(map(type, values))}
    if "int" in names and any(type(value) is int and abs(value) >= 2**63 for value in values):
        names.add("long int")
    return names
