"""Episodes: the steps of one run of an agent, which belong together."""

from collections.abc import Iterable, Mapping

from llmconf.data.cells import category, is_missing
from llmconf.data.recorded import AUDIT, SAMPLE_FIELD
from llmconf.errors import InputError

EPISODE, STEP = "episode", "step"
# Marks the audits of a review queue that were drawn by episode, and not by row.
WHOLE_EPISODE = "whole_episode"
_REMEDY = "A promise about episodes needs every step of each. To count steps one by one, remove the column `step`."


def is_step(row: Mapping[str, object]) -> bool:
    return EPISODE in row and STEP in row


def require_whole_episodes(rows: Iterable[tuple[str, Mapping[str, object]]]) -> None:
    """Refuse rows, each given with its place, that are only some of their episodes' steps.

    Numbered steps must run without a gap, from 0 or from 1. Only a queue's own mark shows that none is lacking at
    the end, so its audits must have that mark.
    """
    steps: dict[str, set[int]] = {}
    places: dict[str, str] = {}
    for place, row in rows:
        if row.get(SAMPLE_FIELD) == AUDIT and is_missing(row.get(WHOLE_EPISODE)):
            raise InputError(f"{place} was audited alone, without the other steps of its episode. {_REMEDY}")
        episode, step = category(row.get(EPISODE)), category(row.get(STEP))
        if step.isdecimal():
            steps.setdefault(episode, set()).add(int(step))
            places.setdefault(episode, place)
    first = 0 if any(0 in numbers for numbers in steps.values()) else 1
    for episode, numbers in steps.items():
        if lacking := set(range(first, first + len(numbers))) - numbers:
            raise InputError(f"{places[episode]}: the episode {episode!r} lacks step {min(lacking)}. {_REMEDY}")
