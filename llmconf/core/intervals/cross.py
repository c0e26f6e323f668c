"""Jackknife+ and CV+ intervals, for which every row both trains and calibrates."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import (
    Floats,
    check_rate,
    finite,
)
from llmconf.core.folds import CrossCalibration, check_folds
from llmconf.core.intervals.interval_scores import Forecasts, Intervals, IntervalScore
from llmconf.core.intervals.regression import HOLDS, UNBOUNDED
from llmconf.core.ranks import misses_allowed
from llmconf.core.stored import from_fields
from llmconf.errors import InputError
from llmconf.storage.documents import Document

_BLOCK_CELLS = 2**16


class CrossRegressor(CrossCalibration):
    """A rule for intervals from one regressor for each fold. `calibrate_cv_plus` makes one."""

    task = "cv_plus"
    _with_too_few_rows = UNBOUNDED

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        return self._sentence(HOLDS)

    def predict(self, fold_pred: ArrayLike) -> Intervals:
        """Give an interval for each row, from `fold_pred`: what each fold's model forecasts, as rows by folds."""
        array = finite("fold_pred", fold_pred, 2)
        if array.shape[1] != len(self._by_fold):
            raise InputError(f"fold_pred has {array.shape[1]} columns; the calibration has {len(self._by_fold)} folds.")
        return Intervals(-self._upper(-array), self._upper(array))

    def _upper(self, shifts: Floats) -> Floats:
        """For each row, the k-th smallest of shifts[fold(i)] + score(i)."""
        n = len(self.scores)
        rows, folds = shifts.shape
        upper = np.full(rows, math.inf)
        if (above := misses_allowed(n, self.alpha)) < 0:
            return upper
        merging = 2 * folds**2 * (1 + math.log1p(above / folds)) < n
        step = max(1, _BLOCK_CELLS // (folds if merging else n))
        for start in range(0, len(shifts), step):
            block = shifts[start : start + step]
            if merging:
                upper[start : start + step] = self._merge(block, above)
            else:
                values = block.take(self.folds, axis=1)
                values += self.scores
                values.partition(n - 1 - above, axis=1)
                upper[start : start + step] = values[:, n - 1 - above]
        return upper

    def _merge(self, shifts: Floats, above: int) -> Floats:
        """Drop the `above` largest values, without forming them all. Look above / folds deep into each fold's sorted
        scores: in the fold whose value there is the largest, all down to it are among those to drop."""
        folds = shifts.shape[1]
        rows = np.arange(len(shifts))
        depth = max(map(len, self._by_fold)) + above + 1
        falling = np.concatenate(
            [np.append(fold[::-1], np.full(depth - len(fold), -math.inf)) for fold in self._by_fold]
        )
        heads = np.tile(np.arange(folds) * depth, (len(shifts), 1))
        while above:
            count = max(1, above // folds)
            heads[rows, (falling[count - 1 :].take(heads) + shifts).argmax(axis=1)] += count
            above -= count
        return np.asarray((falling.take(heads) + shifts).max(axis=1))

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """Read back what `to_dict` wrote."""
        return from_fields(cls, document)


def calibrate_cv_plus(
    pred: ArrayLike, y: ArrayLike, alpha: float = 0.1, *, folds: ArrayLike | None = None
) -> CrossRegressor:
    """Calibrate intervals by cross-validation (CV+), so that every row serves both to train and to calibrate.

    The price is a weaker bound: about 2 `alpha` of the intervals may miss, though about `alpha` is usual.

    Args:
        pred: Each row's forecast, from the model that was trained without that row's fold.
        y: Each row's true value.
        folds: Each row's fold, numbered from 0. Without it every row is a fold, which is called the jackknife+.

    >>> calibrate_cv_plus([0, 0, 0], [1, 2, 3], alpha=0.5, folds=[0, 0, 1]).predict([[10, 20]])
    Intervals(lower=array([9.]), upper=array([12.]))
    """
    array = finite("pred", pred, 1)
    score = IntervalScore()
    scores = score.of_truth(Forecasts(array, array, None), score.truths(y, len(array)))
    return CrossRegressor(scores, check_folds(folds, len(array)), check_rate("alpha", alpha)).checked()
