"""Measuring a calibration on labelled rows."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from llmconf.backends.rehearsal import whole_job
from llmconf.data.cells import column_name
from llmconf.data.collector import collector_paused
from llmconf.data.columns import Array, Same, with_fields
from llmconf.data.drawn import require_sample
from llmconf.data.examples import categories_of
from llmconf.data.identities import short_hashes
from llmconf.data.tables import Data
from llmconf.errors import OutOfReachWarning, UnreachableLevelError, warn
from llmconf.tasks.adapter import RowT
from llmconf.tasks.evaluation import Outcome, Sweep
from llmconf.tasks.overlap import count_overlap, data_hash, in_both, shared_counts
from llmconf.tasks.predictions import PredictionT
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading, refuse_answer_format, table_of
from llmconf.tasks.splits import unit_codes

if TYPE_CHECKING:
    from llmconf.tasks.calibrated import CalibratedTask, EvaluationT


def labelled_rows(
    calibrated: "CalibratedTask[RowT, PredictionT, EvaluationT]", data: Data, reading: Reading
) -> Sequence[RowT]:
    adapter = calibrated.adapter
    refuse_answer_format(reading, adapter.fields)
    table = table_of(data, adapter.fields, reading, calibrated.provenance.columns)
    require_sample(table)
    adapter.check_source(table)
    return adapter.read(table, True, reading.get("answer_format"))


def evaluate_unseen(
    calibrated: "CalibratedTask[RowT, PredictionT, EvaluationT]", rows: Sequence[RowT], by: str | None
) -> "EvaluationT":
    """Evaluate rows that should be new, with a warning if the calibration used them."""
    provenance = calibrated.provenance
    hashes = short_hashes(rows)
    earlier = [*provenance.row_hashes, *provenance.tuning_hashes]
    if set(earlier).isdisjoint(hashes):
        return evaluate_rows(calibrated, rows, by)
    used = Counter(earlier)
    overlap = _overlap(used, hashes, provenance)
    if overlap:
        warn(f"{overlap} of these {len(rows)} rows were used to calibrate, so this is no fair test.")
    elif calibrated.adapter.models:
        # A random model is asked anew, or the cache would give back the very replies that calibrated.
        for at, name in enumerate(hashes):
            if name in used:
                calibrated.adapter.count_as_repeat(rows[at], used[name])
    return replace(evaluate_rows(calibrated, rows, by), overlap=overlap)


def _overlap(used: Counter[str], hashes: Sequence[str], provenance: Provenance) -> int:
    new = Counter(hashes)
    if provenance.data_hash and provenance.data_hash == data_hash(hashes):
        return in_both(shared_counts(used, new))
    return count_overlap(used, new)


def evaluate_rows(
    calibrated: "CalibratedTask[RowT, PredictionT, EvaluationT]", rows: Sequence[RowT], by: str | None = None
) -> "EvaluationT":
    group_by = calibrated.provenance.group_by
    by = column_name(by) if by else group_by
    slice_names = categories_of(rows, by) if by else []
    units = unit_codes(rows, calibrated.provenance.unit, calibrated.provenance.merged)
    with whole_job(), collector_paused(not calibrated.adapter.models):
        of_rows = calibrated.outcomes(rows)
    groups: Sequence[str | None] = Same(None, len(rows))
    if group_by:
        groups = slice_names if by == group_by else categories_of(rows, group_by)
    weights = 1 / np.bincount(units)[units]
    outcomes = with_fields(Outcome, of_rows, unit=Array(units), weight=Array(weights), group=groups)
    measured = calibrated.evaluation_type.measure(
        outcomes, calibrated.alpha, lambda: calibrated.calibration_id, by, slice_names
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
