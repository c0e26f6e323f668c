"""The marks on rows that were not drawn at random, so that nothing takes them for a sample of the traffic."""

from collections.abc import Collection, Mapping, Sequence
from itertools import repeat
from operator import contains
from typing import Literal, get_args

from llmconf.data.cells import is_missing
from llmconf.data.recorded import refuse_biased
from llmconf.data.tables import Table
from llmconf.errors import InputError

# The column that says how a row was drawn, and the one that holds the details of the draw.
DRAWN = "drawn"
DRAWN_WITH = "drawn_with"

# chosen  labelled to train a model or to plan a pool
# spare   outside the pool, and not labelled
# top     labelled from the top of a pool
# pool    in that pool, and not labelled
Mark = Literal["random", "chosen", "spare", "top", "pool"]
_MARKS: dict[str, Mark] = {mark: mark for mark in get_args(Mark)}
_HOW = {
    "chosen": "was chosen to train a model",
    "spare": "was left unlabelled while others were chosen",
    "top": "was labelled because the model was sure of it",
    "pool": "is in a pool that was labelled from its most confident row down",
}


def marks_of(rows: Sequence[Mapping[str, object]]) -> list[Mark]:
    """Tell how each row was drawn. A column `drawn` that has any other value is the user's own, and marks nothing.

    >>> marks_of([{"drawn": "top"}, {}]), marks_of([{"drawn": "top"}, {"drawn": "bottom"}])
    (['top', 'random'], ['random', 'random'])
    """
    if not any(map(contains, rows, repeat(DRAWN))):
        return [_MARKS["random"]] * len(rows)
    marks = [_mark_in(row.get(DRAWN)) for row in rows]
    if None in marks:  # the user's own column, though rows that llmconf marked may be mixed in
        marks = [None if is_missing(row.get(DRAWN_WITH)) else mark for row, mark in zip(rows, marks, strict=True)]
    return [mark or "random" for mark in marks]


def _mark_in(cell: object) -> Mark | None:
    if is_missing(cell):
        return "random"
    return _MARKS.get(cell.strip().casefold()) if isinstance(cell, str) else None


def require_sample(table: Table, but: Collection[Mark] = ()) -> None:
    """Refuse rows that are marked as no random sample, except those with a mark that the caller deals with."""
    refuse_biased(table)
    if not table.has(DRAWN):
        return
    for mark, place in zip(marks_of(table.rows), table.places, strict=True):
        if mark != "random" and mark not in but:
            raise InputError(
                f"{place} {_HOW[mark]} ({DRAWN} is {mark!r}), so these rows are no random sample of the traffic. They "
                "serve only the gate that they were labelled for, which `llmconf calibrate escalation` makes from the "
                "whole file. For anything else, label a random sample."
            )
