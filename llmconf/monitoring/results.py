"""What `monitor` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from llmconf.terminal import text_table

Status = Literal["ok", "alarm", "inconclusive"]


@dataclass(frozen=True)
class StratumMonitoring:
    """The test of one stratum, such as a group or a class, against its own `tolerated_miss_rate`.

    `false_alarm` is the chance that it ever raises one falsely, which includes that of an unlucky calibration.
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
    """The state of a calibration in use. `status` is ok, alarm or inconclusive, and `reason` explains the last two.

    n                    the rows, units or episodes that were judged, of the predictions that are `logged`
    unmatched            truths whose id is not in the log
    without_threshold    those left out since their stratum has a trivial rule, or their group is unseen
    without_stratum      those held to the loosest bound, since their group or class is not given
    tolerated_miss_rate  what the alarm is against; with several `strata`, the mean over the judged rows
    false_alarm          the chance of ever raising one falsely, with every stratum and the calibration's delta
    evidence             the alarm is raised where it reaches 1
    drift                a warning that needs no truths
    decisions            the logged predictions, and the rows that were escalated without one; a retry counts once
    automated            the share of those that were answered, and `timed_out` the share that passed the deadline
    reasons              how many were escalated for each reason
    torn_lines           lines that a router could not finish, as on a full disk, and that are left out
    timeline             the same over time, in at most 60 periods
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
        return asdict(self)

    def __repr__(self) -> str:
        headlines = {
            "ok": f"No alarm: the evidence is at most {self.evidence:.0%} of what would raise one.",
            "alarm": f"ALARM since {self.alarm_at}: {self.reason}",
            "inconclusive": f"INCONCLUSIVE: {self.reason}",
        }
        lines = [headlines[self.status], f"{self.n:,} of {self.logged:,} logged predictions can be judged."]
        counts = (
            (self.unmatched, "truths match no id in the log."),
            (self.without_threshold, "more have a truth, but no threshold to judge: too few labels, or a new group."),
            (self.without_stratum, "do not give their group or class, and are held to the loosest bound."),
            (self.torn_lines, "line(s) of the log were cut off while they were written, and are left out."),
        )
        lines += [f"{count:,} {remark}" for count, remark in counts if count]
        if self.coverage_interval:
            low, high = self.coverage_interval
            lines.append(
                f"Hit rate: {self.coverage:.1%} ({low:.1%} to {high:.1%}), and {self.rolling_coverage:.1%} in the last "
                f"{min(self.window, self.n):,}. The target is {self.target:.1%}."
            )
            lines.append(
                f"The alarm is against a hit rate of {1 - self.tolerated_miss_rate:.1%}. The chance of a false one "
                f"is at most {self.false_alarm:.1%}, which includes that of an unlucky calibration."
            )
        if self.timed_out:
            lines.append(
                f"{self.reasons['timeout']:,} of {self.decisions:,} rows ({self.timed_out:.1%}) timed out, and were "
                "escalated. The guarantee assumes that this is unrelated to being right; the alarm does not."
            )
        if any(stratum.name for stratum in self.strata):
            header = ("stratum", "labels", "judged", "hit rate", "held to", "false alarm", "evidence")
            lines.append(text_table(header, list(map(_cells, self.strata))))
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
