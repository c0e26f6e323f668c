"""Thresholds that follow their own misses. They assume nothing about the data, and bound only a long-run average."""

import heapq
import math
from bisect import bisect_left, insort
from dataclasses import dataclass, field
from typing import Any

from llmconf.core.ranks import labels_needed

_SCORES_FOR_A_UNIT = 100


@dataclass(slots=True)
class Window:
    """The latest `size` scores, or those of the last `seconds`. `entries` is a heap of (time or turn, score)."""

    size: int | None
    seconds: float | None
    entries: list[Any] = field(default_factory=list)
    ordered: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.entries = list(map(tuple, self.entries))
        self.ordered = sorted(score for _, score in self.entries)

    def add(self, when: float, score: float) -> None:
        heapq.heappush(self.entries, (when, score))
        insort(self.ordered, score)
        if self.size is not None and len(self.entries) > self.size:
            self._drop_oldest()

    def move_to(self, now: float) -> None:
        while self.seconds is not None and self.entries and self.entries[0][0] < now - self.seconds:
            self._drop_oldest()

    def threshold(self, level: float) -> float:
        """The conformal threshold for a miss rate: above every score it is infinite, and below all it keeps nothing."""
        k = math.ceil((len(self.ordered) + 1) * (1 - level) - 1e-9)
        return math.inf if k > len(self.ordered) else -math.inf if k < 1 else self.ordered[k - 1]

    def _drop_oldest(self) -> None:
        del self.ordered[bisect_left(self.ordered, heapq.heappop(self.entries)[1])]


@dataclass(slots=True)
class Aci:
    """Adaptive conformal inference (Gibbs and Candes 2021, arXiv 2106.00170): level += step (alpha - miss).

    A miss lowers the level, and so widens. The level is never clipped.

    >>> aci = Aci(alpha=0.1, step=0.01, level=0.1)
    >>> aci.learn(True, Window(9, None)); round(aci.level, 3)
    0.091
    """

    alpha: float
    step: float
    level: float

    def threshold(self, window: Window) -> float:
        return window.threshold(self.level)

    def learn(self, missed: bool, window: Window) -> None:
        self.level += self.step * (self.alpha - missed)


@dataclass(slots=True)
class Tracker:
    """The quantile tracker (Angelopoulos et al. 2023, arXiv 2307.16895): quantile += step unit (miss - alpha).

    It starts from the window's threshold, once that is finite. After that no interval is infinite. `unit` is the
    mean of the first hundred scores, so that a step means the same at any scale.
    """

    alpha: float
    step: float
    quantile: float | None = None
    unit: float = 0.0
    seen: int = 0

    def threshold(self, window: Window) -> float:
        return math.inf if self.quantile is None else self.quantile

    def learn(self, missed: bool, window: Window) -> None:
        self.seen += 1
        if window.ordered and (self.seen <= _SCORES_FOR_A_UNIT or self.quantile is None):
            self.unit = sum(window.ordered) / len(window.ordered) or self.unit
        if self.quantile is not None:
            self.quantile += self.step * self.unit * (missed - self.alpha)
        elif len(window.ordered) >= labels_needed(self.alpha) and self.unit:
            self.quantile = window.threshold(self.alpha)


def aci_bound(steps: int, step: float, first_level: float, outstanding: int = 0) -> float:
    """How far ACI's miss rate over so many steps can be from alpha, on any sequence, with labels `outstanding`.

    >>> round(aci_bound(10_000, 0.01, 0.1), 4)
    0.0091
    """
    return (max(first_level, 1 - first_level) + step * (outstanding + 1)) / (step * steps) if steps else math.inf
