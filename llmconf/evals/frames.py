"""A shortcut for a pandas frame of numbers, which is read by column and not row by row."""

import sys

import numpy as np

from llmconf.data.cells import column_name
from llmconf.data.drawn import DRAWN
from llmconf.data.recorded import SAMPLE_FIELD
from llmconf.evals.judged import LABEL_KEY, JudgedColumns, JudgedRows
from llmconf.tasks.episodes import EPISODE

_MARKS = frozenset({DRAWN, SAMPLE_FIELD, LABEL_KEY, EPISODE})


def plain_frame(data: object, columns: JudgedColumns) -> JudgedRows | None:
    """The labels and scores, or None if there is anything for the usual reader to convert, check or report."""
    pandas = sys.modules.get("pandas")
    if not (pandas and isinstance(data, pandas.DataFrame)) or columns.positive:
        return None
    headers = {column_name(header): header for header in data.columns}
    wanted = [columns.truth, *columns.judges]
    if len(headers) < len(data.columns) or not _MARKS.isdisjoint(headers) or not headers.keys() >= set(wanted):
        return None
    if "id" in headers and data[headers["id"]].duplicated().any():
        return None
    series = [data[headers[name]] for name in wanted]
    if not all(each.dtype.kind in "biuf" for each in series):
        return None
    numbers = np.array([each.to_numpy(np.float64, na_value=np.nan) for each in series])
    labelled = numbers[:, ~np.isnan(numbers[0])]
    if np.isinf(numbers).any() or np.isnan(labelled).all(axis=1).any():
        return None
    return JudgedRows("the data", numbers[0], columns.judges, numbers[1:].T)
