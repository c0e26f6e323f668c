"""What recent residuals say about the next one: where it will be, and how large."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from operator import mul

import numpy as np

from llmconf.core.arrays import Floats

SEASON = 7
_FEATURES = 3 + SEASON + 1
_RIDGE = 10.0  # in observations
_MEMORY = 0.998
_SMOOTHING = 0.1
_CLIP = 5.0


@cache
def _solver() -> Callable[..., tuple[Floats, Floats, int]]:
    """LAPACK's solver for positive definite matrices. On one this small it is several times as fast as NumPy's."""
    from scipy.linalg.lapack import dposv

    solver: Callable[..., tuple[Floats, Floats, int]] = dposv
    return solver


@dataclass(slots=True)
class Recentring:
    """A ridge regression of the residual on its lags 1, 2 and 7 and on the day of the week, which forgets slowly.

    `moments` holds the products of the features with each other and, in the last column, with the residual.
    `recent` and `usual` are a fast and a slow mean of the absolute error that is left. The scale is their geometric
    mean: it follows a storm by half, and is in the units of the outcome.
    """

    residuals: list[float] = field(default_factory=lambda: [0.0] * SEASON)
    moments: Floats = field(default_factory=lambda: np.zeros((_FEATURES, _FEATURES + 1)))
    recent: float = 0.0
    usual: float = 0.0

    def __post_init__(self) -> None:
        self.moments = np.asarray(self.moments, dtype=np.float64)

    def features(self, day: int) -> list[float]:
        """List what the regression sees on this day: the lagged residuals, the day of the week, and a constant."""
        days = [0.0] * SEASON
        days[day % SEASON] = 1.0
        return [self.residuals[-1], self.residuals[-2], self.residuals[-SEASON], *days, 1.0]

    def shift(self, features: list[float]) -> float:
        """Predict the next residual from its features."""
        if not (count := self.moments.item(-1, -2)):
            return 0.0
        gram: Floats = self.moments[:, :-1].copy()
        diagonal = gram.reshape(-1)[:: _FEATURES + 1]
        diagonal *= 1 + _RIDGE / count  # in proportion, so that no unit matters
        diagonal += 1e-300
        _, coefficients, _ = _solver()(gram.T, self.moments[:, -1], overwrite_a=True)
        return float(sum(map(mul, coefficients.tolist(), features)))

    @property
    def scale(self) -> float:
        """The size of the error that is expected next, in the units of the outcome."""
        return math.sqrt(self.recent) * math.sqrt(self.usual) or self.usual

    def learn(self, features: list[float], residual: float, shift: float, share: float = 1.0) -> None:
        """Take in one residual. `features` and `shift` are those of the time of issue. With a `share` below 1 it
        forgets more slowly, so that the last few rows of a large batch do not decide the next one's scale."""
        error = abs(residual - shift)
        memory = 1 - (1 - _MEMORY) * share
        count = self.moments.item(-1, -2) * memory + 1
        if count > SEASON and self.usual and error > (most := _CLIP * max(self.recent, self.usual)):
            residual = shift + math.copysign(most, residual - shift)  # one spike must not steer for months
        row = np.array([*features, residual])
        self.moments *= memory
        self.moments += row[:-1, None] * row
        self.residuals = [*self.residuals[1:], residual]
        self.recent += (error - self.recent) * max(_SMOOTHING * share, 1 / count)
        self.usual += (error - self.usual) / count
