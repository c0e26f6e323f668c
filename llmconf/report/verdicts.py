"""What a report's checks add up to, in words."""

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

from llmconf.core.partitions import few
from llmconf.core.statements import percent
from llmconf.core.strata import least_share
from llmconf.data.columns import column_of
from llmconf.report.checks import ERROR, Check, Checks
from llmconf.report.kinds import is_gate
from llmconf.report.summaries import CheckStatus
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.evaluation import Evaluation

if TYPE_CHECKING:
    from llmconf.tasks.escalation import CalibratedEscalation

Tone = Literal["good", "bad", "unclear"]
_STATUSES: dict[Tone, CheckStatus] = {"good": "pass", "bad": "fail", "unclear": "cannot_tell"}
_LARGEST_SHORTFALL = 0.05
_TOO_FEW = "Too few rows to tell"
_AGAIN = "Calibrate again, on a random sample of this traffic."


class Verdict(NamedTuple):
    """Whether the rows show that a calibration keeps its promise. It passes only if they rule out a stated shortfall.

    Attributes:
        tone: "good", "bad" or "unclear".
        headline: The verdict in a few words.
        explanation: The figures that it rests on, in sentences.
    """

    tone: Tone
    headline: str
    explanation: str

    @property
    def status(self) -> CheckStatus:
        """What `--check` goes by: pass, fail or cannot_tell."""
        return _STATUSES[self.tone]

    @property
    def passed(self) -> bool:
        """Whether the status is pass. A check that cannot tell has not passed."""
        return self.status == "pass"

    def to_dict(self) -> dict[str, str]:
        """The verdict as `llmconf evaluate --json` prints it."""
        return {"status": self.status, "headline": self.headline, "explanation": self.explanation}

    def __str__(self) -> str:
        return f"{self.headline}. {self.explanation}"


class _CoverageWords:
    """How a verdict speaks of the promise of sets, intervals and filters."""

    broken = "Coverage is below what chance allows"
    broken_in_part = "A group or class is covered less than promised"
    but_broken_for = "But it is too low for"

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        self.floor = floor_for(evaluation.alpha)

    def measured(self, check: Check) -> str:
        rows = f" on the {check.n:,} rows that the guarantee can be tested on" if check.n < self.evaluation.n else ""
        return (
            f"Coverage, the rate that the guarantee is about, was {check.coverage:.1%}{rows}. The target is "
            f"{percent(1 - self.evaluation.alpha)}, and on this many rows luck alone can put it anywhere from "
            f"{check.band.low:.1%} to {check.band.high:.1%}."
        )

    def shortfall(self) -> str:
        return f"A long-run coverage below {self.floor:.1%}"


class _GateWords(_CoverageWords):
    """How a verdict speaks of a gate's promise, which is about wrong answers."""

    broken = "More answers are wrong than promised"
    broken_in_part = "More answers are wrong than promised in a group"
    but_broken_for = "But too many are wrong for"

    def __init__(self, evaluation: Evaluation, gate: "CalibratedEscalation") -> None:
        super().__init__(evaluation)
        self.answers = "final answers" if gate.bound == "final" else "automatic answers"
        self.unit = gate.provenance.unit

    def measured(self, check: Check) -> str:
        weighed = f" when each {self.unit} counts once" if self.unit else ""
        return (
            f"{check.missed:,} of {check.n:,} {self.answers} {'was' if check.missed == 1 else 'were'} wrong, which is "
            f"{1 - check.coverage:.1%}{weighed}. The promise is at most {percent(self.evaluation.alpha)}. Even if it "
            f"holds, a test of this size can show up to {1 - check.band.low:.1%} by chance."
        )

    def shortfall(self) -> str:
        return f"A long-run error rate above {1 - self.floor:.1%}"


def floor_for(alpha: float) -> float:
    """The coverage below which a good verdict must rule out: five points short, or twice the misses if that is less."""
    return max(1 - alpha - min(alpha, _LARGEST_SHORTFALL), 0.0)


