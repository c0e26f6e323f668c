"""What `evaluate` and `sweep` return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar

from llmconf.data.columns import take
from llmconf.data.distinct import rows_by_name
from llmconf.data.tables import Row
from llmconf.tasks.evaluation.figures import (
    ClaimFigures,
    EscalationFigures,
    ExtractionFigures,
    FieldFigures,
    Figures,
    IntervalFigures,
    SetFigures,
)
from llmconf.tasks.evaluation.outcomes import Outcome
from llmconf.terminal import Tabular, abridged, html_table, text_table

if TYPE_CHECKING:
    from pandas import DataFrame

_ALL_ROWS = "all"
_MOST_FIELDS_SHOWN = 60


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Tabular, Figures):
    """How a calibration did on labelled rows. It prints as a table.

    Each figure of all rows is an attribute, as in `evaluation.coverage`.

    Attributes:
        figures: The figures of all rows.
        by: The column whose values have figures of their own, if there is one.
        slices: The figures for each value of that column.
        overlap: How many of the rows were used to calibrate. They make the figures look too good.
    """

    _figures_type: ClassVar[type[Figures]]

    figures: Figures
    slices: Mapping[str, Figures]
    alpha: float
    _identify: Callable[[], str] = field(compare=False)
    by: str | None
    outcomes: Sequence[Outcome]
    overlap: int = 0

    @classmethod
    def measure(
        cls,
        outcomes: Sequence[Outcome],
        alpha: float,
        calibration_id: str | Callable[[], str],
        by: str | None,
        slice_names: Sequence[str],
    ) -> Self:
        """Work out the figures of these outcomes. `slice_names` is empty, or has each outcome's value of `by`."""
        parts = rows_by_name(slice_names)
        figures = cls._figures_type.of(outcomes)
        return cls(
            **vars(figures),
            figures=figures,
            slices={name: cls._figures_type.of(take(outcomes, parts[name])) for name in sorted(parts)},
            alpha=alpha,
            _identify=calibration_id if callable(calibration_id) else partial(str, calibration_id),
            by=by,
            outcomes=outcomes,
        )

    @property
    def calibration_id(self) -> str:
        """The id of the calibration that was evaluated."""
        return self._identify()

    def __getstate__(self) -> dict[str, object]:
        """With the id in place of the calibration, which works it out only when it is asked for."""
        return vars(self) | {"_identify": partial(str, self.calibration_id)}

    @cached_property
    def by_field(self) -> dict[str, FieldFigures]:
        """Where the answers are objects, the figures of each field, by a name such as items.price."""
        return FieldFigures.by_pattern(self.outcomes)

    def to_dict(self) -> Row:
        """The figures as `llmconf evaluate --json` prints them."""
        about = {"alpha": self.alpha, "calibration_id": self.calibration_id, "overlap": self.overlap, "by": self.by}
        slices = {name: figures.to_dict() for name, figures in self.slices.items()}
        parts: Row = {"slices": slices}
        if self.by_field:
            parts["by_field"] = {name: asdict(figures) for name, figures in self.by_field.items()}
        return self.figures.to_dict() | about | parts

    def to_pandas(self) -> "DataFrame":
        """A table with the figures of all rows, and then those of each slice."""
        import pandas

        names = pandas.Index([_ALL_ROWS, *self.slices], name=self.by)
        return pandas.DataFrame([figures.to_dict() for figures in (self.figures, *self.slices.values())], index=names)

    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        overall = self.figures.cells()
        # A slice may lack a figure, as when none of its rows has its truth available.
        cells = {name: figures.cells() for name, figures in self.slices.items()}
        rows = [[name, *(own.get(title, "-") for title in overall)] for name, own in cells.items()]
        header = (f"target {1 - self.alpha:.1%}", *overall)
        return header, [[_ALL_ROWS, *overall.values()], *self.worst_slices(rows)]

    def worst_slices(self, rows: Sequence[list[str]]) -> list[list[str]]:
        """Cut a table with a row for each of very many slices to those whose coverage is most surely low."""
        ranks = [
            (each.coverage_interval[1] if each.coverage_interval else 1.0, -each.n) for each in self.slices.values()
        ]
        return abridged(rows, ranks, "worst")

    def field_table(self) -> tuple[Sequence[str], list[list[str]]] | None:
        """The header and the rows of a table by field, or None if the answers have no fields.

        Of very many fields, such as the arguments of many tools, it has the most frequent.
        """
        frequent = set(sorted(self.by_field, key=lambda name: -self.by_field[name].n)[:_MOST_FIELDS_SHOWN])
        cells = {name: each.cells() for name, each in self.by_field.items() if name in frequent}
        if not cells:
            return None
        return ("field", *next(iter(cells.values()))), [[name, *own.values()] for name, own in cells.items()]

    def __repr__(self) -> str:
        return "\n\n".join(text_table(*table) for table in (self.table(), self.field_table()) if table)

    def _repr_html_(self) -> str:
        return "".join(html_table(*table) for table in (self.table(), self.field_table()) if table)


@dataclass(frozen=True, repr=False, kw_only=True)
class SetEvaluation(Evaluation, SetFigures):
    """The evaluation of sets of options or answers."""

    _figures_type = SetFigures
    figures: SetFigures
    slices: Mapping[str, SetFigures]


@dataclass(frozen=True, repr=False, kw_only=True)
class ClaimEvaluation(Evaluation, ClaimFigures):
    """The evaluation of a claim filter."""

    _figures_type = ClaimFigures
    figures: ClaimFigures
    slices: Mapping[str, ClaimFigures]


@dataclass(frozen=True, repr=False, kw_only=True)
class ExtractionEvaluation(Evaluation, ExtractionFigures):
    """The evaluation of an extraction, by document and by field."""

    _figures_type = ExtractionFigures
    figures: ExtractionFigures
    slices: Mapping[str, ExtractionFigures]


@dataclass(frozen=True, repr=False, kw_only=True)
class EscalationEvaluation(Evaluation, EscalationFigures):
    """The evaluation of a gate, a cascade or a router."""

    _figures_type = EscalationFigures
    figures: EscalationFigures
    slices: Mapping[str, EscalationFigures]


@dataclass(frozen=True, repr=False, kw_only=True)
class IntervalEvaluation(Evaluation, IntervalFigures):
    """The evaluation of intervals."""

    _figures_type = IntervalFigures
    figures: IntervalFigures
    slices: Mapping[str, IntervalFigures]


Level = TypeVar("Level", bound=Evaluation, covariant=True)


@dataclass(frozen=True, repr=False)
class Sweep(Tabular, Generic[Level]):
    """What each alpha costs, as `sweep` measured it on held-out rows. It prints as a table.

    Attributes:
        levels: The evaluation for each alpha, or None where no threshold reaches that alpha over all rows.
    """

    levels: Mapping[float, Level | None]

    def to_dict(self) -> Row:
        """The figures as `llmconf sweep --json` prints them."""
        return {
            "levels": [
                {"alpha": alpha, "reachable": level is not None, **(level.figures.to_dict() if level else {})}
                for alpha, level in self.levels.items()
            ]
        }

    def to_pandas(self) -> "DataFrame":
        """A table with a row for each alpha."""
        import pandas

        return pandas.DataFrame(self.to_dict()["levels"]).set_index("alpha")

    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        rows = {
            alpha: level.figures.cells() if level else {"coverage": "out of reach"}
            for alpha, level in self.levels.items()
        }
        titles = max(rows.values(), key=len)
        cells = [[f"{alpha:g}", *(row.get(title, "-") for title in titles)] for alpha, row in rows.items()]
        return ("alpha", *titles), cells
