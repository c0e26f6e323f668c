"""What `/metrics` reports to Prometheus."""

import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

if TYPE_CHECKING:
    from llmconf.server.overview import Overviews

_SECONDS = (0.002, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_ROWS = (1, 2, 4, 8, 16, 32, 64)


class ServerMetrics:
    """The counters of one server, from its start."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="llmconf", registry=self.registry)
        histogram = partial(Histogram, namespace="llmconf", registry=self.registry)
        self.requests = histogram("request_seconds", "Requests, and their time.", ["path", "status"], buckets=_SECONDS)
        self.decisions = counter("decisions", "Decisions: automatic, or the reason for escalating.", ["outcome"])
        self.retries = counter("retries", "Requests that got the earlier decision for their id.")
        self.batch_rows = histogram("batch_rows", "Rows that were decided together.", buckets=_ROWS)
        self.reloads = counter("reloads", "New calibration files: taken or refused.", ["result"])

    def decisions_by_outcome(self) -> dict[str, int]:
        totals = (
            each for family in self.decisions.collect() for each in family.samples if each.name.endswith("_total")
        )
        return {each.labels["outcome"]: int(each.value) for each in totals}


class RequestTiming:
    """Middleware that counts and times requests by their route, so that clients cannot make up new series."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app = app
        self._requests = metrics.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        status = 500

        async def noting_the_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting_the_status)
        finally:
            path = getattr(scope.get("route"), "path", "other")
            self._requests.labels(path, status).observe(time.perf_counter() - started)


class OverviewGauges(Collector):
    """The figures of the front page, as they are when Prometheus asks."""

    def __init__(self, overviews: "Overviews") -> None:
        self._overviews = overviews

    def collect(self) -> Iterator[Metric]:
        now = self._overviews.current()
        yield InfoMetricFamily("llmconf_calibration", "The one in use.", {"id": now.calibration_id, "task": now.task})
        gauges: dict[str, tuple[str, float | None]] = {
            "calibration_file_refused": ("1 while the file on disk cannot be used.", now.refused_file is not None),
            "monitor_alarm": ("1 if more rows miss than the guarantee allows.", now.monitor.status == "alarm"),
            "monitor_drift": ("1 if the traffic or the model has shifted.", now.monitor.drift is not None),
            "checked_rows": ("Rows whose truth the monitor has judged.", now.error.checked if now.error else 0),
            "checked_error": ("The share of those that miss.", now.error.share if now.error else None),
        }
        if now.backlog:
            gauges["open_escalations"] = ("Escalations that wait for review.", now.backlog.escalations)
            gauges["open_audits"] = ("Audits that wait for review.", now.backlog.audits)
            gauges["oldest_open_seconds"] = ("How long the oldest open item has waited.", now.backlog.oldest_seconds)
        for name, (description, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"llmconf_{name}", description, value)
