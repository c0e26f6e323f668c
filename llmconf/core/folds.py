"""What the rules have in common in which every row both trains and calibrates.

They usually cover about 1 - alpha, but only 1 - 2 alpha is proven (Barber et al. 2021, arXiv 1905.02928).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, check_rate, one_per_row, require
from llmconf.core.statements import LUCK, mostly, percent, random_sample
from llmconf.core.stored import to_fields
from llmconf.core.thresholds import warn_of_too_few
from llmconf.errors import InputError
from llmconf.storage.calibrations import Calibration


@dataclass(frozen=True, eq=False, repr=False)
class CrossCalibration(Calibration):
    """A calibration on the score of each row under the model that did not see it. `folds` says which model that is."""

    _with_too_few_rows: ClassVar[str]

    scores: Floats
    folds: Ints
    alpha: float

    def at(self, alpha: float) -> Self:
        """Return the rule at another level, from the stored scores."""
        return replace(self, alpha=check_rate("alpha", alpha)).checked()

    def checked(self) -> Self:
        """Warn if the rows are too few for the level."""
        warn_of_too_few({"": len(self.scores)}, self.alpha, None, self._with_too_few_rows)
        return self

    def _sentence(self, event: str) -> str:
        n = len(self.scores)
        folds = len(self._by_fold)
        slack = min(2 * (1 - 1 / folds) / (n / folds + 1), (1 - folds / n) / (folds + 1))
        least = math.floor(1000 * max(1 - 2 * self.alpha - slack, 0) + 1e-9) / 1000
        for_folds = ", less a margin for the folds" if folds < n else ""
        return (
            f"On average, {mostly(event, 'row', 1 - least)}. About {percent(1 - self.alpha)} is usual, but this method "
            f"guarantees only 1 - 2 alpha{for_folds}. {LUCK} This assumes that {random_sample('row', n)}, and that the "
            "folds are random and of equal size."
        )

    @cached_property
    def _by_fold(self) -> list[Floats]:
        order = np.lexsort((self.scores, self.folds))
        return np.split(self.scores[order], np.bincount(self.folds).cumsum())[:-1]

    def _content(self) -> dict[str, object]:
        return {"alpha": self.alpha, "n": len(self.scores), **to_fields(self, "scores", "folds")}


def check_folds(folds: ArrayLike | None, rows: int) -> Ints:
    """Return each row's fold, numbered from 0. Without `folds`, every row is a fold."""
    given = np.arange(rows) if folds is None else one_per_row("folds", folds, rows)
    if given.dtype.kind not in "iu" or not rows:
        raise InputError(f"folds must be whole numbers, for one row or more; got {rows} of {given.dtype}.")
    require("folds", given, (given >= 0) & (given < len(np.unique(given))), "a number from 0, with none left out")
    return given.astype(np.int64)
