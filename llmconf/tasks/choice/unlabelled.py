"""Unlabelled traffic to learn from, kept apart from the rows that calibrate.

People label a sample of their traffic, and then pass all of it as unlabelled. A row that was learnt from, even
without its label, is easier than a new one, so it must not also set a threshold.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

from llmconf.data.identities import identities
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.episodes import EPISODE, is_step
from llmconf.tasks.splits import Method


def without_copies(traffic: Sequence[Question], labelled: Sequence[Question]) -> list[Question]:
    """Take one copy of each labelled row out of the traffic. Its other repeats stay, as those of a new row would."""
    left = Counter(identities(labelled))
    kept = []
    for row, identity in zip(traffic, identities(traffic), strict=True):
        if left[identity]:
            left[identity] -= 1
        else:
            kept.append(row)
    return kept


def without_units(traffic: Sequence[Question], labelled: Sequence[Question], method: Method | None) -> list[Question]:
    """Take out the rows that share a unit with a labelled one, where the guarantee is about new units."""
    episodes = bool(traffic) and any(is_step(row.columns) for row in labelled)
    if not (traffic and method and (method.unit or method.merge_repeats or episodes)):
        return list(traffic)

    def unit_of(row: Question) -> Hashable:
        return row.category(method.unit or EPISODE) if method.unit or episodes else row.identity()

    units = set(map(unit_of, labelled))
    return [row for row in traffic if unit_of(row) not in units]
