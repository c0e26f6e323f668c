"""A classifier of embeddings: kernel ridge regression on one-hot labels, which also learns from unlabelled rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from llmconf.core.arrays import Floats, Ints
from llmconf.core.sets.packed import at_precision, pack, unpack
from llmconf.core.sets.vector_space import Space, kernel, parts, unit
from llmconf.storage.documents import Document

SHARPNESS = 2.0
RIDGE = 0.1
NAME_WEIGHT = 0.5  # of a label's name as an example, where a labelled row weighs 1
LOGITS_PER_UNIT = 12.0  # of the regression's output, which is about 1 for the right label and 0 for the others
_SHARPNESS_WHEN_SMOOTHED = 1.0
_GUESS_WEIGHT = 0.2
_GUESS_LOG_ODDS = 4.0  # of a guess whose output is 1
_MOST_LANDMARKS = 2500
_FOLDS = 5
_JITTER = 1e-3


class Lessons(NamedTuple):
    """What a classifier learns from. All vectors are as the embedding model gave them.

    names       a vector for each label, of its name and description
    vectors     the labelled rows
    targets     for each of those and each label, 1 if it is right, or an equal share where several are
    unlabelled  distinct rows without a label, in random order
    """

    names: Floats
    vectors: Floats
    targets: Floats
    unlabelled: Floats


@dataclass(frozen=True, eq=False)
class RidgeClassifier:
    """The output for a label is the sum over landmarks of coefficient * kernel(row, landmark)."""

    centre: Floats
    landmarks: Floats
    coefficients: Floats

    def logits(self, vectors: Floats) -> Floats:
        """Give each row's logit for each label."""
        points = unit(vectors - self.centre)
        outputs = np.empty((len(points), self.coefficients.shape[1]))
        for part in parts(len(points)):
            outputs[part] = kernel(points[part], self.landmarks, SHARPNESS) @ self.coefficients
        return LOGITS_PER_UNIT * outputs

    @classmethod
    def learn(cls, lessons: Lessons) -> tuple[Self, Floats]:
        """Give the classifier, and for each labelled row the logits of one that did not see its fold's labels.

        With unlabelled rows it learns twice. A first regression, in the smoothed space, guesses their labels. The
        classifier then learns from the labels and the guesses together.
        """
        space = Space.of(lessons.unlabelled, np.vstack([lessons.names, lessons.vectors]))
        known, targets, weights = with_names(lessons)
        rows = np.arange(len(lessons.names), len(known))
        folds = [rows[fold::_FOLDS] for fold in range(min(_FOLDS, len(rows)))]
        points = np.vstack([space.centred(known), space.unlabelled])
        regression = _Regression(points, SHARPNESS)
        if len(space.unlabelled):
            first = _Regression(space.smoothed(known), _SHARPNESS_WHEN_SMOOTHED)
            features = first.features_of(np.vstack([first.points, space.smoothed_unlabelled]))
            versions = []
            for hidden in (rows[:0], *folds):
                guesses = _as_shares(features @ first.solve(targets, _without(weights, hidden)))
                shown = np.setdiff1d(np.arange(len(known)), hidden)
                guesses[shown] = targets[shown]
                versions.append(guesses)
            all_weights = np.append(weights, np.full(len(space.unlabelled), _GUESS_WEIGHT))
            solutions = np.hsplit(regression.solve(np.hstack(versions), all_weights), len(versions))
        else:
            solutions = [regression.solve(targets, _without(weights, hidden)) for hidden in (rows[:0], *folds)]
        held_out = np.empty(targets.shape)
        for fold, solution in zip(folds, solutions[1:], strict=True):
            held_out[fold] = regression.features[fold] @ solution
        coefficients = at_precision(regression.coefficients(solutions[0]), "float32")
        return cls(space.centre, regression.landmarks, coefficients), LOGITS_PER_UNIT * held_out[rows]

    def to_dict(self) -> dict[str, object]:
        """Give the fields as JSON values."""
        return {
            "centre": pack(self.centre, "float32"),
            "landmarks": pack(self.landmarks, "float16"),
            "coefficients": pack(self.coefficients, "float32"),
        }

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back what `to_dict` wrote."""
        return cls(unpack(stored["centre"]), unpack(stored["landmarks"]), unpack(stored["coefficients"]))


def with_names(lessons: Lessons) -> tuple[Floats, Floats, Floats]:
    """Give the vectors, targets and weights of the labels' names, followed by those of the labelled rows."""
    labels = len(lessons.names)
    weights = np.repeat([NAME_WEIGHT, 1.0], [labels, len(lessons.vectors)])
    return np.vstack([lessons.names, lessons.vectors]), np.vstack([np.eye(labels), lessons.targets]), weights


def guessed_outputs(lessons: Lessons, space: Space, points: Floats) -> Floats:
    """Give the first regression's outputs at smoothed points."""
    known, targets, weights = with_names(lessons)
    first = _Regression(space.smoothed(known), _SHARPNESS_WHEN_SMOOTHED)
    return first.features_of(points) @ first.solve(targets, weights)


class _Regression:
    """Kernel ridge regression in the span of the first points, which bounds its time and its file (Nyström)."""

    def __init__(self, points: Floats, sharpness: float) -> None:
        self.points = points
        self.landmarks = at_precision(points[:_MOST_LANDMARKS], "float16")
        self._sharpness = sharpness
        gram = kernel(self.landmarks, self.landmarks, sharpness)
        gram[np.diag_indices_from(gram)] += _JITTER  # repeated rows make it singular
        self._root = np.linalg.cholesky(gram)
        self.features = self.features_of(points)

    def features_of(self, points: Floats) -> Floats:
        from scipy.linalg import solve_triangular

        similarities = kernel(points, self.landmarks, self._sharpness).T
        return np.asarray(solve_triangular(self._root, similarities, lower=True, overwrite_b=True).T)

    def solve(self, targets: Floats, weights: Floats) -> Floats:
        """Give the weight of each feature for each column of the targets."""
        from scipy.linalg import cho_factor, cho_solve

        roots = np.sqrt(weights)[:, None]
        scaled = self.features * roots
        gram = scaled.T @ scaled
        gram[np.diag_indices_from(gram)] += RIDGE
        return np.asarray(cho_solve(cho_factor(gram, overwrite_a=True), scaled.T @ (targets * roots)))

    def coefficients(self, solution: Floats) -> Floats:
        from scipy.linalg import solve_triangular

        return np.asarray(solve_triangular(self._root, solution, lower=True, trans="T"))


def _without(weights: Floats, hidden: Ints) -> Floats:
    kept = weights.copy()
    kept[hidden] = 0.0
    return kept


def _as_shares(outputs: Floats) -> Floats:
    from scipy.special import softmax

    return np.asarray(softmax(outputs * (_GUESS_LOG_ODDS + math.log(outputs.shape[1])), axis=1))
