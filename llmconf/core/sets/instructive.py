"""Which unlabelled rows a classifier of embeddings would learn most from."""

import numpy as np
from numpy.typing import NDArray

from llmconf.core.arrays import Floats, Ints
from llmconf.core.sets.ridge import RIDGE, SHARPNESS_FOR_LABELS, Lessons, learn_labels
from llmconf.core.sets.vector_space import kernel

Singles = NDArray[np.float32]
_DOUBT_POWER = 2
_MOST_CANDIDATES = 2500
_GAINS_AT_A_TIME = 32


def instructive_rows(lessons: Lessons, copies: Floats, count: int) -> Ints:
    """Pick up to `count` of the unlabelled rows, of which the traffic has `copies` each. The best come first.

    Ridge regression is the mean of a Gaussian process. Each pick is the row whose label most lowers that process's
    variance over all the traffic (Cohn, Ghahramani and Jordan, 1996). Once some rows have labels, those that the
    classifier is least sure of weigh most in that sum.
    """
    space = lessons.space()
    vectors, targets = lessons.with_names()
    known = space.smoothed(vectors)
    points = space.smoothed_unlabelled if len(space.unlabelled) else space.centred(lessons.unlabelled)
    weights = copies
    if len(lessons.vectors):
        outputs = learn_labels(known, targets).regression.outputs(points)
        second, top = np.partition(outputs, -2, axis=1)[:, -2:].T
        doubt = 1 - np.argsort(np.argsort(top - second, kind="stable")) / len(points)
        weights = copies * doubt**_DOUBT_POWER
    covariance = _covariance(points, known, max(_MOST_CANDIDATES, count))
    return _greedy(covariance, weights.astype(np.float32), min(count, len(points)))


def _covariance(points: Floats, known: Floats, candidates: int) -> Singles:
    """Give the process's covariance of the first points with all, given the known ones, in single precision."""
    from scipy.linalg import solve_triangular

    root = np.linalg.cholesky(kernel(known, known, SHARPNESS_FOR_LABELS) + RIDGE * np.eye(len(known)))
    explained = solve_triangular(root, kernel(known, points, SHARPNESS_FOR_LABELS), lower=True).astype(np.float32)
    singles = points.astype(np.float32)
    covariance = kernel(singles[:candidates], singles, SHARPNESS_FOR_LABELS)
    covariance -= explained[:, :candidates].T @ explained
    return covariance


def _greedy(covariance: Singles, weights: Singles, count: int) -> Ints:
    """Pick among the rows of the covariance, which each pick lowers by the outer product of its update.

    A candidate's gain seldom grows, so only those that led before are measured again (Minoux, 1978).
    """
    candidates, points = covariance.shape
    gains = np.einsum("ij,ij,j->i", covariance, covariance, weights) / (covariance.diagonal() + RIDGE)
    updates = np.zeros((count, points), dtype=np.float32)
    picked = np.zeros(count, dtype=np.int64)

    def remaining(rows: Ints, step: int) -> tuple[Singles, Singles]:
        """Give some rows of the covariance after so many picks, and the variances of their labels."""
        lowered = covariance[rows] - updates[:step, rows].T @ updates[:step]
        return lowered, lowered[np.arange(len(rows)), rows] + np.float32(RIDGE)

    for step in range(count):
        stale = np.ones(candidates, dtype=np.bool_)
        stale[picked[:step]] = False
        while stale[gains.argmax()]:
            rows = np.flatnonzero(stale)
            leading = rows[np.argsort(-gains[rows])[:_GAINS_AT_A_TIME]]
            lowered, variances = remaining(leading, step)
            gains[leading] = lowered**2 @ weights / variances
            stale[leading] = False
        picked[step] = gains.argmax()
        lowered, variances = remaining(picked[step : step + 1], step)
        updates[step] = lowered[0] / np.sqrt(variances[0])
        gains[picked[step]] = -np.inf
    return picked
