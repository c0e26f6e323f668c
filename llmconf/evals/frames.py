"""A shortcut for a pandas frame, which is read by column and not row by row."""

import sys
from typing import TYPE_CHECKING, Self

import numpy as np

from llmconf.core.arrays import Ints
from llmconf.data.cells import category, column_name
from llmconf.data.drawn import DRAWN
from llmconf.data.recorded import SAMPLE_FIELD
from llmconf.errors import InputError
from llmconf.evals.columns import numbered
from llmconf.evals.judged import LABEL_KEY, JudgedColumns, JudgedRows
from llmconf.tasks.episodes import EPISODE

if TYPE_CHECKING:
    from pandas import DataFrame

_MARKS = frozenset({DRAWN, SAMPLE_FIELD, LABEL_KEY, EPISODE})


class PlainFrame:
    """Each method returns None if there is anything for the usual reader to convert, check or report."""

    def __init__(self, frame: "DataFrame") -> None:
        self._frame = frame
        self._headers = {column_name(header): header for header in frame.columns.tolist()}

    @classmethod
    def of(cls, data: object) -> Self | None:
        pandas = sys.modules.get("pandas")
        if not (pandas and isinstance(data, pandas.DataFrame)):
            return None
        frame = cls(data)
        return frame if len(frame._headers) == len(data.columns) and _MARKS.isdisjoint(frame._headers) else None

    @property
    def repeats_ids(self) -> bool:
        return "id" in self._headers and not self._frame[self._headers["id"]].is_unique

    def judged_rows(self, columns: JudgedColumns) -> JudgedRows | None:
        """The labels and the scores."""
        wanted = [columns.truth, *columns.judges]
        if columns.positive or not self._headers.keys() >= set(wanted):
            return None
        series = [self._frame[self._headers[name]] for name in wanted]
        if not all(each.dtype.kind in "biuf" for each in series):
            return None
        truth, *judges = (each.to_numpy(np.float64, na_value=np.nan) for each in series)
        labelled = np.flatnonzero(~np.isnan(truth))
        if any(np.isinf(each).any() or np.isnan(each[labelled]).all() for each in (truth, *judges)):
            return None
        scores = np.array(judges).reshape(len(judges), len(truth)).T
        return JudgedRows("the data", truth, columns.judges, scores)

    def names(self, column: str, if_empty: str = "") -> tuple[list[str], Ints] | None:
        """What `read_names` gives, for a column of texts or of whole numbers."""
        from pandas.api.types import infer_dtype

        if column not in self._headers:
            return None
        cells = self._frame[self._headers[column]]
        if infer_dtype(cells) not in ("string", "integer"):
            return None
        codes, distinct = cells.factorize(use_na_sentinel=False)
        try:
            names, positions = numbered([category(cell) or if_empty for cell in distinct.tolist()])
        except InputError:
            return None
        return (names, positions[codes]) if all(names) else None
