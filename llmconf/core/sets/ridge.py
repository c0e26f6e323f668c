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
LOGITS_PER_UNIT = 11.0  # of an output, which is about 1 for the right label and 0 for the others
NAME_SHARE = 0.15  # of the cosine to a label's name, which is added to its output and helps labels with few rows
_SHARPNESS_WHEN_SMOOTHED = 1.0
_GUESS_WEIGHT = 0.2  # where a labelled row weighs 1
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

    def with_names(self) -> tuple[Floats, Floats]:
        """Give the vectors and the targets of all examples: first the labels' names, then the labelled rows."""
        return np.vstack([self.names, self.vectors]), np.vstack([np.eye(len(self.names)), self.targets])

    def space(self) -> Space:
        """Make the space of the unlabelled rows."""
        return Space.of(self.unlabelled, np.vstack([self.names, self.vectors]))


@dataclass(frozen=True, eq=False)
class RidgeClassifier:
    """The output for a label is the sum over landmarks of coefficient * kernel(row, landmark), plus a share of the
    row's cosine to the label's name. The names are the first landmarks."""

    centre: Floats
    landmarks: Floats
    coefficients: Floats

    def logits(self, vectors: Floats) -> Floats:
        """Give each row's logit for each label."""
        points = unit(vectors - self.centre)
        outputs = NAME_SHARE * points @ self.landmarks[: self.coefficients.shape[1]].T
        for part in parts(len(points)):
            outputs[part] += kernel(points[part], self.landmarks, SHARPNESS) @ self.coefficients
        return LOGITS_PER_UNIT * outputs

    @classmethod
    def learn(cls, lessons: Lessons) -> tuple[Self, Floats]:
        """Give the classifier, and for each labelled row the logits of one that did not see its fold's labels.

        With unlabelled rows it learns twice. A first regression, in the smoothed space, guesses their labels. The
        classifier then learns from the labels and the guesses together.
        """
        space = lessons.space()
        known, targets = lessons.with_names()
        labels = len(lessons.names)
        rows = np.arange(labels, len(known))
        folds = [rows[fold::_FOLDS] for fold in range(min(_FOLDS, len(rows)))]
        versions = [rows[:0], *folds]  # the rows whose labels each version does not see
        points = np.vstack([space.centred(known), space.unlabelled])
        regression = _Regression(points, SHARPNESS, labels)
        if len(space.unlabelled):
            guesses = _with_guesses(space, known, targets, versions)
            weights = np.repeat([1.0, _GUESS_WEIGHT], [len(known), len(space.unlabelled)])
            solutions = np.hsplit(regression.solve(np.hstack(guesses), weights), len(versions))
        else:
            solutions = [regression.solve(targets, _without(hidden, len(known))) for hidden in versions]
        held_out = NAME_SHARE * points[: len(known)] @ points[:labels].T
        for fold, solution in zip(folds, solutions[1:], strict=True):
            held_out[fold] += regression.features[fold] @ solution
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


def first_outputs(known: Floats, targets: Floats, points: Floats, versions: list[Ints]) -> list[Floats]:
    """Give the outputs at some points of a regression on the known ones, without each version's rows in turn.

    All are in the smoothed space.
    """
    labels = targets.shape[1]
    regression = _Regression(known, _SHARPNESS_WHEN_SMOOTHED, labels)
    features = regression.features_of(points)
    by_name = NAME_SHARE * points @ known[:labels].T
    return [by_name + features @ regression.solve(targets, _without(hidden, len(known))) for hidden in versions]


def _with_guesses(space: Space, known: Floats, targets: Floats, versions: list[Ints]) -> list[Floats]:
    """For each version, targets for the known and the unlabelled rows: a guess wherever it sees no label."""
    from scipy.special import softmax

    smoothed = space.smoothed(known)
    outputs = first_outputs(smoothed, targets, np.vstack([smoothed, space.smoothed_unlabelled]), versions)
    guesses = [softmax(each * (_GUESS_LOG_ODDS + math.log(targets.shape[1])), axis=1) for each in outputs]
    for each, hidden in zip(guesses, versions, strict=True):
        seen = np.flatnonzero(_without(hidden, len(known)))
        each[seen] = targets[seen]
    return guesses


class _Regression:
    """Kernel ridge regression in the span of the first points, which bounds its time and its file (Nyström)."""

    def __init__(self, points: Floats, sharpness: float, labels: int) -> None:
        self.landmarks = at_precision(points[: max(_MOST_LANDMARKS, labels)], "float16")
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


def _without(hidden: Ints, rows: int) -> Floats:
    """Weights of 1, and of 0 for the hidden rows."""
    weights = np.ones(rows)
    weights[hidden] = 0.0
    return weights
