"""What a report's checks add up to, in words."""

from typing import Literal, NamedTuple

from llmconf.core.partitions import few
from llmconf.report.checks import Check, Checks
from llmconf.tasks.evaluation import Evaluation

_LARGEST_SHORTFALL = 0.05
_TOO_FEW = "Too few rows to tell"


class Verdict(NamedTuple):
    """The first thing that a report says. It is good only if the rows rule out a stated shortfall."""

    tone: Literal["good", "bad", "unclear"]
    headline: str
    explanation: str


def floor_for(alpha: float) -> float:
    """The coverage below which a good verdict must rule out: five points short, or twice the misses if that is less."""
    return max(1 - alpha - min(alpha, _LARGEST_SHORTFALL), 0.0)


def verdict_on(evaluation: Evaluation, checks: Checks | None) -> Verdict:
    """A batch selection has no `checks`."""
    if evaluation.overlap:
        advice = (
            f"{evaluation.overlap:,} of these {evaluation.n:,} rows were used to calibrate. Evaluate on other rows."
        )
        return Verdict("unclear", "This is no fair test", advice)
    if checks is None:
        cause = "Its bound is on the average over many batches, and these rows were decided as one."
        return Verdict("unclear", "One batch cannot test a batch selection", cause)
    if (overall := checks.overall) is None:
        cause = "Every row was escalated, had no threshold, or had no truth within reach. The promise was never used."
        return Verdict("unclear", "There is nothing to judge", cause)

    rows = f" on the {overall.n:,} rows that the guarantee can be tested on" if overall.n < evaluation.n else ""
    measured = (
        f"Measured coverage is {overall.coverage:.1%}{rows}. Chance alone puts a sound calibration between "
        f"{overall.band.low:.1%} and {overall.band.high:.1%} on this many rows."
    )
    if overall.too_low:
        return Verdict(
            "bad", "Coverage is below what chance allows", f"{measured} Calibrate again, on rows like these."
        )
    if broken := [each.stratum.name for each in checks.strata if each.check and each.check.too_low]:
        explanation = f"{measured} But it is too low for {few(broken)}. Calibrate again, on rows like these."
        return Verdict("bad", "A group or class is covered less than promised", explanation)
    return _verdict_without_a_flag(overall, checks, evaluation.alpha, measured)


def _verdict_without_a_flag(overall: Check, checks: Checks, alpha: float, measured: str) -> Verdict:
    floor = floor_for(alpha)
    if overall.least < floor:
        advice = "Evaluate on more rows."
        if overall.most < 1 - alpha:
            advice = "It falls short of the target, as one made from few labels can by bad luck: calibrate on more."
        return Verdict("unclear", _TOO_FEW, f"{measured} A true coverage below {floor:.1%} is not ruled out. {advice}")
    ruled_out = f"{measured} A true coverage below {floor:.1%} is ruled out with 95% confidence"
    in_use = [each for each in checks.strata if not each.unused]
    if open_strata := [each.stratum.name for each in in_use if not each.check or each.check.least < floor]:
        return Verdict("unclear", _TOO_FEW, f"{ruled_out} for all rows together, but not for {few(open_strata)}.")
    scope = ", also in each group or class that has a threshold" if in_use else ""
    return Verdict("good", "These rows are consistent with the guarantee", f"{ruled_out}{scope}.")
