"""`estimate`: a rate or a mean rating, from a few labels and a judge's scores on many rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Unpack

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints, check_rate
from llmconf.core.estimates.approximate import approximate_interval
from llmconf.core.estimates.exact import exact_interval
from llmconf.core.estimates.samples import JudgedSample, MeanInterval, rows_of_each
from llmconf.data.cells import column_name
from llmconf.data.tables import Data, Table
from llmconf.errors import InputError, option
from llmconf.evals.columns import read_names, require_column
from llmconf.evals.estimates import Estimate, JudgeFigure
from llmconf.evals.frames import PlainFrame
from llmconf.evals.judged import RATE, JudgedColumns, JudgedRows, Scale, read_rows_of, read_units, scale_of, unit_column
from llmconf.evals.measures import keys_of
from llmconf.evals.pairing import runs_of_one_input
from llmconf.tasks.reading import Reading

_NO_SLICE = "(none)"


def estimate(
    data: Data,
    truth: str,
    judges: str | Iterable[str] = (),
    alpha: float = 0.05,
    *,
    by: str | None = None,
    unit: str | None = None,
    exact: bool = False,
    scale: Sequence[float] | None = None,
    positive: object = None,
    **reading: Unpack[Reading],
) -> Estimate:
    """Estimate the rate or the mean rating that people would give to all rows, from their labels of a few.

    The judges narrow the interval, and the labels take out the judges' bias. A bad judge costs little, and does not
    make the interval wrong.

    Args:
        data: Rows with the judges' scores. A random sample of them also has a label.
        truth: The column of labels: 1 or 0, true or false, pass or fail, or ratings. It is empty on the other rows.
        judges: The columns of the judges' verdicts, probabilities or ratings, on any scale.
        alpha: The chance that the interval misses.
        by: A column for each of whose values there is an estimate too.
        unit: A column whose rows with one value, such as the turns of a conversation, count once together.
            Rows with one id do so by default.
        exact: Give an interval that is proved for any number of labels. It is wider.
        scale: The least and the greatest possible rating. `exact` needs it, and otherwise it is told from the labels.
        positive: The label, or the labels, whose rate to estimate, where the labels are names.

    >>> rows = [{"gpt": at % 5 > 0, "human": at % 5 > 0 if at < 50 else None} for at in range(1000)]
    >>> round(estimate(rows, truth="human", judges=["gpt"]).value, 3)
    0.8
    """
    alpha = check_rate("alpha", alpha)
    columns = JudgedColumns.of(truth, judges, positive)
    by = None if by is None else column_name(by)
    rows, unit, units, names, slice_of = _read(data, columns, by, unit, reading)
    rows.require_random(units, names, slice_of)

    whole = JudgedSample.of(rows.truth, rows.scores[:, :0], units)
    ends = scale_of(whole.labels, scale)
    is_rate = whole.is_rate and ends == RATE
    if exact:
        _check_exact(whole, is_rate or scale is not None)
    estimator = _Estimator(rows, units, columns.truth, alpha, exact, is_rate, ends, unit)
    slices = {} if slice_of is None else dict(zip(names, map(estimator.of, rows_of_each(slice_of)), strict=True))
    return replace(estimator.of(slice(None)), by=by, slices=slices)


class _Read(NamedTuple):
    """The rows, with the number of each one's value of the column `unit`, and its position among the `slices`."""

    rows: JudgedRows
    unit: str | None = None
    units: Ints | None = None
    slices: Sequence[str] = ()
    slice_of: Ints | None = None


def _read(data: Data, columns: JudgedColumns, by: str | None, unit: str | None, reading: Reading) -> _Read:
    if not reading and (read := _read_frame(data, columns, by, unit)):
        return read
    table = read_rows_of(data, [columns.truth, *columns.judges, by, unit], reading)
    unit = unit_column(table, unit) or _id_if_repeated(table)
    read = _Read(JudgedRows.read(table, columns), unit, read_units(table, unit))
    if by is None:
        return read
    require_column(table, by, "by")
    slices, slice_of = read_names(table, by, if_empty=_NO_SLICE)
    return read._replace(slices=slices, slice_of=slice_of)


