"""Rows with a forecast from elsewhere, and the value that came true."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from llmconf.data.bad_rows import refuse
from llmconf.data.columns import Array, Columns, Same, column_of, rows_of_matrix
from llmconf.data.examples import COMMON_FIELDS, ColumnarExample, common_columns
from llmconf.data.json_columns import json_of
from llmconf.data.numerals import read_numbers, refuse_totals
from llmconf.data.row_faults import RowFaults
from llmconf.data.tables import Table

FIELDS = COMMON_FIELDS | {"y", "prediction", "lower", "upper", "scale"}


@dataclass
class Forecast(ColumnarExample):
    """`values` are those of the calibration's columns: a prediction or two quantiles, then any scale."""

    values: list[float]
    y: float | None

    @classmethod
    def _recorded_as_json(cls, rows: Sequence[Self]) -> list[Sequence[str]]:
        return [json_of(column_of(rows, "values")), json_of(column_of(rows, "y"))]


def read_forecasts(table: Table, columns: list[str], labelled: bool) -> Sequence[Forecast]:
    wanted = [*columns, "y"] if labelled else columns
    if missing := next((column for column in wanted if table.rows and not table.has(column)), None):
        raise table.missing_column(missing, " (nor lower and upper)" if missing == "prediction" else "")
    arrays = read_numbers(table, wanted, wanted)
    if labelled:
        refuse_totals(table, arrays)
    bad = RowFaults()
    common = common_columns(table, FIELDS, (), bad)
    refuse(bad.at(table.places))
    values = np.array(arrays[: len(columns)]).reshape(len(columns), len(table.rows)).T
    truths = Array(arrays[-1]) if labelled else Same(None, len(table.rows))
    return Columns(Forecast, common | {"values": rows_of_matrix(values), "y": truths})
