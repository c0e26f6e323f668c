"""What coverage to expect from n labels, and how sure a measured coverage is."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, check_rate
from llmconf.core.ranks import labels_needed, rank
from llmconf.errors import InputError
from llmconf.terminal import Tabular

_DEFAULT_TOLERANCE = 0.02
_MOST_LABELS = 2**40
_LONGEST_PERIOD = 200


def wilson_interval(covered: float, total: float, confidence: float = 0.95) -> tuple[float, float]:
    """Give a confidence interval for a share, of which `covered` in `total` rows were seen, by Wilson's method.

    >>> [round(end, 4) for end in wilson_interval(463, 500)]
    [0.8997, 0.9458]
    """
    if not 0 <= covered <= total or not total:
        raise InputError(f"covered must lie between 0 and a positive total; got {covered} of {total}.")
    z = NormalDist().inv_cdf((1 + check_rate("confidence", confidence)) / 2)
    centre = (covered + z * z / 2) / (total + z * z)
    half = z * math.sqrt(covered * (total - covered) / total + z * z / 4) / (total + z * z)
    lower = centre - half if covered else 0.0
    upper = centre + half if covered < total else 1.0
    return lower, upper


@dataclass(frozen=True)
class CoverageLaw:
    """The distribution of a calibration's true coverage, over all the samples of labelled rows that it might have had.

    For `n` independent scores without ties it is Beta(rank, n + 1 - rank), and ties only raise the coverage. With too
    few labels the `rank` is n + 1 and the coverage is 1.

    >>> law = CoverageLaw.of(1000, alpha=0.1)
    >>> round(law.mean, 4), round(law.sd, 4), round(law.cdf(0.9), 2)
    (0.9001, 0.0095, 0.48)
    """

    n: int
    rank: int

    @classmethod
    def of(cls, n: int, alpha: float, delta: float | None = None) -> "CoverageLaw":
        """Give the distribution for `n` labelled rows at this `alpha` and `delta`."""
        return cls(n, rank(n, alpha, delta))

    @property
    def mean(self) -> float:
        """The mean of the true coverage over calibration sets."""
        return self.rank / (self.n + 1)

    @property
    def sd(self) -> float:
        """The standard deviation of the true coverage over calibration sets."""
        return math.sqrt(self.mean * (1 - self.mean) / (self.n + 2))

    def cdf(self, coverage: float) -> float:
        """Give the chance that the true coverage is at most this."""
        from scipy.special import betainc

        if self.rank > self.n or not 0 < coverage < 1:
            return float(coverage >= 1)
        return float(betainc(self.rank, self.n + 1 - self.rank, coverage))

    def quantile(self, level: float) -> float:
        """Give the coverage that a share `level` of all calibrations stay below."""
        from scipy.special import betaincinv

        return 1.0 if self.rank > self.n else float(betaincinv(self.rank, self.n + 1 - self.rank, level))


@dataclass(frozen=True)
class Plan:
    """What to expect from a number of labels. `plan` returns one.

    Attributes:
        n: The number of labels that set the threshold.
        rank: The place of the threshold among their sorted scores.
        coverage: The true coverage, on average over samples of labels.
        coverage_sd: Its standard deviation over such samples.
        coverage_interval: The range that holds the true coverage with probability `confidence`.
        chance_below_target: The chance that the true coverage is below 1 - alpha.
        least_n: The fewest labels that give any threshold.
    """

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
    tolerance: float = _DEFAULT_TOLERANCE,
    confidence: float = 0.9,
) -> Plan:
    """Work out what `n` labels give or, without `n`, how many labels you need.

    Args:
        alpha: The share of errors that you accept.
        n: The number of labels that will set the threshold.
        delta: The chance that an unlucky sample of labels breaks the promise, if you will calibrate with one.
        tolerance: Without `n`, how close to 1 - alpha the true coverage should be.
        confidence: How sure that should be, and the probability of the result's `coverage_interval`.

    >>> plan(alpha=0.1, n=1000).rank
    901
    """
    confidence = check_rate("confidence", confidence)
    if n is not None and tolerance != _DEFAULT_TOLERANCE:
        raise InputError("tolerance is for working out n. Give one of them, not both.")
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


@dataclass(frozen=True)
class Coverage:
    """The measured coverage of some rows. `gap` is the coverage less its target, and `coverage_interval` is
    Wilson's."""

    label: str
    n: int
    covered: int
    coverage: float
    miss_rate: float
    gap: float
    coverage_interval: tuple[float, float]

    @classmethod
    def of(cls, label: str, covered: int, total: int, target: float, confidence: float) -> "Coverage":
        """Work out the figures from the counts."""
        interval = wilson_interval(covered, total, confidence)
        share = covered / total
        gap = share - check_rate("target", target)
        return cls(label, total, covered, share, (total - covered) / total, gap, interval)


@dataclass(frozen=True, repr=False)
class CoverageTable(Tabular):
    """A table of the measured coverage for each fold, batch or slice, and in `total`."""

    rows: Sequence[Coverage]
    total: Coverage
    target: float
    confidence: float

    @classmethod
    def of(cls, counts: Sequence[tuple[str, int, int]], target: float, confidence: float = 0.95) -> "CoverageTable":
        """Make the table from rows of (label, covered, total).

        >>> CoverageTable.of([("all", 463, 500)], target=0.9)
        target 90%  total  covered  coverage  missed     gap      95% interval
        all           500      463    92.60%   7.40%  +2.60%  89.97% to 94.58%
        """
        covered = sum(row[1] for row in counts)
        total = sum(row[2] for row in counts)
        rows = [Coverage.of(*row, target, confidence) for row in counts]
        return cls(rows, Coverage.of("total", covered, total, target, confidence), target, confidence)

    @classmethod
    def by_slice(cls, covered: Bools, slices: ArrayLike, target: float) -> "CoverageTable":
        """Make the table from whether each row was covered, and the slice that it is in."""
        names, codes = np.unique(np.asarray(slices), return_inverse=True)
        counts = (np.bincount(codes, covered).astype(int).tolist(), np.bincount(codes).tolist())
        return cls.of(list(zip(map(str, names), *counts, strict=True)), target)

    def to_dict(self) -> dict[str, object]:
        """Give the total's figures, with those of each row under `rows`, as JSON values."""
        about = {"target": self.target, "confidence": self.confidence, "rows": list(map(asdict, self.rows))}
        return {name: value for name, value in asdict(self.total).items() if name != "label"} | about

    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        """Give the header and the rows as text. A single row needs no total."""
        target = f"target {100 * self.target:g}%"
        interval = f"{100 * self.confidence:g}% interval"
        rows = [*self.rows, self.total] if len(self.rows) > 1 else self.rows
        return [target, "total", "covered", "coverage", "missed", "gap", interval], list(map(_cells, rows))


def _cells(row: Coverage) -> list[str]:
    lower, upper = row.coverage_interval
    gap = round(row.gap, 12)
    shares = [f"{row.coverage:.2%}", f"{row.miss_rate:.2%}", f"{gap:+.2%}" if gap else "+0.00%"]
    return [row.label, f"{row.n:,}", f"{row.covered:,}", *shares, f"{lower:.2%} to {upper:.2%}"]
