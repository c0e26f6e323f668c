"""The rows of data that is in memory: a DataFrame of any library, a Dataset, or dicts."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from llmconf.data import public_sets
from llmconf.data.collector import resume_collector
from llmconf.data.columns import DictColumns, cut_into
from llmconf.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame, Series
    from pyarrow import Array, RecordBatch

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
    if not isinstance(data, list | tuple):  # a generator may be making the rows
        resume_collector()
    return _without_pandas_values(data) if pandas else map(_copied, data), False


def rows_of_arrow(batch: "RecordBatch") -> list[dict[str, Any]]:
    """The rows of some Arrow columns."""
    columns = dict(zip(batch.schema.names, map(_cells, batch.columns), strict=True))
    return list(DictColumns(columns)) if columns else []


def _cells(column: "Array") -> list[Any]:
    """Arrow makes an object of its own for each cell that it converts, and NumPy does not."""
    from pyarrow import types

    kind = column.type
    if not column.null_count:
        if types.is_list(kind) or types.is_large_list(kind):
            return cut_into(_cells(column.flatten()), column.value_lengths().to_numpy().tolist())
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_string(kind):
            return list(column.to_numpy(zero_copy_only=False).tolist())
    return list(column.to_pylist(maps_as_pydicts="strict"))


def _copied(row: object) -> object:
    """Reading changes a row, and a generator may yield the same mapping again."""
    return dict(row) if type(row) is dict or isinstance(row, Mapping) else row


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
        yield _copied(row)


def _pandas_rows(data: "DataFrame") -> Iterator[object]:
    if not data.columns.is_unique:
        raise InputError(f"The data has two columns named {data.columns[data.columns.duplicated()][0]!r}.")
    named = [name for name in data.index.names if name is not None and name not in data.columns]
    frame = data.reset_index(named) if named else data  # such as an index of ids, or of times
    for start in range(0, len(frame), _BLOCK_ROWS):
        block = frame.iloc[start : start + _BLOCK_ROWS]
        columns = {name: _cells_of_series(series) for name, series in block.items()}
        yield from DictColumns(columns) if columns else ({} for _ in block.index)


def _cells_of_series(series: "Series") -> list[object]:
    objects = series.astype(object).where(series.notna(), None)
    cells = objects.tolist()
    if any(issubclass(kind, np.generic) for kind in set(map(type, cells))):
        return list(objects.reset_index(drop=True).to_dict().values())  # which converts NumPy's numbers and times
    return list(cells)
