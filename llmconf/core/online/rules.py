"""Thresholds that follow their own misses. They assume nothing about the data, and bound only a long-run average."""

import heapq
import math
from bisect import bisect_left, insort
from dataclasses import dataclass, field

from llmconf.core.ranks import labels_needed, quantile_rank

_SCORES_FOR_A_UNIT = 100
# How many outcomes may be outstanding together at the full step. More would overshoot, and swing back the next day.
ACI_FULL_STEPS = 20
TRACKER_FULL_STEPS = 10


@dataclass(slots=True)
class Window:
    """A window of the latest `size` scores, or of the last `seconds`. `entries` is a heap of (time or turn, score)."""

    size: int | None
    seconds: float | None
    entries: list[tuple[float, float]] = field(default_factory=list)
    ordered: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.entries = [(when, score) for when, score in self.entries]
        self.ordered = sorted(score for _, score in self.entries)

    def add(self, when: float, score: float) -> None:
        """Add a score, and drop the oldest if the window is full."""
        heapq.heappush(self.entries, (when, score))
        insort(self.ordered, score)
        if self.size is not None and len(self.entries) > self.size:
            self._drop_oldest()

    def move_to(self, now: float) -> None:
        """Drop the scores that are too old at this time."""
        while self.seconds is not None and self.entries and self.entries[0][0] < now - self.seconds:
            self._drop_oldest()

    def threshold(self, level: float) -> float:
        """Give the conformal threshold for a miss rate. It is inf above every score, and -inf below them all."""
        k = quantile_rank(len(self.ordered) + 1, 1 - level)
        if k > len(self.ordered):
            return math.inf
        return self.ordered[k - 1] if k >= 1 else -math.inf

    def _drop_oldest(self) -> None:
        del self.ordered[bisect_left(self.ordered, heapq.heappop(self.entries)[1])]


@dataclass(slots=True)
class Aci:
    """Adaptive conformal inference (Gibbs and Candes 2021, arXiv 2106.00170): level += step (alpha - miss).

    A miss lowers the level, and so widens. The level is never clipped. `share` is the part of `step` that is used.

    >>> aci = Aci(alpha=0.1, step=0.01, level=0.1)
    >>> aci.learn(True, Window(9, None)); round(aci.level, 3)
    0.091
    """

    alpha: float
    step: float
    level: float

    def threshold(self, window: Window) -> float:
        """Give the threshold at the current level."""
        return window.threshold(self.level)

    def issue(self, window: Window) -> float:
        """Give the threshold for a forecast that goes out now."""
        return window.threshold(self.level)

    def learn(self, missed: bool, window: Window, share: float = 1.0) -> None:
        """Move the level by one outcome."""
        self.level += self.step * share * (self.alpha - missed)


@dataclass(slots=True)
class Tracker:
    """The quantile tracker (Angelopoulos et al. 2023, arXiv 2307.16895): quantile += step unit (miss - alpha).

    It starts from the window's threshold, once that is finite, and follows it while `provisional`, until it is first
    issued. After that no interval is infinite. `unit` is the mean of the first hundred scores, so that a step means
    the same at any scale.
    """

    alpha: float
    step: float
    quantile: float | None = None
    unit: float = 0.0
    seen: int = 0
    provisional: bool = False

    def threshold(self, window: Window) -> float:
        """Give the current threshold, which is infinite until there are enough scores."""
        return math.inf if self.quantile is None else self.quantile

    def issue(self, window: Window) -> float:
        """Give the threshold for a forecast that goes out now. From then on it no longer follows the window."""
        self.provisional = False
        return self.threshold(window)

    def learn(self, missed: bool, window: Window, share: float = 1.0) -> None:
        """Move the threshold by one outcome."""
        self.seen += 1
        if window.ordered and (self.seen <= _SCORES_FOR_A_UNIT or self.quantile is None):
            self.unit = sum(window.ordered) / len(window.ordered) or self.unit
        if self.quantile is not None and not self.provisional:
            self.quantile += self.step * share * self.unit * (missed - self.alpha)
        elif len(window.ordered) >= labels_needed(self.alpha) and self.unit:
            self.quantile = window.threshold(self.alpha)
            self.provisional = True


def aci_bound(outcomes: int, step: float, first_level: float, outstanding: int = 0, share: float = 1.0) -> float:
    """Bound how far ACI's miss rate over so many outcomes can be from alpha, on any sequence, with labels
    `outstanding`.

    No forecast is missed that is issued at a level below 0, and all are above 1. So the level leaves [0, 1] by no
    more than the steps of the m = outstanding + 1 forecasts that are then under way. The misses less alpha add up to
    the level's moves, each divided by its step. If the step never grows, summing by parts bounds that by the level's
    range over the last step, `step * share`.

    The share is 20 / B where B outcomes have been outstanding together. The k-th of m to be judged has seen a B of at
    least min(k, m / 2), so their shares add up to at most 20 (2 + ln(m / 20)).

    >>> round(aci_bound(10_000, 0.01, 0.1), 4), round(aci_bound(365_000, 0.005, 0.1, 999, share=0.02), 4)
    (0.0091, 0.0436)
    """
    if not outcomes:
        return math.inf
    reach = max(first_level, 1 - first_level)
    overshoot = float(outstanding + 1)
    if share < 1:
        reach = max(reach, 1.0)
        if overshoot > ACI_FULL_STEPS:
            overshoot = min(overshoot, ACI_FULL_STEPS * (2 + math.log(overshoot / ACI_FULL_STEPS)))
    return (reach + step * overshoot) / (step * share * outcomes)
