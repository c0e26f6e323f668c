"""What coverage to expect from n labels, and how sure a measured coverage is."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import NormalDist

from llmconf.core.arrays import check_rate
from llmconf.core.ranks import labels_needed, rank
from llmconf.errors import InputError

_MOST_LABELS = 2**40
_LONGEST_PERIOD = 200


def wilson_interval(covered: float, total: float, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval for a proportion.

    >>> [round(end, 4) for end in wilson_interval(463, 500)]
    [0.8997, 0.9458]
    """
    if not 0 <= covered <= total or not total:
        raise InputError(f"covered must lie between 0 and a positive total; got {covered} of {total}.")
    z = NormalDist().inv_cdf((1 + check_rate("confidence", confidence)) / 2)
    centre = (covered + z * z / 2) / (total + z * z)
    half = z * math.sqrt(covered * (total - covered) / total + z * z / 4) / (total + z * z)
    return centre - half if covered else 0.0, centre + half if covered < total else 1.0


@dataclass(frozen=True)
class CoverageLaw:
    """The true coverage of one calibration: Beta(rank, n + 1 - rank) for independent scores without ties.

    Ties only raise it. With too few labels the rank is n + 1 and the coverage is 1.

    >>> law = CoverageLaw.of(1000, alpha=0.1)
    >>> round(law.mean, 4), round(law.sd, 4), round(law.cdf(0.9), 2)
    (0.9001, 0.0095, 0.48)
    """

    n: int
    rank: int

    @classmethod
    def of(cls, n: int, alpha: float, delta: float | None = None) -> "CoverageLaw":
        return cls(n, rank(n, alpha, delta))

    @property
    def mean(self) -> float:
        return self.rank / (self.n + 1)

    @property
    def sd(self) -> float:
        return math.sqrt(self.mean * (1 - self.mean) / (self.n + 2))

    def cdf(self, coverage: float) -> float:
        from scipy.special import betainc

        if self.rank > self.n or not 0 < coverage < 1:
            return float(coverage >= 1)
        return float(betainc(self.rank, self.n + 1 - self.rank, coverage))

    def quantile(self, level: float) -> float:
        from scipy.special import betaincinv

        return 1.0 if self.rank > self.n else float(betaincinv(self.rank, self.n + 1 - self.rank, level))


@dataclass(frozen=True)
class Plan:
    """`coverage_interval` holds the true coverage with probability `confidence`."""

    alpha: float
    delta: float | None
    n: int
    rank: int
    coverage: float
    coverage_sd: float
    coverage_interval: tuple[float, float]
    chance_below_target: float
    confidence: float
    tolerance: float | None
    least_n: int


def plan(
    alpha: float = 0.1,
    n: int | None = None,
    delta: float | None = None,
    tolerance: float = 0.02,
    confidence: float = 0.9,
) -> Plan:
    """What n calibration labels give or, without `n`, how many keep the true coverage within `tolerance`
    of 1 - alpha with probability `confidence`.

    >>> plan(alpha=0.1, n=1000).rank
    901
    """
    confidence = check_rate("confidence", confidence)
    size = _labels_for(alpha, delta, check_rate("tolerance", tolerance), confidence) if n is None else n
    law = CoverageLaw.of(size, alpha, delta)
    return Plan(
        alpha=alpha,
        delta=delta,
        n=size,
        rank=law.rank,
        coverage=law.mean,
        coverage_sd=law.sd,
        coverage_interval=(law.quantile((1 - confidence) / 2), law.quantile((1 + confidence) / 2)),
        chance_below_target=law.cdf(1 - alpha),
        confidence=confidence,
        tolerance=tolerance if n is None else None,
        least_n=labels_needed(alpha, delta),
    )


def _labels_for(alpha: float, delta: float | None, tolerance: float, confidence: float) -> int:
    def close_enough(n: int) -> bool:
        law = CoverageLaw.of(n, alpha, delta)
        return law.cdf(1 - alpha + tolerance) - law.cdf(1 - alpha - tolerance) >= confidence

    # Rounding the rank makes the chance a sawtooth in n, so a whole period of it has to pass.
    least = labels_needed(alpha, delta)
    period = min(math.ceil(1 / alpha), _LONGEST_PERIOD)
    sizes = range(least, max(least, _MOST_LABELS))
    return least + bisect_left(sizes, True, key=lambda n: all(map(close_enough, range(n, n + period))))
