"""Intervals for a bounded mean that hold their level at any number of labels.

They bet against each value of the mean (Waudby-Smith and Ramdas 2024). A label y whose judge gave f counts as
y - w f + w g, where g is the judge's mean over a block of unlabelled rows of its own and the weight w comes from
earlier labels alone. That has the mean of y whatever the judge does, and varies less if the judge is good.
"""

import math
import zlib

import numpy as np

from llmconf.core.arrays import Floats, Ints
from llmconf.core.estimates.samples import JudgedSample, MeanInterval
from llmconf.core.strata import least_share

_MOST_STAKED = 0.9  # of the wealth, on one label
_PILOT_SHARE = 0.1
_FEWEST_FAILURES_TO_BET = 10
_SMALLEST_BLOCK = 2


def exact_interval(sample: JudgedSample, alpha: float, scale: tuple[float, float] | None = None) -> MeanInterval:
    """Estimate the mean of a truth on `scale`, or else a rate, from independent rows.

    The judges are averaged, and read on the same scale.
    """
    low, high = scale or (0.0, 1.0)
    if not len(sample.labels):
        return MeanInterval(math.nan, low, high)
    truth = (sample.truth - low) / (high - low)
    judged = np.zeros(len(truth))
    if sample.has_judges:
        judged = np.clip((sample.scores - low) / (high - low), 0, 1).mean(axis=1)
    order = _random_order(truth, judged)
    truth = truth[order]
    judged = judged[order]
    labelled = ~np.isnan(truth)
    labels = truth[labelled]
    pilot, unlabelled = np.split(judged[~labelled], [int(_PILOT_SHARE * np.count_nonzero(~labelled))])
    uses_judge = sample.has_judges and len(unlabelled) >= _SMALLEST_BLOCK * len(labels)

    # Which interval is used must not depend on the labels, so it rests on rows that are then set aside.
    if scale is None and not (uses_judge and _expects_many_failures(pilot, len(labels))):
        return clopper_pearson(int(labels.sum()), len(labels), alpha)
    if uses_judge:
        ends = _by_betting(labels, judged[labelled], unlabelled, alpha)
    else:
        ends = _by_betting(labels, np.zeros(len(labels)), np.zeros(len(labels)), alpha, first_weight=0.0)
    return MeanInterval(*(float(low + (high - low) * end) for end in ends))


def clopper_pearson(passes: int, count: int, alpha: float) -> MeanInterval:
    """Give the exact interval of a rate.

    >>> [round(end, 3) for end in clopper_pearson(45, 50, 0.05)]
    [0.9, 0.782, 0.967]
    """
    upper = 1 - least_share(count - passes, count, alpha / 2)
    return MeanInterval(passes / count, least_share(passes, count, alpha / 2), upper)


def _random_order(truth: Floats, judged: Floats) -> Ints:
    """A shuffle that is the same however the rows are sorted. It is seeded by them, since one fixed shuffle of sorted
    rows would put the failures in the same places in every sample."""
    ordered = np.lexsort((judged, truth))
    content = np.nan_to_num(truth[ordered], nan=-1).tobytes() + judged[ordered].tobytes()
    return np.random.default_rng(zlib.crc32(content)).permutation(ordered)


def _expects_many_failures(pilot: Floats, labels: int) -> bool:
    """With few failures, or few passes, Clopper-Pearson's interval on the labels alone is the narrower one."""
    return len(pilot) > 0 and labels * min(pilot.mean(), 1 - pilot.mean()) >= _FEWEST_FAILURES_TO_BET


def _by_betting(
    labels: Floats, judged: Floats, unlabelled: Floats, alpha: float, first_weight: float = 0.7
) -> MeanInterval:
    count = len(labels)
    blocks = unlabelled[: len(unlabelled) // count * count].reshape(count, -1).mean(axis=1)
    shifts = judged - blocks
    # Running regression of the label on the shift, which starts from `first_weight`.
    products = _before(shifts * (labels - _running_mean(labels, 0.5))) + 0.25 * first_weight
    weights = np.clip(products / (_before(shifts**2) + 0.25), 0, 1)
    values = labels - weights * shifts
    variances = (_before((values - _running_mean(values, 0.5)) ** 2) + 0.1) / np.arange(1, count + 1)
    stakes = np.sqrt(2 * math.log(2 / alpha) / (count * variances))
    # Given its block, a value is at least w (g - 1), but a stake may not depend on g. So the bound is -w.
    lower = _least_mean(values, -weights, stakes, alpha / 2)
    upper = 1 - _least_mean(1 - values, -weights, stakes, alpha / 2)
    lower, upper = sorted((lower, upper))
    return MeanInterval(min(max(float(values.mean()), lower), upper), lower, upper)


def _before(values: Floats) -> Floats:
    """The sum of the earlier values, at each position."""
    return np.cumsum(values) - values


def _running_mean(values: Floats, start: float) -> Floats:
    return (_before(values) + start) / np.arange(1, len(values) + 1)


def _least_mean(values: Floats, floors: Floats, stakes: Floats, error: float) -> float:
    """The least mean against which the bets never multiply the wealth by 1 / error. No value is below its floor."""
    from scipy.optimize import brentq

    def excess(mean: float) -> float:
        safe = np.minimum(stakes, _MOST_STAKED / np.maximum(mean - floors, 1e-12))
        return float(np.log1p(safe * (values - mean)).cumsum().max() + math.log(error))

    if excess(0.0) <= 0:
        return 0.0
    return float(brentq(excess, 0, 1, xtol=1e-9)) if excess(1.0) < 0 else 1.0
