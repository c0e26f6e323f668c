"""How a call says to read its data."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypedDict, cast

from llmconf.data.cells import column_name, is_missing, items
from llmconf.data.collector import collector_paused
from llmconf.data.delimited import Layout
from llmconf.data.drawn import Mark, require_sample
from llmconf.data.recorded import is_record
from llmconf.data.tables import Data, Row, Table, read_parts
from llmconf.data.times import standard_times
from llmconf.errors import InputError, option

AnswerFormat = Literal["letter", "text", "index0", "index1"]


class Reading(TypedDict, total=False):
    """The keywords that say how to read data. Every function with `**reading` takes them, and all are optional.

    Attributes:
        columns: A map from llmconf's name for a column to the data's, as in {"question": "text"}.
        answer_format: How multiple-choice answers are written, where they could be read in two ways: "letter", "text",
            "index0" (a position from 0) or "index1" (a position from 1).
        encoding: The encoding of a text file that is not UTF-8 and has no byte-order mark.
        sheet: Which sheet of a workbook to read, or which list of a JSON object that has several.
        header: The names of the columns, for a file whose first row is data.
        alias_separator: What stands between the texts in `aliases`, or in `answer` where there is no such column.
        time_format: How times are written, where they could be read in two ways: a format of `strptime`, or "excel",
            "unix" or "unix_ms".
    """

    columns: Mapping[str, str] | None
    answer_format: AnswerFormat | None
    encoding: str | None
    sheet: str | None
    header: Sequence[str] | None
    alias_separator: str | None
    time_format: str | None


def checked_reading(keywords: Mapping[str, object]) -> Reading:
    if unknown := keywords.keys() - Reading.__annotations__.keys():
        raise InputError(f"There is no argument named {min(unknown)!r}.")
    return cast(Reading, keywords)


def refuse_answer_format(reading: Reading, fields: Collection[str]) -> None:
    """Refuse the option for a task whose `fields` show that it has no options for an answer to name."""
    if reading.get("answer_format") is not None and "choices" not in fields:
        raise InputError(f"{option('answer_format')} is for answers that name an option, and this task has none.")


def refuse_options_for_labels(reading: Reading) -> None:
    """Refuse the options that say how labels are read, where none are."""
    if given := [name for name in ("answer_format", "alias_separator") if reading.get(name) is not None]:
        raise InputError(f"{option(given[0])} says how labels are read, and predicting reads none. Leave it out.")


def with_texts_as_rows(data: Data, row_of: Callable[[str], Row]) -> Data:
    """Rows for a list, an array or a column of bare texts, in which a gap is an empty text. Other data stays."""
    is_column = len(getattr(data, "shape", ())) == 1
    if isinstance(data, Iterable) and (is_column or isinstance(data, list | tuple)):
        first = next((cell for cell in data if isinstance(cell, str) or not is_missing(cell)), None)
        if isinstance(first, str):
            texts = ("" if is_missing(cell) else cell for cell in data)
            return [row_of(cell) if isinstance(cell, str) else cell for cell in texts]
    return data


def table_of(
    data: Data, fields: Collection[str], reading: Reading, usual_columns: Mapping[str, str] | None = None
) -> Table:
    with collector_paused():
        return next(parts_of(data, fields, reading, usual_columns, None))


def parts_of(
    data: Data, fields: Collection[str], reading: Reading, usual_columns: Mapping[str, str] | None, size: int | None
) -> Iterator[Table]:
    """`usual_columns` applies to the fields that the call does not map, and only to the columns that are there."""
    columns = checked_reading(reading).get("columns")
    layout = Layout(fields, reading.get("encoding"), reading.get("sheet"), reading.get("header"))
    # The rows of a series and of a log do not all go through `read_examples`, which reports unreadable lines.
    are_examples = "question" in fields and "time" not in fields
    for table in read_parts(data, layout, _mapping(usual_columns, columns), size, are_examples):
        for name, source in (columns or {}).items():
            optional = name in ("answer", "y", "correct") and not table.has(name)  # rows to predict have none
            if column_name(source) not in table.found and not optional and not all(map(is_record, table.rows)):
                raise InputError(f"{table.name} has no column {source!r}. Its columns are: {table.column_names()}.")
        if (separator := reading.get("alias_separator")) is not None:
            _split_aliases(table, separator)
        if "time" in fields and table.has("time"):
            _standardise_times(table, reading.get("time_format"))
        elif reading.get("time_format") is not None and table.rows:
            raise InputError(f"{option('time_format')} is for the column time of a series, and none is read here.")
        yield table


def _mapping(usual: Mapping[str, str] | None, given: Mapping[str, str] | None) -> Mapping[str, str] | None:
    if not (usual and given):
        return usual if given is None else given
    named = set(map(column_name, [*given, *given.values()]))
    kept = {field: source for field, source in usual.items() if named.isdisjoint(map(column_name, (field, source)))}
    return kept | dict(given)


def _split_aliases(table: Table, separator: str) -> None:
    column = "aliases" if table.has("aliases") else "answer"
    if not separator or (table.rows and not table.start and not table.has(column)):
        raise InputError(f"{option('alias_separator')} needs a text, and a column aliases or answer in {table.name}.")
    separator = separator.replace("\\n", "\n")  # a line break is hard to type in a shell
    for row in table.rows:
        if isinstance(cell := row.get(column), str) and cell.strip() and items(cell) is None:
            row[column] = [part.strip() for part in cell.split(separator) if part.strip()]


def _standardise_times(table: Table, time_format: str | None) -> None:
    times = standard_times([row.get("time") for row in table.rows], table.places, time_format)
    for row, time in zip(table.rows, times, strict=True):
        if "time" in row:
            row["time"] = time


def labelled_table(data: Data, fields: Collection[str], reading: Reading, marks: Sequence[Mark] = ("chosen",)) -> Table:
    """Read the rows to calibrate on. They are a random sample, but for those with one of these `marks`."""
    refuse_answer_format(reading, fields)
    table = table_of(data, fields, reading)
    if not table.rows:
        raise InputError(f"{table.name} has no rows.")
    require_sample(table, but=marks)
    return table
