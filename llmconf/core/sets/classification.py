"""Label sets from class probabilities."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmconf.checks import one_of
from llmconf.core.arrays import Bools, Floats, numbers, probability_blocks
from llmconf.core.partitions import Partition
from llmconf.core.randomness import Hashes, check_seed, hashes_of_ids, hashes_of_rows, uniforms
from llmconf.core.sets.class_labels import among_known_classes, columns_of, naming_unknown_classes
from llmconf.core.sets.label_scores import LabelScore, LabelScoreName
from llmconf.core.thresholds import Thresholds
from llmconf.core.tie_draws import tie_draws
from llmconf.core.units import RowsOrUnits
from llmconf.core.weighting import stored_thresholds, thresholds_of, weighting
from llmconf.errors import InputError, warn
from llmconf.storage.documents import Document

OtherClasses = Literal["error", "miss"]
_NO_DRAWS = np.empty(0)


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(RowsOrUnits):
    """A calibrated rule that turns class probabilities into a set of classes. `calibrate_classifier` makes one."""

    task = "classification"

    score: LabelScore
    thresholds: Thresholds
    classes: Sequence[Hashable]
    seed: int

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        sentence = self.thresholds.guarantee("the set holds the true class", self._subject)
        return among_known_classes(sentence, len(self.classes), self.thresholds.scores)

    @property
    def threshold(self) -> float | Floats:
        """The threshold: a number or, with groups or per class, an array of groups by classes."""
        table = self.thresholds.table
        return table if self.thresholds.divided else float(table[0, 0])

    def predict(
        self,
        probs: ArrayLike,
        groups: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
    ) -> Bools:
        """Give the sets for `probs` as a boolean array of rows by classes. A set may be empty.

        Pass `groups` and `weights` if the calibration had them. `ids` give equal rows random draws of their own.
        """
        array = self._checked(probs)
        thresholds = self.thresholds.for_rows(groups, len(array), weights)
        salt = hashes_of_ids(ids, len(array))
        sets = np.empty(array.shape, dtype=np.bool_)
        for rows, block in probability_blocks(array):
            of_block = thresholds if len(thresholds) == 1 else thresholds[rows]
            sets[rows] = self.score.within(block, of_block, _draws(self.score, block, salt[rows], self.seed))
        return sets

    def p_values(
        self,
        probs: ArrayLike,
        groups: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        smoothed: bool = False,
    ) -> Floats:
        """Give, as rows by classes, how usual each class would be as the truth. Those above alpha make the set.

        The true class's p-value is at most a with probability at most a. They are not probabilities, and do not add up
        to 1. The other arguments are those of `predict`.

        Args:
            smoothed: Whether to break ties at random, which makes the true class's p-value exactly uniform. The draw is
                made anew for each row, or from `ids` if each row has one of its own.
        """
        array = self._checked(probs)
        salt = hashes_of_ids(ids, len(array))
        scores = np.empty(array.shape)
        for rows, block in probability_blocks(array):
            scores[rows] = self.score.of_all(block, _draws(self.score, block, salt[rows], self.seed))
        draws = tie_draws(len(array), ids, self.seed) if smoothed else None
        return self.thresholds.p_values(scores, groups, weights, draws)

    def _checked(self, probs: ArrayLike) -> NDArray[np.floating]:
        array = numbers("probs", probs, 2)
        if array.shape[1] != len(self.classes):
            raise InputError(f"probs has {array.shape[1]} columns; the calibration has {len(self.classes)}.")
        return array

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return the rule at another level, from the stored scores."""
        with naming_unknown_classes():
            return replace(self, thresholds=self.thresholds.at(alpha, delta))

    def _content(self) -> dict[str, object]:
        return (
            rule_to_dict(self.score, self.thresholds, self.seed, class_names=list(self.classes)) | self._stored_unit()
        )

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """Read back what `to_dict` wrote."""
        score, thresholds, seed = rule_from_dict(document)
        classes = tuple(document["rule"]["class_names"])
        return cls(score, thresholds, classes, seed, by_unit=document.get("by_unit", False))


