"""Label sets from class probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, Floats, Ints, numbers, one_per_row, probability_blocks
from llmconf.core.label_scores import LabelScore
from llmconf.core.randomness import Hashes, check_seed, hashes_of_digests, hashes_of_rows, uniforms
from llmconf.core.thresholds import Partition, Thresholds
from llmconf.errors import InputError
from llmconf.storage.calibrations import Calibration
from llmconf.storage.documents import digest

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
        return self.thresholds.guarantee("the set holds the true class")

    @property
    def threshold(self) -> float | Floats:
        """A number or, with groups or per class, an array of groups by classes."""
        table = self.thresholds.table
        return table if self.thresholds.divided else float(table[0, 0])

    def predict(self, probs: ArrayLike, groups: ArrayLike | None = None, ids: ArrayLike | None = None) -> Bools:
        """A boolean array (rows, classes). A set may be empty, and does not depend on the other rows."""
        array = numbers("probs", probs, 2)
        if array.shape[1] != len(self.classes):
            raise InputError(f"probs has {array.shape[1]} columns; the calibration has {len(self.classes)}.")
        thresholds = self.thresholds.for_rows(groups, len(array))
        salt = _salt(ids, len(array))
        sets = np.empty(array.shape, dtype=np.bool_)
        for rows, block in probability_blocks(array):
            own = thresholds if groups is None else thresholds[rows]
            sets[rows] = self.score.within(block, own, _draws(self.score, block, salt[rows], self.seed))
        return sets

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Another level from the stored scores."""
        return replace(self, thresholds=self.thresholds.at(alpha, delta))

    def __repr__(self) -> str:
        return f"<Classifier, {self.score.name}: {self.guarantee}>"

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
    groups: ArrayLike | None = None,
    per_class: bool = False,
    ids: ArrayLike | None = None,
    seed: int = 0,
) -> Classifier:
    """Calibrate label sets on probabilities from a model that was not trained on these rows.

    `y` holds column numbers or, with `classes` naming the columns in order, class names. `groups` and
    `per_class` give each group and each class a threshold and a guarantee of its own. The randomised scores
    draw from the seed and a row's values, so equal rows tie unless `ids` tell them apart.

    >>> rule = calibrate_classifier([[0.8, 0.2], [0.3, 0.7], [0.6, 0.4]], [0, 1, 0], alpha=0.25)
    >>> rule.predict([[0.9, 0.1], [0.5, 0.5]]).tolist()
    [[True, False], [False, False]]
    """
    array = numbers("probs", probs, 2)
    names = range(array.shape[1]) if classes is None else tuple(np.asarray(classes, dtype=object).tolist())
    truths = _columns_of(one_per_row("y", y, len(array)), classes, array.shape[1])
    label_score, seed = LabelScore.named(score, penalty, free_ranks), check_seed(seed)
    salt = _salt(ids, len(array))
    scores = np.empty(len(array))
    for rows, block in probability_blocks(array):
        scores[rows] = label_score.of_truth(block, truths[rows], _draws(label_score, block, salt[rows], seed))
    thresholds = Thresholds(
        scores,
        alpha,
        delta,
        groups=None if groups is None else Partition.of(groups, len(array)),
        classes=Partition(tuple(map(str, names)), truths.copy()) if per_class else None,
    )
    return Classifier(label_score, thresholds.checked(), names, seed)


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
    thresholds = Thresholds.from_dict(document, document["alpha"], document["delta"])
    return LabelScore(**document["rule"]["score"]), thresholds, document["seed"]


def _columns_of(y: Any, classes: Sequence[Any] | None, width: int) -> Ints:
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
        row = int(((truths < 0) | (truths >= width)).argmax())
        expected = f"a column number from 0 to {width - 1}. For names, pass classes= in column order"
        raise InputError(
            f"y[{row}] is {y.tolist()[row]!r}, which is not {expected if classes is None else 'in classes'}."
        )
    return truths


def _salt(ids: ArrayLike | None, rows: int) -> Hashes:
    if ids is None:
        return np.broadcast_to(np.uint64(0), rows)
    return hashes_of_digests(digest(str(name)) for name in one_per_row("ids", ids, rows).tolist())


def _draws(score: LabelScore, block: Floats, salt: Hashes, seed: int) -> Floats:
    return uniforms(hashes_of_rows(block) ^ salt, seed) if score.randomised else _NO_DRAWS
