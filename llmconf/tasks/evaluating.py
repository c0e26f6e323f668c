"""Measuring a calibration on labelled rows."""

import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from llmconf.backends.rehearsal import whole_job
from llmconf.data.cells import column_name
from llmconf.data.drawn import require_sample
from llmconf.data.examples import Example
from llmconf.data.tables import Data
from llmconf.errors import InputError, OutOfReachWarning, UnreachableLevelError, warn
from llmconf.tasks.adapter import RowT
from llmconf.tasks.evaluation import Sweep
from llmconf.tasks.overlap import count_overlap, data_hash
from llmconf.tasks.predictions import PredictionT
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading, table_of
from llmconf.tasks.splits import unit_of

if TYPE_CHECKING:
    from llmconf.tasks.calibrated import CalibratedTask, EvaluationT


def labelled_rows(
    calibrated: "CalibratedTask[RowT, PredictionT, EvaluationT]", data: Data, reading: Reading
) -> list[RowT]:
    adapter = calibrated.adapter
    table = table_of(data, adapter.fields, reading, calibrated.provenance.columns)
    require_sample(table)
    adapter.check_source(table)
    return adapter.read(table, True, reading.get("answer_format"))


def evaluate_unseen(
    calibrated: "CalibratedTask[RowT, PredictionT, EvaluationT]", rows: Sequence[RowT], by: str | None
) -> "EvaluationT":
    """Evaluate rows that should be new, with a warning if the calibration used them."""
    provenance = calibrated.provenance
    used = Counter([*provenance.row_hashes, *provenance.tuning_hashes])
    hashes = [row.short_hash() for row in rows]
    if provenance.data_hash and provenance.data_hash == data_hash(hashes):
        overlap = (used & Counter(hashes)).total()
    else:
        overlap = count_overlap(used, Counter(hashes))
    if overlap:
        warn(f"{overlap} of these {len(rows)} rows were used to calibrate, so this is no fair test.")
    else:  # a random model is asked anew, or the cache would give back the very replies that calibrated
        for row, name in zip(rows, hashes, strict=True):
            calibrated.adapter.count_as_repeat(row, used[name])
    return replace(evaluate_rows(calibrated, rows, by), overlap=overlap)


def evaluate_rows(
    calibrated: "CalibratedTask[RowT, PredictionT, EvaluationT]", rows: Sequence[RowT], by: str | None = None
) -> "EvaluationT":
    group_by = calibrated.provenance.group_by
    by = column_name(by) if by else group_by
    slice_names = [row.category(by) for row in rows] if by else []
    units = [_unit_of(row, calibrated.provenance) for row in rows]
    sizes = Counter(units)
    with whole_job():
        of_rows = calibrated.outcomes(rows)
    outcomes = [
        outcome._replace(unit=unit, weight=1 / sizes[unit], group=row.category(group_by) if group_by else None)
        for row, outcome, unit in zip(rows, of_rows, units, strict=True)
    ]
    measured = calibrated.evaluation_type.measure(
        outcomes, calibrated.alpha, calibrated.calibration_id, by, slice_names
    )
    return cast("EvaluationT", measured)


def sweep_rows(
    calibrated: "CalibratedTask[RowT, PredictionT, EvaluationT]", rows: Sequence[RowT], alphas: Sequence[float]
) -> "Sweep[EvaluationT]":
    levels: dict[float, EvaluationT | None] = dict.fromkeys(alphas)
    for alpha in alphas:
        with suppress(UnreachableLevelError), warnings.catch_warnings(action="error", category=OutOfReachWarning):
            levels[alpha] = evaluate_rows(calibrated.at(alpha), rows)
    return Sweep(levels)


def _unit_of(row: Example, provenance: Provenance) -> Hashable:
    """A row that does not name its unit is one by itself."""
    try:
        return unit_of(row, provenance.unit, provenance.merged)
    except InputError:
        return row.place
