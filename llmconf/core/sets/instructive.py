"""Which unlabelled rows a classifier of embeddings would learn most from."""

import numpy as np
from numpy.typing import NDArray

from llmconf.core.arrays import Floats, Ints
from llmconf.core.sets.ridge import RIDGE, SHARPNESS, Lessons, first_outputs
from llmconf.core.sets.vector_space import kernel

_DOUBT_POWER = 3


def instructive_rows(lessons: Lessons, copies: Floats, count: int) -> Ints:
    """Pick up to `count` of the unlabelled rows, of which the traffic has `copies` each. The best come first.

    Ridge regression is the mean of a Gaussian process. Each pick is the row whose label most lowers that process's
    variance over all the traffic (Cohn, Ghahramani and Jordan, 1996). Once there are as many labelled rows as labels,
    the rows that the classifier is least sure of weigh most in that sum.
    """
    space = lessons.space()
    vectors, targets = lessons.with_names()
    known = space.smoothed(vectors)
    points = space.smoothed_unlabelled if len(space.unlabelled) else space.centred(lessons.unlabelled)
    weights = copies
    if len(lessons.vectors) >= len(lessons.names):
        (outputs,) = first_outputs(known, targets, points, [np.arange(0)])
        second, top = np.partition(outputs, -2, axis=1)[:, -2:].T
        doubt = 1 - np.argsort(np.argsort(top - second, kind="stable")) / len(points)
        weights = copies * doubt**_DOUBT_POWER
    return _greedy(_covariance(points, known), weights, min(count, len(points)))


def _covariance(points: Floats, known: Floats) -> NDArray[np.float32]:
    """The process's covariance at the points, given the known ones. Single precision halves the time."""
    from scipy.linalg import solve_triangular

    root = np.linalg.cholesky(kernel(known, known, SHARPNESS) + RIDGE * np.eye(len(known)))
    explained = solve_triangular(root, kernel(known, points, SHARPNESS), lower=True).astype(np.float32)
    single = points.astype(np.float32)
    covariance = kernel(single, single, SHARPNESS)
    covariance -= explained.T @ explained
    return covariance


def _greedy(covariance: NDArray[np.float32], importance: Floats, count: int) -> Ints:
    """A pick lowers the covariance by the outer product of its `update`, so only those vectors are kept."""
    weights = importance.astype(np.float32)
    variances = covariance.diagonal().copy()
    reach = np.einsum("ij,ij,j->i", covariance, covariance, weights)
    updates = np.zeros((count, len(covariance)), dtype=np.float32)
    picked: list[int] = []
    for step in range(count):
        gains = reach / (variances + RIDGE)
        gains[picked] = -np.inf
        picked.append(best := int(gains.argmax()))
        earlier = updates[:step]
        update = (covariance[best] - earlier[:, best] @ earlier) / np.sqrt(variances[best] + RIDGE)
        weighted = weights * update
        reach += update * (update * (update @ weighted) - 2 * (covariance @ weighted - (earlier @ weighted) @ earlier))
        variances -= update**2
        updates[step] = update
    return np.array(picked, dtype=np.int64)
