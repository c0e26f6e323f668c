"""`monitor`: whether logged predictions still keep their promise."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Unpack

import numpy as np

from llmconf.core import wilson_interval
from llmconf.core.alarms import miss_alarm, shift_alarm
from llmconf.core.arrays import check_rate
from llmconf.data.cells import category
from llmconf.errors import InputError, warn
from llmconf.monitoring import judging, logs
from llmconf.monitoring.logs import Entry
from llmconf.tasks.calibrated import CalibratedTask
from llmconf.tasks.reading import Reading, table_of

CALIBRATION_SHARE = 0.4  # of the false-alarm budget, for a calibration that misses more than alpha by bad luck


@dataclass(frozen=True, repr=False)
class Monitoring:
    """`n` counts the predictions with a truth, of all that are `logged`. The alarm is against a miss rate of
    `tolerated_miss_rate`, and is raised where `evidence` reaches 1. `drift` needs no truths, and is only a warning."""

    logged: int
    n: int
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
    drift: str | None
    calibration_id: str

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        verdict = f"No alarm: the evidence is at most {self.evidence:.0%} of what would raise one."
        if self.alarm:
            verdict = f"ALARM since {self.alarm_at}: more than {self.tolerated_miss_rate:.1%} miss. Calibrate again."
        lines = [verdict, f"{self.n:,} of {self.logged:,} logged predictions can be judged."]
        if self.coverage_interval:
            low, high = self.coverage_interval
            lines.append(
                f"Hit rate: {self.coverage:.1%} ({low:.1%} to {high:.1%}), and {self.rolling_coverage:.1%} in the last "
                f"{min(self.window, self.n):,}. The target is {self.target:.1%}."
            )
        return "\n".join(lines + [f"Warning: {self.drift}"] * bool(self.drift))


def monitor(
    calibrated: CalibratedTask[Any, Any],
    log: Any,
    truths: Any = None,
    *,
    window: int = 200,
    false_alarm: float = 0.1,
    **reading: Unpack[Reading],
) -> Monitoring:
    """Judge logged predictions against their truths, which are in the log or in `truths`, joined by id.

    While nothing changes, the chance of ever raising the alarm is at most `false_alarm`, however often this runs,
    provided that truths are only ever appended and that having one says nothing about being right.
    """
    if not isinstance(calibrated, CalibratedTask):
        raise InputError("monitor needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
    if type(window) is not int or window < 1:
        raise InputError(f"window must be a whole number, 1 or more; got {window!r}.")
    entries = logs.read_log(table_of(log, logs.FIELDS, reading if truths is None else {}), calibrated)
    known = [entry for entry in entries if logs.has_truth(entry.row, calibrated)]
    if truths is not None:
        known = logs.joined(entries, table_of(truths, logs.FIELDS, reading), calibrated)
    known = [entry for entry in known if judging.is_promised(entry, calibrated.task)]
    if calibrated.task == "escalation":
        known = _audited(known, sum(judging.is_promised(entry, calibrated.task) for entry in entries))
    known, losses = _by_unit(known, judging.losses(known, calibrated, reading.get("answer_format")), calibrated)

    spent = 0 if calibrated.delta is not None else CALIBRATION_SHARE * check_rate("false_alarm", false_alarm)
    tolerated = calibrated.alpha
    if spent:
        tolerated = max(each.miss_bound(spent / len(calibrated.strata)).rate for each in calibrated.strata)
    alarm, n = miss_alarm(np.array(losses), tolerated, false_alarm - spent), len(losses)
    return Monitoring(
        logged=len(entries),
        n=n,
        coverage=1 - sum(losses) / n if n else None,
        coverage_interval=wilson_interval(n - sum(losses), n) if n else None,
        window=window,
        rolling_coverage=1 - float(np.mean(losses[-window:])) if n else None,
        target=1 - calibrated.alpha,
        tolerated_miss_rate=tolerated,
        false_alarm=false_alarm,
        evidence=alarm.evidence,
        alarm=alarm.step is not None,
        alarm_at=None if alarm.step is None else known[alarm.step - 1].place,
        drift=_drift(entries, calibrated, false_alarm),
        calibration_id=calibrated.calibration_id,
    )


def _audited(known: Sequence[Entry], automatic: int) -> list[Entry]:
    """Answers that someone chose to check are no fair sample, unless they checked them all."""
    fair = [entry for entry in known if entry.audited or len(known) == automatic]
    if len(fair) < len(known):
        warn(
            f"{len(known) - len(fair):,} checked answers are left out, since they are not marked as `audited` "
            "at random."
        )
    return fair


def _by_unit(known: Sequence[Entry], losses: Sequence[float], calibrated: Any) -> tuple[list[Entry], list[float]]:
    """As in calibration, a unit counts once: by its first row or, for an episode, by its worst."""
    units: dict[Any, tuple[Entry, float]] = {}
    for at, (entry, loss) in enumerate(zip(known, losses, strict=True)):
        name = category(entry.row.get(calibrated.provenance.unit)) or at
        if name not in units or (getattr(calibrated, "episodes", False) and loss > units[name][1]):
            units[name] = entry, loss
    return [entry for entry, _ in units.values()], [loss for _, loss in units.values()]


def _drift(entries: Sequence[Entry], calibrated: CalibratedTask[Any, Any], false_alarm: float) -> str | None:
    signs = np.array([judging.sign_of(entry.decision, calibrated.task) for entry in entries])
    usable = np.flatnonzero(np.isfinite(signs))
    alarm, side = shift_alarm(np.array(calibrated.usual_confidences), signs[usable], false_alarm)
    if alarm.step is None:
        return None
    return (
        f"by {entries[usable[alarm.step - 1]].place}, the {judging.SIGNS[calibrated.task]} had become {side} than "
        "before. The traffic or the model has changed."
    )
