"""Estimating the weights that make up for a covariate shift."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, finite
from llmconf.core.logistic import fit_logistic
from llmconf.errors import InputError


@dataclass(frozen=True)
class DensityRatio:
    """How much more common each kind of row is in new traffic than in old. `estimate_density_ratio` makes one.

    Call it on the features x of some rows to get their `weights`, which are exp(intercept + coefficients . x).
    """

    coefficients: tuple[float, ...]
    intercept: float

    def __call__(self, features: ArrayLike) -> Floats:
        array = finite("features", features, (1, 2)).reshape(len(np.asarray(features)), -1)
        if array.shape[1] != len(self.coefficients):
            raise InputError(f"features has {array.shape[1]} columns; the ratio has {len(self.coefficients)}.")
        return np.asarray(np.exp(np.clip((array * self.coefficients).sum(axis=1) + self.intercept, -50, 50)))


def estimate_density_ratio(source: ArrayLike, target: ArrayLike) -> DensityRatio:
    """Learn weights that make the labelled rows stand for traffic whose inputs have shifted, by logistic regression.

    No labels are needed. Use other rows than those that you calibrate and predict on.

    Args:
        source: The features of rows that are like the labelled ones.
        target: The features of rows that are like the new ones.
    """
    parts = [finite(name, part, (1, 2)) for name, part in (("source", source), ("target", target))]
    if parts[0].shape[1:] != parts[1].shape[1:] or not all(map(len, parts)):
        raise InputError(
            f"source and target need rows, and the same columns; got {parts[0].shape} and {parts[1].shape}."
        )
    features = np.concatenate(parts).reshape(sum(map(len, parts)), -1)
    slopes, intercept = fit_logistic(features, np.arange(len(features)) >= len(parts[0]))
    return DensityRatio(tuple(slopes.tolist()), intercept + math.log(len(parts[0]) / len(parts[1])))
