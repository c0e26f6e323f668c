"""Calibrating again on new labelled rows, with the model and the settings that a calibration holds."""

from dataclasses import replace
from typing import Any

from llmconf.core.sets.answer_sets import AnswerRule
from llmconf.core.sets.stopping import Abstaining, FewDraws, Rejecting
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.choice import CalibratedChoice
from llmconf.tasks.choice import fit as choice
from llmconf.tasks.claims import CalibratedClaims
from llmconf.tasks.claims import fit as claims
from llmconf.tasks.escalation import CalibratedEscalation
from llmconf.tasks.escalation import fit as escalation
from llmconf.tasks.extraction import CalibratedExtraction
from llmconf.tasks.extraction import fit as extraction
from llmconf.tasks.judges.judging import CalibratedJudge
from llmconf.tasks.regression import CalibratedRegression
from llmconf.tasks.regression import fit as regression
from llmconf.tasks.sampling import CalibratedSampling
from llmconf.tasks.sampling import fit as sampling


def refitted(present: AnyCalibrated, table: Table, alpha: float, delta: float | None) -> AnyCalibrated:
    """Return the calibration of the same kind that these rows give. Each of them counts, as in the traffic."""
    provenance = present.provenance
    common: dict[str, Any] = {
        "alpha": alpha,
        "delta": delta,
        "group_by": provenance.group_by,
        "unit": None if provenance.episodes else provenance.unit,
        "seed": present.seed,
    }
    present.adapter.check_source(table)
    rows = list(present.adapter.read(table, labelled=True))
    made: AnyCalibrated
    if isinstance(present, CalibratedEscalation):
        tries = present.rule.tries
        made = escalation.refit(present, rows, escalation.EscalationMethod(**common, tries=tries, bound=present.bound))
    elif isinstance(present, CalibratedChoice):
        made = _sets_of_options(present, rows, common)
    elif isinstance(present, CalibratedSampling) and present.sentence_rule is None:
        method = sampling.SamplingMethod(**common, **_sampling_method(present.rule))
        made = sampling.fit(present.adapter, rows, method, {}).calibrated
    elif isinstance(present, CalibratedClaims | CalibratedExtraction):
        promise = present.rule.promise
        common |= {"promise": promise.name, "max_false": promise.max_false or None}
        if isinstance(present, CalibratedClaims):
            inherited = claims.InheritedMethod(**common, rule="product" if present.rule.product else "threshold")
            made = claims.fit(present.adapter, rows, present.scorers, inherited, {}).calibrated
        else:
            made = extraction.fit(present.adapter, rows, claims.ClaimsMethod(**common), {}).calibrated
    elif isinstance(present, CalibratedRegression):
        made = _intervals(present, table, common)
    else:
        raise InputError(
            "This calibration has settings that its file does not hold. Export the audits with `llmconf review QUEUE "
            f"--export FILE`, and give them to `llmconf calibrate {present.task}` with its options."
        )
    return replace(made, provenance=made.provenance.model_copy(update={"columns": provenance.columns}))


def _sets_of_options(present: CalibratedChoice, rows: list[Any], common: dict[str, Any]) -> CalibratedChoice:
    per_class = present.rule.classes is not None and not present.details.by_position
    method = choice.ChoiceMethod(**common, per_class=per_class, tune=present.task != "pairwise")
    method.label_score = present.score
    fitted = choice.fit(present.adapter, rows, present.readouts, method, {})
    return (present.of(fitted) if isinstance(present, CalibratedJudge) else fitted).calibrated


def _sampling_method(rule: AnswerRule) -> dict[str, Any]:
    family = rule.family
    if isinstance(family, FewDraws):
        return {"method": "few_draws" if family.weight else "fixed_count"}
    return {"method": "clm"} if isinstance(family, Rejecting) else {"abstain": isinstance(family, Abstaining)}


def _intervals(present: CalibratedRegression, table: Table, common: dict[str, Any]) -> CalibratedRegression:
    rule = present.rule
    common |= {"score": rule.score.name, "power": rule.score.power}
    if len(rule.sides) == 2:
        common["lower_share"] = rule.sides[0].alpha / rule.alpha if rule.sides[0] else 0.0
    spec = present.adapter.spec
    unused = {"lower", "upper", "scale"} - set(spec.inputs)  # which would otherwise choose another score
    rows = [{name: value for name, value in row.items() if name not in unused} for row in table.rows]
    method = regression.RegressionMethod(**common)
    return regression.fit(replace(table, rows=rows), spec.depends_on, method, {}).calibrated
