"""A classifier of embeddings: kernel ridge regression on one-hot labels, which also learns from unlabelled rows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from llmconf.core.arrays import Floats, Ints
from llmconf.core.sets.packed import at_precision, pack, unpack
from llmconf.core.sets.vector_space import Space, kernel, parts, unit
from llmconf.storage.documents import Document

RIDGE = 0.1
LOGITS_PER_UNIT = 11.0  # of an output, which is about 1 for the right label and 0 for the others
# A regression gives all unlikely labels about 0. So this share of the cosine to the mean of a label's rows is added,
# which puts those labels in order, and halves the size of sets at a small alpha.
MEAN_SHARE = 0.3
SHARPNESS_FOR_LABELS = 1.0
_SHARPNESS_FOR_GUESSES = 2.0  # there are many more of them, so they can bear a finer kernel
_ROUGHNESS_POWER = 0.2
_GUESS_WEIGHT = 0.2  # where a labelled row weighs 1
_GUESS_LOG_ODDS = 4.0  # of a guess whose output is 1
_MOST_LANDMARKS = 2000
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
        return Space.of(self.unlabelled, np.vstack([self.names, self.vectors]), len(self.names))


@dataclass(frozen=True, eq=False)
class KernelSum:
    """A fitted regression. A point's output for a label is the sum of coefficient * kernel(point, landmark)."""

    landmarks: Floats
    coefficients: Floats
    sharpness: float

    def outputs(self, points: Floats) -> Floats:
        """Give each point's output for each label."""
        outputs = np.empty((len(points), self.coefficients.shape[1]))
        for part in parts(len(points)):
            outputs[part] = kernel(points[part], self.landmarks, self.sharpness) @ self.coefficients
        return outputs

    def scaled(self, scales: Floats) -> "KernelSum":
        """Multiply each label's outputs by its scale, and round the coefficients to what a file holds."""
        return KernelSum(self.landmarks, at_precision(self.coefficients * scales, "float32"), self.sharpness)

    def to_dict(self) -> dict[str, object]:
        """Give the fields as JSON values."""
        arrays = {"landmarks": pack(self.landmarks, "float16"), "coefficients": pack(self.coefficients, "float32")}
        return {"sharpness": self.sharpness, **arrays}

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back what `to_dict` wrote."""
        return cls(unpack(stored["landmarks"]), unpack(stored["coefficients"]), float(stored["sharpness"]))


@dataclass(frozen=True, eq=False)
class RidgeClassifier:
    """The mean of two regressions, which seldom are both sure of a wrong label.

    of_labels   learnt from the labels, on points that are drawn towards their unlabelled neighbours
    of_guesses  learnt from the labels and from the first one's guesses for the unlabelled rows, if there are any
    means       the direction of each label's rows
    """

    space: Space
    of_labels: KernelSum
    of_guesses: KernelSum | None
    means: Floats

    def logits(self, vectors: Floats) -> Floats:
        """Give each row's logit for each label."""
        smoothed = self.space.smoothed(vectors)
        outputs = self.of_labels.outputs(smoothed)
        if self.of_guesses:
            outputs = (outputs + self.of_guesses.outputs(self.space.centred(vectors))) / 2
        return LOGITS_PER_UNIT * (outputs + MEAN_SHARE * smoothed @ self.means.T)

    @classmethod
    def learn(cls, lessons: Lessons) -> tuple[Self, Floats]:
        """Give the classifier, and for each labelled row the logits of one that did not see its fold's labels."""
        space = lessons.space()
        known, targets = lessons.with_names()
        rows = np.arange(len(lessons.names), len(known))
        folds = [rows[fold::_FOLDS] for fold in range(min(_FOLDS, len(rows)))]
        seen = [np.setdiff1d(np.arange(len(known)), hidden) for hidden in [rows[:0], *folds]]
        smoothed = space.smoothed(known)
        firsts = [learn_labels(smoothed[own], targets[own]) for own in seen]
        seconds = _learn_guesses(space, known, targets, firsts, seen) if len(space.unlabelled) else [None] * len(seen)
        means = [at_precision(unit(targets[own].T @ smoothed[own]), "float32") for own in seen]
        whole, *of_folds = (
            cls(space, first.regression, second, own_means)
            for first, second, own_means in zip(firsts, seconds, means, strict=True)
        )
        held_out = np.zeros_like(targets)
        for fold, classifier in zip(folds, of_folds, strict=True):
            held_out[fold] = classifier.logits(known[fold])
        return whole, held_out[rows]

    def to_dict(self) -> dict[str, object]:
        """Give the fields as JSON values."""
        return {
            "space": self.space.to_dict(),
            "of_labels": self.of_labels.to_dict(),
            "of_guesses": self.of_guesses.to_dict() if self.of_guesses else None,
            "means": pack(self.means, "float32"),
        }

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back what `to_dict` wrote."""
        of_guesses = KernelSum.from_dict(stored["of_guesses"]) if stored["of_guesses"] else None
        of_labels = KernelSum.from_dict(stored["of_labels"])
        return cls(Space.from_dict(stored["space"]), of_labels, of_guesses, unpack(stored["means"]))


class LabelFit(NamedTuple):
    """The regression on labelled points, and the scale that each label's outputs were given in it."""

    regression: KernelSum
    scales: Floats


