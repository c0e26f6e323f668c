"""The tier whose answers and confidences come with the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llmconf.backends import Run
from llmconf.data.cells import is_missing, truth_value
from llmconf.data.columns import (
    Array,
    Columns,
    Computed,
    column_of,
    floats_of,
    truthy,
)
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.tasks.escalation.adapter import ConfidenceAdapter
from llmconf.tasks.escalation.rows import Rated, are_right, cell_of_tier
from llmconf.tasks.escalation.tiers.base import Tier, TierOutput
from llmconf.tasks.extraction.calls import holds_calls, is_whole_call, read_calls, same_calls
from llmconf.tasks.extraction.rows import object_in
from llmconf.tasks.predictions import reason_where


@dataclass(frozen=True)
class RecordedTier(Tier[Rated]):
    """The answer and its confidence come with the row, and a label says whether that answer was right."""

    truth_field = "correct"

    adapter: ConfidenceAdapter

    def outputs(self, rows: Sequence[Rated], run: Run) -> Sequence[TierOutput]:
        confidences = floats_of(rows, "confidence")
        if np.isnan(confidences).any():
            name = self.adapter.spec.name
            lacking = rows[int(np.isnan(confidences).argmax())]
            raise InputError(f"{lacking.place}: it needs a confidence{f' for {name!r}' if name else ''}.")
        answers = column_of(rows, "prediction")
        columns = {
            "answer": answers,
            "candidates": Computed(candidates_for, answers),
            "confidence": Array(confidences + 0.0),  # which makes -0.0 plain zero
            "failure": reason_where(confidences == -math.inf, "no_confidence"),
        }
        return Columns(TierOutput, columns)

    def losses(self, rows: Sequence[Rated], answers: Sequence[object]) -> Sequence[float]:
        return Array(1.0 - truthy(column_of(rows, "correct")))

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        """A row without a verdict may give the right answer instead."""
        verdicts = [cell_of_tier(row, "correct", self.adapter.spec.name)[1] for row in table.rows]
        for at, (row, answer) in enumerate(zip(table.rows, answers, strict=True)):
            if not is_missing(verdicts[at]):
                continue
            if is_whole_call(answer) and holds_calls(object_in(answer)):
                verdicts[at] = same_calls(read_calls(answer), read_calls(row.get("answer")))
            elif answer is None and "proposed" in row:  # a turn without a call, which is never answered
                verdicts[at] = False
            elif answer is None:
                raise InputError(f"{table.places[at]}: no prediction was logged, so give a verdict under 'correct'.")
        unjudged = {at: answers[at] for at, verdict in enumerate(verdicts) if is_missing(verdict)}
        for at, is_right in zip(unjudged, are_right(table, unjudged, answer_format), strict=True):
            verdicts[at] = is_right
        return [
            float(not truth_value(verdict, f"{place}: correct"))
            for verdict, place in zip(verdicts, table.places, strict=True)
        ]

    def truth_of(self, row: Rated) -> object:
        return "another answer"


def candidates_for(answer: object) -> list[object]:
    """A recorded answer is the only candidate."""
    return [] if answer is None else [answer]
