"""The alarm's tests and the figures, from one pass over the judged rows."""

from collections import deque
from datetime import UTC, datetime

import numpy as np

from llmconf.core import wilson_interval
from llmconf.core.arrays import Floats
from llmconf.core.online.alarms import MissWatch
from llmconf.monitoring.bounds import Bounds
from llmconf.monitoring.judging import NO_THRESHOLD
from llmconf.monitoring.results import Period
from llmconf.monitoring.state import MonitorState

_TOO_LOOSE = 1.5  # times the bound that a row might have had, if its stratum were known
_ROWS_AT_A_TIME = 32_768
_MOST_PERIODS = 60
_PERIOD_MINUTES = (1, 5, 15, 60, 180, 360, 1440, 7 * 1440, 30 * 1440)
# The columns of `Trials.query`.
_LOSS, _STRATUM, _TIGHTEST, _LOOSEST, _MINUTE, _POSITION = range(6)


class RunningTest:
    """One test of the alarm, with its count of rows and misses, and the position of the row that raised it."""

    def __init__(self, budget: float) -> None:
        self._watch = MissWatch(budget)
        self.n = 0
        self.missed = 0.0
        self.raised_by: int | None = None

    def add(self, trials: Floats) -> None:
        self._watch.add(trials[:, _LOSS], trials[:, _LOOSEST])
        if self.raised_by is None and (step := self._watch.alarm.step):
            self.raised_by = int(trials[step - 1 - self.n, _POSITION])
        self.n += len(trials)
        self.missed += float(trials[:, _LOSS].sum())

    @property
    def evidence(self) -> float:
        return self._watch.alarm.evidence

    @property
    def hit_rate(self) -> float | None:
        return 1 - self.missed / self.n if self.n else None


class TrialTally:
    """What the judged rows add up to. `trials` counts them together with those that have no threshold."""

    def __init__(self, state: MonitorState, query: str, bounds: Bounds, window: int) -> None:
        self.strata = [RunningTest(bounds.stratum_budget) for _ in bounds.limits]
        self.joint = RunningTest(bounds.joint_budget) if bounds.joint_budget else None
        self.trials = 0
        self.n = 0
        self.missed = 0.0
        self.loosely_held = 0
        self.recent: deque[float] = deque(maxlen=window)
        self._rates: dict[float, int] = {}
        self._state = state
        first, last = state.database.execute("SELECT min(minute), max(minute) FROM traffic").fetchone()
        self._period = _period_minutes(0 if first is None else last - first)
        self._by_period: dict[int, tuple[int, float]] = {}
        cursor = state.database.execute(query)
        while rows := cursor.fetchmany(_ROWS_AT_A_TIME):
            self._add(np.array(rows, dtype=np.float64))

    @property
    def tests(self) -> list[RunningTest]:
        return [*self.strata, self.joint] if self.joint else self.strata

    @property
    def tolerated_rate(self) -> float | None:
        """The mean of the miss rates that the rows are held to."""
        if len(self._rates) < 2:
            return next(iter(self._rates), None)
        return sum(rate * count for rate, count in self._rates.items()) / self.n

    def timeline(self) -> list[Period]:
        query = "SELECT minute / ?1, sum(rows), sum(automatic), sum(timed_out) FROM traffic GROUP BY 1 ORDER BY 1"
        periods = []
        so_far = 0
        missed = 0.0
        for period, rows, automatic, timed_out in self._state.database.execute(query, (self._period,)):
            judged, losses = self._by_period.get(period, (0, 0.0))
            so_far += judged
            missed += losses
            start = datetime.fromtimestamp(period * self._period * 60, UTC).isoformat()
            error = (missed / so_far, *wilson_interval(missed, so_far)) if so_far else (None, None, None)
            periods.append(Period(start, rows, automatic / rows, timed_out / rows, judged, *error))
        return periods

    def _add(self, trials: Floats) -> None:
        self.trials += len(trials)
        judged = trials[trials[:, _STRATUM] != NO_THRESHOLD]
        self.n += len(judged)
        self.missed += float(judged[:, _LOSS].sum())
        self.loosely_held += int((judged[:, _LOOSEST] > _TOO_LOOSE * judged[:, _TIGHTEST]).sum())
        self.recent.extend(judged[:, _LOSS].tolist())
        for stratum in np.unique(judged[:, _STRATUM]).astype(int).tolist():
            if stratum >= 0:
                self.strata[stratum].add(judged[judged[:, _STRATUM] == stratum])
        if self.joint:
            self.joint.add(judged)
        rates, counts = np.unique(judged[:, _LOOSEST], return_counts=True)
        for rate, count in zip(rates.tolist(), counts.tolist(), strict=True):
            self._rates[rate] = self._rates.get(rate, 0) + count
        periods = judged[:, _MINUTE] // self._period
        for period in np.unique(periods).astype(int).tolist():
            losses = judged[periods == period, _LOSS]
            count, missed = self._by_period.get(period, (0, 0.0))
            self._by_period[period] = count + len(losses), missed + float(losses.sum())


def _period_minutes(span: int) -> int:
    """Return the shortest round length that divides a span of minutes into few enough periods."""
    least = span // (_MOST_PERIODS - 1) + 1
    return next((minutes for minutes in _PERIOD_MINUTES if minutes >= least), least)
