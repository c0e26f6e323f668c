"""An interval misses if the true value lies outside it."""

from collections.abc import Sequence

from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.loss import LoggedLoss, Loss
from llmconf.tasks.regression.rows import Forecast, read_forecasts

Interval = tuple[float, float]


class RegressionLoss(Loss[Forecast, Interval]):
    truth_field = "y"
    logged_field = "lower"
    drift_signal = "interval's middle"

    def of(self, rows: Sequence[Forecast], given: Sequence[Interval]) -> list[float]:
        return [float(distance_beyond(interval, row) > 0) for row, interval in zip(rows, given, strict=True)]

    def given_in(self, logged: Row, place: str) -> Interval:
        try:
            return float(logged["lower"]), float(logged["upper"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{place}: lower and upper must be numbers.") from None

    def of_log(self, table: Table, given: Sequence[Interval], answer_format: str | None) -> list[LoggedLoss]:
        return list(map(LoggedLoss, self.of(read_forecasts(table, [], labelled=True), given)))

    def drift_of(self, logged: Row) -> float:
        return float(logged["lower"]) / 2 + float(logged["upper"]) / 2


def distance_beyond(interval: Interval, row: Forecast) -> float:
    assert row.y is not None
    return max(interval[0] - row.y, row.y - interval[1])
