"""`compare`: two prompts, models or calibrations on the same rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Unpack, cast

import numpy as np

from llmconf.checks import one_of
from llmconf.core.arrays import Bools, Ints, check_rate
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import category, column_name
from llmconf.data.tables import Data, Table, is_file
from llmconf.errors import InputError, option
from llmconf.evals.comparisons import Difference, PairedComparison
from llmconf.evals.judged import LABEL_KEY, JudgedColumns, JudgedRows, as_list, read_rows_of, read_units, unit_column
from llmconf.evals.measures import (
    Measure,
    MeasureName,
    columns_of_outcomes,
    columns_of_predictions,
    keys_of,
    known_measures,
    quality,
)
from llmconf.evals.pairing import RowKeys, partners, runs_of_one_input
from llmconf.storage.calibrations import Calibration, read_calibration
from llmconf.storage.files import STDIN
from llmconf.tasks.reading import Reading

if TYPE_CHECKING:
    from llmconf.report import Report
    from llmconf.tasks.calibrated import AnyCalibrated

System: TypeAlias = "Data | AnyCalibrated"
_USUAL_TRUTH = "correct"


def compare(
    before: System,
    after: System,
    data: Data | None = None,
    after_data: Data | None = None,
    *,
    truth: str | None = None,
    judges: str | Iterable[str] = (),
    alpha: float = 0.05,
    measures: MeasureName | Iterable[MeasureName] = (),
    margin: float | None = None,
    unit: str | None = None,
    scale: Sequence[float] | None = None,
    positive: object = None,
    lower_is_better: bool = False,
    **reading: Unpack[Reading],
) -> PairedComparison:
    """Tell whether a system is better or worse after a change, from its results on the same rows.

    Rows are paired by id, or else by question, or else by position. Rows with one id count once together.

    Args:
        before: The rows of results from before the change, with labels or as `predict` writes them. Or a calibration.
        after: The same, from after the change.
        data: For calibrations, the labelled rows to run them on.
        after_data: The same rows for `after`, where each calibration needs its own recorded scores.
        truth: The column of labels, as for `estimate`. Default: correct, if there is one.
        judges: The columns of the judges' scores, where only a random sample of the rows has a label.
        alpha: The chance that two equal systems are called different.
        measures: What to compare: quality, automation, size, retention or coverage. Default: all that the rows have,
            but coverage only for calibrations with different alphas.
        margin: A fall that does not matter, such as 0.02 for two points. A change passes if that much is ruled out.
        unit: A column whose rows with one value, such as the turns of a conversation, count once together.
        scale: The least and the greatest possible rating. Default: told from the labels.
        positive: The label, or the labels, that count as 1, where the labels are names.
        lower_is_better: Whether the labels count something bad, such as hallucinations.

    >>> old = [{"id": at, "correct": at % 10 < 6} for at in range(200)]
    >>> new = [{"id": at, "correct": at % 10 < 8} for at in range(200)]
    >>> compare(old, new).verdict
    'better'
    """
    alpha = check_rate("alpha", alpha)
    if margin is not None and not (isinstance(margin, int | float) and 0 < margin < math.inf):
        raise InputError(f"margin must be a number above 0, such as 0.02 for two points; got {margin!r}.")
    asked = [one_of("measure", cast(MeasureName, name), MeasureName) for name in as_list(measures)]
    labels = _Labels(truth, [str(judge) for judge in as_list(judges)], scale, positive, lower_is_better)
    if data is None:
        if after_data is not None or _is_calibration(before) or _is_calibration(after):
            raise InputError(f"Calibrations are compared on labelled rows. Name them with {option('data')}.")
        tables = [read_rows_of(cast(Data, rows), [*labels.columns, "id", unit], reading) for rows in (before, after)]
        return _comparison(_measures_of_rows(tables[0], tables[1], labels, unit), asked, alpha, margin)

    if labels.are_named:
        raise InputError(
            "Calibrations read the labels as their task does. The settings truth, judges, scale, positive and "
            "lower_is_better are for rows of results."
        )
    old, new = _reports(before, after, data, after_data, reading)
    found = _measures_of_reports(old, new, after_data is None, unit)
    if "coverage" not in asked and old.evaluation.alpha == new.evaluation.alpha:
        del found["coverage"]  # which both promise alike, so that it differs by their luck alone
    broken = new.verdict.explanation if new.verdict.status == "fail" else None
    return _comparison(found, asked, alpha, margin, broken, max(old.evaluation.overlap, new.evaluation.overlap))


@dataclass(frozen=True)
class _Labels:
    """The arguments that say where rows of results have their labels, and what those mean."""

    truth: str | None
    judges: Sequence[str]
    scale: Sequence[float] | None
    positive: object
    lower_is_better: bool

    @property
    def are_named(self) -> bool:
        return (
            bool(self.truth or self.judges or as_list(self.positive) or self.lower_is_better) or self.scale is not None
        )

    @property
    def columns(self) -> list[str]:
        return [self.truth or _USUAL_TRUTH, *self.judges]


def _comparison(
    found: dict[MeasureName, Measure],
    asked: Sequence[MeasureName],
    alpha: float,
    margin: float | None,
    broken_promise: str | None = None,
    overlap: int = 0,
) -> PairedComparison:
    if absent := [name for name in asked if name not in found]:
        raise InputError(f"These systems cannot be compared in {absent[0]}, only in {', '.join(found) or 'nothing'}.")
    if not found:
        raise InputError("These systems have no measure in common.")
    chosen = {name: measure for name, measure in found.items() if name in asked or not asked}
    return PairedComparison(
        differences={name: Difference.of(measure, alpha / len(chosen), margin) for name, measure in chosen.items()},
        n=len(next(iter(chosen.values())).before.truth),
        alpha=alpha,
        margin=margin,
        broken_promise=broken_promise,
        overlap=overlap,
    )


def _measures_of_rows(before: Table, after: Table, labels: _Labels, unit: str | None) -> dict[MeasureName, Measure]:
    keys = keys_of(before)
    positions = partners(keys, keys_of(after))
    units = read_units(before, unit_column(before, unit))
    if units is None:
        units = runs_of_one_input(keys)
    known = known_measures(columns_of_predictions(before), columns_of_predictions(after), positions, units)
    has_labels = before.has(_USUAL_TRUTH) or after.has(_USUAL_TRUTH)
    if known and not (has_labels or labels.are_named):
        return known
    if not (labels.truth or has_labels):
        by_judge = " To compare what a judge says, bias and all, name its column there." if labels.judges else ""
        raise InputError(
            f"Name the column of labels with {option('truth')}. The columns are: {before.column_names()}.{by_judge}"
        )
    columns = JudgedColumns.of(labels.truth or _USUAL_TRUTH, labels.judges, labels.positive)
    old, new = (JudgedRows.read(table, columns) for table in (before, after))
    _refuse_one_sided_gaps(before, after, np.isnan(old.truth), np.isnan(new.truth), positions, columns)
    old.require_random(units)
    new.require_random(None if units is None else units[np.argsort(positions)])
    return {"quality": quality(old, new, positions, units, labels.scale, not labels.lower_is_better), **known}


def _refuse_one_sided_gaps(
    before: Table, after: Table, old_gaps: Bools, new_gaps: Bools, positions: Ints, columns: JudgedColumns
) -> None:
    """Where every row should have a label, an empty one is likely a failure, and leaving it out would reward that."""
    if columns.judges or (before.has(LABEL_KEY) and after.has(LABEL_KEY)):
        return
    cause = (
        f"it has no {columns.truth}, and the other system's row has. Label the same rows of both, and count a row that "
        "a system failed on as wrong."
    )
    new_gaps = new_gaps[positions]
    places = [before.places[at] for at in np.flatnonzero(old_gaps & ~new_gaps).tolist()]
    places += [after.places[at] for at in positions[new_gaps & ~old_gaps].tolist()]
    refuse([Fault(place, cause) for place in places])


def _reports(
    before: System, after: System, data: Data, after_data: Data | None, reading: Reading
) -> tuple["Report", "Report"]:
    from llmconf.api import load
    from llmconf.report import Report

    old, new = (load(cast(str, system)) if is_file(system) else system for system in (before, after))
    if not (isinstance(old, Calibration) and isinstance(new, Calibration)):
        raise InputError(f"{option('data')} is for two calibrations. Rows of results are compared without it.")
    if after_data is None:
        if isinstance(data, str) and data == STDIN:
            raise InputError("Both calibrations read the rows, so they cannot come from standard input. Name a file.")
        after_data = data = list(data) if isinstance(data, Iterator) else data
    return Report(cast("AnyCalibrated", old), data, **reading), Report(
        cast("AnyCalibrated", new), after_data, **reading
    )


def _measures_of_reports(old: "Report", new: "Report", same_rows: bool, unit: str | None) -> dict[MeasureName, Measure]:
    positions: Ints = np.arange(len(old.rows)) if same_rows else partners(_keys(old), _keys(new))
    outcomes = old.evaluation.outcomes
    names = [each.episode or each.unit for each in outcomes]
    if unit:
        names = [row.category(column_name(unit)) for row in old.rows]
    codes = {name: at for at, name in enumerate(dict.fromkeys(names))}
    units: Ints | None = np.array([codes[name] for name in names], dtype=np.int64)
    if len(codes) == len(names) and not unit:
        units = runs_of_one_input(_keys(old))
    return known_measures(columns_of_outcomes(old.evaluation), columns_of_outcomes(new.evaluation), positions, units)


def _keys(report: "Report") -> RowKeys:
    rows = report.rows
    return RowKeys([category(row.id) for row in rows], [row.text for row in rows], [row.place for row in rows])


def _is_calibration(system: System) -> bool:
    if is_file(system) and Path(cast(str, system)).suffix == ".json":
        with suppress(InputError):
            return "guarantee" in read_calibration(cast(str, system))
    return isinstance(system, Calibration)
