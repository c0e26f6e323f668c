"""A multiple-choice row, and the same of many rows at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from llmconf.data.columns import (
    Computed,
    Ints,
    Same,
    any_true,
    as_array,
    column_of,
    take,
)
from llmconf.data.examples import ColumnarExample
from llmconf.data.json_columns import json_of
from llmconf.data.score_lists import ScoreLists, Scores
from llmconf.data.tables import Row
from llmconf.tasks.choice.answer_keys import OUTSIDE

Member = str | int


class LabelledText(NamedTuple):
    """A labelled row, as a prompt shows it."""

    text: str
    label: str


@dataclass
class Question(ColumnarExample):
    """A multiple-choice row. `options` is None where it has only scores. `scores` and `failures` are by read-out.

    `truths` are the positions of all right options, in the order given, and are empty if none is among the options.
    `truth` is the first of them, OUTSIDE without one, and None for a row that is not labelled.
    """

    options: tuple[str, ...] | None
    width: int
    scores: Scores
    failures: dict[str, str]
    truth: int | None = None
    truths: tuple[int, ...] = ()
    choice_labels: tuple[str, ...] | None = None  # the row's own names for its options, which its answer may use
    # What the embedding read-out gives it. `scored_by` is what had been learnt when it was scored.
    vector: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)
    scored_by: object = field(default=None, repr=False, compare=False)
    shortlist: list[int] | None = None
    examples: Sequence[LabelledText] = ()

    @property
    def members(self) -> Sequence[Member]:
        """What a set is made of: texts, or positions without them."""
        return _members(self.options, self.width)

    @property
    def right_options(self) -> list[Member]:
        return [self.members[truth] for truth in self.truths]

    def failure(self, readouts: Sequence[str]) -> str | None:
        """Why the model failed on one of these read-outs, if it did."""
        return _first_failure(self.failures, readouts)

    @classmethod
    def _asked_as_json(cls, rows: Sequence[Self]) -> list[Sequence[str]]:
        """Rows that ask the same are equal in any order of their options."""
        options = column_of(rows, "options")
        ordered: Sequence[list[str]]
        if type(options) is Same:
            ordered = Same(sorted(options.value or ()), len(rows))
        else:
            ordered = [sorted(texts or ()) for texts in options]
        *asked, shown = super()._asked_as_json(rows)
        return [*asked, json_of(ordered), shown]

    @classmethod
    def _recorded_as_json(cls, rows: Sequence[Self]) -> list[Sequence[str]]:
        return [ScoreLists.of(column_of(rows, "scores")).json(), json_of(column_of(rows, "options"))]

    def category(self, column: str) -> str:
        if column == "answer" and self.truth is not None:
            return _class_name(self.members, self.truth)
        return super().category(column)

    @classmethod
    def categories(cls, rows: Sequence[Self], column: str) -> Sequence[str]:
        if column == "answer" and None not in (truths := column_of(rows, "truth")):
            return list(map(_class_name, members_of(rows), truths))
        return super().categories(rows, column)

    def to_row(self, with_options: bool) -> Row:
        return self.row_with(
            choices=list(self.options) if with_options and self.options is not None else None,
            answer=list(self.truths) if len(self.truths) > 1 else self.truth,
            answer_format=None if self.truth is None else "index0",
        )


def members_of(questions: Sequence[Question]) -> Sequence[Sequence[Member]]:
    """Give the `members` of each row."""
    return Computed(_members, column_of(questions, "options"), column_of(questions, "width"))


def members_at(questions: Sequence[Question], rows: Ints, positions: Ints) -> NDArray[Any]:
    """Give the member at each of these positions, of the row that goes with it."""
    options = column_of(questions, "options")
    if type(options) is Same:
        return positions if options.value is None else as_array(options.value, np.object_)[positions]
    pairs = zip(take(options, rows), positions.tolist(), strict=True)
    return as_array([at if texts is None else texts[at] for texts, at in pairs], np.object_)


def failures_of(questions: Sequence[Question], readouts: Sequence[str]) -> Sequence[str | None]:
    """Give the `failure` of each row."""
    failures = column_of(questions, "failures")
    if not any_true(failures):
        return Same(None, len(questions))
    return [_first_failure(of_row, readouts) for of_row in failures]


def shown_truth(members: Sequence[Member], truths: Sequence[int]) -> object:
    """Give a row's truth, as a report quotes it."""
    right = [members[truth] for truth in truths]
    return right[0] if len(right) == 1 else right or "none of the options"


def _class_name(members: Sequence[Member], truth: int) -> str:
    return "(outside)" if truth == OUTSIDE else str(members[truth])


def _members(options: Sequence[str] | None, width: int) -> Sequence[Member]:
    return range(width) if options is None else options


def _first_failure(failures: Mapping[str, str], readouts: Sequence[str]) -> str | None:
    return next(filter(None, map(failures.get, readouts)), None) if failures else None
