"""Full conformal sets over ridge regression: every labelled row both trains and calibrates.

For a new row and a label that it might have, add the pair to the labelled rows. Score each of the n + 1 rows by a
regression on the other n, and keep the label unless the new row's score is among the worst. With the true label,
the n + 1 rows are treated alike, so the new row's rank is uniform (Vovk, Gammerman and Shafer, 2005).

Whatever else the regression uses must not depend on those rows: its space, its constants and its fixed examples.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.sets.packed import at_precision, pack, unpack
from llmconf.core.sets.ridge import LOGITS_PER_UNIT, MEAN_SHARE, RIDGE, Lessons
from llmconf.core.sets.vector_space import Space, kernel, parts, unit
from llmconf.core.thresholds import Thresholds
from llmconf.errors import InputError, option
from llmconf.storage.documents import Document

MOST_EXAMPLES = 3000  # names and labelled rows together; a prediction takes time by the square of their number
# Odds this close count as tied, which keeps the label. A copy of a row differs in its last digits with its batch.
_TIE = 1e-3
_SHARPNESS = 2.0
_LEAST_SQUARE = 1e-12


class _Solution(NamedTuple):
    points: Floats
    inverse: Floats  # of the kernel matrix with its ridge
    coefficients: Floats


class _LabelSums(NamedTuple):
    """The sum of each label's points, and how each row of the sample stands to the sums without itself.

    `products`, `squares` and `cosines` are rows by labels: the row times such a sum, the sum's squared length, and the
    cosine between the two.
    """

    whole: Floats
    products: Floats
    squares: Floats
    cosines: Floats

    @classmethod
    def of(cls, points: Floats, targets: Floats, sample: slice) -> Self:
        whole = targets.T @ points
        with_itself = points[sample] @ whole.T
        products = with_itself - targets[sample]
        squares = (whole**2).sum(axis=1) + targets[sample] * (1 - 2 * with_itself)
        return cls(whole, products, squares, _cosines(products, squares))

    def cosines_with(self, point: Floats, points: Floats, targets: Floats) -> Floats:
        """Give the cosines of the sample's `points`, when one more point is added to each label's sum."""
        to_point = (points @ point)[:, None]
        squares = self.squares + (2 * self.whole @ point + 1) - 2 * to_point * targets
        return _cosines(self.products + to_point, squares)


def _cosines(products: Floats, squares: Floats) -> Floats:
    return np.asarray(products / np.sqrt(np.maximum(squares, _LEAST_SQUARE)))


def _logits(outputs: Floats, cosines_to_means: Floats) -> Floats:
    return LOGITS_PER_UNIT * (outputs + MEAN_SHARE * cosines_to_means)


@dataclass(frozen=True, eq=False)
class RefittedRidge:
    """Kernel ridge regression that can be fitted again with one more row, in closed form.

    `vectors` and `targets` are those of the labels' names, then of any other fixed examples, and last of the `n` rows
    of the sample.
    """

    space: Space
    vectors: Floats
    targets: Floats
    n: int

    @classmethod
    def learn(cls, fixed: Lessons, vectors: Floats, truths: Ints) -> Self:
        """Fit on the fixed examples and on a random sample, which shapes nothing but the regression."""
        known, targets = fixed.with_names()
        return cls(
            space=fixed.space(),
            vectors=at_precision(np.vstack([known, vectors]), "float32"),
            targets=at_precision(np.vstack([targets, np.eye(len(fixed.names))[truths]]), "float32"),
            n=len(truths),
        )

    def logits(self, vectors: Floats) -> Floats:
        """Give each row's logit for each label."""
        logits = np.empty((len(vectors), self.targets.shape[1]))
        for part in parts(len(vectors)):
            new = self.space.smoothed(vectors[part])
            outputs = kernel(new, self._solution.points, _SHARPNESS) @ self._solution.coefficients
            logits[part] = _logits(outputs, new @ unit(self._sums.whole).T)
        return logits

    def left_out_logits(self) -> Floats:
        """Give each row of the sample its logits under the regression on all other rows."""
        _, inverse, coefficients = self._solution
        outputs = self.targets - coefficients / inverse.diagonal()[:, None]
        return _logits(outputs[self._sample], self._sums.cosines)

    def odds(self, vectors: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield, for each new row, the odds against the true label when the row is added with each label in turn.

        The first array has the new row's own, by label. The second has those of the sample, as rows by labels.
        """
        points, inverse, coefficients = self._solution
        for part in parts(len(vectors)):
            new = self.space.smoothed(vectors[part])
            similarities = kernel(new, points, _SHARPNESS)
            influences = similarities @ inverse
            variances = 1 + RIDGE - (similarities * influences).sum(axis=1)
            outputs = similarities @ coefficients
            masses = np.exp(_logits(outputs, new @ unit(self._sums.whole).T))
            own_odds = (masses.sum(axis=1, keepdims=True) - masses) / masses
            for row, own in enumerate(own_odds):
                yield own, self._odds_of_sample(new[row], outputs[row], influences[row, self._sample], variances[row])

    def _odds_of_sample(self, point: Floats, output: Floats, influence: Floats, variance: float) -> Floats:
        """By the block inverse, a new point moves row i's left-out output by pull[i] * (its label - its own output).

        So its label matters to one column of a row's logits alone, which is `with_label` in place of `masses`.
        """
        points, inverse, coefficients = self._solution
        targets = self.targets[self._sample]
        diagonal = inverse.diagonal()[self._sample] + influence**2 / variance
        pull = (influence / (variance * diagonal))[:, None]
        outputs = targets - coefficients[self._sample] / diagonal[:, None] - pull * output
        masses = np.exp(_logits(outputs, self._sums.cosines))
        with_label = np.exp(_logits(outputs + pull, self._sums.cosines_with(point, points[self._sample], targets)))
        truths = targets.astype(np.bool_)
        of_truth = masses[truths]
        of_others = masses.sum(axis=1) - of_truth
        odds: Floats = (with_label - masses + of_others[:, None]) / of_truth[:, None]
        odds[truths] = of_others / with_label[truths]
        return odds

    @cached_property
    def _sums(self) -> _LabelSums:
        return _LabelSums.of(self._solution.points, self.targets, self._sample)

    @property
    def _sample(self) -> slice:
        return slice(len(self.vectors) - self.n, None)

    @cached_property
    def _solution(self) -> _Solution:
        points = self.space.smoothed(self.vectors)
        inverse = np.asarray(np.linalg.inv(kernel(points, points, _SHARPNESS) + RIDGE * np.eye(len(points))))
        return _Solution(points, inverse, inverse @ self.targets)

    def to_dict(self) -> dict[str, object]:
        """Give the fields as JSON values."""
        arrays = {name: pack(getattr(self, name), "float32") for name in ("vectors", "targets")}
        return {"space": self.space.to_dict(), "n": self.n, **arrays}

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back what `to_dict` wrote."""
        arrays = {name: unpack(stored[name]) for name in ("vectors", "targets")}
        return cls(space=Space.from_dict(stored["space"]), n=stored["n"], **arrays)


@dataclass(frozen=True, eq=False)
class FullConformal(Thresholds):
    """Full conformal sets, within each stratum. Only the ranks are those of `Thresholds`.

    `scores` are those of the sample's rows when each is left out. They describe the calibration, and set nothing.
    """

    ridge: RefittedRidge = field(kw_only=True)

    def __post_init__(self) -> None:
        if self.delta is not None:
            raise InputError(
                "This calibration used every label both to learn and to calibrate, so its guarantee holds only on "
                f"average. To add {option('delta')}, calibrate again with it."
            )
        super().__post_init__()

    @classmethod
    def like(cls, thresholds: Thresholds, ridge: RefittedRidge) -> Self:
        """Make the rule that has the scores, the level and the strata of these thresholds."""
        return cls(
            thresholds.scores, thresholds.alpha, thresholds.delta, thresholds.groups, thresholds.classes, ridge=ridge
        )

    def sets(self, vectors: Floats, groups: ArrayLike | None = None) -> Bools:
        """Say which labels each row's set holds. A row of an unseen group gets all."""
        labels = self.ridge.targets.shape[1]
        ranks = np.reshape(self._ranks, self._shape)
        sets = np.ones((len(vectors), labels), dtype=np.bool_)
        codes = self.group_codes(groups, len(vectors)).tolist()
        of_class = self.classes.codes[:, None] == np.arange(labels) if self.classes else None
        for row, (own, others) in enumerate(self.ridge.odds(vectors)):
            if codes[row] < 0:
                continue
            better = others < own * (1 - _TIE)
            if of_class is not None:
                better &= of_class
            if self.groups:
                better = better[self.groups.codes == codes[row]]
            sets[row] = better.sum(axis=0) < ranks[codes[row]]
        return sets
