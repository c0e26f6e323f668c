"""Pairing the items of two lists whose order does not count, so that the most fields agree."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llmconf.tasks.extraction.comparing import Node

Shared = Callable[["Node", "Node"], int]  # how many fields of an item agree with another's
_MOST_PAIRS_TO_TRY = 10_000
_MOST_WITH_A_TELLING_VALUE = 4


def best_pairs(ours: Sequence["Node"], theirs: Sequence["Node"], shared: Shared) -> list[tuple["Node", "Node"]]:
    """Give each of our items at most one of theirs, with which it shares a field."""
    if len(ours) * len(theirs) > _MOST_PAIRS_TO_TRY:
        return _pairs_in_long_lists(ours, theirs, shared)
    counts = [[shared(item, other) for other in theirs] for item in ours]
    if len(ours) == len(theirs) == 1:  # the usual case, for which SciPy is slow to import
        return [(ours[0], theirs[0])] if counts[0][0] else []
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(counts, maximize=True)
    return [(ours[row], theirs[column]) for row, column in zip(rows, columns, strict=True) if counts[row][column]]


def _pairs_in_long_lists(
    ours: Sequence["Node"], theirs: Sequence["Node"], shared: Shared
) -> list[tuple["Node", "Node"]]:
    """Try only the items that share a rare value or a position, and take the best pairs first.

    An item that finds no partner this way is wrong in every field, so a missed pair never hides an error.
    """
    holders: dict[Hashable, list[int]] = {}
    for column, other in enumerate(theirs):
        for value in _values_in(other):
            holders.setdefault(value, []).append(column)
    tried = []
    for row, item in enumerate(ours):
        with_a_value = (holders.get(value, ()) for value in _values_in(item))
        columns = {column for each in with_a_value if len(each) <= _MOST_WITH_A_TELLING_VALUE for column in each}
        columns.add(min(row, len(theirs) - 1))
        tried += [(-count, row, column) for column in columns if (count := shared(item, theirs[column]))]
    pairs: dict[int, int] = {}
    taken = set()
    for _, row, column in sorted(tried):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return [(ours[row], theirs[column]) for row, column in pairs.items()]


def _values_in(item: "Node") -> set[Hashable]:
    return {(node.pattern, node.key) for node in item.walk() if node.kind == "scalar"}
