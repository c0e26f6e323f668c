"""Reading a row as each tier of an escalation does."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.escalation.rows import FIELDS, Case, Rated, cases_of, read_rated
from llmconf.tasks.escalation.spec import ConfidenceSpec, EscalationSpec


class ConfidenceAdapter(Adapter[Rated, ConfidenceSpec]):
    """Reads recorded confidences, which need no model."""

    fields = FIELDS
    score_fields = ("confidence",)

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> Sequence[Rated]:
        return read_rated(table, self.spec.name, labelled, answer_format)


class EscalationAdapter(Adapter[Case, EscalationSpec]):
    """Holds the adapter of each tier."""

    score_fields = ("confidence",)

    def __init__(self, tiers: Sequence[Adapter[Any, Any]], depends_on: Mapping[str, object]) -> None:
        pipelines = [tier.spec for tier in tiers if tier.calls_a_pipeline]
        if any(first == second for first, second in combinations(pipelines, 2)):
            raise InputError(
                "Two pipelines of this cascade have the same name and code, and would share their cached replies. Give "
                "each a version of its own."
            )
        spec = EscalationSpec(task="escalation", model=None, tiers=[tier.spec.dump() for tier in tiers])
        super().__init__(spec.changed(depends_on=depends_on))
        self.tiers = tiers
        self.fields = frozenset().union(*(tier.fields for tier in tiers))

    def check_source(self, table: Table) -> None:
        for tier in self.tiers:
            tier.check_source(table)

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> Sequence[Case]:
        return cases_of([tier.read(table, labelled, answer_format) for tier in self.tiers])

    def count_as_repeat(self, row: Case, earlier: int) -> None:
        for tier, view in zip(self.tiers, row.views, strict=True):
            tier.count_as_repeat(view, earlier)

    def row_of_text(self, text: str) -> Row:
        return self.tiers[0].row_of_text(text)

    def options_for(self, row: Row) -> Sequence[object]:
        return self.tiers[0].options_for(row)

    @property
    def variables(self) -> Collection[str]:
        return {name for tier in self.tiers for name in tier.variables}

    @property
    def examples(self) -> Sequence[Case]:
        return [example for tier in self.tiers for example in tier.examples]

    @property
    def models(self) -> list[str]:
        return [name for tier in self.tiers for name in tier.models]

    @property
    def outdated(self) -> str | None:
        return next(filter(None, (tier.outdated for tier in self.tiers)), None)