def _read_frame(data: Data, columns: JudgedColumns, by: str | None, unit: str | None) -> _Read | None:
    if not (frame := PlainFrame.of(data)) or not (rows := frame.judged_rows(columns)):
        return None
    read = _Read(rows)
    if unit is not None:
        if not (named := frame.names(column_name(unit))):
            return None
        read = read._replace(unit=column_name(unit), units=named[1])
    elif frame.repeats_ids:
        return None
    if by is not None:
        if not (named := frame.names(by, if_empty=_NO_SLICE)):
            return None
        read = read._replace(slices=named[0], slice_of=named[1])
    return read


def _id_if_repeated(table: Table) -> str | None:
    """Rows that share an id are runs of one input, which are not independent, unless their questions differ."""
    if not table.has("id") or len({str(row.get("id")) for row in table.rows}) in (1, len(table.rows)):
        return None
    keys = keys_of(table)
    inputs = runs_of_one_input(keys)
    return "id" if inputs is not None and inputs.max() + 1 == len(set(keys.ids)) else None


def _check_exact(sample: JudgedSample, has_scale: bool) -> None:
    if not has_scale:
        raise InputError(
            f"An exact interval for ratings needs the least and the greatest possible one: pass {option('scale')}, "
            "such as 1,5."
        )
    if not sample.labels_whole_units:
        raise InputError(
            "An exact interval needs each unit to be labelled in all of its rows or in none. Label whole units, or "
            f"leave out {option('exact')}."
        )


@dataclass(frozen=True)
class _Estimator:
    """Makes the estimate of all rows, or of some, with the same settings."""

    rows: JudgedRows
    units: Ints | None
    truth: str
    alpha: float
    exact: bool
    is_rate: bool
    scale: Scale
    unit: str | None

    def of(self, part: Ints | slice) -> Estimate:
        valid = self._valid_scores[part]
        # The theorem needs each score to be read, or filled in, without a look at other rows.
        scores = np.nan_to_num(self.rows.scores[part], nan=sum(self.scale) / 2) if self.exact else valid
        sample = JudgedSample.of(self.rows.truth[part], scores, None if self.units is None else self.units[part])
        interval = self._interval(sample)
        alone = self._interval(sample.without_judges())
        return Estimate(
            value=interval.value,
            lower=interval.lower,
            upper=interval.upper,
            n=len(sample.truth),
            labelled=len(sample.labels),
            labels_alone=(alone.lower, alone.upper),
            label_worth=(alone.width / interval.width) ** 2 if interval.width else 1.0,
            judges={
                judge: _own_figure(own, sample, interval.value if on_scale else math.nan)
                for judge, own, on_scale in zip(self.rows.judges, valid.T, self._on_scale, strict=True)
            },
            truth=self.truth,
            alpha=self.alpha,
            exact=self.exact,
            is_rate=self.is_rate,
            scale=self.scale,
            unit=self.unit,
        )

    @cached_property
    def _valid_scores(self) -> Floats:
        return self.rows.valid_scores(self.scale)

    @cached_property
    def _on_scale(self) -> Bools:
        return self.rows.on_scale(self.scale)

    def _interval(self, sample: JudgedSample) -> MeanInterval:
        if not self.exact:
            return approximate_interval(sample, self.alpha, self.scale)
        passes_or_fails = self.is_rate and self.units is None  # the mean of a unit is anything between
        return exact_interval(sample.by_unit(), self.alpha, None if passes_or_fails else self.scale)


def _own_figure(scores: Floats, sample: JudgedSample, estimated: float) -> JudgeFigure:
    """`estimated` is NaN where there is no estimate to hold the judge against."""
    failed = np.isnan(scores)
    scored = ~failed if failed.any() else slice(None)
    weights = None if sample.units is None else sample.weights[scored]
    value = math.nan if failed.all() else float(np.average(scores[scored], weights=weights))
    bias = value - estimated
    return JudgeFigure(value, None if math.isnan(bias) else bias, failed=int(np.count_nonzero(failed)))
