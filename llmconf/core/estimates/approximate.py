"""Narrow intervals for a rate or a mean. They have no theorem, and hold their level in simulation."""

import math

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from llmconf.core.estimates.regression import CorrectedMean, corrected_mean
from llmconf.core.estimates.samples import JudgedSample, MeanInterval

# One imagined label is added, and so much of it passes for the lower and for the upper end. Jeffreys' prior has 0.5
# for both, and covers too little at some rates. Clopper-Pearson has 0 and 1.
_IMAGINED_PASS = np.array([0.4, 0.6])
_RARE = 2  # failures, or passes
# A judge that agrees with every label may still err. So the error is at least that of so many labels without a judge.
_UNSEEN_ERRORS = 10


def approximate_interval(sample: JudgedSample, alpha: float, scale: tuple[float, float]) -> MeanInterval:
    """Estimate the mean of a truth that lies on `scale`. A rate has labels of 0 or 1, and the scale (0, 1)."""
    low, high = scale
    if not len(sample.labels):
        return MeanInterval(math.nan, low, high)
    if not sample.has_judges and sample.units is None:  # the other rows tell nothing
        sample = JudgedSample(sample.labels, np.empty((len(sample.labels), 0)))
    if (low, high) != (0, 1):
        sample = JudgedSample((sample.truth - low) / (high - low), sample.scores, sample.units)
    if _has_one_verdict_a_row(sample):
        value, lower, upper = _by_verdict(sample, alpha)
        count = float(len(sample.labels))
    else:
        mean = corrected_mean(sample)
        value, lower, upper = _by_regression(mean, alpha, sample.is_rate)
        count = mean.labels
    share = float(sample.labels.mean())
    lower = min(lower, value, 1 - _upper_if_failures_are_rare(1 - share, count, alpha))
    upper = max(upper, value, _upper_if_failures_are_rare(share, count, alpha))
    return MeanInterval(*(float(low + (high - low) * end) for end in (value, lower, upper)))


def _has_one_verdict_a_row(sample: JudgedSample) -> bool:
    """Whether independent rows pass or fail, both by their labels and by the one judge."""
    if not sample.has_judges or sample.units is not None or sample.scores.shape[1] > 1:
        return False
    scores = sample.scores
    return sample.is_rate and bool(((scores == scores.min()) ^ (scores == scores.max())).all())


def _by_verdict(sample: JudgedSample, alpha: float) -> MeanInterval:
    """Give the pass rate under each of the judge's verdicts a beta posterior, and weigh the two by their shares.

    Each end is a quantile of the beta distribution that has the mean and the variance of that sum.
    """
    passed = sample.scores[:, 0] == sample.scores.max()
    judged = np.count_nonzero(passed)
    shares = np.array([len(passed) - judged, judged]) / len(passed)
    verdicts = passed[sample.labelled_rows].astype(np.int64)
    counts = np.bincount(verdicts, minlength=2)
    passes = np.bincount(verdicts, sample.labels, minlength=2)
    rates = (passes + _IMAGINED_PASS[:, None]) / (counts + 1)  # ends by verdicts
    mean = rates @ shares
    variance = (rates * (1 - rates) / (counts + 2)) @ shares**2
    variance += shares.prod() * (rates[:, 1] - rates[:, 0]) ** 2 / len(passed)
    size = mean * (1 - mean) / variance - 1
    lower, upper = betaincinv(mean * size, (1 - mean) * size, [alpha / 2, 1 - alpha / 2])
    measured = np.where(counts > 0, passes / np.maximum(counts, 1), 0.5)
    return MeanInterval(float(shares @ measured), lower, upper)


def _by_regression(mean: CorrectedMean, alpha: float, is_rate: bool) -> MeanInterval:
    """Treat the mean as a rate from as many labels as would give its variance (Korn and Graubard 1998).

    That leans the interval away from the nearer end of the scale, as the truth's skew asks.
    """
    value = min(max(mean.value, 0.0), 1.0)
    unseen_errors = min(_UNSEEN_ERRORS / mean.labels, 1.0) * mean.alone
    unseen_extreme = (max(value, 1 - value) / mean.labels) ** 2  # one more label, at the far end of the scale
    # A judge's errors on a rate are few and large, and a sample that has too few of them also looks too sure.
    of_labels = mean.of_labels + unseen_extreme if is_rate else mean.of_labels
    variance = max(of_labels, unseen_errors, unseen_extreme) + mean.of_rows
    imagined = _IMAGINED_PASS if is_rate else np.full(2, 0.5)
    size = value * (1 - value) / variance * (ndtri(alpha / 2) / stdtrit(max(mean.labels - 1, 1), alpha / 2)) ** 2
    if size < mean.labels:  # no truth on this scale is less certain than one that is always at an end of it
        size = mean.labels
        imagined = np.array([1e-9, 1 - 1e-9])
    lower, upper = betaincinv(value * size + imagined, (1 - value) * size + 1 - imagined, [alpha / 2, 1 - alpha / 2])
    return MeanInterval(value, lower, upper)


def _upper_if_failures_are_rare(share: float, count: float, alpha: float) -> float:
    """Clopper-Pearson's upper bound if the labels have hardly a failure, and otherwise 0.

    The imagined label would then rule out rates that are close to 1.
    """
    failures = (1 - share) * count
    if failures > _RARE + 1e-9:
        return 0.0
    return float(betaincinv(count - failures + 1, failures, 1 - alpha / 2)) if failures > 0 else 1.0
