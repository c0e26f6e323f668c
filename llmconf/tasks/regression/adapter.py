"""Recorded forecasts, which need no model."""

from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.tasks.adapter import Scorer
from llmconf.tasks.regression import rows as forecasts
from llmconf.tasks.regression.rows import Forecast, read_forecasts


class ForecastReader(Scorer[Forecast]):
    fields, score_fields = forecasts.FIELDS, ("prediction", "lower", "upper")

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[Forecast]:
        if labelled and not table.rows:
            raise InputError(f"{table.name} has no rows.")
        return read_forecasts(table, self.fingerprint["inputs"], labelled)
