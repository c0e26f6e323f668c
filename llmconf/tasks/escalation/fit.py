"""Calibration: run every tier on the labelled rows, and certify a gate or a cascade on what they answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from llmconf.backends import JOB
from llmconf.backends.rehearsal import replies_are_made_up
from llmconf.checks import one_of
from llmconf.core import labels_needed
from llmconf.core.arrays import Ints
from llmconf.core.risk.cascades import Cascade, TierOutcomes
from llmconf.core.risk.gates import Gate, check_tries
from llmconf.core.risk.walks import Bound
from llmconf.data.columns import Same, any_true, column_of, ints_of, joined, truthy, where
from llmconf.data.examples import categories_of
from llmconf.errors import InputError, option, warn
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.layout import AnswerPositions
from llmconf.tasks.escalation.adapter import EscalationAdapter
from llmconf.tasks.escalation.calibrated import CalibratedEscalation
from llmconf.tasks.escalation.details import EscalationDetails
from llmconf.tasks.escalation.proposals import carry_proposals, carry_whole_calls, held_to
from llmconf.tasks.escalation.rows import Case, views_of
from llmconf.tasks.escalation.tiers import AnyTier, TierOutput
from llmconf.tasks.escalation.tiers.base import standings_of
from llmconf.tasks.escalation.tiers.rating import check_tolerance, with_tolerance
from llmconf.tasks.escalation.tiers.sources import learn_tier
from llmconf.tasks.escalation.tuning import can_learn, tuning_share
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.splits import FEWEST_TUNING_ROWS, Method, Split, groups_of, split, split_off_tuning
from llmconf.tasks.task import Fitted

_DELTA = 0.1
_FEWEST_FOR_A_CASCADE = 10


@dataclass(kw_only=True)
class EscalationMethod(Method):
    tries: int = 1
    tolerance: float | None = None
    bound: Bound = "automatic"
    labelled_by: str | None = None

    def __post_init__(self) -> None:
        self.delta = self.risk = _DELTA if self.delta is None else self.delta
        super().__post_init__()
        self.needed = labels_needed(self.alpha, self.risk / check_tries(self.tries))
        self.bound = one_of("bound", self.bound, Bound)
        if self.labelled_by is not None and not (isinstance(self.labelled_by, str) and self.labelled_by.strip()):
            raise InputError(f"{option('labelled_by')} must be the name of a model; got {self.labelled_by!r}.")

    def check_for_a_guard(self) -> None:
        if self.bound == "final":
            raise InputError(
                "These rows have proposed calls, and a guard bounds the calls that it lets proceed. Over all turns, "
                f"those without a call would hide wrong ones. Leave out {option('bound')}."
            )

    def check_for_a_cascade(self) -> None:
        if self.group_by:
            raise InputError("A cascade has one guarantee for all rows. For groups, calibrate a cascade for each.")
        if not self.tune:
            raise InputError("A cascade must tune, to order its thresholds. Leave out --no-tune (tune= in Python).")
        if self.bound == "final":
            raise InputError(f"A cascade bounds its automatic answers. Leave out {option('bound')}, or use one tier.")


class TieredRows(NamedTuple):
    """Rows as each tier reads them, and the read-outs that each tier may use."""

    adapter: EscalationAdapter
    cases: Sequence[Case]
    readouts: Sequence[Sequence[str]]


def fit(
    read: TieredRows,
    costs: Sequence[float],
    method: EscalationMethod,
    reading: Reading,
) -> Fitted[CalibratedEscalation]:
    """Calibrate on labelled rows. `costs` is empty for a gate."""
    adapter, cases, readouts = read
    check_tolerance(method.tolerance, adapter.tiers)
    trains = bool(costs) or (method.tune and can_learn(adapter.tiers[0], readouts[0]))
    parts = split(cases, adapter.examples, method, trains)
    guards = carry_proposals(cases)
    if guards:
        method.check_for_a_guard()
    whole_calls = guards and carry_whole_calls(cases)
    random_tuning, rows = _split_off_tuning(read, parts, bool(costs), method) if trains else ([], parts.kept)
    tuning = joined(parts.chosen, random_tuning) if trains else []
    tiers = [make_tier(adapter.tiers[at], at, names, tuning, rows, method) for at, names in enumerate(readouts)]
    if replies_are_made_up():  # a dry run certifies no tier, and evaluating would then call none
        outputs_of(tiers, parts.held_out, guards)
    resample, layout = _for_shuffled_options(adapter, cases, rows, method)
    rule, failed = _certify(tiers, rows, random_tuning, guards, costs, resample, method)
    calibrated = CalibratedEscalation(
        adapter=adapter,
        tiers=tiers,
        rule=rule,
        details=EscalationDetails.of(guards, whole_calls, layout, method.labelled_by),
        seed=method.seed,
        provenance=Provenance.of(method, reading, parts, failed, rows, tuning),
    )
    if not (costs or calibrated.certified) and len(rows) >= method.needed:
        tiers[0].warn_of_shut()
    return Fitted(calibrated, parts.held_out)


def refit(present: CalibratedEscalation, cases: Sequence[Case], method: EscalationMethod) -> CalibratedEscalation:
    """Certify the same tiers on new labelled rows. What they have learnt stays, so a gate tunes on none of them."""
    costs = present.rule.costs if isinstance(present.rule, Cascade) else ()
    parts = split(cases, present.adapter.examples, method)
    tuning: Sequence[Case] = []
    rows = parts.kept
    if costs:
        tuning, rows = split_off_tuning(rows, [""] * len(rows), method.needed, fewest=_FEWEST_FOR_A_CASCADE)
    resample, layout = _for_shuffled_options(present.adapter, cases, rows, method)
    guards, whole_calls = present.details.guards, present.details.whole_calls
    rule, failed = _certify(present.tiers, rows, tuning, guards, costs, resample, method)
    provenance = Provenance.of(method, {}, parts, failed, rows, tuning)
    learnt_from = [*present.provenance.tuning_hashes, *provenance.tuning_hashes]
    return CalibratedEscalation(
        adapter=present.adapter,
        tiers=present.tiers,
        rule=rule,
        details=EscalationDetails.of(guards, whole_calls, layout, method.labelled_by),
        seed=method.seed,
        provenance=provenance.model_copy(update={"tuning_hashes": learnt_from}),
    )


def _certify(
    tiers: Sequence[AnyTier],
    rows: Sequence[Case],
    tuning: Sequence[Case],
    guards: bool,
    costs: Sequence[float],
    resample: Ints | None,
    method: EscalationMethod,
) -> tuple[Gate | Cascade, dict[str, int]]:
    """Return the rule that `rows` certify, and how many of them a model failed on. Only a cascade uses `tuning`."""
    outputs = outputs_of(tiers, rows, guards)
    failed = _count_failures(outputs)
    trials = trials_of(tiers, rows, outputs)
    rule: Gate | Cascade
    if costs:
        tuning_trials = trials_of(tiers, tuning, outputs_of(tiers, tuning, guards))
        rule = Cascade(tuning_trials, trials, costs, method.alpha, method.risk, method.tries, resample)
    else:
        groups = groups_of(rows, method.group_by)
        settings = method.alpha, method.risk, method.seed, groups, method.tries, resample, method.bound
        rule = Gate(trials.confidences[0], trials.wrong[0], *settings, top_tie=tiers[0].top_tie)
    return rule.checked(), failed


def _split_off_tuning(
    read: TieredRows, parts: Split[Case], cascade: bool, method: EscalationMethod
) -> tuple[Sequence[Case], Sequence[Case]]:
    """Divide the random rows into those that tune and those that certify. Chosen rows tune in their place."""
    rows = parts.kept
    strata = categories_of(rows, method.group_by) if method.group_by else Same("", len(rows))
    if cascade:
        return split_off_tuning(rows, strata, method.needed, fewest=_FEWEST_FOR_A_CASCADE)
    # A group's last rows may not be spared, so those that would tune are found before any is looked at.
    spared, _ = split_off_tuning(rows, strata, method.needed, share=1.0, fewest=0)
    candidates = views_of(joined(parts.chosen, spared), 0)
    if len(candidates) < FEWEST_TUNING_ROWS:
        return [], rows
    share = tuning_share(read.adapter.tiers[0], read.readouts[0], len(rows) + len(parts.chosen), candidates)
    tuning = spared[: max(share.set_aside - len(parts.chosen), 0)]
    return tuning, where(rows, ~np.isin(ints_of(rows, "position"), ints_of(tuning, "position")))


def make_tier(
    adapter: Adapter[Any, Any],
    tier: int,
    readouts: Sequence[str],
    tuning: Sequence[Case],
    rows: Sequence[Case],
    method: EscalationMethod,
) -> AnyTier:
    """Make the tier at this position. It learns from `tuning`, and the random `rows` only size its candidates."""
    return with_tolerance(learn_tier(adapter, tier, readouts, tuning, rows, method), method.tolerance)


def outputs_of(tiers: Sequence[AnyTier], cases: Sequence[Case], guards: bool) -> Sequence[Sequence[TierOutput]]:
    """Run every tier on these rows. For a guard, an answer that is not the proposed call is barred."""
    by_tier = [tier.outputs(views_of(cases, at), JOB) for at, tier in enumerate(tiers)]
    return [list(map(held_to, outputs, cases)) for outputs in by_tier] if guards else by_tier


def trials_of(tiers: Sequence[AnyTier], cases: Sequence[Case], by_tier: Sequence[Sequence[TierOutput]]) -> TierOutcomes:
    wrong = [
        truthy(tier.losses(views_of(cases, at), column_of(outputs, "answer")))
        for at, (tier, outputs) in enumerate(zip(tiers, by_tier, strict=True))
    ]
    confidences = list(map(standings_of, by_tier))
    return TierOutcomes(np.array(confidences, dtype=np.float64), np.array(wrong, dtype=np.bool_))


def _count_failures(by_tier: Sequence[Sequence[TierOutput]]) -> dict[str, int]:
    """How many rows some tier failed on, by the first reason."""
    failures = [column for outputs in by_tier if any_true(column := column_of(outputs, "failure"))]
    firsts = (next(filter(None, of_row), None) for of_row in zip(*failures, strict=True))
    failed = Counter[str](filter(None, firsts))
    warn_of_failures(failed, len(by_tier[0]))
    return dict(failed)


def warn_of_failures(failed: Counter[str], rows: int) -> None:
    """Warn if a model failed on any of so many rows. `failed` counts them by reason."""
    if failed:
        warn(f"A model failed on {failed.total():,} of {rows:,} rows ({', '.join(failed)}). It answers none of those.")


def _for_shuffled_options(
    adapter: EscalationAdapter, cases: Sequence[Case], rows: Sequence[Case], method: EscalationMethod
) -> tuple[Ints | None, str | None]:
    """Where recorded answers favour a position: those of `rows` that are a sample of shuffled questions or, if there
    can be none, the layout that the guarantee is confined to."""
    for at, tier in enumerate(adapter.tiers):
        if isinstance(tier, ChoiceAdapter) and (skew := AnswerPositions.if_skewed(tier, views_of(cases, at))):
            if skew.show_every_position(method.needed):
                return skew.even_sample(views_of(rows, at), method.seed), None
            return None, skew.confine()
    return None, None
