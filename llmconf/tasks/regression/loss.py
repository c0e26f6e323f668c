"""An interval misses if the true value lies outside it."""

from collections.abc import Sequence

import numpy as np

from llmconf.core.arrays import Floats
from llmconf.data.columns import Array, as_matrix, floats_of
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.loss import LoggedLoss, Loss
from llmconf.tasks.regression.rows import Forecast, read_forecasts

Interval = tuple[float, float]


class RegressionLoss(Loss[Forecast, Interval]):
    truth_field = "y"
    logged_field = "lower"
    drift_signal = "interval's middle"

    def of(self, rows: Sequence[Forecast], given: Sequence[Interval]) -> Sequence[float]:
        return Array((distances_beyond(given, rows) > 0).astype(np.float64))

    def given_in(self, logged: Row, place: str) -> Interval:
        try:
            return float(logged["lower"]), float(logged["upper"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{place}: lower and upper must be numbers.") from None

    def of_log(self, table: Table, given: Sequence[Interval], answer_format: str | None) -> list[LoggedLoss]:
        return list(map(LoggedLoss, self.of(read_forecasts(table, [], labelled=True), given)))

    def drift_of(self, logged: Row) -> float:
        return float(logged["lower"]) / 2 + float(logged["upper"]) / 2


def distances_beyond(intervals: Sequence[Interval], rows: Sequence[Forecast]) -> Floats:
    """How far each row's true value lies outside its interval. It is negative inside."""
    lower, upper = as_matrix(intervals, 2).T
    truths = floats_of(rows, "y")
    return np.asarray(np.maximum(lower - truths, truths - upper))