def learn_labels(points: Floats, targets: Floats) -> LabelFit:
    """Fit the regression on labelled points, and scale down the outputs of labels that were hard to fit.

    A label whose rows lie among those of others needs a rough function, and its sure answers are the ones most often
    wrong. Its roughness is y'(K + ridge)^-1 y. This is like the tau-normalisation of Kang et al. (arXiv 1910.09217).
    """
    fitted = _fit(points, targets, np.ones(len(points)), SHARPNESS_FOR_LABELS, targets.shape[1])
    roughness = (targets * (targets - fitted.outputs(points))).sum(axis=0) / RIDGE
    scales = (roughness / np.exp(np.log(roughness).mean())) ** -_ROUGHNESS_POWER
    return LabelFit(fitted.scaled(scales), scales)


def _learn_guesses(
    space: Space, known: Floats, targets: Floats, firsts: list[LabelFit], seen: list[Ints]
) -> list[KernelSum]:
    """Fit the second regression for each first one, which has seen the labels of some known rows. One solve does it."""
    from scipy.special import softmax

    labels = targets.shape[1]
    smoothed = np.vstack([space.smoothed(known), space.smoothed_unlabelled])
    logits_per_unit = _GUESS_LOG_ODDS + math.log(labels)
    guesses = [softmax(logits_per_unit * first.regression.outputs(smoothed), axis=1) for first in firsts]
    for own_guesses, own in zip(guesses, seen, strict=True):
        own_guesses[own] = targets[own]
    points = np.vstack([space.centred(known), space.unlabelled])
    weights = np.repeat([1.0, _GUESS_WEIGHT], [len(known), len(space.unlabelled)])
    together = _fit(points, np.hstack(guesses), weights, _SHARPNESS_FOR_GUESSES, labels)
    pairs = zip(np.hsplit(together.coefficients, len(firsts)), firsts, strict=True)
    return [replace(together, coefficients=own).scaled(first.scales) for own, first in pairs]


def _fit(points: Floats, targets: Floats, weights: Floats, sharpness: float, labels: int) -> KernelSum:
    """Fit kernel ridge regression in the span of the first points, which bounds its time and its file (Nyström)."""
    from scipy.linalg import cho_factor, cho_solve

    landmarks = at_precision(points[: max(_MOST_LANDMARKS, labels)], "float16")
    penalty = kernel(landmarks, landmarks, sharpness)
    penalty[np.diag_indices_from(penalty)] += _JITTER  # repeated rows make it singular
    roots = np.sqrt(weights)[:, None]
    features = kernel(points, landmarks, sharpness)
    features *= roots
    normal_matrix = features.T @ features + RIDGE * penalty
    coefficients = cho_solve(cho_factor(normal_matrix, overwrite_a=True), features.T @ (targets * roots))
    return KernelSum(landmarks, coefficients, sharpness)
