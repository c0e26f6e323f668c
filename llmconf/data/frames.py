"""The rows of data that is in memory: a DataFrame of any library, a Dataset, or dicts."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from llmconf.data import public_sets
from llmconf.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

_BLOCK_ROWS = 4096


def rows_in_memory(data: object) -> tuple[Iterable[object], bool]:
    """The rows, and whether a cell may hold a list as text, as in a frame that was read from a CSV file."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return _pandas_rows(data), True
    if public_sets.is_dataset(data):
        return public_sets.rows_of(data), False
    if not isinstance(data, list | tuple | Iterator):
        import narwhals

        frame = narwhals.from_native(data, pass_through=True)
        if isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
            return frame.lazy().collect().iter_rows(named=True), True
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(
            "Data is a path, an eval set's name, a DataFrame, a Dataset (one split) or a list of dicts; "
            f"got {type(data).__name__}."
        )
    return _without_pandas_values(data) if pandas else data, False


def _without_pandas_values(rows: Iterable[object]) -> Iterator[object]:
    """The rows as dicts. Those from a DataFrame may be tuples or series, and hold its marks for no value."""
    import pandas

    marks = {type(pandas.NA), type(pandas.NaT)}
    for row in rows:
        if type(row) is not dict:
            if isinstance(row, pandas.Series):
                row = row.to_dict()
            elif hasattr(row, "_asdict"):
                row = row._asdict()
        if isinstance(row, dict) and not marks.isdisjoint(map(type, row.values())):
            row = {name: None if type(value) in marks else value for name, value in row.items()}
        yield row


def _pandas_rows(data: "DataFrame") -> Iterator[object]:
    if not data.columns.is_unique:
        raise InputError(f"The data has two columns named {data.columns[data.columns.duplicated()][0]!r}.")
    named = [name for name in data.index.names if name is not None and name not in data.columns]
    frame = data.reset_index(named) if named else data  # such as an index of ids, or of times
    for start in range(0, len(frame), _BLOCK_ROWS):
        block = frame.iloc[start : start + _BLOCK_ROWS]
        yield from block.astype(object).where(block.notna(), None).to_dict("records")
