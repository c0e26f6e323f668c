"""Label sets from class probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, Floats, Ints, numbers, one_per_row, probability_blocks
from llmconf.core.partitions import Partition
from llmconf.core.randomness import Hashes, check_seed, hashes_of_ids, hashes_of_rows, uniforms
from llmconf.core.sets.class_labels import among_known_classes, check_labels, naming_unknown_classes
from llmconf.core.sets.label_scores import LabelScore
from llmconf.core.thresholds import Thresholds
from llmconf.core.tie_draws import tie_draws
from llmconf.core.weighting import stored_thresholds, thresholds_of, weighting
from llmconf.errors import InputError, warn
from llmconf.storage.calibrations import Calibration

_NO_DRAWS = np.empty(0)


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Calibration):
    """A calibrated rule for label sets. `calibrate_classifier` makes one; `guarantee` says what it bounds."""

    task = "classification"

    score: LabelScore
    thresholds: Thresholds
    classes: Sequence[Any]
    seed: int

    @property
    def guarantee(self) -> str:
        sentence = self.thresholds.guarantee("the set holds the true class")
        return among_known_classes(sentence, len(self.classes), self.thresholds.scores)

    @property
    def threshold(self) -> float | Floats:
        """A number or, with groups or per class, an array of groups by classes."""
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
        """A boolean array (rows, classes). A set may be empty, and does not depend on the other rows."""
        array = self._checked(probs)
        thresholds = self.thresholds.for_rows(groups, len(array), weights)
        salt = hashes_of_ids(ids, len(array))
        sets = np.empty(array.shape, dtype=np.bool_)
        for rows, block in probability_blocks(array):
            own = thresholds if len(thresholds) == 1 else thresholds[rows]
            sets[rows] = self.score.within(block, own, _draws(self.score, block, salt[rows], self.seed))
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
        """Rows by classes: how usual each class would be as the truth. The true class's is at most a with probability
        at most a, and those above alpha make the set. They are not probabilities, and do not add up to 1.

        `smoothed` breaks ties at random, which makes the true class's exactly uniform. The draw is made anew for each
        row, or from `ids` if each row has one of its own.
        """
        array = self._checked(probs)
        salt = hashes_of_ids(ids, len(array))
        scores = np.empty(array.shape)
        for rows, block in probability_blocks(array):
            scores[rows] = self.score.of_all(block, _draws(self.score, block, salt[rows], self.seed))
        draws = tie_draws(len(array), ids, self.seed) if smoothed else None
        return self.thresholds.p_values(scores, groups, weights, draws)

    def _checked(self, probs: ArrayLike) -> Any:
        array = numbers("probs", probs, 2)
        if array.shape[1] != len(self.classes):
            raise InputError(f"probs has {array.shape[1]} columns; the calibration has {len(self.classes)}.")
        return array

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Another level from the stored scores."""
        with naming_unknown_classes():
            return replace(self, thresholds=self.thresholds.at(alpha, delta))

    def _content(self) -> dict[str, Any]:
        return rule_to_dict(self.score, self.thresholds, self.seed, class_names=list(self.classes))

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        score, thresholds, seed = rule_from_dict(document)
        return cls(score, thresholds, tuple(document["rule"]["class_names"]), seed)