def calibrate_classifier(
    probs: ArrayLike,
    y: ArrayLike,
    alpha: float = 0.1,
    *,
    delta: float | None = None,
    score: LabelScoreName = "lac",
    penalty: float | None = None,
    free_ranks: int | None = None,
    classes: Sequence[Hashable] | None = None,
    other_classes: OtherClasses = "error",
    groups: ArrayLike | None = None,
    per_class: bool = False,
    ids: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    decay: float | None = None,
    ages: ArrayLike | None = None,
    seed: int = 0,
) -> Classifier:
    """Calibrate sets of classes, so that they miss the true class at a rate of at most `alpha`.

    `weights`, `decay` and `ages` are as for `calibrate_regressor`.

    Args:
        probs: The probabilities, as rows by classes, from a model that was not trained on these rows.
        y: Each row's true class, as a column number or as one of `classes`.
        delta: The chance that an unlucky sample of labels breaks the promise. Without it, that holds on average.
        score: How probabilities become sets. "lac" gives the smallest sets on average. "aps", "raps" and "saps" adapt
            more to how hard each row is, and are randomised.
        penalty: For "raps" and "saps", what each step down the ranking of the classes adds to the score.
        free_ranks: For "raps", how many of the likeliest classes have no penalty.
        classes: The names of the columns, in order.
        other_classes: Whether a label outside `classes` is an "error", or a "miss" that no set can cover.
        groups: Each row's group. Every group gets a threshold and a guarantee of its own.
        per_class: Whether every class gets a threshold and a guarantee of its own.
        ids: Each row's id. A randomised score draws from a row's values, so equal rows tie unless ids tell them apart.
        seed: The seed of those draws.

    >>> rule = calibrate_classifier([[0.8, 0.2], [0.3, 0.7], [0.6, 0.4]], [0, 1, 0], alpha=0.25)
    >>> rule.predict([[0.9, 0.1], [0.5, 0.5]]).tolist()
    [[True, False], [False, False]]
    """
    array = numbers("probs", probs, 2)
    other_classes = one_of("other_classes", other_classes, OtherClasses)
    names, truths = columns_of(y, classes, array.shape, allow_others=other_classes == "miss")
    label_score = LabelScore.named(score, penalty, free_ranks)
    seed = check_seed(seed)
    salt = hashes_of_ids(ids, len(array))
    scores = np.empty(len(array))
    for rows, block in probability_blocks(array):
        scores[rows] = label_score.of_truth(block, truths[rows], _draws(label_score, block, salt[rows], seed))
    partition = None if groups is None else Partition.of(groups, len(array))
    weighted = weighting(len(array), weights, decay, ages)
    if per_class and not (known := truths >= 0).all():  # such rows belong to no class's threshold
        warn(
            f"{np.count_nonzero(~known):,} labelled rows have a class that the model lacks. No set holds such a class."
        )
        scores, truths = scores[known], truths[known]
        if partition is not None:
            partition = Partition(partition.names, partition.codes[known])
        if weighted is not None:
            weighted = weighted._replace(weights=weighted.weights[known])
    by_class = Partition(tuple(map(str, names)), truths.copy()) if per_class else None
    with naming_unknown_classes():
        thresholds = thresholds_of(scores, alpha, delta, partition, by_class, weighted).checked()
    return Classifier(label_score, thresholds, names, seed)


def rule_to_dict(score: LabelScore, thresholds: Thresholds, seed: int, **rule: object) -> dict[str, object]:
    """Give the stored form of any rule for label sets. `rule` is what else its owner needs."""
    return {
        "alpha": thresholds.alpha,
        "delta": thresholds.delta,
        "n": len(thresholds.scores),
        "seed": seed,
        "rule": {"score": asdict(score), "thresholds": thresholds.table.tolist(), **rule},
        **thresholds.to_dict(),
    }


def rule_from_dict(document: Document) -> tuple[LabelScore, Thresholds, int]:
    """Read back the score, the thresholds and the seed that `rule_to_dict` wrote."""
    thresholds = stored_thresholds(document, document["alpha"], document["delta"])
    return LabelScore(**document["rule"]["score"]), thresholds, document["seed"]


def _draws(score: LabelScore, block: Floats, salt: Hashes, seed: int) -> Floats:
    return uniforms(hashes_of_rows(block) ^ salt, seed) if score.randomised else _NO_DRAWS
