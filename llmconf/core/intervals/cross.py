"""Every row both trains and calibrates: jackknife+ and CV+ (Barber et al. 2021, arXiv 1905.02928), and
cross-conformal label sets. They usually cover about 1 - alpha, but only 1 - 2 alpha is proven."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import (
    Bools,
    Floats,
    Ints,
    check_rate,
    finite,
    numbers,
    one_per_row,
    probability_blocks,
    require,
)
from llmconf.core.intervals.interval_scores import Forecasts, Intervals, IntervalScore
from llmconf.core.intervals.regression import HOLDS, UNBOUNDED
from llmconf.core.ranks import labels_needed, rank, unreachable
from llmconf.core.sets.class_labels import among_known_classes, naming_unknown_classes
from llmconf.core.sets.classification import columns_of
from llmconf.core.statements import percent
from llmconf.core.thresholds import NOTHING_RULED_OUT, warn_of_too_few
from llmconf.errors import InputError
from llmconf.storage.calibrations import Calibration

_BLOCK_CELLS = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class _Cross(Calibration):
    """`scores` are those of each row under the model that did not see it, and `folds` says which that is."""

    _with_too_few_rows: ClassVar[str]

    scores: Floats
    folds: Ints
    alpha: float

    def at(self, alpha: float) -> Self:
        return replace(self, alpha=check_rate("alpha", alpha)).checked()

    def checked(self) -> Self:
        warn_of_too_few({"": len(self.scores)}, self.alpha, None, self._with_too_few_rows)
        return self

    def _sentence(self, event: str) -> str:
        n, folds = len(self.scores), len(self._by_fold)
        slack = min(2 * (1 - 1 / folds) / (n / folds + 1), (1 - folds / n) / (folds + 1))
        least = math.floor(1000 * max(1 - 2 * self.alpha - slack, 0) + 1e-9) / 1000
        for_folds = " less a term for the folds" if folds < n else ""
        return (
            f"For a new row, {event} with probability at least {percent(least)}, which is 1 - 2 alpha"
            f"{for_folds}, on average over training sets, provided that it is "
            f"exchangeable with the {n:,} used here and that the folds are random and of one size. About "
            f"{percent(1 - self.alpha)} is usual, but not guaranteed."
        )

    @cached_property
    def _by_fold(self) -> list[Floats]:
        order = np.lexsort((self.scores, self.folds))
        return np.split(self.scores[order], np.bincount(self.folds).cumsum())[:-1]

    def _content(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "n": len(self.scores),
            "scores": self.scores.tolist(),
            "folds": self.folds.tolist(),
        }

    @staticmethod
    def _stored(document: Mapping[str, Any]) -> tuple[Floats, Ints, float]:
        return np.array(document["scores"], dtype=np.float64), np.array(document["folds"]), document["alpha"]


class CrossRegressor(_Cross):
    """`calibrate_cv_plus` makes one."""

    task = "cv_plus"
    _with_too_few_rows = UNBOUNDED

    @property
    def guarantee(self) -> str:
        return self._sentence(HOLDS)

    def predict(self, fold_pred: ArrayLike) -> Intervals:
        """`fold_pred` is rows by folds: what each fold's model forecasts for each new row."""
        array = finite("fold_pred", fold_pred, 2)
        if array.shape[1] != len(self._by_fold):
            raise InputError(f"fold_pred has {array.shape[1]} columns; the calibration has {len(self._by_fold)} folds.")
        return Intervals(-self._upper(-array), self._upper(array))

    def _upper(self, shifts: Floats) -> Floats:
        """For each row, the k-th smallest of shifts[fold(i)] + score(i)."""
        n, folds, upper = len(self.scores), shifts.shape[1], np.full(len(shifts), math.inf)
        if (above := n - rank(n, self.alpha)) < 0:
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
        folds, rows = shifts.shape[1], np.arange(len(shifts))
        depth = max(map(len, self._by_fold)) + above + 1
        falling = np.concatenate([np.append(own[::-1], np.full(depth - len(own), -math.inf)) for own in self._by_fold])
        heads = np.tile(np.arange(folds) * depth, (len(shifts), 1))
        while above:
            count = max(1, above // folds)
            heads[rows, (falling[count - 1 :].take(heads) + shifts).argmax(axis=1)] += count
            above -= count
        return np.asarray((falling.take(heads) + shifts).max(axis=1))

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        return cls(*cls._stored(document))


@dataclass(frozen=True, eq=False, repr=False)
class CrossClassifier(_Cross):
    """`calibrate_cross_classifier` makes one."""

    task = "cross_classification"
    _with_too_few_rows = NOTHING_RULED_OUT

    classes: Sequence[Any]

    @property
    def guarantee(self) -> str:
        return among_known_classes(self._sentence("the set holds the true class"), len(self.classes), self.scores)

    def checked(self) -> Self:
        n = len(self.scores)
        unknown = int(np.isinf(self.scores).sum())
        if n >= labels_needed(self.alpha) and n - unknown < rank(n, self.alpha):
            with naming_unknown_classes():
                raise unreachable(self.alpha, None, unknown, n)
        return super().checked()

    def p_values(self, fold_probs: ArrayLike) -> Floats:
        """Rows by classes, from folds by rows by classes. They are no probabilities, and do not add up to 1."""
        array, wanted = numbers("fold_probs", fold_probs, 3), (len(self._by_fold), len(self.classes))
        if array.shape[::2] != wanted:
            raise InputError(f"fold_probs must be {wanted[0]} folds by rows by {wanted[1]} classes; got {array.shape}.")
        as_bad = np.ones(array.shape[1:])
        for probs, scores in zip(array, self._by_fold, strict=True):
            for rows, block in probability_blocks(probs):
                as_bad[rows] += len(scores) - np.searchsorted(scores, 1 - block)
        return as_bad / (len(self.scores) + 1)

    def predict(self, fold_probs: ArrayLike) -> Bools:
        n = len(self.scores)
        return self.p_values(fold_probs) > (n + 1.5 - rank(n, self.alpha)) / (n + 1)

    def _content(self) -> dict[str, Any]:
        return super()._content() | {"rule": {"class_names": list(self.classes)}}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        return cls(*cls._stored(document), tuple(document["rule"]["class_names"]))


def calibrate_cv_plus(
    pred: ArrayLike, y: ArrayLike, alpha: float = 0.1, *, folds: ArrayLike | None = None
) -> CrossRegressor:
    """`pred` is each row's forecast from the model that was trained without its fold. `folds` numbers them from 0.
    Without it every row is a fold, which is the jackknife+.

    >>> calibrate_cv_plus([0, 0, 0], [1, 2, 3], alpha=0.5, folds=[0, 0, 1]).predict([[10, 20]])
    Intervals(lower=array([9.]), upper=array([12.]))
    """
    array, score = finite("pred", pred, 1), IntervalScore()
    scores = score.of_truth(Forecasts(array, array, None), score.truths(y, len(array)))
    return CrossRegressor(scores, _folds(folds, len(array)), check_rate("alpha", alpha)).checked()


def calibrate_cross_classifier(
    probs: ArrayLike,
    y: ArrayLike,
    alpha: float = 0.1,
    *,
    folds: ArrayLike | None = None,
    classes: Sequence[Any] | None = None,
    known: ArrayLike | None = None,
) -> CrossClassifier:
    """Calibrate label sets on held-out class probabilities, as `calibrate_cv_plus` does intervals. The score is 1 - p.

    `known` says for each row whether the model that did not see it has its class. If not, no set could cover the row.
    """
    array = numbers("probs", probs, 2)
    names, truths = columns_of(y, classes, array.shape)
    scores = np.empty(len(array))
    for rows, block in probability_blocks(array):
        scores[rows] = 1 - block[np.arange(len(block)), truths[rows]]
    if known is not None:
        scores[~one_per_row("known", known, len(array)).astype(np.bool_)] = math.inf
    return CrossClassifier(scores, _folds(folds, len(array)), check_rate("alpha", alpha), names).checked()


def _folds(folds: ArrayLike | None, rows: int) -> Ints:
    given = np.arange(rows) if folds is None else one_per_row("folds", folds, rows)
    if given.dtype.kind not in "iu" or not rows:
        raise InputError(f"folds must be whole numbers, for one row or more; got {rows} of {given.dtype}.")
    require("folds", given, (given >= 0) & (given < len(np.unique(given))), "a number from 0, with none left out")
    return given.astype(np.int64)
