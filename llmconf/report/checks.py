"""Whether the measured coverage of some rows is one that a sound calibration could give."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from llmconf.core.arrays import Floats
from llmconf.core.strata import Stratum, least_share
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.escalation import CalibratedEscalation
from llmconf.tasks.evaluation import Evaluation, Outcome
from llmconf.tasks.judged_strata import JudgedStrata

ERROR = 0.05  # the share of reports on sound calibrations that flag anything, and the error of a bound on coverage
ALL_ROWS = "all rows"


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
        self._figures_of = type(evaluation.figures).of
        judged = JudgedStrata(calibrated)
        self._strata = judged.strata
        outcomes = evaluation.outcomes
        if isinstance(calibrated, CalibratedEscalation) and calibrated.bound == "final":
            # That promise is about all rows, and takes the escalated ones to be answered rightly.
            outcomes = [each._replace(covered=1.0, abstained=False) if each.abstained else each for each in outcomes]
        self._outcomes = outcomes
        positions = [judged.position_of(outcome.group, outcome.truth) for outcome in outcomes]
        hopeless = {outcome.episode for outcome in outcomes if outcome.available is False} - {None}
        self._stratum_of = {
            row: at
            for row, (outcome, at) in enumerate(zip(outcomes, positions, strict=True))
            if at is not None
            and not outcome.abstained
            and not (self._strata[at].law and (outcome.available is False or outcome.episode in hopeless))
        }
        by_slice: dict[str, list[int]] = {}
        by_stratum: dict[int, list[int]] = {}
        for row, at in self._stratum_of.items():
            by_stratum.setdefault(at, []).append(row)
            if slice_names:
                by_slice.setdefault(slice_names[row], []).append(row)
        names = {tuple(rows): self._strata[at].name for at, rows in sorted(by_stratum.items()) if judged.divided}
        names |= {tuple(rows): name for name, rows in by_slice.items()}
        parts = {rows: self._check(name, rows, ERROR / 2 / len(names)) for rows, name in names.items()}

        self.overall = self._check(ALL_ROWS, list(self._stratum_of), ERROR / 2) if self._stratum_of else None
        self.parts = list(parts.values())
        present = set(positions)
        self.strata = [
            StratumCheck(stratum, parts.get(tuple(by_stratum.get(at, ()))), at in present and at not in by_stratum)
            for at, stratum in enumerate(self._strata if judged.divided else ())
        ]

    def _check(self, name: str, rows: Sequence[int], error: float) -> Check:
        by_stratum: dict[int, list[Outcome]] = {}
        for row in rows:
            by_stratum.setdefault(self._stratum_of[row], []).append(self._outcomes[row])
        figures = self._figures_of([outcome for part in by_stratum.values() for outcome in part])
        assert figures.coverage is not None
        tests = max(round(figures.effective_n), 1)
        shares = np.ones(1)
        if len(by_stratum) > 1:
            shares = np.array([self._figures_of(part).effective_n for part in by_stratum.values()])
        counts = np.diff((tests * shares.cumsum() / shares.sum()).round().astype(int), prepend=0).tolist()

        strata = [self._strata[at] for at in by_stratum]
        if self._delta is None and not all(stratum.law for stratum in strata):
            error /= 2  # the other half bounds the luck of a calibration that has no law
        below = self._chances(strata, counts, error).cumsum()
        low, high = np.minimum(np.searchsorted(below, [error, 1 - error]) / tests, 1).tolist()
        hits = min(figures.coverage * tests, tests)
        band = Band(low, high, float(below[math.ceil(hits - 1e-9)]))
        return Check(
            name=name,
            n=len(rows),
            missed=sum(self._outcomes[row].covered < 1 for row in rows),
            coverage=figures.coverage,
            band=band,
            too_low=band.p_value < error and figures.coverage < 1 - self._alpha,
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
            chances = np.convolve(chances, np.exp(log_orders + log_each))
        return chances
