"""How the labelled rows were used, and so what a guarantee is about."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field

from llmconf.core.statements import Subject
from llmconf.data.examples import Example
from llmconf.data.identities import short_hashes
from llmconf.storage.calibrations import FORMAT_VERSION
from llmconf.tasks.adapter import RowT
from llmconf.tasks.reading import Reading
from llmconf.tasks.spec import Stored
from llmconf.tasks.splits import Method, Split


class Provenance(Stored):
    """How the labelled rows were divided, as in `Split`. `row_hashes` follows the order of the calibration scores."""

    group_by: str | None
    unit: str | None
    columns: dict[str, str]
    repeated_rows: int
    failed_rows: dict[str, int]
    row_hashes: list[str]
    tuning_hashes: list[str]
    episodes: bool = False  # whether the promise is about all the steps of an episode together
    merged: bool = False
    data_hash: str | None = None
    other_columns: list[str] = Field(default_factory=list)
    format_version: int

    @classmethod
    def of(
        cls,
        method: Method,
        reading: Reading,
        split: Split[RowT],
        failed: dict[str, int],
        rows: Sequence[Example],
        tuning: Sequence[Example],
        episodes: bool = False,
    ) -> Self:
        return cls(
            group_by=method.group_by,
            unit=split.unit,
            columns=dict(reading.get("columns") or {}),
            repeated_rows=split.repeated,
            failed_rows=failed,
            row_hashes=short_hashes(rows),
            tuning_hashes=short_hashes(tuning),
            episodes=episodes,
            merged=split.merged,
            data_hash=split.data_hash,
            other_columns=split.other_columns,
            format_version=FORMAT_VERSION,
        )

    @property
    def outdated(self) -> str | None:
        """Why no guarantee follows from rows that were used like this, if none does."""
        if self.format_version == 1 and self.repeated_rows and not self.unit:
            return f"{self.repeated_rows:,} rows that repeated a question were left out, though every repeat must count"
        return None

    def subject(self, noun: str) -> Subject:
        """The rows that the guarantee is about, given how repeats were counted."""
        if self.unit:
            return Subject.per_unit(noun, self.unit, f"values of {self.unit!r}")
        if self.merged:
            return Subject(f"new distinct {noun}s (each counted once)", f"distinct {noun}s")
        return Subject.of(noun)

    def assumption(self) -> str | None:
        """What the guarantee takes repeated rows to be."""
        if self.episodes:
            return None
        if self.unit:
            return (
                f"Each {self.unit} counts once, so the rate over all rows can be worse if those with many rows are "
                "harder."
            )
        if self.merged:
            return (
                f"Repeats were merged ({self.repeated_rows:,} here), which does not suit live traffic: its distinct "
                "rows are not a random sample, because popular ones are likelier to be picked."
            )
        if self.repeated_rows:
            return (
                f"{self.repeated_rows:,} of the labelled rows repeat a question. Each one counts, so they must be "
                "real repeats in the traffic, and not accidental copies."
            )
        return None
