"""`monitor`: whether logged predictions still keep their promise."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, Unpack

import numpy as np

from llmconf.core import wilson_interval
from llmconf.core.online.alarms import miss_alarm, shift_alarm
from llmconf.core.partitions import few
from llmconf.data.tables import Data, read_table
from llmconf.errors import InputError, warn
from llmconf.monitoring import judging, logs
from llmconf.monitoring.bounds import Bounds, Placement
from llmconf.monitoring.logs import Entry, Log
from llmconf.monitoring.results import Monitoring, Status, StratumMonitoring
from llmconf.monitoring.units import Trials, trials_of
from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask
from llmconf.tasks.escalation import BatchSelection
from llmconf.tasks.reading import Reading, table_of

_TOO_LOOSE = 1.5  # times the bound that a row might have had, if its stratum were known


class _Judged(NamedTuple):
    """One row, unit or episode. `order` is its place among all that are judged."""

    order: int
    place: str
    loss: float
    placement: Placement


class _Test(NamedTuple):
    evidence: float
    raised_by: _Judged | None


def monitor(
    calibrated: AnyCalibrated,
    log: Data,
    truths: Data | None = None,
    *,
    window: int = 200,
    false_alarm: float = 0.1,
    **reading: Unpack[Reading],
) -> Monitoring:
    """Judge logged predictions against their truths, which are in the log or in `truths`, joined by id.

    Each group or class is tested against its own bound. While nothing changes, the chance of ever raising the alarm
    is at most the result's `false_alarm`: the one given here, plus the calibration's delta if it has one. That holds
    however often this runs, if truths are only ever appended and having one says nothing about being right.
    """
    if not isinstance(calibrated, CalibratedTask):
        raise InputError("monitor needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
    if isinstance(calibrated, BatchSelection):
        raise InputError(
            "A batch selection bounds the expected wrong share of a batch, which is no rate of single rows, so it "
            "cannot be monitored. Predict with the gate itself, and monitor that."
        )
    if type(window) is not int or window < 1:
        raise InputError(f"window must be a whole number, 1 or more; got {window!r}.")
    if calibrated.outdated:
        warn(calibrated.guarantee)
    bounds = Bounds(calibrated, false_alarm)
    if truths is None:
        logged = logs.read_log(table_of(log, logs.FIELDS, reading), calibrated)
    else:  # the reading options are for the truths
        logged = logs.read_log(read_table(log, known=logs.FIELDS), calibrated)
        logged = logs.joined(logged, table_of(truths, logs.FIELDS, reading), calibrated)
    predictions = [entry for entry in logged.entries if not entry.failed]
    known = [entry for entry in logged.known if judging.is_promised(entry, calibrated)]
    if calibrated.loss.needs_audits:
        known = _audited(known, sum(judging.is_promised(entry, calibrated) for entry in predictions))
    trials = trials_of(logged.entries, known, calibrated)
    judged = _judge(trials, calibrated, bounds, reading.get("answer_format"))

    parts: list[list[_Judged]] = [[] for _ in bounds.limits]
    for each in judged:
        if each.placement.stratum is not None:
            parts[each.placement.stratum].append(each)
    tests = [_test(part, bounds.stratum_budget) for part in parts]
    strata = [
        StratumMonitoring(
            name=stratum.name,
            calibration_rows=stratum.size,
            n=len(part),
            coverage=_hit_rate(part),
            tolerated_miss_rate=limit.rate,
            false_alarm=min(round(bounds.stratum_budget + limit.error, 12), 1.0),
            evidence=test.evidence,
            alarm_at=test.raised_by.place if test.raised_by else None,
        )
        for stratum, limit, part, test in zip(bounds.judged.strata, bounds.limits, parts, tests, strict=True)
    ]
    if bounds.joint_budget:
        tests.append(_test(judged, bounds.joint_budget))
    first = min((test.raised_by for test in tests if test.raised_by), default=None)

    rates = [each.placement.loosest for each in judged] or [limit.rate for limit in bounds.limits] or [calibrated.alpha]
    tolerated = rates[0] if len(set(rates)) == 1 else float(np.mean(rates))
    status: Status = "alarm"
    if first:
        reason: str | None = _why_alarmed(strata, tolerated)
    else:
        reason = _why_inconclusive(logged, trials, judged, calibrated)
        status = "inconclusive" if reason else "ok"
    coverage = _hit_rate(judged)
    return Monitoring(
        status=status,
        reason=reason,
        logged=len(predictions),
        n=len(judged),
        unmatched=logged.unmatched,
        without_threshold=len(trials.rows) - len(judged),
        without_stratum=len(judged) - sum(map(len, parts)),
        coverage=coverage,
        coverage_interval=None if coverage is None else wilson_interval(coverage * len(judged), len(judged)),
        window=window,
        rolling_coverage=_hit_rate(judged[-window:]),
        target=1 - calibrated.alpha,
        tolerated_miss_rate=tolerated,
        false_alarm=bounds.false_alarm,
        evidence=max((test.evidence for test in tests), default=0.0),
        alarm=first is not None,
        alarm_at=first.place if first else None,
        strata=strata,
        drift=_drift(predictions, calibrated, false_alarm),
        calibration_id=calibrated.calibration_id,
    )


def _judge(trials: Trials, calibrated: AnyCalibrated, bounds: Bounds, answer_format: str | None) -> list[_Judged]:
    """The loss of each trial whose stratum has a threshold."""
    losses = iter(judging.losses([entry for rows in trials.rows for entry in rows], calibrated, answer_format))
    provenance = calibrated.provenance
    judged: list[_Judged] = []
    for rows in trials.rows:
        of_rows = list(islice(losses, len(rows)))
        loss = max(each.value for each in of_rows)
        truth = of_rows[0].truth if bounds.judged.by_truth else None
        group = rows[0].category(provenance.group_by, provenance) if provenance.group_by else ""
        placement = bounds.place(group or None, truth)
        if placement and rows[0].decision.get("reason") != "too_few_labels":
            judged.append(_Judged(len(judged), rows[-1].place, loss, placement))
    return judged


def _test(judged: Sequence[_Judged], budget: float) -> _Test:
    rates = np.array([each.placement.loosest for each in judged])
    alarm = miss_alarm(np.array([each.loss for each in judged]), rates, budget)
    return _Test(alarm.evidence, None if alarm.step is None else judged[alarm.step - 1])


def _hit_rate(judged: Sequence[_Judged]) -> float | None:
    return 1 - sum(each.loss for each in judged) / len(judged) if judged else None


def _why_alarmed(strata: Sequence[StratumMonitoring], tolerated: float) -> str:
    broken = [f"{each.tolerated_miss_rate:.1%} miss in {each.name}" for each in strata if each.alarm_at and each.name]
    return f"more than {few(broken) or f'{tolerated:.1%} miss'}. Calibrate again."


def _why_inconclusive(log: Log, trials: Trials, judged: Sequence[_Judged], calibrated: AnyCalibrated) -> str | None:
    """Why the lack of an alarm says nothing, if it does not."""
    if 2 * log.unmatched > log.truths:
        return f"{log.unmatched:,} of {log.truths:,} truths match no id in the log. Check that the two belong together."
    if trials.waiting > len(trials.rows):
        return f"{trials.waiting:,} episodes have a truth for only some of their steps. Label every step of each."
    if not judged:
        if trials.rows:
            return "no row with a truth has a threshold to judge. Calibrate on more labels."
        if log.known:
            return (
                "no row with a truth counts, since each is escalated, not audited, or not the one drawn for its unit."
            )
        return "no logged prediction has a truth."
    loose = sum(each.placement.loosest > _TOO_LOOSE * each.placement.tightest for each in judged)
    if 2 * loose > len(judged):
        needed = [repr(calibrated.provenance.group_by)] if calibrated.provenance.group_by else []
        if any(stratum.truth is not None for stratum in calibrated.strata):
            needed.append("the answer with its choices")
        return (
            f"the strata's bounds differ widely, and rows do not give theirs. Add {' and '.join(needed)} to the truths."
        )
    return None


def _audited(known: Sequence[Entry], automatic: int) -> list[Entry]:
    """Answers that someone chose to check are no fair sample, unless they checked them all."""
    fair = [entry for entry in known if entry.audited or len(known) == automatic]
    if len(fair) < len(known):
        warn(
            f"{len(known) - len(fair):,} checked answers are left out, since they are not marked as `audited` "
            "at random."
        )
    return fair


def _drift(entries: Sequence[Entry], calibrated: AnyCalibrated, false_alarm: float) -> str | None:
    signs = np.array([judging.drift_of(entry.decision, calibrated) for entry in entries])
    usable = np.flatnonzero(np.isfinite(signs))
    alarm, side = shift_alarm(np.array(calibrated.usual_confidences), signs[usable], false_alarm)
    if alarm.step is None:
        return None
    return (
        f"by {entries[usable[alarm.step - 1]].place}, the {calibrated.loss.drift_signal} had become {side} than "
        "before. The traffic or the model has changed."
    )
