"""Whether the measured coverage of some rows is one that a sound calibration could give."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.strata import Stratum, least_share
from llmconf.data.columns import (
    Array,
    Same,
    column_of,
    floats_of,
    take,
    truthy,
    where,
    with_fields,
)
from llmconf.data.distinct import distinct_rows, rows_by_name
from llmconf.report.kinds import is_gate
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.evaluation import Evaluation, Outcome
from llmconf.tasks.evaluation.means import coverage_of, effective_n, flags_of, promised
from llmconf.tasks.judged_strata import JudgedStrata

ERROR = 0.05  # the share of reports on sound calibrations that flag anything, and the error of a bound on coverage
ALL_ROWS = "all rows"
_MOST_PRODUCTS = 10**7


class Band(NamedTuple):
    """The measured coverages that chance allows a sound calibration, and the chance of one this low."""

    low: float
    high: float
    p_value: float


class Check(NamedTuple):
    """The test of `n` rows, of which `missed` had a miss.

    Their true coverage is at `least` and at `most` this, each with 95% confidence.
    """

    name: str
    n: int
    missed: int
    coverage: float
    band: Band
    too_low: bool
    least: float
    most: float


class StratumCheck(NamedTuple):
    """A stratum with its `check`, which is None if it has no row to judge. It is `unused` if all its rows abstain."""

    stratum: Stratum
    check: Check | None
    unused: bool


class Checks:
    """All the tests of a report. Half of the error goes to all rows, and the slices and strata share the rest.

    They leave out rows that the guarantee is not about, or cannot fail on: those that abstain, whose truth is not
    available, or whose rule is trivial. A stratum that has the rows of a slice shares its test.
    """

    def __init__(self, calibrated: AnyCalibrated, evaluation: Evaluation, slice_names: Sequence[str]) -> None:
        self._alpha = calibrated.alpha
        self._delta = calibrated.delta
        judged = JudgedStrata(calibrated)
        self._strata = judged.strata
        outcomes = evaluation.outcomes
        if is_gate(calibrated) and calibrated.bound == "final":
            # That promise is about all rows, and takes the escalated ones to be answered rightly.
            covered = np.where(flags_of(outcomes, "abstained"), 1.0, floats_of(outcomes, "covered"))
            outcomes = with_fields(Outcome, outcomes, covered=Array(covered), abstained=Same(False, len(outcomes)))
        self._outcomes = outcomes
        self._stratum_of = _positions(judged, outcomes)
        has_a_law = np.array([*(stratum.law is not None for stratum in self._strata), False])
        left_out = flags_of(outcomes, "abstained") | (has_a_law[self._stratum_of] & _hopeless(outcomes))
        rows = np.flatnonzero((self._stratum_of >= 0) & ~left_out)
        by_stratum = self._by_stratum(rows)
        by_slice = rows_by_name(take(slice_names, rows)) if slice_names else {}
        named = [(self._strata[at].name, own) for at, own in sorted(by_stratum.items()) if judged.divided]
        named += [(name, rows[among]) for name, among in by_slice.items()]
        distinct = {own.tobytes(): (name, own) for name, own in named}
        parts = {key: self._check(name, own, ERROR / 2 / len(distinct)) for key, (name, own) in distinct.items()}

        self.overall = self._check(ALL_ROWS, rows, ERROR / 2) if len(rows) else None
        self.parts = list(parts.values())
        present = set(np.unique(self._stratum_of).tolist())
        checks = {at: parts.get(own.tobytes()) for at, own in by_stratum.items()}
        self.strata = [
            StratumCheck(stratum, checks.get(at), at in present and at not in checks)
            for at, stratum in enumerate(self._strata if judged.divided else ())
        ]

    def _by_stratum(self, rows: Ints) -> dict[int, Ints]:
        """These rows by the position of their stratum, in the order in which the strata first appear."""
        return {at: rows[among] for at, among in rows_by_name(self._stratum_of[rows].tolist()).items()}

    def _check(self, name: str, rows: Ints, error: float) -> Check:
        by_stratum = self._by_stratum(rows)
        outcomes = take(self._outcomes, np.concatenate(list(by_stratum.values())))
        promises = promised(outcomes)
        coverage = coverage_of(promises)
        assert coverage is not None
        tests = max(round(effective_n(promises)), 1)
        shares = np.ones(1)
        if len(by_stratum) > 1:
            shares = np.array([effective_n(promised(take(self._outcomes, own))) for own in by_stratum.values()])
        counts = np.diff((tests * shares.cumsum() / shares.sum()).round().astype(int), prepend=0).tolist()

        strata = [self._strata[at] for at in by_stratum]
        if self._delta is None and not all(stratum.law for stratum in strata):
            error /= 2  # the other half bounds the luck of a calibration that has no law
        below = self._chances(strata, counts, error).cumsum()
        low, high = np.minimum(np.searchsorted(below, [error, 1 - error]) / tests, 1).tolist()
        hits = min(coverage * tests, tests)
        band = Band(low, high, float(below[math.ceil(hits - 1e-9)]))
        return Check(
            name=name,
            n=len(rows),
            missed=int((floats_of(outcomes, "covered") < 1).sum()),
            coverage=coverage,
            band=band,
            too_low=band.p_value < error and coverage < 1 - self._alpha,
            least=least_share(math.floor(hits + 1e-9), tests, ERROR),
            most=1 - least_share(math.floor(tests - hits + 1e-9), tests, ERROR),
        )

    def _chances(self, strata: Sequence[Stratum], counts: Sequence[int], error: float) -> Floats:
        """The chance of each number of hits, where each stratum has its count of rows and a luck of its own."""
        chances = np.ones(1)
        for stratum, count in zip(strata, counts, strict=True):
            hits = np.arange(count + 1)
            misses = count - hits
            # Written out, since importing scipy.stats would double the time of a small evaluation.
            log_orders = -math.log(count + 1) - betaln(hits + 1, misses + 1)
            if law := stratum.law:  # beta-binomial
                above = law.n + 1 - law.rank
                log_each = betaln(hits + law.rank, misses + above) - betaln(law.rank, above)
            else:  # binomial
                rate = stratum.miss_bound(self._delta or error / len(strata)).rate
                log_each = xlogy(misses, rate) + xlog1py(hits, -rate)
            chances = _of_the_sum(chances, np.exp(log_orders + log_each))
        return chances


def _of_the_sum(first: Floats, second: Floats) -> Floats:
    """The chances of the sum of two independent counts. For many rows, those below about 1e-15 are only noise."""
    if len(first) * len(second) <= _MOST_PRODUCTS:
        return np.convolve(first, second)
    size = len(first) + len(second) - 1
    padded = 1 << size.bit_length()
    return np.maximum(np.fft.irfft(np.fft.rfft(first, padded) * np.fft.rfft(second, padded))[:size], 0)


def _positions(judged: JudgedStrata, outcomes: Sequence[Outcome]) -> Ints:
    """The position of each row's stratum, or -1 if it has none that can be judged."""
    groups, truths = column_of(outcomes, "group"), column_of(outcomes, "truth")
    firsts, codes = distinct_rows(groups, truths if judged.by_truth else Same(None, len(outcomes)))
    found = map(judged.position_of, take(groups, firsts), take(truths, firsts))
    return np.array([-1 if at is None else at for at in found], dtype=np.int64)[codes]


def _hopeless(outcomes: Sequence[Outcome]) -> Bools:
    """Tell for which rows no set could hold the truth, there or at another step of their episode."""
    unavailable: Bools = floats_of(outcomes, "available") == 0
    episodes = column_of(outcomes, "episode")
    lost = set(where(episodes, unavailable)) - {None}
    return unavailable | truthy([episode in lost for episode in episodes]) if lost else unavailable
