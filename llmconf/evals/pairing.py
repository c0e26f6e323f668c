"""Finding the rows of two systems that are about the same input."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from llmconf.core.arrays import Ints
from llmconf.data.bad_rows import Fault, refuse
from llmconf.errors import InputError


class RowKeys(NamedTuple):
    """What tells the rows of one system apart. An id or a question is empty where the row has none."""

    ids: Sequence[str]
    questions: Sequence[str]
    places: Sequence[str]


def partners(before: RowKeys, after: RowKeys) -> Ints:
    """For each row of `before`, the position of its partner in `after`: by id, or else by question, or by position.

    Rows that share a key are paired in their order. A row without a partner is refused, since a system that gave no
    result for its hard rows would look the better one.
    """
    by_id = any(before.ids) and any(after.ids)
    by_question = any(before.questions) and any(after.questions)
    if not (by_id or by_question):
        if len(before.places) != len(after.places):
            raise InputError(
                f"One system has {len(before.places):,} rows and the other {len(after.places):,}. Run both on the same "
                "rows, and give each row an id."
            )
        return np.arange(len(after.places))
    name = "id" if by_id else "question"
    first, second = (_numbered(side.ids if by_id else side.questions) for side in (before, after))
    cause = f"the other system has no row with this {name}. Run both on the same rows, and keep those that failed."
    refuse(
        [Fault(before.places[at], cause) for key, at in first.items() if key not in second]
        + [Fault(after.places[at], cause) for key, at in second.items() if key not in first]
    )
    positions = [second[key] for key in first]
    if by_id and by_question:
        _require_same_questions(before, after, positions)
    return np.array(positions, dtype=np.int64)


def runs_of_one_input(keys: RowKeys) -> Ints | None:
    """A number for each row's input, if some inputs were run several times, and otherwise None.

    Runs of one input share its id and its question. They are not independent, and taken as such they would make two
    equal systems look different.
    """
    inputs = list(zip(keys.ids, keys.questions, strict=True))
    numbers = {key: at for at, key in enumerate(dict.fromkeys(inputs))}
    if not all(keys.ids) or len(numbers) == len(inputs):
        return None
    return np.array([numbers[key] for key in inputs], dtype=np.int64)


def _numbered(keys: Sequence[str]) -> dict[Hashable, int]:
    """The position of each key, with a count of the earlier rows that have it."""
    seen: Counter[str] = Counter()
    positions: dict[Hashable, int] = {}
    for at, key in enumerate(keys):
        positions[key, seen[key]] = at
        seen[key] += 1
    return positions


def _require_same_questions(before: RowKeys, after: RowKeys, positions: Sequence[int]) -> None:
    """Ids that only count the rows of two differently sorted files would pair the wrong rows."""
    known = set(after.questions)
    for question, place, partner in zip(before.questions, before.places, positions, strict=True):
        if question != after.questions[partner] and question in known:
            raise InputError(
                f"{place} (before) and {after.places[partner]} (after) have the same id and different questions. Give "
                "each question the same id in both, or leave the ids out."
            )
