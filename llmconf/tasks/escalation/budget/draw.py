"""The rows that were drawn from the traffic for one gate, and the marked file that holds them with their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import ConfigDict, JsonValue, ValidationError

from llmconf.core.risk.walks import Bound
from llmconf.data.bad_rows import refuse
from llmconf.data.cells import is_missing, structure
from llmconf.data.drawn import DRAWN, DRAWN_WITH, Mark, marks_of
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.documents import as_stored, check_version
from llmconf.tasks.reading import AnswerFormat
from llmconf.tasks.spec import Stored

FORMAT_VERSION = 1
# train  teaches the model
# pilot  shows how well the model does, so that the pool can be given the right size
# spare  outside the pool, and not to be labelled
Use = Literal["train", "pilot", "spare", "pool"]
_WHOLE_FILE = "Use the whole file as it was written: only its labels may be changed."


class DrawSettings(Stored):
    """All that is fixed before the first label of the pool. The row at position 0 of a marked file carries it.

    rows      how many were drawn, in the pool and outside it
    training  how many rows are to teach the model
    pilot     how many rows are to show how well it does
    fixed     whether all the rows that were set aside for the pool are to be in it
    sized     whether the pool has its size; until then it holds every row that was set aside for it
    start     the count at which the walk starts, where that was planned
    top_tie   the highest confidence, where rows are known to tie at it
    """

    format_version: int
    fingerprint: dict[str, JsonValue]
    depends_on: dict[str, JsonValue]
    alpha: float
    delta: float
    bound: Bound
    tolerance: float | None
    labelled_by: str | None
    seed: int
    unit: str | None
    repeated_units: int
    columns: dict[str, str]
    answer_format: AnswerFormat | None
    semicolons: bool
    rows: int
    training: int
    pilot: int
    fixed: bool
    sized: bool
    start: int | None
    top_tie: float | None


class Scored(Stored):
    """What the model made of a row of the pool. A confidence of None is a row that it may not answer."""

    answer: JsonValue
    confidence: float | None
    failure: str | None = None


class _Details(Stored):
    """A marked row's column `drawn_with`. `own` is the user's own column `drawn`, if the row had one."""

    model_config = ConfigDict(extra="forbid")

    key: str
    position: int
    use: Use
    skipped: bool = False
    scored: Scored | None = None
    own: JsonValue = None
    settings: DrawSettings | None = None


@dataclass
class DrawnRow:
    """A row of the traffic without its labels. `label` has the cells that an answer gave it, and is empty if the row
    was skipped."""

    key: str
    row: Row
    place: str
    use: Use
    label: Row | None = None
    scored: Scored | None = None

    @property
    def mark(self) -> Mark:
        if self.use == "pool":
            return "pool" if self.label is None else "top"
        return "chosen" if self.label else "spare"


@dataclass
class Draw:
    """The drawn rows in random order: first those outside the pool, then the pool. `name` is that of their source."""

    name: str
    settings: DrawSettings
    rows: list[DrawnRow]

    def positions(self, *uses: Use) -> list[int]:
        """List the positions of the rows that have one of these uses."""
        return [at for at, row in enumerate(self.rows) if row.use in uses]

    def table(self, positions: Iterable[int] | None = None, labelled: bool = False) -> Table:
        """Give all the rows, or those at some positions, as a table."""
        rows = self.rows if positions is None else [self.rows[at] for at in positions]
        cells = [row.row | (row.label or {}) if labelled else dict(row.row) for row in rows]
        return Table(self.name, cells, [row.place for row in rows], semicolons=self.settings.semicolons)

    def settle(self, **settings: object) -> None:
        """Change some of the settings."""
        self.settings = self.settings.model_copy(update=settings)

    def marked(self, position: int) -> Row:
        """Give one row as the marked file holds it."""
        drawn = self.rows[position]
        optional = {
            "skipped": True if drawn.label == {} else None,
            "scored": drawn.scored and drawn.scored.dump(),
            "own": drawn.row.get(DRAWN),
            "settings": None if position else self.settings.dump(),
        }
        details = {"key": drawn.key, "position": position, "use": drawn.use}
        present = {name: value for name, value in optional.items() if value is not None}
        return drawn.row | (drawn.label or {}) | {DRAWN: drawn.mark, DRAWN_WITH: details | present}

    @classmethod
    def read(cls, table: Table) -> Self:
        """Read a marked file. Of two lines for one row the later counts, so that a label can be appended."""
        refuse(list(table.unreadable))
        found: dict[int, DrawnRow] = {}
        settings = None
        for row, place, mark in zip(table.rows, table.places, marks_of(table.rows), strict=True):
            details = _details_of(row, place, mark)
            if details.position in found and found[details.position].key != details.key:
                raise InputError(f"{place} is from another pool than {found[details.position].place}. {_WHOLE_FILE}")
            found[details.position] = _drawn_row(row, place, details)
            settings = details.settings or settings
        if settings is None or sorted(found) != list(range(settings.rows)):
            raise InputError(
                f"{table.name} does not have just the rows that were drawn, and the bound rests on the unlabelled "
                f"ones too. {_WHOLE_FILE}"
            )
        return cls(table.name, settings, [found[at] for at in range(settings.rows)])


def is_a_draw(table: Table) -> bool:
    """Tell whether these rows, or some of them, come from the labelling of a pool."""
    return not {"spare", "top", "pool"}.isdisjoint(marks_of(table.rows))


def label_columns(row: Row) -> list[str]:
    """List those of a row's columns that hold its truth, or a verdict on a recorded answer."""
    of_tiers = (name for name in row if name.startswith("correct_") and _is_of_a_tier(name, row))
    return [*(name for name in ("answer", "correct") if name in row), *of_tiers]


def without_labels(table: Table) -> Table:
    """Give the table without any labels that its rows have, so that nothing can depend on them."""
    return replace(table, rows=[_without(row, label_columns(row)) for row in table.rows])


def _is_of_a_tier(verdict: str, row: Row) -> bool:
    return verdict.replace("correct", "confidence", 1) in row or isinstance(structure(row.get("confidence")), dict)


def _without(row: Row, columns: Sequence[str]) -> Row:
    return {name: cell for name, cell in row.items() if name not in columns} if columns else row


def _details_of(row: Row, place: str, mark: Mark) -> _Details:
    if mark == "random":
        raise InputError(
            f"{place} was not drawn with the rest of these rows, which were labelled in order of confidence. A "
            "gate cannot mix those with random rows: keep the random ones in a file of their own."
        )
    cell = as_stored(structure(row.get(DRAWN_WITH)))
    if isinstance(cell, dict) and isinstance(settings := cell.get("settings"), dict):
        check_version(settings.get("format_version"), FORMAT_VERSION, place)
    try:
        return _Details.model_validate(cell)
    except ValidationError:
        raise InputError(
            f"{place} is marked {mark!r}, so it is no random row, and its column {DRAWN_WITH} does not say how it was "
            f"drawn. {_WHOLE_FILE} To start anew, use `llmconf label` (calibrate_from in Python)."
        ) from None


def _drawn_row(row: Row, place: str, details: _Details) -> DrawnRow:
    columns = label_columns(row)
    label = {name: row[name] for name in columns if not is_missing(row[name])}
    own = {} if details.own is None else {DRAWN: details.own}
    bare = _without(row, [*columns, DRAWN, DRAWN_WITH]) | own
    return DrawnRow(details.key, bare, place, details.use, label if label or details.skipped else None, details.scored)
