"""Rows with a confidence from elsewhere, and whether the answer that it is about was right."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, is_missing, items, structure, truth_value
from llmconf.data.examples import COMMON_FIELDS, Example, read_examples
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.documents import digest
from llmconf.tasks.choice.loss import ChoiceLoss, GivenSet
from llmconf.tasks.choice.rows import QuestionReader, gives_options
from llmconf.tasks.extraction.calls import verdict_on_whole_call

FIELDS = COMMON_FIELDS | {"confidence", "correct", "prediction", "choices"}


@dataclass
class Rated(Example):
    """`confidence` is -inf where the model failed, and None where the row does not have it."""

    confidence: float | None
    correct: bool | None
    prediction: object

    def identity(self) -> bytes:
        return super().identity() if self.has_content else digest([self.confidence, category(self.id)])


@dataclass
class Case(Example):
    """A row of an escalation. `views` has it as each tier reads it."""

    views: Sequence[Example]

    @property
    def has_content(self) -> bool:
        return self.views[0].has_content

    def identity(self) -> bytes:
        return self.views[0].identity()

    def category(self, column: str) -> str:
        return self.views[0].category(column)


def views_of(cases: Sequence[Case], tier: int) -> list[Any]:
    """The rows as one tier reads them, in that tier's own type."""
    return [case.views[tier] for case in cases]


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


def read_rated(table: Table, tier: str | None, labelled: bool, answer_format: str | None = None) -> list[Rated]:
    """Read the rows. A label is a verdict in `correct`, or the right `answer` to hold the recorded one against."""

    def parse(row: Row, common: Row) -> Rated:
        given, _ = cell_of_tier(row, "confidence", tier)
        _, correct = cell_of_tier(row, "correct", tier)
        if labelled and is_missing(correct):
            correct = verdict_on_whole_call(row)
        value: float | None = None
        if given or not is_missing(row.get(FAILURE)):
            confidence = values[common["position"] - table.start]
            value = -math.inf if math.isnan(confidence) else confidence  # an empty cell is a call that failed
        has_label = not is_missing(correct) or _can_be_compared(row, tier)
        if labelled and (value is None or (not has_label and value > -math.inf)):
            raise InputError(
                f"it needs confidence and correct{f' for {tier!r}' if tier else ''}. In place of correct, it may have "
                "prediction and answer, as texts or numbers."
            )
        verdict = truth_value(correct, "correct") if labelled and not is_missing(correct) else None
        return Rated(**common, confidence=value, correct=verdict, prediction=cell_of_tier(row, "prediction", tier)[1])

    if table.rows and tier is None and not table.has("confidence"):
        raise table.missing_column("confidence", " (nor probs, nor a model)")
    only_confidences = replace(
        table, rows=[{"confidence": cell_of_tier(row, "confidence", tier)[1]} for row in table.rows]
    )
    faults: list[Fault] = []
    values = read_numbers(only_confidences, ["confidence"], faults=faults)[0].tolist()
    rated = read_examples(table, FIELDS, (), parse, faults)
    refuse(faults)
    if labelled:
        unjudged = [
            at for at, row in enumerate(table.rows) if rated[at].correct is None and _can_be_compared(row, tier)
        ]
        recorded = {at: _recorded_answer(table.rows[at], tier)[1] for at in unjudged}
        for at, is_right in zip(unjudged, are_right(table, recorded, answer_format), strict=True):
            rated[at].correct = is_right
    return rated


def _recorded_answer(row: Row, tier: str | None) -> tuple[bool, object]:
    """Tell whether a row has the answer that its confidence is about, and give it. For a guard, that is the call."""
    given, prediction = cell_of_tier(row, "prediction", tier)
    return (True, row["proposed"]) if is_missing(prediction) and "proposed" in row else (given, prediction)


def _can_be_compared(row: Row, tier: str | None) -> bool:
    given, prediction = _recorded_answer(row, tier)
    is_object = isinstance(structure(prediction), Mapping | list) or isinstance(structure(row.get("answer")), Mapping)
    return given and not is_object and not is_missing(row.get("answer"))


def are_right(table: Table, recorded: Mapping[int, object], answer_format: str | None) -> list[bool]:
    """Hold recorded answers, by the positions of their rows, against the right ones.

    They are compared as texts. Only where a row has options can a letter or a number name one.
    """
    if not recorded:
        return []
    rows = [table.rows[at] for at in recorded]
    predictions = list(map(category, recorded.values()))
    answers = [row["answer"] if items(row["answer"]) is not None else category(row["answer"]) for row in rows]
    truths = [
        row if gives_options(row) else {"answer": answer, "answer_format": "text"}
        for row, answer in zip(rows, answers, strict=True)
    ]
    part = replace(table, rows=truths, places=[table.places[at] for at in recorded])
    losses = ChoiceLoss(QuestionReader()).of_log(
        part, [GivenSet([each] if each else []) for each in predictions], answer_format
    )
    return [
        not loss.value or (isinstance(answer, str) and prediction == answer)
        for loss, prediction, answer in zip(losses, predictions, answers, strict=True)
    ]
