"""The named lists of scores in `probs` or `logits`, checked and kept as arrays of logarithms."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.data.cells import excerpt, is_missing, structure
from llmconf.data.columns import Column, Ragged, Same, sizes_of, starts_of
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
        widths = np.full(self._rows, -1)
        for lists in self.lists.values():
            np.maximum(widths, lists.sizes, out=widths)
        return widths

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
    rows = len(probs)
    if type(probs) is Same and type(logits) is Same and probs.value is None and logits.value is None:
        return ScoreLists({}, rows)
    cells, are_probs = _one_cell(probs, logits, faults)
    if set(map(type, cells)) == {list}:
        with suppress(TypeError, ValueError, OverflowError):  # which is told for each row below
            return ScoreLists({UNNAMED: _logarithms(_as_ragged(cells), are_probs, faults)}, rows)
    fields = ["probs" if is_probs else "logits" for is_probs in are_probs.tolist()]
    named = _by_name(faults.read(_named_lists, fields, cells, otherwise={}))
    scores = ScoreLists(
        {name: _logarithms(_as_ragged(lists), are_probs, faults) for name, lists in named.items()}, rows
    )
    widths = scores.widths()
    for lists in scores.lists.values():
        differs = (lists.sizes >= 0) & (lists.sizes != widths)
        faults.add(differs, lambda at: f"the lists in {fields[at]} must all have one score for each option.")
    return scores


def _one_cell(probs: Sequence[Any], logits: Sequence[Any], faults: RowFaults) -> tuple[Sequence[Any], Bools]:
    """Each row's scores, and whether they are probabilities."""
    if type(logits) is Same and logits.value is None:
        return probs, np.ones(len(probs), dtype=np.bool_)
    if type(probs) is Same and probs.value is None:
        return logits, np.zeros(len(probs), dtype=np.bool_)
    are_probs = ~np.fromiter(map(is_missing, probs), dtype=np.bool_)
    are_logits = ~np.fromiter(map(is_missing, logits), dtype=np.bool_)
    faults.add(are_probs & are_logits, lambda at: "it has both probs and logits. Keep one.")
    return [
        own if is_probs else other for own, other, is_probs in zip(probs, logits, are_probs, strict=True)
    ], are_probs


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


def _logarithms(lists: Ragged, are_probs: Bools, faults: RowFaults) -> Ragged:
    values = lists.flat()
    sizes = np.maximum(lists.sizes, 0)
    filled = sizes > 0
    starts = starts_of(sizes)[filled]
    least, most = np.ones((2, len(lists)))
    least[filled] = np.minimum.reduceat(values, starts)
    most[filled] = np.maximum.reduceat(values, starts)
    acceptable = np.where(are_probs, (least >= 0) & (most > 0) & (most <= 1 + _ROUNDING), np.isfinite(most))
    faults.add(~acceptable, lambda at: _what_is_wrong(lists[at], are_probs[at]))
    if not are_probs.any():
        return lists
    of_probs = are_probs.repeat(sizes)
    positive = of_probs & (values > 0)
    logs: Floats = np.where(of_probs, -np.inf, values)
    # NumPy's logarithm can differ in the last bit, and stored hashes are of these values.
    logs[positive] = np.fromiter(map(math.log, values[positive].data), dtype=np.float64)
    return Ragged(logs, lists.sizes)


def _what_is_wrong(values: list[float], are_probs: bool) -> str:
    if any(map(math.isnan, values)):
        field = "probs" if are_probs else "logits"
        return f"{field} has NaN. Score the row again: dropping it would break the guarantee."
    if not are_probs:
        return "logits must have a finite largest value."
    return (
        f"probs must lie between 0 and 1 and not all be 0; found {excerpt(values)}. "
        "Logits and log-probabilities go in a field named logits."
    )
