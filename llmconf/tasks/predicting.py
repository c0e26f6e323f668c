"""Predicting the rows of a table."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llmconf.backends import JOB, Run
from llmconf.backends.rehearsal import whole_job
from llmconf.data.collector import collector_paused
from llmconf.data.columns import (
    DictColumns,
)
from llmconf.data.tables import Data, Row, Table
from llmconf.tasks.adapter import RowT
from llmconf.tasks.episodes import STEP
from llmconf.tasks.predictions import PredictionT, as_dicts
from llmconf.tasks.reading import Reading, parts_of, refuse_options_for_labels, with_texts_as_rows

if TYPE_CHECKING:
    from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask, EvaluationT


def parts_to_predict(calibrated: "AnyCalibrated", data: Data, reading: Reading, size: int | None) -> Iterator[Table]:
    refuse_options_for_labels(reading)
    adapter = calibrated.adapter
    rows = with_texts_as_rows(data, adapter.row_of_text)
    return parts_of(rows, adapter.fields, reading, calibrated.provenance.columns, size)


def predict_table(
    calibrated: "CalibratedTask[RowT, PredictionT, EvaluationT]", table: Table, run: Run
) -> Sequence[PredictionT]:
    calibrated.adapter.check_source(table)
    with whole_job(), collector_paused(not calibrated.adapter.models):
        return calibrated.decide(calibrated.adapter.read(table, labelled=False), run)


def log_lines(calibrated: "AnyCalibrated", table: Table) -> Sequence[Row]:
    """The lines that `llmconf predict` writes. They keep a row's group and unit, which `monitor` judges by."""
    provenance = calibrated.provenance
    columns = [name for name in (provenance.group_by, provenance.unit) if name]
    if provenance.episodes:
        columns.append(STEP)
    lines = as_dicts(predict_table(calibrated, table, JOB))
    if isinstance(lines, DictColumns):
        return DictColumns(
            {**lines.columns, **{name: table.column(name) for name in columns if name not in lines.columns}}
        )
    for name in columns:
        for line, row in zip(lines, table.rows, strict=True):
            line.setdefault(name, row.get(name))
    return lines
