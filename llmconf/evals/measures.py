"""What two systems can be compared in, row by row: from their results, or from two calibrations."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from llmconf.core.arrays import Floats, Ints
from llmconf.core.estimates.samples import JudgedSample
from llmconf.data.cells import category, listed, number, truth_value
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, warn
from llmconf.evals.judged import RATE, JudgedRows, Scale, scale_of
from llmconf.evals.pairing import RowKeys
from llmconf.tasks.evaluation import (
    ClaimFigures,
    EscalationFigures,
    Evaluation,
    ExtractionFigures,
    IntervalFigures,
    SetFigures,
)

MeasureName = Literal["quality", "automation", "size", "retention", "coverage"]
Columns = dict[MeasureName, Floats]  # a value for each row, of each measure that one system has


class Measure(NamedTuple):
    """One thing that both systems are measured in. Row i of `before` and of `after` is the same input."""

    before: JudgedSample
    after: JudgedSample
    scale: Scale
    higher_is_better: bool = True


def quality(
    before: JudgedRows,
    after: JudgedRows,
    partners: Ints,
    units: Ints | None,
    scale: Sequence[float] | None,
    higher_is_better: bool,
) -> Measure:
    """The measure that the labels give, with the judges' help."""
    ends = scale_of(np.r_[before.truth, after.truth], scale)
    return Measure(
        JudgedSample.of(before.truth, before.valid_scores(ends), units),
        JudgedSample.of(after.truth[partners], after.valid_scores(ends)[partners], units),
        ends,
        higher_is_better,
    )


def known_measures(before: Columns, after: Columns, partners: Ints, units: Ints | None) -> dict[MeasureName, Measure]:
    """The measures that are known for every row of both systems."""
    measures = {}
    for name in filter(after.__contains__, before):
        greatest = max(before[name].max(), after[name].max())
        if greatest == np.inf:
            warn("Some intervals are infinite, so their mean widths cannot be compared.")
            continue
        no_judges = np.empty((len(partners), 0))
        measures[name] = Measure(
            JudgedSample.of(before[name], no_judges, units),
            JudgedSample.of(after[name][partners], no_judges, units),
            (0.0, max(float(greatest), 2.0)) if name == "size" else RATE,
            higher_is_better=name != "size",
        )
    return measures


def columns_of_predictions(table: Table) -> Columns:
    """The measures in what `llmconf predict` or a Router wrote."""
    readers: dict[MeasureName, Callable[[Row], float]] = {}
    if table.has("calibration_id") and table.has("lower") and table.has("upper"):
        readers["size"] = _width
    elif table.has("escalate"):
        readers["automation"] = lambda row: not truth_value(row.get("escalate"), "escalate")
        if table.has("set"):
            readers["size"] = lambda row: len(listed(row.get("set"), "set"))
        if table.has("retention"):
            readers["retention"] = lambda row: number(row.get("retention"), "retention")
    return {name: _column(table, read) for name, read in readers.items()}


def columns_of_outcomes(evaluation: Evaluation) -> Columns:
    """The measures of a calibration on labelled rows. A row that was escalated is no miss."""
    outcomes = evaluation.outcomes
    columns: dict[MeasureName, Sequence[float]] = {}
    if isinstance(evaluation, SetFigures | ExtractionFigures | EscalationFigures):
        columns["quality"] = [outcome.top_is_right and not outcome.failed for outcome in outcomes]
    if not isinstance(evaluation, IntervalFigures):
        columns["automation"] = [not outcome.escalated for outcome in outcomes]
    if isinstance(evaluation, SetFigures | IntervalFigures):
        columns["size"] = [outcome.size for outcome in outcomes]
    if isinstance(evaluation, ClaimFigures | ExtractionFigures):
        columns["retention"] = [outcome.size for outcome in outcomes]
    columns["coverage"] = [1.0 if outcome.abstained else outcome.covered for outcome in outcomes]
    return {name: np.array(values, dtype=np.float64) for name, values in columns.items()}


def keys_of(table: Table) -> RowKeys:
    """The id and the question of each row."""
    ids = [category(row.get("id")) for row in table.rows]
    return RowKeys(ids, [str(row.get("question") or "").strip() for row in table.rows], table.places)


def _width(row: Row) -> float:
    try:
        return max(float(row["upper"]) - float(row["lower"]), 0.0)
    except (KeyError, TypeError, ValueError):
        raise InputError("lower and upper must be numbers.") from None


def _column(table: Table, read: Callable[[Row], float]) -> Floats:
    values = []
    for row, place in zip(table.rows, table.places, strict=True):
        try:
            values.append(read(row))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    return np.array(values, dtype=np.float64)
