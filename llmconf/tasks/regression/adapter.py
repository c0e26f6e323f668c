"""Recorded forecasts, which need no model."""

from collections.abc import Sequence

from llmconf.data.tables import Table
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.regression.rows import FIELDS, Forecast, read_forecasts
from llmconf.tasks.regression.spec import RegressionSpec


class RegressionAdapter(Adapter[Forecast, RegressionSpec]):
    fields = FIELDS
    score_fields = ("prediction", "lower", "upper")

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> Sequence[Forecast]:
        return read_forecasts(table, list(self.spec.inputs), labelled)