def verdict_on(
    calibrated: AnyCalibrated, evaluation: Evaluation, checks: Checks | None, min_automated: float | None
) -> Verdict:
    """Judge the promise and, where a least share is asked for, the automation. A batch selection has no `checks`."""
    promise = _on_the_promise(calibrated, evaluation, checks)
    if min_automated is None:
        return promise
    automation = _on_automation(evaluation, min_automated)
    worst_first = sorted([promise, automation], key=lambda verdict: ["bad", "unclear", "good"].index(verdict.tone))
    return worst_first[0]._replace(explanation=" ".join(verdict.explanation for verdict in worst_first))


def _on_automation(evaluation: Evaluation, least: float) -> Verdict:
    """It is too little only if chance does not explain the shortfall. The rows of one unit count as one draw."""
    automated = evaluation.n - sum(column_of(evaluation.outcomes, "escalated"))
    share = automated / evaluation.n
    draws = len(set(column_of(evaluation.outcomes, "unit")))
    measured = (
        f"{automated:,} of {evaluation.n:,} rows ({share:.1%}) were automated, against a required {percent(least)}."
    )
    if share >= least:
        return Verdict("good", "Enough is automated", measured)
    if 1 - least_share(math.floor((1 - share) * draws + 1e-9), draws, ERROR) < least:
        return Verdict("bad", "Too little is automated", measured)
    return Verdict("unclear", _TOO_FEW, f"{measured} Chance could explain that gap.")


def _on_the_promise(calibrated: AnyCalibrated, evaluation: Evaluation, checks: Checks | None) -> Verdict:
    words = _CoverageWords(evaluation)
    if is_gate(calibrated):
        words = _GateWords(evaluation, calibrated)
    # Rows that calibrated can only flatter, so a promise that is broken on them is broken.
    if checks and (broken := _if_broken(checks, words)):
        return broken
    if evaluation.overlap:
        advice = (
            f"{evaluation.overlap:,} of these {evaluation.n:,} rows were used to calibrate. Evaluate on other rows."
        )
        return Verdict("unclear", "This is no fair test", advice)
    if checks is None:
        cause = "Its guarantee is an average over many batches, and these rows were decided as one."
        return Verdict("unclear", "One batch cannot test a batch selection", cause)
    if checks.overall is None:
        cause = "Each row was escalated, was of a kind with too few labels, or had no right answer to be found."
        return Verdict("unclear", "There is nothing to judge", cause)
    if calibrated.outdated:
        advice = f"{words.measured(checks.overall)} But {calibrated.outdated}, so calibrate again."
        return Verdict("unclear", "The guarantee is no longer proved", advice)
    return _verdict_without_a_flag(checks.overall, checks, words)


def _if_broken(checks: Checks, words: _CoverageWords) -> Verdict | None:
    if checks.overall is None:
        return None
    measured = words.measured(checks.overall)
    if checks.overall.too_low:
        return Verdict("bad", words.broken, f"{measured} {_AGAIN}")
    if broken := [each.stratum.name for each in checks.strata if each.check and each.check.too_low]:
        return Verdict("bad", words.broken_in_part, f"{measured} {words.but_broken_for} {few(broken)}. {_AGAIN}")
    return None


def _verdict_without_a_flag(overall: Check, checks: Checks, words: _CoverageWords) -> Verdict:
    measured = words.measured(overall)
    if overall.least < words.floor:
        advice = "Evaluate on more rows."
        if overall.most < 1 - words.evaluation.alpha:
            advice = "This calibration falls short, as one from few labels can by bad luck: calibrate on more labels."
        return Verdict("unclear", _TOO_FEW, f"{measured} {words.shortfall()} is not ruled out. {advice}")
    ruled_out = f"{measured} {words.shortfall()} is ruled out with 95% confidence"
    in_use = [each for each in checks.strata if not each.unused]
    if open_strata := [each.stratum.name for each in in_use if not each.check or each.check.least < words.floor]:
        return Verdict("unclear", _TOO_FEW, f"{ruled_out} for all rows together, but not for {few(open_strata)}.")
    scope = ", also in each group or class that has a threshold" if in_use else ""
    return Verdict("good", "These rows are consistent with the guarantee", f"{ruled_out}{scope}.")
