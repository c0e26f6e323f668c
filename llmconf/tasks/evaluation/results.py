"""What `evaluate` and `sweep` return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from llmconf.tasks.evaluation.figures import Figures
from llmconf.tasks.evaluation.outcomes import Outcome
from llmconf.terminal import Tabular


@dataclass(frozen=True, repr=False)
class Evaluation(Tabular):
    """The `figures` of all rows, which are attributes of this too, and in `slices` those for each value of the
    column `by`. `overlap` counts the rows that were used to calibrate."""

    figures: Figures
    alpha: float
    calibration_id: str
    by: str | None
    slices: Mapping[str, Figures]
    outcomes: Sequence[Outcome]
    overlap: int = 0

    @classmethod
    def of(
        cls,
        kind: type[Figures],
        outcomes: Sequence[Outcome],
        alpha: float,
        calibration_id: str,
        by: str | None,
        slice_names: Sequence[str],
    ) -> Self:
        parts: dict[str, list[Outcome]] = {}
        for name, outcome in zip(slice_names, outcomes, strict=False):
            parts.setdefault(name, []).append(outcome)
        slices = {name: kind.of(parts[name]) for name in sorted(parts)}
        return cls(kind.of(outcomes), alpha, calibration_id, by, slices, outcomes)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "figures"), name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *vars(self.figures)]

    def to_dict(self) -> dict[str, Any]:
        about = {"alpha": self.alpha, "calibration_id": self.calibration_id, "overlap": self.overlap, "by": self.by}
        slices = {name: figures.to_dict() for name, figures in self.slices.items()}
        return self.figures.to_dict() | about | {"slices": slices}

    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        parts = [("all", self.figures), *self.slices.items()]
        header = (f"target {1 - self.alpha:.1%}", *self.figures.cells())
        return header, [[name, *figures.cells().values()] for name, figures in parts]


@dataclass(frozen=True, repr=False)
class Sweep(Tabular):
    """Held-out figures for each alpha: None where that level is out of reach."""

    levels: Mapping[float, Figures | None]

    def to_dict(self) -> dict[str, Any]:
        return {
            "levels": [
                {"alpha": alpha, "reachable": figures is not None, **(figures.to_dict() if figures else {})}
                for alpha, figures in self.levels.items()
            ]
        }

    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        rows = {
            alpha: figures.cells() if figures else {"coverage": "out of reach"}
            for alpha, figures in self.levels.items()
        }
        titles = max(rows.values(), key=len)
        return ("alpha", *titles), [
            [f"{alpha:g}", *(row.get(title, "-") for title in titles)] for alpha, row in rows.items()
        ]
