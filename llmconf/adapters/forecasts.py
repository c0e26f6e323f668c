"""Recorded forecasts, which need no model."""

from llmconf.adapters.scorer import Scorer
from llmconf.data import forecasts
from llmconf.data.forecasts import Forecast, read_forecasts
from llmconf.data.tables import Table
from llmconf.errors import InputError


class ForecastReader(Scorer[Forecast]):
    fields, score_fields = forecasts.FIELDS, ("prediction", "lower", "upper")

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[Forecast]:
        if labelled and not table.rows:
            raise InputError(f"{table.name} has no rows.")
        return read_forecasts(table, self.fingerprint["inputs"], labelled)
