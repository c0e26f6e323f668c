"""The regression estimate of a mean: predict the truth from the judges on all rows, and add the labels' mean error.

With one judge this is PPI++ (Angelopoulos, Duchi and Zrnic 2023). Errors are taken on left-out labels, so that many
judges and few labels do not look better than they are.
"""

from typing import NamedTuple

import numpy as np

from llmconf.core.arrays import Floats, Ints
from llmconf.core.estimates.samples import JudgedSample, rows_of_each

_FEWEST_LABELS_TO_FIT = 10
_FURTHEST_SCORE = 3  # in standard deviations; a judge's failures are often written as a number off its scale
# Ridge penalties, in labels, on how far the judges' weights differ. Their common weight is hardly penalised.
_PENALTIES = (30.0, 100.0, 300.0, 3000.0)
_PENALTY_ON_CONSENSUS = 1.0


class CorrectedMean(NamedTuple):
    """A mean whose variance has a part `of_labels`, from the judges' errors, and one `of_rows`, from the rest.

    `labels` is the effective number of labelled units, and `alone` is the variance of their plain mean.
    """

    value: float
    of_labels: float
    of_rows: float
    labels: float
    alone: float


def corrected_mean(sample: JudgedSample) -> CorrectedMean:
    """Estimate the mean truth of a sample that has a label."""
    labelled = sample.labelled_rows
    weights = sample.weights[labelled] / sample.weights[labelled].sum()
    units = None if sample.units is None else sample.units[labelled]
    labels = 1 / _squares(weights, units)
    plain = float(weights @ sample.labels)
    centred = sample.labels - plain
    alone = _squares(weights * centred, units) * labels / max(labels - 1, 1)
    uncorrected = CorrectedMean(plain, alone, 0.0, labels, alone)
    if not sample.has_judges or labels < _FEWEST_LABELS_TO_FIT - 0.5 or not alone:
        return uncorrected

    features = _features(sample)
    if not features.shape[1]:
        return uncorrected
    features -= weights @ features[labelled]
    fits = [_ridge(features[labelled], centred, weights * labels, units, penalty) for penalty in _penalties(features)]
    slopes, errors = min(fits, key=lambda fit: _squares(weights * fit[1], units))
    all_weights = sample.weights.sum()
    # Each row's pull on the estimate starts as its prediction. That of a labelled row gains its error.
    pulls = np.dot(features, slopes)
    shift = float(sample.weights @ pulls / all_weights)
    pulls[labelled] = centred - errors
    pulls -= shift
    pulls *= sample.weights
    pulls /= all_weights
    errors *= np.sqrt(1 - 1 / labels)  # as in the jackknife
    pulls[labelled] += weights * errors
    of_labels = _squares(weights * errors, units)
    of_rows = max(_squares(pulls, sample.units) - of_labels, 0.0)
    return CorrectedMean(plain + shift, of_labels, of_rows, labels, alone)


def _squares(values: Floats, units: Ints | None) -> float:
    """The sum of the squares of each unit's total."""
    totals = values if units is None else np.bincount(units, values)
    return float(totals @ totals)


def _features(sample: JudgedSample) -> Floats:
    """The judges' consensus, then each one's distance from it.

    Scores are held to the range of the labelled rows, since nothing is known of a judge beyond it.
    """
    seen = sample.scores[sample.labelled_rows]
    least, greatest = seen.min(axis=0), seen.max(axis=0)
    varies = least < greatest
    scores = sample.scores[:, varies]  # a copy, which is changed in place since new arrays would take most of the time
    scores.clip(least[varies], greatest[varies], out=scores)
    _standardise(scores)
    scores.clip(-_FURTHEST_SCORE, _FURTHEST_SCORE, out=scores)
    _standardise(scores)
    if scores.shape[1] < 2:
        return scores
    # The first principal component needs no label, and turns a judge that counts the other way.
    spreads, directions = np.linalg.eigh(scores.T @ scores / len(scores))
    consensus = scores @ directions[:, -1:]
    return np.hstack([consensus / np.sqrt(spreads[-1]), scores - consensus * directions[:, -1]])


def _standardise(scores: Floats) -> None:
    scores -= scores.mean(axis=0)
    scores /= np.sqrt(np.einsum("ij,ij->j", scores, scores) / len(scores))


def _penalties(features: Floats) -> list[Floats]:
    others = features.shape[1] - 1
    return [np.r_[_PENALTY_ON_CONSENSUS, np.full(others, each)] for each in (_PENALTIES if others else _PENALTIES[:1])]


def _ridge(
    features: Floats, truth: Floats, weights: Floats, units: Ints | None, penalties: Floats
) -> tuple[Floats, Floats]:
    """The slopes for centred data, and each label's error under a fit without its unit."""
    weighted = features.T * weights
    solver = np.linalg.solve(weighted @ features + np.diag(penalties), weighted)
    slopes = solver @ truth
    residuals = truth - features @ slopes
    of_intercept = weights / weights.sum()
    errors = residuals / (1 - of_intercept - np.einsum("ij,ji->i", features, solver))
    if units is not None:
        _, units = np.unique(units, return_inverse=True)
        for rows in (rows for rows in rows_of_each(units) if len(rows) > 1):
            leverage = features[rows] @ solver[:, rows] + of_intercept[rows]
            errors[rows] = np.linalg.solve(np.eye(len(rows)) - leverage, residuals[rows])
    return slopes, errors
