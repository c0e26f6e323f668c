"""Cross-conformal label sets, for which every row both trains and calibrates."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, Floats, check_rate, numbers, one_per_row, probability_blocks
from llmconf.core.folds import CrossCalibration, check_folds
from llmconf.core.ranks import is_unreachable, misses_allowed, unreachable
from llmconf.core.sets.class_labels import among_known_classes, columns_of, naming_unknown_classes
from llmconf.core.stored import from_fields
from llmconf.core.thresholds import NOTHING_RULED_OUT
from llmconf.errors import InputError
from llmconf.storage.documents import Document


@dataclass(frozen=True, eq=False, repr=False)
class CrossClassifier(CrossCalibration):
    """A rule for label sets from one classifier for each fold. `calibrate_cross_classifier` makes one."""

    task = "cross_classification"
    _with_too_few_rows = NOTHING_RULED_OUT

    classes: Sequence[Hashable]

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        return among_known_classes(self._sentence("the set holds the true class"), len(self.classes), self.scores)

    def checked(self) -> Self:
        """Refuse a level that is out of reach, and warn of one that the rows are too few for."""
        n = len(self.scores)
        unknown = int(np.isinf(self.scores).sum())
        if is_unreachable(self.alpha, None, unknown, n):
            with naming_unknown_classes():
                raise unreachable(self.alpha, None, unknown, n)
        return super().checked()

    def p_values(self, fold_probs: ArrayLike) -> Floats:
        """Give p-values as rows by classes, from folds by rows by classes. They do not add up to 1."""
        array = numbers("fold_probs", fold_probs, 3)
        wanted = (len(self._by_fold), len(self.classes))
        if array.shape[::2] != wanted:
            raise InputError(f"fold_probs must be {wanted[0]} folds by rows by {wanted[1]} classes; got {array.shape}.")
        as_bad = np.ones(array.shape[1:])
        for probs, scores in zip(array, self._by_fold, strict=True):
            for rows, block in probability_blocks(probs):
                as_bad[rows] += len(scores) - np.searchsorted(scores, 1 - block)
        return as_bad / (len(self.scores) + 1)

    def predict(self, fold_probs: ArrayLike) -> Bools:
        """Give the sets as a boolean array of rows by classes, from probabilities as folds by rows by classes."""
        n = len(self.scores)
        # P-values are whole multiples of 1 / (n + 1), so the half keeps rounding away from the comparison.
        return self.p_values(fold_probs) > (misses_allowed(n, self.alpha) + 1.5) / (n + 1)

    def _content(self) -> dict[str, object]:
        return super()._content() | {"rule": {"class_names": list(self.classes)}}

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """Read back what `to_dict` wrote."""
        return from_fields(cls, document, classes=tuple(document["rule"]["class_names"]))


def calibrate_cross_classifier(
    probs: ArrayLike,
    y: ArrayLike,
    alpha: float = 0.1,
    *,
    folds: ArrayLike | None = None,
    classes: Sequence[Hashable] | None = None,
    known: ArrayLike | None = None,
) -> CrossClassifier:
    """Calibrate sets of classes by cross-validation, as `calibrate_cv_plus` does intervals and with its bound.

    Args:
        probs: Each row's class probabilities, from the model that was trained without that row's fold.
        y: Each row's true class, as a column number or as one of `classes`.
        folds: Each row's fold, numbered from 0. Without it every row is a fold.
        classes: The names of the columns, in order.
        known: Whether that model has the row's class at all. If not, no set could cover the row.
    """
    array = numbers("probs", probs, 2)
    names, truths = columns_of(y, classes, array.shape)
    scores = np.empty(len(array))
    for rows, block in probability_blocks(array):
        scores[rows] = 1 - block[np.arange(len(block)), truths[rows]]
    if known is not None:
        scores[~one_per_row("known", known, len(array)).astype(np.bool_)] = math.inf
    return CrossClassifier(scores, check_folds(folds, len(array)), check_rate("alpha", alpha), names).checked()
