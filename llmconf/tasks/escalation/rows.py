"""Rows with a confidence from elsewhere, and whether the answer that it is about was right."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, is_missing, structure, truth_value
from llmconf.data.examples import COMMON_FIELDS, Example, read_examples
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.documents import digest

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


def read_rated(table: Table, tier: str | None, labelled: bool) -> list[Rated]:
    def parse(row: Row, common: Row) -> Rated:
        given, _ = cell_of_tier(row, "confidence", tier)
        _, correct = cell_of_tier(row, "correct", tier)
        value: float | None = None
        if given or not is_missing(row.get(FAILURE)):
            confidence = values[common["position"] - table.start]
            value = -math.inf if math.isnan(confidence) else confidence  # an empty cell is a call that failed
        if labelled and (value is None or (is_missing(correct) and value > -math.inf)):
            raise InputError(f"it needs confidence and correct{f' for {tier!r}' if tier else ''}.")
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
    return rated
