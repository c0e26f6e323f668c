"""A calibrated regression task."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from llmconf.backends import JOB, Run
from llmconf.core import Regressor
from llmconf.core.arrays import BadEntryError, Floats
from llmconf.core.statements import Subject
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.tasks.calibrated import Fields, RuleTask
from llmconf.tasks.evaluation import IntervalFigures, Miss, Outcome
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.regression.adapter import ForecastReader
from llmconf.tasks.regression.rows import Forecast


@dataclass(frozen=True, slots=True)
class RegressionPrediction(Fields):
    """`escalate` is true where the interval is empty (`lower` above `upper`), or infinite for want of labels."""

    id: Any
    lower: float
    upper: float
    escalate: bool
    reason: str | None
    calibration_id: str

    @property
    def width(self) -> float:
        return max(self.upper - self.lower, 0.0)

    @property
    def answer(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def candidates(self) -> list[Any]:
        return []


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedRegression(RuleTask[Forecast, RegressionPrediction]):
    task = "regression"
    _figures_type = IntervalFigures
    _row_noun = "row"
    _if_too_few = "the interval is unbounded"

    rule: Regressor

    @property
    def truth_field(self) -> str:
        return "y"

    @property
    def method(self) -> str:
        return f"the {self.rule.score.name} score"

    def _promise(self, subject: Subject) -> str:
        return self.rule.sentence(subject)  # type: ignore[arg-type]

    def predict(self, prediction: float | None = None, **fields: Any) -> RegressionPrediction:
        """One row. `fields` are the rest of it: lower, upper, scale, id and group."""
        return self.predict_row(self.as_row(prediction, **fields))

    def as_row(self, prediction: float | None = None, **fields: Any) -> Row:
        return self._row(prediction=prediction, **fields)

    def _predict(self, rows: Sequence[Forecast], run: Run) -> list[RegressionPrediction]:
        pred, scale = arrays_of(rows, self.scorer.fingerprint["inputs"])
        with naming_rows(rows):
            intervals = self.rule.predict(pred, self._groups(rows), scale=scale)
        open_ends, predictions = self.rule.sides.count(None), []
        for row, lower, upper in zip(rows, intervals.lower.tolist(), intervals.upper.tolist(), strict=True):
            unbounded = (lower == -math.inf) + (upper == math.inf) > open_ends
            reason = "too_few_labels" if unbounded else "empty_set" if lower > upper else None
            predictions.append(RegressionPrediction(row.name, lower, upper, bool(reason), reason, self.calibration_id))
        return predictions

    def _outcomes(self, rows: Sequence[Forecast]) -> list[Outcome]:
        outcomes = []
        for row, given in zip(rows, self._predict(rows, run=JOB), strict=True):
            assert row.y is not None
            beyond = max(given.lower - row.y, row.y - given.upper)
            miss = (
                Miss.of(row, f"{given.lower:.6g} to {given.upper:.6g}", f"{row.y:.6g}", beyond) if beyond > 0 else None
            )
            outcomes.append(Outcome(miss is None, given.width, given.escalate, miss=miss))
        return outcomes

    def _content(self) -> dict[str, Any]:
        return {"fingerprint": self.fingerprint, "seed": self.seed, **self.rule._content(), **self.provenance.to_dict()}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], model: Any = None, **options: Any) -> Self:
        return cls(
            scorer=ForecastReader(document["fingerprint"], model, **options),
            rule=Regressor.from_dict(document),
            seed=document["seed"],
            provenance=Provenance.from_dict(document),
        )


def arrays_of(rows: Sequence[Forecast], inputs: Sequence[str]) -> tuple[Floats, Floats | None]:
    """The forecasts, and any scales."""
    values = np.array([row.values for row in rows], dtype=np.float64).reshape(len(rows), len(inputs))
    return values[:, :2] if "lower" in inputs else values[:, 0], values[:, -1] if "scale" in inputs else None


@contextmanager
def naming_rows(rows: Sequence[Forecast]) -> Iterator[None]:
    try:
        yield
    except BadEntryError as error:
        raise InputError(
            f"{rows[error.row].place}: {error.name.replace('pred', 'prediction')} {error.fault}"
        ) from error
