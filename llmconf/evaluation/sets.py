"""Coverage and size of prediction sets, in all and by slice."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

from llmconf.core import wilson_interval
from llmconf.terminal import html_table, text_table


class Outcome(NamedTuple):
    """`draws` is None for a task that draws none, `abstained` for a rule that never abstains, and so on."""

    covered: bool
    size: int
    escalated: bool
    top_is_right: bool
    failed: bool
    draws: int | None = None
    abstained: bool | None = None
    sentences_right: bool | None = None
    unit: Hashable = None


@dataclass(frozen=True, repr=False)
class SetFigures:
    """Means over rows. The 95% Wilson interval counts the rows of one unit as fully correlated.

    Where a rule abstains, coverage and the sizes are those of the other rows, and None if there are none.
    """

    n: int
    coverage: float | None
    coverage_interval: tuple[float, float] | None
    mean_size: float | None
    singleton_rate: float
    error_among_singletons: float | None
    escalation_rate: float
    empty_rate: float
    accuracy: float
    failed: int
    size_counts: dict[int, int]
    mean_draws: float | None
    abstention_rate: float | None
    sentence_coverage: float | None

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], **more: Any) -> Self:
        given = [outcome for outcome in outcomes if not outcome.abstained]
        coverage, sizes = _mean(outcome.covered for outcome in given), Counter(outcome.size for outcome in given)
        n, correlated = len(outcomes), sum(size**2 for size in Counter(outcome.unit for outcome in given).values())
        effective = len(given) ** 2 / (correlated or 1)
        return cls(
            n=n,
            coverage=coverage,
            coverage_interval=None if coverage is None else wilson_interval(coverage * effective, effective),
            mean_size=_mean(outcome.size for outcome in given),
            singleton_rate=sizes[1] / n,
            error_among_singletons=_mean(not outcome.covered for outcome in outcomes if not outcome.escalated),
            escalation_rate=sum(outcome.escalated for outcome in outcomes) / n,
            empty_rate=sizes[0] / n,
            accuracy=sum(outcome.top_is_right for outcome in outcomes) / n,
            failed=sum(outcome.failed for outcome in outcomes),
            size_counts=dict(sorted(sizes.items())),
            mean_draws=_mean(outcome.draws for outcome in outcomes),
            abstention_rate=_mean(outcome.abstained for outcome in outcomes),
            sentence_coverage=_mean(outcome.sentences_right for outcome in outcomes),
            **more,
        )

    def to_dict(self) -> dict[str, Any]:
        figures = {entry.name: getattr(self, entry.name) for entry in fields(SetFigures)}
        return {name: value for name, value in figures.items() if value is not None or name not in _OPTIONAL}

    def cells(self) -> dict[str, str]:
        interval = self.coverage_interval
        cells = {
            "n": f"{self.n:,}",
            "coverage": _shown(self.coverage, ".1%"),
            "95% interval": f"{interval[0]:.1%} to {interval[1]:.1%}" if interval else "-",
            "mean size": _shown(self.mean_size, ".2f"),
            "escalated": _shown(self.escalation_rate, ".1%"),
            "wrong if not": _shown(self.error_among_singletons, ".1%"),
        }
        optional = ((title, getattr(self, name), form) for name, (title, form) in _OPTIONAL.items())
        return cells | {title: _shown(value, form) for title, value, form in optional if value is not None}


_OPTIONAL = {
    "mean_draws": ("mean draws", ".1f"),
    "abstention_rate": ("abstained", ".1%"),
    "sentence_coverage": ("sentences right", ".1%"),
}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


class _Tabular(ABC):
    """Prints as a table, and renders as one in a notebook."""

    @abstractmethod
    def _table(self) -> tuple[Sequence[str], list[list[str]]]: ...

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        return html_table(*self._table())


@dataclass(frozen=True, repr=False)
class Evaluation(SetFigures, _Tabular):
    """The figures of all rows, and in `slices` those for each value of the column `by`."""

    alpha: float
    calibration_id: str
    by: str | None
    slices: Mapping[str, SetFigures]

    def to_dict(self) -> dict[str, Any]:
        slices = {name: figures.to_dict() for name, figures in self.slices.items()}
        about = {"alpha": self.alpha, "calibration_id": self.calibration_id, "by": self.by, "slices": slices}
        return super().to_dict() | about

    def _table(self) -> tuple[Sequence[str], list[list[str]]]:
        parts = [("all", self), *self.slices.items()]
        return (f"target {1 - self.alpha:.1%}", *self.cells()), [
            [name, *figures.cells().values()] for name, figures in parts
        ]


def slice_figures(outcomes: Sequence[Outcome], names: Sequence[str]) -> dict[str, SetFigures]:
    slices: dict[str, list[Outcome]] = {}
    for outcome, name in zip(outcomes, names, strict=True):
        slices.setdefault(name, []).append(outcome)
    return {name: SetFigures.of(slices[name]) for name in sorted(slices)}


@dataclass(frozen=True, repr=False)
class Sweep(_Tabular):
    """Held-out figures for each alpha: None where that level is out of reach."""

    levels: Mapping[float, SetFigures | None]

    def to_dict(self) -> dict[str, Any]:
        return {
            "levels": [
                {"alpha": alpha, "reachable": figures is not None, **(figures.to_dict() if figures else {})}
                for alpha, figures in self.levels.items()
            ]
        }

    def _table(self) -> tuple[Sequence[str], list[list[str]]]:
        rows = {
            alpha: figures.cells() if figures else {"coverage": "out of reach"}
            for alpha, figures in self.levels.items()
        }
        titles = max(rows.values(), key=len)
        return ("alpha", *titles), [
            [f"{alpha:g}", *(row.get(title, "-") for title in titles)] for alpha, row in rows.items()
        ]
