"""Coverage and size of prediction sets, in all and by slice."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from llmconf.core import wilson_interval
from llmconf.terminal import html_table, text_table


class Outcome(NamedTuple):
    covered: bool
    size: int
    top_is_right: bool
    failed: bool
    unit: Hashable


@dataclass(frozen=True, repr=False)
class SetFigures:
    """Means over rows. The 95% Wilson interval counts the rows of one unit as fully correlated."""

    n: int
    coverage: float
    coverage_interval: tuple[float, float]
    mean_size: float
    singleton_rate: float
    error_among_singletons: float | None
    escalation_rate: float
    empty_rate: float
    accuracy: float
    failed: int
    size_counts: dict[int, int]

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], **more: Any) -> Self:
        n = len(outcomes)
        coverage = sum(outcome.covered for outcome in outcomes) / n
        effective = n * n / sum(size * size for size in Counter(outcome.unit for outcome in outcomes).values())
        sizes = Counter(outcome.size for outcome in outcomes)
        wrong_singletons = sum(outcome.size == 1 and not outcome.covered for outcome in outcomes)
        return cls(
            n=n,
            coverage=coverage,
            coverage_interval=wilson_interval(coverage * effective, effective),
            mean_size=sum(outcome.size for outcome in outcomes) / n,
            singleton_rate=sizes[1] / n,
            error_among_singletons=wrong_singletons / sizes[1] if sizes[1] else None,
            escalation_rate=(n - sizes[1]) / n,
            empty_rate=sizes[0] / n,
            accuracy=sum(outcome.top_is_right for outcome in outcomes) / n,
            failed=sum(outcome.failed for outcome in outcomes),
            size_counts=dict(sorted(sizes.items())),
            **more,
        )

    def cells(self) -> list[str]:
        low, high = self.coverage_interval
        wrong = "-" if self.error_among_singletons is None else f"{self.error_among_singletons:.1%}"
        return [
            f"{self.n:,}",
            f"{self.coverage:.1%}",
            f"{low:.1%} to {high:.1%}",
            f"{self.mean_size:.2f}",
            f"{self.escalation_rate:.1%}",
            wrong,
        ]


_HEADER = ("n", "coverage", "95% interval", "mean size", "escalated", "wrong if not")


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
        return asdict(self)

    def _table(self) -> tuple[Sequence[str], list[list[str]]]:
        parts = [("all", self), *self.slices.items()]
        return (f"target {1 - self.alpha:.1%}", *_HEADER), [[name, *figures.cells()] for name, figures in parts]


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
                {"alpha": alpha, "reachable": figures is not None, **(asdict(figures) if figures else {})}
                for alpha, figures in self.levels.items()
            ]
        }

    def _table(self) -> tuple[Sequence[str], list[list[str]]]:
        unreachable = ["-", "out of reach", "-", "-", "-", "-"]
        return ("alpha", *_HEADER), [
            [f"{alpha:g}", *(figures.cells() if figures else unreachable)] for alpha, figures in self.levels.items()
        ]
