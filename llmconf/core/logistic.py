"""Logistic regression on a few features. Importing scikit-learn would take many times as long as the fit."""

import numpy as np

from llmconf.core.arrays import Bools, Floats

_MOST_STEPS = 50


def fit_logistic(features: Floats, positive: Bools) -> tuple[Floats, float]:
    """Fit the coefficients and the intercept by Newton's method, with a unit ridge on features of unit spread."""
    centre = features.mean(axis=0)
    spread = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), np.inf)
    design = np.column_stack([(features - centre) / spread, np.ones(len(features))])
    ridge = np.append(np.ones(len(centre)), 1e-6)
    weights = np.zeros(design.shape[1])
    for _ in range(_MOST_STEPS):
        chances = (1 + np.tanh(design @ weights / 2)) / 2
        curvature = (design.T * (chances * (1 - chances))) @ design + np.diag(ridge)
        step = np.linalg.solve(curvature, design.T @ (positive - chances) - ridge * weights)
        weights += step / max(1, np.abs(step).max())  # a whole step can overshoot where the classes are far apart
        if np.abs(step).max() < 1e-8:
            break
    return weights[:-1] / spread, float(weights[-1] - (weights[:-1] / spread) @ centre)
