"""A calibrated regression task."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self, Unpack

import numpy as np

from llmconf.backends import JOB, BackendOptions, Model, Run
from llmconf.core import Regressor
from llmconf.core.arrays import BadEntryError, Floats
from llmconf.core.statements import Subject
from llmconf.data.columns import Array, Columns, Computed, as_matrix, column_of, floats_of, rows_of_matrix, truthy
from llmconf.data.examples import names_of
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.storage.documents import Document
from llmconf.tasks.calibrated import CalibratedTask, common_fields
from llmconf.tasks.evaluation import IntervalEvaluation, Miss, Outcome
from llmconf.tasks.predictions import Prediction, Reason
from llmconf.tasks.regression.adapter import RegressionAdapter
from llmconf.tasks.regression.loss import RegressionLoss, distances_beyond
from llmconf.tasks.regression.rows import Forecast
from llmconf.tasks.regression.spec import RegressionSpec

_REASONS = np.array([[None, "empty_set"], ["too_few_labels"] * 2])  # by whether unbounded, and whether empty


@dataclass(frozen=True, slots=True)
class RegressionPrediction(Prediction):
    """The interval around one forecast.

    Attributes:
        lower: The lower end. If it is above the upper end, the interval is empty.
        upper: The upper end.
        escalate: Whether the interval is empty, or infinite because the labels were too few.
    """

    id: object
    lower: float
    upper: float
    escalate: bool
    reason: Reason | None
    calibration_id: str

    @property
    def width(self) -> float:
        """The interval's length, which is 0 if it is empty."""
        return max(self.upper - self.lower, 0.0)

    @property
    def answer(self) -> tuple[float, float]:
        """The interval's two ends."""
        return self.lower, self.upper

    @property
    def candidates(self) -> list[float]:
        """An empty list, since an interval offers nothing to choose among."""
        return []


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedRegression(CalibratedTask[Forecast, RegressionPrediction, IntervalEvaluation]):
    """A calibration of `Regression`, which gives an interval for each forecast."""

    task = "regression"
    evaluation_type = IntervalEvaluation
    _row_noun = "row"
    _if_too_few = "the interval is unbounded"

    adapter: RegressionAdapter
    rule: Regressor

    @property
    def method(self) -> str:
        return f"intervals from past errors, by the score {self.rule.score.name!r}"

    @property
    def loss(self) -> RegressionLoss:
        return RegressionLoss()

    def predict(self, prediction: float | None = None, **fields: object) -> RegressionPrediction:
        """Give the interval for one row.

        Args:
            prediction: The forecast.
            fields: The rest of its row, such as `lower`, `upper`, `scale`, `id` or `group`.
        """
        return self.predict_row(self.row_of(prediction, **fields))

    def row_of(self, prediction: float | None = None, **fields: object) -> Row:
        return self._row({"prediction": prediction}, fields)

    def decide(self, rows: Sequence[Forecast], run: Run) -> Sequence[RegressionPrediction]:
        pred, scale = arrays_of(rows, self.adapter.spec.inputs)
        with naming_rows(rows):
            intervals = self.rule.predict(pred, self._groups(rows), scale=scale)
        lower, upper = intervals.lower, intervals.upper
        unbounded = np.add(lower == -math.inf, upper == math.inf, dtype=np.int8) > self.rule.sides.count(None)
        empty = lower > upper
        reasons = _REASONS[unbounded.view(np.int8), empty.view(np.int8)]
        columns = {
            "id": names_of(rows),
            "lower": Array(lower),
            "upper": Array(upper),
            "escalate": Array(unbounded | empty),
            "reason": Array(reasons),
            "calibration_id": self._ids(len(rows)),
        }
        return Columns(RegressionPrediction, columns)

    def outcomes(self, rows: Sequence[Forecast]) -> Sequence[Outcome]:
        predictions = self.decide(rows, JOB)
        lower, upper = floats_of(predictions, "lower"), floats_of(predictions, "upper")
        intervals = rows_of_matrix(np.column_stack([lower, upper]))
        missed = truthy(self.loss.of(rows, intervals))
        about = column_of(predictions, "id"), column_of(rows, "text"), column_of(rows, "y")
        columns = {
            "covered": Array(~missed),
            "size": Array(np.maximum(upper - lower, 0.0)),
            "escalated": column_of(predictions, "escalate"),
            "miss": Computed(_miss, Array(missed), intervals, Array(distances_beyond(intervals, rows)), *about),
        }
        return Columns(Outcome, columns)

    def _promise(self, subject: Subject) -> str:
        return self.rule.sentence(subject)

    def _stored(self) -> Mapping[str, object]:
        return self.rule._content()

    @classmethod
    def from_dict(cls, document: Document, model: Model | None = None, **options: Unpack[BackendOptions]) -> Self:
        adapter = RegressionAdapter(RegressionSpec.read(document["fingerprint"], "the calibration"), model, **options)
        return cls(adapter=adapter, rule=Regressor.from_dict(document), **common_fields(document))


def _miss(missed: bool, given: Sequence[float], distance: float, name: object, asked: str, y: float) -> Miss | None:
    return Miss(name, asked, f"{given[0]:.6g} to {given[1]:.6g}", f"{y:.6g}", distance) if missed else None


def arrays_of(rows: Sequence[Forecast], inputs: Sequence[str]) -> tuple[Floats, Floats | None]:
    """The forecasts, and any scales."""
    values = as_matrix(column_of(rows, "values"), len(inputs))
    return values[:, :2] if "lower" in inputs else values[:, 0], values[:, -1] if "scale" in inputs else None


@contextmanager
def naming_rows(rows: Sequence[Forecast]) -> Iterator[None]:
    try:
        yield
    except BadEntryError as error:
        raise InputError(
            f"{rows[error.row].place}: {error.name.replace('pred', 'prediction')} {error.fault}"
        ) from error
