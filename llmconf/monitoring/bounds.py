"""The miss rate that each stratum is held to, and how the chance of a false alarm is shared among them."""

from functools import cache
from typing import NamedTuple

from llmconf.core.arrays import check_rate
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.judged_strata import JudgedStrata

CALIBRATION_SHARE = 0.4  # of the false-alarm budget, for a calibration that misses more than alpha by bad luck


class Placement(NamedTuple):
    """A row's stratum, and the least and the most that it may miss. These differ only if the stratum is unknown."""

    stratum: int | None
    tightest: float
    loosest: float


class Bounds:
    """Each stratum's bound, and the false-alarm budgets of the tests. They depend on the calibration alone.

    Several strata get a test each, and one of all rows together, which sees a small loss in many strata sooner.
    """

    def __init__(self, calibrated: AnyCalibrated, false_alarm: float) -> None:
        self.judged = JudgedStrata(calibrated)
        self.place = cache(self._place)
        self._grouped = calibrated.provenance.group_by is not None
        count = max(len(self.judged.strata), 1)
        for_tests = check_rate("false_alarm", false_alarm)
        for_luck = calibrated.delta
        if for_luck is None:
            for_luck = CALIBRATION_SHARE * false_alarm
            for_tests -= for_luck
        self.limits = [stratum.miss_bound(for_luck / count) for stratum in self.judged.strata]
        self.joint_budget = for_tests / 2 if count > 1 else 0.0
        self.stratum_budget = (for_tests - self.joint_budget) / count
        self.false_alarm = min(round(for_tests + (sum(limit.error for limit in self.limits) or for_luck), 12), 1.0)

    def _place(self, group: str | None, truth: int | None) -> Placement | None:
        """None stands for a group or a truth that is not known, and in the result for a row with nothing to judge."""
        group_known = group is not None or not self._grouped
        truth_known = truth is not None or not self.judged.by_truth
        if group_known and truth_known:
            at = self.judged.position_of(group, truth)
            return None if at is None else Placement(at, self.limits[at].rate, self.limits[at].rate)
        rates = [
            limit.rate
            for stratum, limit in zip(self.judged.strata, self.limits, strict=True)
            if (not group_known or stratum.group == group) and (not truth_known or stratum.truth in (None, truth))
        ]
        if not rates:
            return None
        only_stratum = 0 if len(self.limits) == 1 else None
        return Placement(only_stratum, min(rates), max(rates))
