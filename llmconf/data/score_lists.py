"""The named lists of scores in `probs` or `logits`, checked and kept as arrays of logarithms."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np

from llmconf.data.cells import excerpt, is_missing, structure
from llmconf.data.columns import Column, Ints, Ragged, is_empty, sizes_of, starts_of, truthy
from llmconf.data.json_columns import json_of
from llmconf.data.row_faults import RowFaults
from llmconf.errors import InputError
from llmconf.storage.documents import CANONICAL

UNNAMED = "recorded"  # the name of a row's only list of scores
_ROUNDING = 1e-4

Scores = dict[str, list[float]]


class ScoreLists(Column[Scores]):
    """Each row's scores. `lists` has those under each name, with None for a row that lacks it."""

    def __init__(self, lists: Mapping[str, Ragged], rows: int) -> None:
        self.lists = lists
        self._rows = rows

    @classmethod
    def of(cls, scores: Sequence[Scores]) -> "ScoreLists":
        if isinstance(scores, ScoreLists):
            return scores
        return cls({name: _as_ragged(lists) for name, lists in _by_name(scores).items()}, len(scores))

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[Scores]:
        rows: list[Scores] = [{} for _ in range(self._rows)]
        for name, lists in self.lists.items():
            for row, values in zip(rows, lists, strict=True):
                if values is not None:
                    row[name] = values
        return iter(rows)

    def take(self, positions: Ints) -> "ScoreLists":
        return ScoreLists({name: lists.take(positions) for name, lists in self.lists.items()}, len(positions))

    def sizes(self, name: str) -> Ints:
        """Give the length of each row's list under a name, or -1."""
        return self.lists[name].sizes if name in self.lists else np.full(self._rows, -1)

    def widths(self) -> Ints:
        """Give the length of each row's lists, or -1 where it has none."""
        sizes = [lists.sizes for lists in self.lists.values()]
        return reduce(np.maximum, sizes) if sizes else np.full(self._rows, -1)

    def names(self) -> list[str]:
        """List the names that some row has, in their alphabetical order."""
        return sorted(name for name, lists in self.lists.items() if (lists.sizes >= 0).any())

    def in_order_of_size(self) -> "ScoreLists":
        """Give the same scores with each list sorted."""
        ordered = {}
        for name, lists in self.lists.items():
            values = lists.flat()
            ordered[name] = Ragged(values[np.lexsort((values, lists.owners()))], lists.sizes)
        return ScoreLists(ordered, self._rows)

    def json(self) -> list[str]:
        """Give each row's scores in the form that is hashed."""
        entries = [""] * self._rows
        for name in sorted(self.lists):
            key = f",{CANONICAL.encode(name)}:"
            pairs = zip(entries, json_of(self.lists[name]), strict=True)
            entries = [earlier if text == "null" else f"{earlier}{key}{text}" for earlier, text in pairs]
        return ["{" + entry[1:] + "}" for entry in entries]


def read_score_lists(probs: Sequence[Any], logits: Sequence[Any], faults: RowFaults) -> ScoreLists:
    """Read each row's cell under one of the two names. It is a list, or a map of named lists."""
    given = {field: cells for field, cells in (("probs", probs), ("logits", logits)) if not is_empty(cells)}
    if len(given) < 2:
        return _read(*given.popitem(), faults) if given else ScoreLists({}, len(probs))
    both = [not (is_missing(one) or is_missing(other)) for one, other in zip(probs, logits, strict=True)]
    faults.add(truthy(both), lambda at: "it has both probs and logits. Keep one.")
    either = zip(_read("probs", probs, faults), _read("logits", logits, faults), strict=True)
    return ScoreLists.of([one or other for one, other in either])


def _read(field: str, cells: Sequence[Any], faults: RowFaults) -> ScoreLists:
    if set(map(type, cells)) == {list}:
        try:
            return ScoreLists({UNNAMED: _logarithms(field, _as_ragged(cells), faults)}, len(cells))
        except (TypeError, ValueError, OverflowError):  # which is told for each row below
            pass
    named = _by_name(faults.read(partial(_named_lists, field), cells, otherwise={}))
    scores = ScoreLists({name: _logarithms(field, _as_ragged(own), faults) for name, own in named.items()}, len(cells))
    widths = scores.widths()
    for lists in scores.lists.values():
        differs = (lists.sizes >= 0) & (lists.sizes != widths)
        faults.add(differs, lambda at: f"the lists in {field} must all have one score for each option.")
    return scores


def _named_lists(field: str, given: object) -> Scores:
    cell = None if is_missing(given) else structure(given)
    if not isinstance(cell, dict):
        return {} if cell is None else {UNNAMED: _numbers(field, cell)}
    return {str(name): _numbers(field, values) for name, values in cell.items() if values is not None}


def _numbers(field: str, cell: object) -> list[float]:
    try:
        if type(cell) is not list and (isinstance(cell, str | Mapping) or not isinstance(cell, Iterable)):
            raise TypeError
        return list(map(float, cell))
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{field} must be a list of numbers, one for each option, or a map of named lists; found {excerpt(cell)}."
        ) from None


def _by_name(rows: Sequence[Scores]) -> dict[str, list[list[float] | None]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def _as_ragged(lists: Sequence[Any]) -> Ragged:
    if None in lists:
        sizes = np.array([-1 if values is None else len(values) for values in lists], dtype=np.int64)
    else:
        sizes = sizes_of(lists)
    return Ragged(np.fromiter(map(float, chain.from_iterable(filter(None, lists))), dtype=np.float64), sizes)


def _logarithms(field: str, lists: Ragged, faults: RowFaults) -> Ragged:
    values = lists.flat()
    rows = (lists.sizes > 0).nonzero()[0]
    starts = starts_of(lists.sizes[rows])
    most = np.maximum.reduceat(values, starts)
    if field == "logits":
        acceptable = np.isfinite(most)
    else:
        acceptable = (np.minimum.reduceat(values, starts) >= 0) & (most > 0) & (most <= 1 + _ROUNDING)
    for at in rows[~acceptable].tolist():
        faults.causes.setdefault(at, _what_is_wrong(field, lists[at]))
    if field == "logits":
        return lists
    # NumPy's logarithm can differ in the last bit, and stored hashes are of these values.
    is_zero = values <= 0
    logs = np.fromiter(map(math.log, np.where(is_zero, 1.0, values).data), dtype=np.float64, count=len(values))
    logs[is_zero] = -math.inf
    return Ragged(logs, lists.sizes)


def _what_is_wrong(field: str, values: list[float]) -> str:
    if any(map(math.isnan, values)):
        return f"{field} has NaN. Score the row again: dropping it would break the guarantee."
    if field == "logits":
        return "logits must have a finite largest value."
    return (
        f"probs must lie between 0 and 1 and not all be 0; found {excerpt(values)}. "
        "Logits and log-probabilities go in a field named logits."
    )