def calibrate_classifier(
    probs: ArrayLike,
    y: ArrayLike,
    alpha: float = 0.1,
    *,
    delta: float | None = None,
    score: str = "lac",
    penalty: float | None = None,
    free_ranks: int | None = None,
    classes: Sequence[Any] | None = None,
    other_classes: Literal["error", "miss"] = "error",
    groups: ArrayLike | None = None,
    per_class: bool = False,
    ids: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    decay: float | None = None,
    ages: ArrayLike | None = None,
    seed: int = 0,
) -> Classifier:
    """Calibrate label sets on probabilities from a model that was not trained on these rows.

    `y` holds column numbers or, with `classes` naming the columns in order, class names. `groups` and
    `per_class` give each group and each class a threshold and a guarantee of its own. The randomised scores
    draw from the seed and a row's values, so equal rows tie unless `ids` tell them apart. `weights`, `decay`
    and `ages` are as for `calibrate_regressor`.

    A label that is not in `classes` is an error or, with `other_classes="miss"`, a row that no set can cover.

    >>> rule = calibrate_classifier([[0.8, 0.2], [0.3, 0.7], [0.6, 0.4]], [0, 1, 0], alpha=0.25)
    >>> rule.predict([[0.9, 0.1], [0.5, 0.5]]).tolist()
    [[True, False], [False, False]]
    """
    array = numbers("probs", probs, 2)
    if other_classes not in ("error", "miss"):
        raise InputError(f"other_classes must be error or miss; got {other_classes!r}.")
    names, truths = columns_of(y, classes, array.shape, allow_others=other_classes == "miss")
    label_score, seed = LabelScore.named(score, penalty, free_ranks), check_seed(seed)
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
        partition = partition and Partition(partition.names, partition.codes[known])
        weighted = weighted and weighted | {"weights": weighted["weights"][known]}
    by_class = Partition(tuple(map(str, names)), truths.copy()) if per_class else None
    with naming_unknown_classes():
        thresholds = thresholds_of(scores, alpha, delta, partition, by_class, **weighted).checked()
    return Classifier(label_score, thresholds, names, seed)


def rule_to_dict(score: LabelScore, thresholds: Thresholds, seed: int, **rule: Any) -> dict[str, Any]:
    """The stored form of any rule for label sets. `rule` is what else its owner needs."""
    return {
        "alpha": thresholds.alpha,
        "delta": thresholds.delta,
        "n": len(thresholds.scores),
        "seed": seed,
        "rule": {"score": asdict(score), "thresholds": thresholds.table.tolist(), **rule},
        **thresholds.to_dict(),
    }


def rule_from_dict(document: Mapping[str, Any]) -> tuple[LabelScore, Thresholds, int]:
    thresholds = stored_thresholds(document, document["alpha"], document["delta"])
    return LabelScore(**document["rule"]["score"]), thresholds, document["seed"]


def columns_of(
    labels: ArrayLike, classes: Sequence[Any] | None, shape: Sequence[int], allow_others: bool = False
) -> tuple[Sequence[Any], Ints]:
    """The names of the columns of probabilities of this shape, and the column of each row's label, or -1."""
    y, width = one_per_row("y", labels, shape[0]), shape[1]
    if classes is not None:
        columns = {name: column for column, name in enumerate(classes)}
        if not len(columns) == len(classes) == width:
            raise InputError(f"classes must name each of the {width} columns once; got {list(classes)!r}.")
        truths = np.array([columns.get(label, -1) for label in y.tolist()], dtype=np.int64)
    elif y.dtype.kind in "iub":
        truths = y.astype(np.int64, copy=False)
    else:
        columns = {column: column for column in range(width)}
        truths = np.array([columns.get(label, -1) for label in y.tolist()], dtype=np.int64)
    if len(truths) and (truths.min() < 0 or truths.max() >= width):
        check_labels(labels, range(width) if classes is None else classes)
        others = (truths < 0) | (truths >= width)
        if not allow_others:
            row = int(others.argmax())
            expected = f"a column number from 0 to {width - 1}. For names, pass classes= in column order"
            raise InputError(
                f"y[{row}] is {y.tolist()[row]!r}, which is not {expected if classes is None else 'in classes'}."
            )
        truths = np.where(others, -1, truths)
    return range(width) if classes is None else tuple(np.asarray(classes, dtype=object).tolist()), truths


def _draws(score: LabelScore, block: Floats, salt: Hashes, seed: int) -> Floats:
    return uniforms(hashes_of_rows(block) ^ salt, seed) if score.randomised else _NO_DRAWS
