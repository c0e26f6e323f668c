"""The figures of the front page."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Literal

from llmconf.backends.threads import started
from llmconf.errors import LlmconfError
from llmconf.monitoring import Monitor, Monitoring
from llmconf.routing import ReviewQueue
from llmconf.server.service import Service

_LONGEST_WAIT_SECONDS = 0.2
_SHARE_OF_TIME = 0.2  # that the monitor may take from serving, however many pages are open
_LONGEST_PAUSE_SECONDS = 10
_TIMES_THE_LIMIT = 2  # that the error may be, by its interval, on a page that is green


@dataclass(frozen=True)
class Backlog:
    escalations: int
    audits: int
    oldest_seconds: float


@dataclass(frozen=True)
class CheckedError:
    """The share of the `checked` rows that miss, with its 95% interval."""

    share: float
    lower: float
    upper: float
    checked: int


@dataclass(frozen=True)
class MonitorSummary:
    """The monitor's status in words. It is `uncertain` where there is no alarm, and the error may still be high."""

    status: Literal["ok", "uncertain", "alarm", "inconclusive", "reading", "off"]
    explanation: str
    drift: str | None = None


_READING = MonitorSummary("reading", "The figures appear in a moment.")


@dataclass(frozen=True)
class TimelinePoint:
    """The share `automated` in one period, and the error with its band over all checks until that period's end."""

    time: float
    automated: float | None
    error: float | None
    lower: float | None
    upper: float | None


@dataclass(frozen=True)
class Overview:
    """How a calibration is doing. `error_limit` is the miss rate that the guarantee bounds."""

    task: str
    calibration_id: str
    guarantee: str
    method: str
    n: int
    deadline: float | None
    has_log: bool
    refused_file: str | None
    backlog: Backlog | None
    monitor: MonitorSummary
    decisions: int = 0
    automated: float | None = None
    timed_out: float | None = None
    error: CheckedError | None = None
    error_limit: float | None = None
    timeline: Sequence[TimelinePoint] = ()


class Overviews:
    """Makes the overview of a service. The monitor reads in the background, so a long log never holds up a page."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._reading: Future[None] | None = None
        self._next_reading = 0.0
        self._found: tuple[Monitor | None, Monitoring | MonitorSummary] = None, _READING

    def current(self) -> Overview:
        router = self._service.router
        calibrated = router.calibrated
        found = self._monitoring()
        overview = Overview(
            calibrated.task,
            calibrated.calibration_id,
            router.guarantee,
            calibrated.method,
            calibrated.n,
            router.deadline,
            router.log is not None,
            self._service.refused_file,
            _backlog(router.queue) if router.queue else None,
            found if isinstance(found, MonitorSummary) else _summary(found),
        )
        if isinstance(found, Monitoring):
            overview = _with_figures(overview, found)
        return overview if router.log else _since_the_start(overview, self._service.metrics.decisions_by_outcome())

    def _monitoring(self) -> Monitoring | MonitorSummary:
        if (monitor := self._service.monitor) is None:
            return MonitorSummary("off", "Start the server with --queue or --log, so that its decisions are kept.")
        with self._lock:
            is_due = time.monotonic() >= self._next_reading or self._found[0] is not monitor
            if self._reading is None or (self._reading.done() and is_due):
                self._reading = started(partial(self._read, monitor))
            reading = self._reading
        with suppress(TimeoutError):
            reading.result(_LONGEST_WAIT_SECONDS)
        found_by, found = self._found
        return found if found_by is monitor else _READING

    def _read(self, monitor: Monitor) -> None:
        began = time.monotonic()
        without_folders = self._service.without_folders
        try:
            found = monitor.status()
            self._found = monitor, replace(found, drift=found.drift and without_folders(found.drift))
        except (LlmconfError, OSError) as error:
            self._found = monitor, MonitorSummary("off", without_folders(str(error)))
        self._next_reading = began + min((time.monotonic() - began) / _SHARE_OF_TIME, _LONGEST_PAUSE_SECONDS)


def _backlog(queue: ReviewQueue) -> Backlog:
    counts = queue.counts()
    waits = [time.time() - item.added for item in queue.open_items(limit=1)]
    return Backlog(counts["open_escalations"], counts["open_audits"], max(waits, default=0.0))


def _summary(found: Monitoring) -> MonitorSummary:
    if found.reason is not None:
        return MonitorSummary(found.status, found.reason, found.drift)
    lowest_hit_rate, _ = found.coverage_interval or (0.0, 1.0)
    if 1 - lowest_hit_rate > _TIMES_THE_LIMIT * (1 - found.target):
        explanation = f"The error rate could still be up to {1 - lowest_hit_rate:.0%}. More checks will narrow that."
        return MonitorSummary("uncertain", explanation, found.drift)
    return MonitorSummary("ok", "The checks do not show more errors than the guarantee allows.", found.drift)


def _since_the_start(overview: Overview, outcomes: Mapping[str, int]) -> Overview:
    """Without a log, only the server's own counters know of every decision."""
    if not (total := sum(outcomes.values())):
        return replace(overview, decisions=0, automated=None, timed_out=None)
    automated, timed_out = outcomes.get("automatic", 0) / total, outcomes.get("timeout", 0) / total
    return replace(overview, decisions=total, automated=automated, timed_out=timed_out)


def _with_figures(overview: Overview, found: Monitoring) -> Overview:
    error = None
    if found.coverage is not None and found.coverage_interval is not None:
        lowest, highest = found.coverage_interval
        error = CheckedError(1 - found.coverage, 1 - highest, 1 - lowest, found.n)
    timeline = [
        TimelinePoint(
            datetime.fromisoformat(each.start).timestamp(), each.automated, each.error, each.lower, each.upper
        )
        for each in found.timeline
    ]
    return replace(
        overview,
        decisions=found.decisions,
        automated=found.automated,
        timed_out=found.timed_out,
        error=error,
        error_limit=1 - found.target,
        timeline=timeline,
    )
