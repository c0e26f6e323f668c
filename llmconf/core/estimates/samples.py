"""The rows that an estimate is made from, and the test that their labelled ones were drawn at random."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaln, rel_entr

from llmconf.core.arrays import Bools, Floats, Ints

_CUTS = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])


class MeanInterval(NamedTuple):
    """An estimate and its confidence interval. The `value` is NaN where there is no label."""

    value: float
    lower: float
    upper: float

    @property
    def width(self) -> float:
        return self.upper - self.lower


@dataclass(frozen=True)
class JudgedSample:
    """Rows with a `truth` that is NaN where nobody labelled them, and a column of `scores` for each judge.

    `units` numbers the clusters of correlated rows from 0, each of which weighs the same. It is None where every
    row is one.
    """

    truth: Floats
    scores: Floats
    units: Ints | None = None

    @classmethod
    def of(cls, truth: Floats, scores: Floats, units: Ints | None = None) -> Self:
        """Make a sample. Where a judge gave no score it gets its median, whose error the labels correct like any."""
        if np.isnan(scores).any():
            scores = scores[:, ~np.isnan(scores).all(axis=0)]
            scores = np.where(np.isnan(scores), np.nanquantile(scores, 0.5, axis=0, method="lower"), scores)
        if units is not None:
            units = np.unique(units, return_inverse=True)[1]
            if units.max() + 1 == len(units):
                units = None
        return cls(truth, scores, units)

    @cached_property
    def labelled(self) -> Bools:
        return ~np.isnan(self.truth)

    @cached_property
    def labelled_rows(self) -> Ints:
        """Their positions, by which a few rows among many are found much faster than by a mask."""
        return np.flatnonzero(self.labelled)

    @cached_property
    def labels(self) -> Floats:
        return self.truth[self.labelled_rows]

    @cached_property
    def weights(self) -> Floats:
        """The weight of each row. Those of a unit add up to 1."""
        return np.ones(len(self.truth)) if self.units is None else 1 / np.bincount(self.units)[self.units]

    @property
    def is_rate(self) -> bool:
        """Whether every label is 0 or 1."""
        return bool(((self.labels == 0) | (self.labels == 1)).all())

    @property
    def has_judges(self) -> bool:
        """Whether there is a judge, and a row that only judges have seen."""
        return self.scores.shape[1] > 0 and len(self.labels) < len(self.truth)

    @property
    def labels_whole_units(self) -> bool:
        """Whether each unit is labelled in all of its rows or in none."""
        return self.units is None or not np.isin(self.units[~self.labelled], self.units[self.labelled]).any()

    def without_judges(self) -> "JudgedSample":
        return JudgedSample(self.truth, self.scores[:, :0], self.units)

    def by_unit(self) -> "JudgedSample":
        """One row for each unit, with the mean of its labels and of each judge's scores."""
        if self.units is None:
            return self
        with np.errstate(invalid="ignore"):  # a unit without a label gets NaN
            truth = np.bincount(self.units, np.nan_to_num(self.truth)) / np.bincount(self.units, self.labelled)
        scores = np.zeros((len(truth), self.scores.shape[1]))
        np.add.at(scores, self.units, self.scores * self.weights[:, None])
        return JudgedSample(truth, scores)


def rows_of_each(numbers: Ints) -> list[Ints]:
    """Give the positions of the rows that have each number, from 0 to the greatest.

    >>> [rows.tolist() for rows in rows_of_each(np.array([2, 0, 2]))]
    [[1], [], [0, 2]]
    """
    return np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])


def chance_of_such_a_draw(sample: JudgedSample) -> tuple[float, int]:
    """Give a p-value for the labelled rows being a random sample, and the column of scores that speaks most against it.

    Each column is cut at a few quantiles. The labelled rows below a cut are hypergeometric, and the tests share the
    error, so the p-value is never too small.
    """
    if sample.labels_whole_units:
        sample = sample.by_unit()
    if not (sample.has_judges and len(sample.labels)):
        return 1.0, 0
    rows = len(sample.truth)
    tests = []
    for column, scores in enumerate(sample.scores.T):
        ordered = np.sort(scores)
        of_labelled = scores[sample.labelled_rows]
        cuts = ordered[(_CUTS * rows).astype(int)]
        # A cut at a tie is taken on both sides of it.
        for below in np.unique([np.searchsorted(ordered, cuts, "left"), np.searchsorted(ordered, cuts, "right")]):
            if 0 < below < rows:
                tests.append((column, below, np.count_nonzero(of_labelled < ordered[below])))
    if not tests:
        return 1.0, 0
    columns, in_all, in_labelled = np.array(tests).T
    drawn = len(sample.labels)
    seen, expected = in_labelled / drawn, in_all / rows
    oddest = int(np.argmax(rel_entr(seen, expected) + rel_entr(1 - seen, 1 - expected)))
    tail = _smaller_tail(in_labelled[oddest], drawn, in_all[oddest], rows)
    return min(2 * len(tests) * tail, 1.0), int(columns[oddest])


def _smaller_tail(found: int, drawn: int, marked: int, rows: int) -> float:
    """The chance that a random draw finds as few of the marked rows, or that it finds as many, whichever is less."""
    counts = np.arange(max(drawn + marked - rows, 0), min(drawn, marked) + 1)
    chances = np.exp(
        _log_choose(marked, counts) + _log_choose(rows - marked, drawn - counts) - _log_choose(rows, drawn)
    )
    return float(min(chances[counts <= found].sum(), chances[counts >= found].sum()))


def _log_choose(total: int, chosen: Ints | int) -> Floats:
    return np.asarray(-np.log(total + 1) - betaln(total - chosen + 1, chosen + 1))
