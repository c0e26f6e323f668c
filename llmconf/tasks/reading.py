"""How a call says to read its data."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypedDict

from llmconf.data.cells import column_name
from llmconf.data.recorded import is_record, refuse_biased
from llmconf.data.tables import Table, read_parts
from llmconf.errors import InputError


class Reading(TypedDict, total=False):
    """`columns` maps llmconf's name for a column to the data's, as in {"question": "text"}.
    `answer_format` is letter, text, index0 or index1, for multiple-choice answers that could be read in two ways."""

    columns: Mapping[str, str] | None
    answer_format: str | None
    encoding: str | None


def table_of(
    data: Any, fields: Collection[str], reading: Reading, usual_columns: Mapping[str, str] | None = None
) -> Table:
    return next(parts_of(data, fields, reading, usual_columns, None))


def parts_of(
    data: Any, fields: Collection[str], reading: Reading, usual_columns: Mapping[str, str] | None, size: int | None
) -> Iterator[Table]:
    """`usual_columns` applies where the call maps none, and only to the columns that are there."""
    if unknown := set(reading) - set(Reading.__annotations__):
        raise InputError(f"There is no argument named {min(unknown)!r}.")
    columns = reading.get("columns")
    for table in read_parts(data, fields, usual_columns if columns is None else columns, reading.get("encoding"), size):
        for name, source in (columns or {}).items():
            optional = name in ("answer", "y", "correct") and not table.has(name)  # rows to predict have none
            if column_name(source) not in table.found and not optional and not all(map(is_record, table.rows)):
                raise InputError(f"{table.name} has no column {source!r}. Its columns are: {table.column_names()}.")
        yield table


def labelled_table(data: Any, fields: Collection[str], reading: Reading) -> Table:
    """The rows to calibrate on."""
    table = table_of(data, fields, reading)
    if not table.rows:
        raise InputError(f"{table.name} has no rows.")
    refuse_biased(table)
    return table
