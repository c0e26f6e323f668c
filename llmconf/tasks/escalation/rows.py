"""Rows with a confidence from elsewhere, and whether the answer that it is about was right."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import repeat
from typing import Any, Self

import numpy as np

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, is_missing, items, structure, truth_value
from llmconf.data.columns import (
    Array,
    Bools,
    Columns,
    Computed,
    Floats,
    Same,
    as_array,
    column_of,
    only_where,
    take,
    truthy,
)
from llmconf.data.distinct import distinct_rows
from llmconf.data.examples import COMMON_FIELDS, ColumnarExample, Example, common_columns, kind_of
from llmconf.data.json_columns import json_of
from llmconf.data.numerals import read_numbers
from llmconf.data.row_faults import RowFaults
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.choice.loss import ChoiceLoss, GivenSet
from llmconf.tasks.choice.rows import OPTION_SOURCES, QuestionReader, gives_options
from llmconf.tasks.extraction.calls import verdict_on_whole_call

FIELDS = COMMON_FIELDS | {"confidence", "correct", "prediction", "choices"}
_COMMON_FIELDS = [field.name for field in fields(Example) if field.init and not field.kw_only]


@dataclass
class Rated(ColumnarExample):
    """`confidence` is -inf where the model failed, and None where the row does not have it."""

    confidence: float | None
    correct: bool | None
    prediction: object

    @classmethod
    def _recorded_as_json(cls, rows: Sequence[Self]) -> list[Sequence[str]]:
        return [json_of(column_of(rows, "confidence"))]


@dataclass
class Case(Example):
    """A row of an escalation. `views` has it as each tier reads it."""

    views: Sequence[Example]

    def identity(self) -> bytes:
        return self.views[0].identity()

    @classmethod
    def identities(cls, rows: Sequence[Self]) -> list[bytes]:
        views = views_of(rows, 0)
        return list(kind_of(views).identities(views))

    def category(self, column: str) -> str:
        return self.views[0].category(column)

    @classmethod
    def categories(cls, rows: Sequence[Self], column: str) -> Sequence[str]:
        views = views_of(rows, 0)
        return list(kind_of(views).categories(views, column))


def cases_of(by_tier: Sequence[Sequence[Example]]) -> Sequence[Case]:
    """The rows that each tier has read like this."""
    common = {name: column_of(by_tier[0], name) for name in _COMMON_FIELDS}
    return Columns(Case, common | {"views": Computed(_together, *by_tier)})


def _together(*views: Example) -> Sequence[Example]:
    return views


def views_of(cases: Sequence[Case], tier: int) -> Sequence[Any]:
    """The rows as one tier reads them, in that tier's own type."""
    views = column_of(cases, "views")
    return views.sources[tier] if isinstance(views, Computed) else [of_row[tier] for of_row in views]


def cell_of_tier(row: Row, field: str, tier: str | None) -> tuple[bool, object]:
    """Whether a row has the field, and its value.

    With several tiers, a field is a map by tier, or a column for each, as in confidence_small.
    """
    if tier is None:
        return field in row, row.get(field)
    named = structure(row.get(field))
    if isinstance(named, Mapping):
        return tier in named, named.get(tier)
    column = f"{field}_{tier.casefold()}"
    return column in row, row.get(column)


def _column_of_tier(table: Table, field: str, tier: str | None) -> tuple[Bools, Sequence[object]]:
    """Give `cell_of_tier` for all the rows."""
    name = field if tier is None else f"{field}_{tier.casefold()}"
    if tier is None or not table.has(field):
        given = np.fromiter(map(dict.__contains__, table.rows, repeat(name)), dtype=np.bool_, count=len(table.rows))
        return given, table.column(name)
    pairs = [cell_of_tier(row, field, tier) for row in table.rows]
    return truthy([given for given, _ in pairs]), [cell for _, cell in pairs]


def read_rated(table: Table, tier: str | None, labelled: bool, answer_format: str | None = None) -> Sequence[Rated]:
    """Read the rows. A label is a verdict in `correct`, or the right `answer` to hold the recorded one against."""
    if table.rows and tier is None and not table.has("confidence"):
        raise table.missing_column("confidence", " (nor probs, nor a model)")
    faults = list(table.unreadable)
    values = _confidences(table, tier, faults)
    bad = RowFaults()
    columns = common_columns(table, FIELDS, (), bad)
    has_prediction, predictions = _column_of_tier(table, "prediction", tier)
    verdicts: Sequence[bool | None] = Same(None, len(values))
    comparable = np.zeros(len(values), dtype=np.bool_)
    recorded = predictions
    if labelled:
        cells = _verdict_cells(table, tier, bad)
        if (unjudged := _are_missing(cells)).any():
            has_prediction, recorded = _recorded_answers(table, has_prediction, predictions)
            can_be = bad.read_distinct(_can_be_compared, recorded, table.column("answer"), otherwise=False)
            comparable = unjudged & has_prediction & truthy(can_be)
        lacks_a_label = unjudged & ~comparable & (values > -math.inf)
        bad.add(np.isnan(values) | lacks_a_label, lambda at: _what_a_label_needs(tier))
        verdicts = bad.read_distinct(_verdict, cells, otherwise=None)
    refuse(faults + bad.at(table.places))
    if comparable.any():
        rows = np.flatnonzero(comparable).tolist()
        judged = as_array(verdicts, np.object_).copy()
        judged[rows] = are_right(table, dict(zip(rows, take(recorded, rows), strict=True)), answer_format)
        verdicts = judged.tolist()
    confidences = only_where(~np.isnan(values), Array(values))
    return Columns(Rated, columns | {"confidence": confidences, "correct": verdicts, "prediction": predictions})


