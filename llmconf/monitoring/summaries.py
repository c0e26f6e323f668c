"""From the monitor's state to its result: the alarm, or why its absence says nothing."""

from collections.abc import Sequence

from llmconf.core import wilson_interval
from llmconf.core.partitions import few
from llmconf.monitoring.bounds import Bounds
from llmconf.monitoring.results import Monitoring, Status, StratumMonitoring
from llmconf.monitoring.state import MonitorState
from llmconf.monitoring.tallies import TrialTally
from llmconf.monitoring.truths import IS_LOGGED
from llmconf.monitoring.units import Trials


def summary_of(state: MonitorState, trials: Trials, bounds: Bounds, window: int) -> Monitoring:
    calibrated = state.calibrated
    counts = state.progress.counts
    tally = TrialTally(state, trials.query, bounds, window)

    def place_of(position: int | None) -> str | None:
        return None if position is None else state.with_truths([position])[0].place

    strata = [
        StratumMonitoring(
            name=stratum.name,
            calibration_rows=stratum.size,
            n=test.n,
            coverage=test.hit_rate,
            tolerated_miss_rate=limit.rate,
            false_alarm=min(round(bounds.stratum_budget + limit.error, 12), 1.0),
            evidence=test.evidence,
            alarm_at=place_of(test.raised_by),
        )
        for stratum, limit, test in zip(bounds.judged.strata, bounds.limits, tally.strata, strict=True)
    ]
    first = min((test.raised_by for test in tally.tests if test.raised_by is not None), default=None)
    limits = [limit.rate for limit in bounds.limits] or [calibrated.alpha]
    tolerated = tally.tolerated_rate or (limits[0] if len(set(limits)) == 1 else sum(limits) / len(limits))
    unmatched = state.count(f"SELECT count(*) FROM truths WHERE NOT matched AND labelled AND NOT {IS_LOGGED}")
    status: Status = "alarm"
    if first is not None:
        reason: str | None = _why_alarmed(strata, tolerated)
    else:
        reason = _why_inconclusive(state, unmatched, trials, tally)
        status = "inconclusive" if reason else "ok"
    return Monitoring(
        status=status,
        reason=reason,
        logged=counts.predictions,
        n=tally.n,
        unmatched=unmatched,
        without_threshold=tally.trials - tally.n,
        without_stratum=tally.n - sum(test.n for test in tally.strata),
        coverage=1 - tally.missed / tally.n if tally.n else None,
        coverage_interval=wilson_interval(tally.n - tally.missed, tally.n) if tally.n else None,
        window=window,
        rolling_coverage=1 - sum(tally.recent) / len(tally.recent) if tally.n else None,
        target=1 - calibrated.alpha,
        tolerated_miss_rate=tolerated,
        false_alarm=bounds.false_alarm,
        evidence=max((test.evidence for test in tally.tests), default=0.0),
        alarm=first is not None,
        alarm_at=place_of(first),
        strata=strata,
        drift=state.progress.drift_warning,
        calibration_id=calibrated.calibration_id,
        decisions=counts.lines,
        automated=counts.automatic / counts.lines if counts.lines else None,
        timed_out=counts.reasons.get("timeout", 0) / counts.lines if counts.lines else None,
        reasons=dict(counts.reasons),
        torn_lines=state.progress.log.torn,
        timeline=tally.timeline(),
    )


def _why_alarmed(strata: Sequence[StratumMonitoring], tolerated: float) -> str:
    broken = [
        f"{each.tolerated_miss_rate:.1%} are wrong in {each.name}" for each in strata if each.alarm_at and each.name
    ]
    return f"more than {few(broken) or f'{tolerated:.1%} are wrong'}. Calibrate again."


def _why_inconclusive(state: MonitorState, unmatched: int, trials: Trials, tally: TrialTally) -> str | None:
    """Why the lack of an alarm says nothing, if it does not."""
    calibrated = state.calibrated
    if unmatched and 2 * unmatched > (truths := state.count("SELECT count(*) FROM truths WHERE labelled")):
        return f"{unmatched:,} of {truths:,} true answers match no id in the log. Check that the two belong together."
    if trials.waiting > tally.trials:
        return f"{trials.waiting:,} episodes have a true answer for only some of their steps. Label every step of each."
    if not tally.n:
        if tally.trials:
            return "every checked row is of a kind that had too few labels. Calibrate on more labels."
        if state.count("SELECT EXISTS (SELECT 1 FROM known)"):
            return "each row with a true answer is escalated, not audited, or related to a row that counts instead."
        return "no logged prediction has a true answer yet."
    if 2 * tally.loosely_held > tally.n:
        needed = [repr(calibrated.provenance.group_by)] if calibrated.provenance.group_by else []
        if any(stratum.truth is not None for stratum in calibrated.strata):
            needed.append("the answer with its choices")
        return f"most rows do not say which group or class they are in. Add {' and '.join(needed)} to the true answers."
    return None
