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
from llmconf.core.sets.ridge import LOGITS_PER_UNIT, RIDGE, Lessons
from llmconf.core.sets.vector_space import Space, kernel, parts
from llmconf.core.thresholds import Thresholds
from llmconf.errors import InputError, option
from llmconf.storage.documents import Document

MOST_EXAMPLES = 3000  # names and labelled rows together; a prediction takes time by the square of their number
# Odds this close count as tied, which keeps the label. A copy of a row differs in its last digits with its batch.
_TIE = 1e-3
_SHARPNESS = 2.0
_NAME_SHARE = 0.15  # of the cosine to a label's name, which is added to its output and helps labels with few rows


class _Solution(NamedTuple):
    points: Floats
    inverse: Floats  # of the kernel matrix with its ridge
    coefficients: Floats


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
        points, _, coefficients = self._solution
        logits = np.empty((len(vectors), self.targets.shape[1]))
        for part in parts(len(vectors)):
            new = self.space.smoothed(vectors[part])
            logits[part] = kernel(new, points, _SHARPNESS) @ coefficients + self._by_name(new)
        return LOGITS_PER_UNIT * logits

    def left_out_logits(self) -> Floats:
        """Give each row of the sample its logits under the regression on all other rows."""
        points, inverse, coefficients = self._solution
        outputs = self.targets - coefficients / inverse.diagonal()[:, None] + self._by_name(points)
        return LOGITS_PER_UNIT * outputs[self._sample]

    def odds(self, vectors: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield, for each new row, the odds against the true label when the row is added with each label in turn.

        The first array has the new row's own, by label. The second has those of the sample, as rows by labels. By the
        block inverse, the new row moves row i's left-out output by pull[i] * (its one-hot label - its output).
        """
        points, inverse, coefficients = self._solution
        sample = self._sample
        fixed_part = self.targets[sample] + self._by_name(points[sample])
        truths = np.arange(self.n), self.targets[sample].argmax(axis=1)
        for part in parts(len(vectors)):
            new = self.space.smoothed(vectors[part])
            similarities = kernel(new, points, _SHARPNESS)
            influences = similarities @ inverse
            variances = 1 + RIDGE - (similarities * influences).sum(axis=1)
            rows = zip(similarities @ coefficients, self._by_name(new), influences, variances, strict=True)
            for output, by_name, influence, variance in rows:
                diagonal = inverse.diagonal()[sample] + influence[sample] ** 2 / variance
                pull = influence[sample] / (variance * diagonal)
                outputs = fixed_part - coefficients[sample] / diagonal[:, None] - np.outer(pull, output)
                masses = np.exp(LOGITS_PER_UNIT * outputs)
                growth = np.exp(LOGITS_PER_UNIT * pull)
                of_truth = masses[truths]
                of_others = masses.sum(axis=1) - of_truth
                odds = masses * ((growth - 1) / of_truth)[:, None] + (of_others / of_truth)[:, None]
                odds[truths] = of_others / (of_truth * growth)
                own = np.exp(LOGITS_PER_UNIT * (output + by_name))
                yield (own.sum() - own) / own, odds

    def _by_name(self, points: Floats) -> Floats:
        return _NAME_SHARE * points @ self._solution.points[: self.targets.shape[1]].T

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
                "Every label of this calibration both trained and calibrated, which bounds the miss rate on average "
                f"only. For a bound with {option('delta')}, calibrate again with it."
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
