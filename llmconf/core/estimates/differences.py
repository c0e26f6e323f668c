"""The mean difference between two systems that were run on the same rows."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from llmconf.core.estimates.approximate import approximate_interval
from llmconf.core.estimates.regression import corrected_mean
from llmconf.core.estimates.samples import JudgedSample, MeanInterval

_POWER = 0.8


def differences(before: JudgedSample, after: JudgedSample) -> JudgedSample:
    """The change in each row's label, where both have one, and in each judge's score."""
    return JudgedSample(after.truth - before.truth, after.scores - before.scores, before.units)


def difference_interval(
    before: JudgedSample, after: JudgedSample, alpha: float, scale: tuple[float, float]
) -> MeanInterval:
    """Estimate the mean of `after` less that of `before`. Both have a label, and the same rows, judges and units."""
    if (before.labelled != after.labelled).any():
        return _unpaired(approximate_interval(before, alpha, scale), approximate_interval(after, alpha, scale))
    span = scale[1] - scale[0]
    sample = differences(before, after)
    mean = corrected_mean(sample)
    # Few rows may differ, so one more of the largest change is imagined in each direction (Bonett and Price 2012).
    largest = float(np.abs(sample.labels).max()) or span
    variance = mean.of_labels + mean.of_rows + 2 * (largest / mean.labels) ** 2
    reach = -stdtrit(max(mean.labels - 1, 1), alpha / 2) * math.sqrt(variance)
    if before.is_rate and after.is_rate:
        # Counts move in steps, which would take the error a little above alpha. A judge smooths what it explains.
        reach += 0.75 / mean.labels * (min(mean.of_labels / mean.alone, 1.0) if mean.alone else 1.0)
    lower, value, upper = np.clip([mean.value - reach, mean.value, mean.value + reach], -span, span).tolist()
    return MeanInterval(value, lower, upper)


def _unpaired(before: MeanInterval, after: MeanInterval) -> MeanInterval:
    """Join two intervals whose labels are on different rows, as if they were independent (Newcombe 1998)."""
    value = after.value - before.value
    lower = value - math.hypot(after.value - after.lower, before.upper - before.value)
    return MeanInterval(value, lower, value + math.hypot(after.upper - after.value, before.value - before.lower))


def growth_to_tell(interval: MeanInterval, alpha: float, mark: float = 0.0) -> float | None:
    """How many times the data would, four times in five, tell the measured value from `mark`. None if they are equal.

    >>> round(growth_to_tell(MeanInterval(0.02, -0.02, 0.06), 0.05), 1)
    8.2
    """
    distance = abs(interval.value - mark)
    if distance < 1e-9 * interval.width or not distance:
        return None
    return float((interval.width / 2 * (1 - ndtri(_POWER) / ndtri(alpha / 2)) / distance) ** 2)
