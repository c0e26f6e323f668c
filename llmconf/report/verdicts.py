"""Whether a measured coverage is one that chance allows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from llmconf.core import CoverageLaw
from llmconf.evaluation import Evaluation, Figures

_ERROR = 0.05
_WIDEST_TELLING_BAND = 0.25


class Band(NamedTuple):
    """Where a sound calibration's measured coverage falls 95% of the time, and the chance of one this low."""

    low: float
    high: float
    p_value: float


class Verdict(NamedTuple):
    """`tone` is good, bad or unclear."""

    tone: str
    headline: str
    explanation: str


def band_of(figures: Figures, n: int, alpha: float, delta: float | None) -> Band | None:
    """Chance comes from the test rows and, without a delta, from the n calibration rows too."""
    from scipy.stats import betabinom, binom

    if figures.coverage is None:
        return None
    tests, rank = max(round(figures.effective_n), 1), CoverageLaw.of(n, alpha).rank
    law = betabinom(tests, rank, n + 1 - rank) if delta is None and rank <= n else binom(tests, 1 - alpha)
    below = law.pmf(np.arange(tests + 1)).cumsum()
    low, high = (np.searchsorted(below, [_ERROR / 2, 1 - _ERROR / 2]) / tests).tolist()
    return Band(low, high, float(below[round(figures.coverage * tests)]))


def under_covered(bands: Mapping[str, Band | None]) -> list[str]:
    """By Holm's method, so that however many slices there are, a sound one is flagged in at most 5% of reports."""
    ordered = sorted((band.p_value, name) for name, band in bands.items() if band)
    passing = [p_value <= _ERROR / (len(ordered) - at) for at, (p_value, _) in enumerate(ordered)]
    return [name for _, name in ordered[: [*passing, False].index(False)]]


def verdict_on(evaluation: Evaluation, band: Band | None, broken_groups: list[str]) -> Verdict:
    if evaluation.overlap:
        told = f"{evaluation.overlap:,} of these {evaluation.n:,} rows were used to calibrate. Evaluate on other rows."
        return Verdict("unclear", "This is no fair test", told)
    if band is None:
        return Verdict(
            "unclear", "There is nothing to judge", "Every row was escalated, so the promise was never used."
        )
    told = (
        f"Measured coverage is {evaluation.coverage:.1%}. Chance alone puts a sound calibration between "
        f"{band.low:.1%} and {band.high:.1%} on this many rows."
    )
    if band.p_value < _ERROR / 2:
        return Verdict(
            "bad",
            "Coverage is below what chance allows",
            f"{told} These rows differ from the calibration's: calibrate again.",
        )
    if broken_groups:
        return Verdict(
            "bad",
            "A group is covered less than promised",
            f"{told} But {len(broken_groups)} of the groups with a guarantee of their own fall short.",
        )
    if band.high - band.low > _WIDEST_TELLING_BAND:
        return Verdict("unclear", "Too few rows to tell", told)
    above = " It is higher, which the guarantee allows." * (evaluation.coverage > band.high + 1e-9)
    return Verdict("good", "These rows are consistent with the guarantee", told + above)
