"""The parts of the traffic that each have a threshold, and so a guarantee, of their own."""

from collections.abc import Callable
from typing import NamedTuple

from llmconf.core.coverage import CoverageLaw


class MissBound(NamedTuple):
    """A bound on the true miss rate: it is at most `rate`, except in a share `error` of all calibrations."""

    rate: float
    error: float


class Stratum(NamedTuple):
    """One part of the traffic. A calibration that is not divided has one, whose `name` is empty.

    group       the value of the column that the calibration is grouped by, if it is
    truth       the position of the right option, if each class or position has a threshold
    size        the calibration rows that its guarantee rests on
    law         that of its true coverage, among rows whose truth is available, if its threshold is one of their scores
    miss_bound  gives a bound on the misses among *all* its rows for an error that is asked for. A rule that was
                certified by a test has only one bound, whose error is its delta.
    """

    name: str
    group: str | None
    truth: int | None
    size: int
    law: CoverageLaw | None
    miss_bound: Callable[[float], MissBound]


def stratum_name(group: str | None, label: str | None = None) -> str:
    """Name a stratum in a message.

    >>> stratum_name("legal", "refund"), stratum_name(None)
    ("group 'legal' class 'refund'", '')
    """
    return " ".join(f"{kind} {name!r}" for kind, name in (("group", group), ("class", label)) if name is not None)


def certified_stratum(group: str | None, size: int, alpha: float, delta: float) -> Stratum:
    """Make the stratum of a rule that a test has certified at `alpha` and `delta`."""
    return Stratum(stratum_name(group), group, None, size, None, lambda error: MissBound(alpha, delta))


def least_share(hits: int, total: int, error: float) -> float:
    """Give Clopper-Pearson's lower bound: the true share is below it with probability at most `error`.

    >>> round(least_share(45, 50, 0.05), 3)
    0.801
    """
    from scipy.special import betaincinv

    return float(betaincinv(hits, total - hits + 1, error)) if hits else 0.0