def _confidences(table: Table, tier: str | None, faults: list[Fault]) -> Floats:
    """NaN where a row does not have the field. An empty cell is a call that failed, and is -inf."""
    given, cells = _column_of_tier(table, "confidence", tier)
    holder = table if tier is None else replace(table, rows=[{"confidence": cell} for cell in cells])
    (values,) = read_numbers(holder, ["confidence"], faults=faults)
    values[np.isnan(values)] = -math.inf
    if table.has(FAILURE):
        given |= ~_are_missing(table.column(FAILURE))
    values[~given] = math.nan
    return values


def _are_missing(cells: Sequence[object]) -> Bools:
    return truthy(RowFaults().read_distinct(is_missing, cells, otherwise=True))


def _verdict_cells(table: Table, tier: str | None, bad: RowFaults) -> Sequence[object]:
    """The cells under `correct`. Where one is empty, a whole call that was proposed is held against the answer."""
    _, cells = _column_of_tier(table, "correct", tier)
    if not table.has("proposed"):
        return cells
    return bad.read(
        lambda row, cell: verdict_on_whole_call(row) if is_missing(cell) else cell, table.rows, cells, otherwise=None
    )


def _verdict(cell: object) -> bool | None:
    return None if is_missing(cell) else truth_value(cell, "correct")


def _what_a_label_needs(tier: str | None) -> str:
    return (
        f"it needs confidence and correct{f' for {tier!r}' if tier else ''}. In place of correct, it may have "
        "prediction and answer, as texts or numbers."
    )


def _recorded_answers(table: Table, given: Bools, predictions: Sequence[object]) -> tuple[Bools, Sequence[object]]:
    """Tell which rows have the answer that their confidence is about, and give it. For a guard, that is the call."""
    if not table.has("proposed"):
        return given, predictions
    proposes = _are_missing(predictions) & truthy(["proposed" in row for row in table.rows])
    either = zip(proposes.tolist(), table.column("proposed"), predictions, strict=True)
    return given | proposes, [call if is_call else prediction for is_call, call, prediction in either]


def _can_be_compared(prediction: object, answer: object) -> bool:
    is_object = isinstance(structure(prediction), Mapping | list) or isinstance(structure(answer), Mapping)
    return not is_object and not is_missing(answer)


def are_right(table: Table, recorded: Mapping[int, object], answer_format: str | None) -> list[bool]:
    """Hold recorded answers, by the positions of their rows, against the right ones.

    They are compared as texts. Only where a row has options can a letter or a number name one.
    """
    if not recorded:
        return []
    if table.names.isdisjoint(OPTION_SOURCES):  # and so rows that are answered alike are judged once
        positions = list(recorded)
        firsts, codes = distinct_rows(list(recorded.values()), take(table.column("answer"), positions))
        with suppress(InputError):  # which is told below, with every row that has it
            distinct = {at: recorded[at] for at in take(positions, firsts)}
            return list(take(_are_right(table, distinct, answer_format), codes))
    return _are_right(table, recorded, answer_format)


def _are_right(table: Table, recorded: Mapping[int, object], answer_format: str | None) -> list[bool]:
    rows = [table.rows[at] for at in recorded]
    predictions = list(map(category, recorded.values()))
    answers = [row["answer"] if items(row["answer"]) is not None else category(row["answer"]) for row in rows]
    truths = [
        row if gives_options(row) else {"answer": answer, "answer_format": "text"}
        for row, answer in zip(rows, answers, strict=True)
    ]
    part = replace(table, rows=truths, places=take(table.places, list(recorded)))
    losses = ChoiceLoss(QuestionReader()).of_log(
        part, [GivenSet([each] if each else []) for each in predictions], answer_format
    )
    return [
        not loss.value or (isinstance(answer, str) and prediction == answer)
        for loss, prediction, answer in zip(losses, predictions, answers, strict=True)
    ]
