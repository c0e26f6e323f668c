"""What `monitor` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from llmconf.terminal import abridged, text_table

Status = Literal["ok", "alarm", "inconclusive"]


@dataclass(frozen=True)
class StratumMonitoring:
    """The test of one group or class against its own bound.

    Attributes:
        name: Which group or class it is.
        calibration_rows: The number of labelled rows that its guarantee rests on.
        n: The number of its rows that were judged against a truth.
        coverage: The share of those on which the promise was kept.
        tolerated_miss_rate: The miss rate that the alarm tests against.
        false_alarm: The chance that it ever raises a false alarm, which includes that of an unlucky calibration.
        evidence: How close its alarm is. It is raised where this reaches 1.
        alarm_at: Where the truth that raised its alarm stands, or None.
    """

    name: str
    calibration_rows: int
    n: int
    coverage: float | None
    tolerated_miss_rate: float
    false_alarm: float
    evidence: float
    alarm_at: str | None


@dataclass(frozen=True)
class Period:
    """A stretch of a router's log from `start`, in UTC, with the shares of its `rows` that were `automated` and
    `timed_out`.

    `judged` counts its own rows that have been judged. `error` is the miss rate of all those up to its end, and `lower`
    and `upper` are that rate's 95% interval. They are None before the first.
    """

    start: str
    rows: int
    automated: float
    timed_out: float
    judged: int
    error: float | None
    lower: float | None
    upper: float | None


@dataclass(frozen=True, repr=False)
class Monitoring:
    """How a calibration in use is doing. `monitor` and `Monitor.status` return one.

    Attributes:
        status: "ok", "alarm", or "inconclusive" if the rows cannot show anything.
        reason: Why the status is not "ok".
        alarm: Whether more rows have missed than chance allows.
        alarm_at: Where the truth that raised the alarm stands, such as its file and line.
        evidence: How close the alarm is. It is raised where this reaches 1.
        false_alarm: The chance of ever raising it while nothing changes, with the calibration's delta.
        logged: The number of predictions in the log.
        n: The number of rows, units or episodes that were judged against a truth.
        coverage: The share of those on which the promise was kept, and `coverage_interval` its 95% interval.
        rolling_coverage: The same share over the last `window` of them.
        target: The coverage that was promised.
        tolerated_miss_rate: The miss rate that the alarm tests against. With several `strata`, it is their mean over
            the judged rows.
        strata: The test of each group or class, as a `StratumMonitoring`.
        unmatched: The number of truths whose id is not in the log.
        without_threshold: The number of rows left out because their group is new, or had too few labels.
        without_stratum: The number of rows held to the loosest bound, because their group or class is not given.
        drift: A warning that the traffic has changed, which needs no truths, or else None.
        decisions: The number of logged predictions, and of rows that were escalated without one. A retry counts once.
        automated: The share of the decisions that were answered automatically.
        timed_out: The share of the decisions that passed the deadline.
        reasons: How many were escalated for each reason.
        torn_lines: The number of lines that a router could not finish, as on a full disk. They are left out.
        timeline: The figures over time, as a list of at most 60 of `Period`.
    """

    status: Status
    reason: str | None
    logged: int
    n: int
    unmatched: int
    without_threshold: int
    without_stratum: int
    coverage: float | None
    coverage_interval: tuple[float, float] | None
    window: int
    rolling_coverage: float | None
    target: float
    tolerated_miss_rate: float
    false_alarm: float
    evidence: float
    alarm: bool
    alarm_at: str | None
    strata: Sequence[StratumMonitoring]
    drift: str | None
    calibration_id: str
    decisions: int
    automated: float | None
    timed_out: float | None
    reasons: Mapping[str, int]
    torn_lines: int
    timeline: Sequence[Period]

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as `llmconf monitor --json` prints them."""
        return asdict(self)

    def __repr__(self) -> str:
        headlines = {
            "ok": f"No alarm. The evidence of too many errors stands at {self.evidence:.0%}, and 100% would raise one.",
            "alarm": f"ALARM since {self.alarm_at}: {self.reason}",
            "inconclusive": f"INCONCLUSIVE: {self.reason}",
        }
        lines = [
            headlines[self.status],
            f"{self.n:,} of {self.logged:,} logged predictions can be checked against a true answer.",
        ]
        counts = (
            (self.unmatched, "true answers match no id in the log."),
            (self.without_threshold, "more are left out, since their group or class is new or had too few labels."),
            (self.without_stratum, "do not give their group or class, and are held to the most lenient limit."),
            (self.torn_lines, "line(s) of the log were cut off while they were written, and are left out."),
        )
        lines += [f"{count:,} {remark}" for count, remark in counts if count]
        if self.coverage_interval:
            low, high = self.coverage_interval
            lines.append(
                f"{self.coverage:.1%} were right (95% interval {low:.1%} to {high:.1%}), and "
                f"{self.rolling_coverage:.1%} of the last {min(self.window, self.n):,}. The target is "
                f"{self.target:.1%}."
            )
            lines.append(
                f"The alarm is raised once the rate is clearly below {1 - self.tolerated_miss_rate:.1%}. The chance "
                f"of a false alarm, ever, is at most {self.false_alarm:.1%}, counting that of an unlucky calibration."
            )
        if self.timed_out:
            lines.append(
                f"{self.reasons['timeout']:,} of {self.decisions:,} rows ({self.timed_out:.1%}) timed out, and were "
                "escalated. The guarantee assumes that this is unrelated to being right; the alarm does not."
            )
        if any(stratum.name for stratum in self.strata):
            header = ("", "labels", "checked", "right", "alarm below", "false alarm", "evidence")
            ranks = [(-stratum.evidence, -stratum.n) for stratum in self.strata]
            lines.append(text_table(header, abridged(list(map(_cells, self.strata)), ranks, "worst")))
        if self.drift:
            lines.append(f"Warning: {self.drift}")
        return "\n".join(lines)


def _cells(stratum: StratumMonitoring) -> list[str]:
    return [
        stratum.name,
        f"{stratum.calibration_rows:,}",
        f"{stratum.n:,}",
        "-" if stratum.coverage is None else f"{stratum.coverage:.1%}",
        f"{1 - stratum.tolerated_miss_rate:.1%}",
        f"{stratum.false_alarm:.2%}",
        "ALARM" if stratum.alarm_at else f"{stratum.evidence:.0%}",
    ]
