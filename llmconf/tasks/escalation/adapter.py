"""A row as each tier of an escalation reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from llmconf.data.examples import Example
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.tasks.adapter import Scorer


@dataclass
class Case(Example):
    views: Sequence[Example]

    @property
    def has_content(self) -> bool:
        return self.views[0].has_content

    def identity(self) -> bytes:
        return self.views[0].identity()

    def category(self, column: str) -> str:
        return self.views[0].category(column)


class CaseReader(Scorer[Case]):
    """Its fingerprint has that of each tier."""

    score_fields = ("confidence",)

    def __init__(self, scorers: Sequence[Scorer[Any]]) -> None:
        tiers = [scorer.fingerprint for scorer in scorers]
        super().__init__({"task": "escalation", "model": None, "depends_on": tiers[0]["depends_on"], "tiers": tiers})
        self.scorers = scorers
        self.fields = frozenset().union(*(scorer.fields for scorer in scorers))  # type: ignore[misc]

    def check_source(self, table: Table) -> None:
        for scorer in self.scorers:
            scorer.check_source(table)

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[Case]:
        if labelled and not table.rows:
            raise InputError(f"{table.name} has no rows.")
        common = [field.name for field in fields(Example)]
        by_tier = [scorer.read(table, labelled, answer_format) for scorer in self.scorers]
        return [
            Case(**{name: getattr(views[0], name) for name in common}, views=views)
            for views in zip(*by_tier, strict=True)
        ]

    def count_as_repeat(self, row: Case, earlier: int) -> None:
        for scorer, view in zip(self.scorers, row.views, strict=True):
            scorer.count_as_repeat(view, earlier)

    @property
    def outdated(self) -> str | None:
        return next(filter(None, (scorer.outdated for scorer in self.scorers)), None)

    @property
    def examples(self) -> Sequence[Any]:
        return [example for scorer in self.scorers for example in scorer.examples]
