"""Rows with a forecast from elsewhere, and the value that came true."""

from dataclasses import dataclass

from llmconf.data.cells import category
from llmconf.data.examples import COMMON_FIELDS, Example, read_examples
from llmconf.data.numerals import read_numbers, refuse_totals
from llmconf.data.tables import Row, Table
from llmconf.storage.documents import digest

FIELDS = COMMON_FIELDS | {"y", "prediction", "lower", "upper", "scale"}


@dataclass
class Forecast(Example):
    """`values` are those of the calibration's columns: a prediction or two quantiles, then any scale."""

    values: list[float]
    y: float | None

    def identity(self) -> bytes:
        return super().identity() if self.has_content else digest([self.values, self.y, category(self.id)])


def read_forecasts(table: Table, columns: list[str], labelled: bool) -> list[Forecast]:
    wanted = [*columns, "y"] if labelled else columns
    if missing := next((column for column in wanted if table.rows and not table.has(column)), None):
        raise table.missing_column(missing, " (nor lower and upper)" if missing == "prediction" else "")
    arrays = read_numbers(table, wanted, wanted)
    if labelled:
        refuse_totals(table, arrays)
    numbers = zip(*(array.tolist() for array in arrays), strict=True)

    def parse(row: object, common: Row) -> Forecast:
        numbers_of_row = next(numbers)
        return Forecast(
            **common, values=list(numbers_of_row[: len(columns)]), y=numbers_of_row[-1] if labelled else None
        )

    return read_examples(table, FIELDS, (), parse)
