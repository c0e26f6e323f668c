"""The rows of JSON text: one on each line, a list of them, or one object that holds them all."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from pydantic_core import from_json

from llmconf.data import limits
from llmconf.data.bad_rows import BadRowsError
from llmconf.data.blocks import RowBlock
from llmconf.data.cells import JSON_AS_TYPED, column_name, read_json
from llmconf.data.delimited import Layout
from llmconf.errors import InputError

# The fields by which an object is known to be a row. The first kind is never a list or a map there.
_PLAIN_FIELDS = frozenset({"question", "response", "y", "total"})
_ROW_FIELDS = _PLAIN_FIELDS.union(
    ("messages", "context", "answer", "choices", "probs", "logits", "samples", "claims", "prediction", "confidence")
)
_MOST_COLUMNS_TO_SEARCH = 200  # where each row has names of its own, the search would cost more than it saves
_FENCES = ("```", "```json", "```jsonl")  # around what was pasted from a chat


class JsonLines:
    """Reads the lines of one file. `holds_numbers` tells the columns whose decimals are never taken as text.

    Elsewhere a decimal must stay as it was typed, so that an option 1.50 does not become 1.5. Only the slower
    parser can do that, and only it says what is wrong with a line.
    """

    def __init__(self, name: str, holds_numbers: Callable[[str], bool]) -> None:
        self._name = name
        self._holds_numbers = holds_numbers

    def values(self, first: int, lines: Sequence[str]) -> RowBlock:
        """The value of each of these lines, whose numbers start at `first`."""
        try:
            rows = list(map(from_json, lines))
            if names := self._columns_with_decimals(rows):
                for row, (typed, _) in zip(rows, map(JSON_AS_TYPED.raw_decode, map(str.lstrip, lines)), strict=True):
                    for name in names.intersection(typed):
                        row[name] = typed[name]
        except (ValueError, ArithmeticError):
            return RowBlock.of(list(self._as_typed(first, lines)))
        return RowBlock(range(first, first + len(lines)), rows)

    def _as_typed(self, first: int, lines: Iterable[str]) -> Iterator[tuple[int, object]]:
        """Each line's value, or the error that it gave, so that the other lines are checked too."""
        for number, line in enumerate(lines, first):
            content = line.strip().removeprefix("\ufeff")
            if content and content not in _FENCES:
                try:
                    yield number, read_json(content, self._name, number)
                except BadRowsError as error:
                    yield number, error

    def _columns_with_decimals(self, rows: list[Any]) -> set[str]:
        """The columns with a float where text may be meant. It is a ValueError if the rows are not plain objects."""
        if set(map(type, rows)) != {dict} or len(names := set().union(*rows)) > _MOST_COLUMNS_TO_SEARCH:
            raise ValueError
        others = (name for name in names if not self._holds_numbers(name))
        return {name for name in others if _hold_a_float(list(map(dict.get, rows, repeat(name))))}


def _hold_a_float(cells: list[Any]) -> bool:
    """Look through the cells a level at a time. It is a ValueError if they are nested too deeply."""
    found = False
    for _ in range(limits.NESTING - 1):
        kinds = set(map(type, cells))
        found |= float in kinds
        if kinds.isdisjoint((list, dict)):
            return found
        if kinds != {list}:
            cells = [each.values() if type(each) is dict else each for each in cells if type(each) in (list, dict)]
        cells = list(chain.from_iterable(cells))
    raise ValueError


def rows_within(document: object, name: str, layout: Layout) -> list[object] | None:
    """The rows that an object wraps, or holds as `DataFrame.to_json` does. None if it is one row itself.

    >>> rows_within({"y": {"0": 1, "1": 2}}, "", Layout()), rows_within({"data": [{"y": 1}]}, "", Layout())
    ([{'y': 1}, {'y': 2}], [{'y': 1}])
    """
    if not isinstance(document, dict) or not document:
        return None
    fields = _ROW_FIELDS.union(column.partition(".")[0] for column in layout.known) - {"id"}
    present = fields.intersection(map(column_name, document))
    if all(isinstance(value, dict) and value for value in document.values()):
        return _from_maps(document, present, fields)
    if present:
        return _from_lists(document) if present & _PLAIN_FIELDS or present == {"prediction"} else None
    columns, data = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        if any(len(row) != len(columns) for row in data):
            raise InputError(f"{name}: each row under data needs a value for each of its {len(columns)} columns.")
        return [dict(zip(map(str, columns), row, strict=True)) for row in data]
    lists = {key: value for key, value in document.items() if _holds_objects(value)}
    part = layout.sheet
    if part in lists:
        return list(lists[part])
    if len(lists) > 1 or (lists and part is not None):
        raise InputError(f"{name} has rows under {' and '.join(map(repr, lists))}. {layout.sheet_remedy}")
    return next(iter(lists.values()), None)


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _from_maps(
    document: Mapping[str, dict[str, object]], present: frozenset[str], fields: frozenset[str]
) -> list[object] | None:
    first = next(iter(document.values()))
    numbered = all(key.isdecimal() for key in first)
    may_be_columns = numbered or present & (_PLAIN_FIELDS | {"answer"})
    if may_be_columns and all(each.keys() == first.keys() for each in document.values()):
        return _indexed({key: {column: cells[key] for column, cells in document.items()} for key in first})
    if not present and (fields.intersection(map(column_name, first)) or all(key.isdecimal() for key in document)):
        return _indexed(document)
    return None


def _indexed(rows: Mapping[str, dict[str, object]]) -> list[object]:
    """The rows of a map. Keys that only count the rows are left out, and others become `index`."""
    if list(rows) == list(map(str, range(len(rows)))):
        return list(rows.values())
    return [{"index": key} | row for key, row in rows.items()]


def _from_lists(document: Mapping[str, object]) -> list[object] | None:
    columns = [column for column in document.values() if isinstance(column, list)]
    if len(columns) < len(document) or len(set(map(len, columns))) > 1:
        return None
    return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
