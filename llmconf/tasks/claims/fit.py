"""Calibration: learn how to combine the scorers on some responses, and set the threshold on the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from llmconf.backends import JOB
from llmconf.checks import one_of
from llmconf.core.partitions import Partition
from llmconf.core.risk.claims import ClaimRule, Promise, PromiseName, equal_weights
from llmconf.data.examples import Example, categories_of
from llmconf.errors import BackendError, InputError, option, warn
from llmconf.tasks.claims.adapter import ClaimsAdapter, count_unscored
from llmconf.tasks.claims.batch import ClaimBatcher, false_among
from llmconf.tasks.claims.calibrated import CalibratedClaims
from llmconf.tasks.claims.layout import has_places
from llmconf.tasks.claims.rows import Response, claims_in
from llmconf.tasks.claims.spec import GROUNDING
from llmconf.tasks.claims.tuning import Weighing, fixed_weighing, learn_weighing
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.splits import Method, split, split_off_tuning
from llmconf.tasks.task import Fitted

RuleName = Literal["product", "threshold"]
_SCALING_SHARE = 0.1


@dataclass(kw_only=True)
class ClaimsMethod(Method):
    promise: PromiseName | None = None
    max_false: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.promised = Promise.named(self.promise, self.max_false)

    def strata_of(self, rows: Sequence[Example]) -> Sequence[str]:
        """Give each row's group, which is the same for all if there are none."""
        return categories_of(rows, self.group_by) if self.group_by else [""] * len(rows)

    def groups_of(self, rows: Sequence[Example]) -> Partition | None:
        return Partition.of(self.strata_of(rows), len(rows)) if self.group_by else None


@dataclass(kw_only=True)
class FilterMethod(ClaimsMethod):
    rule: RuleName | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rule = None if self.rule is None else one_of("rule", self.rule, RuleName)

    def uses_product(self, weighing: Weighing) -> bool:
        """The product is the chance that no kept claim is false, so it is the default for that promise alone."""
        if weighing.intercept is None and self.rule == "product":
            raise InputError(
                "The rule product multiplies probabilities, and these scorers give none until about 150 responses, "
                f"with true and false claims, have taught them. Label more, or leave out {option('rule')}."
            )
        if self.rule is None:
            return weighing.intercept is not None and self.promised.name == "none_false"
        return self.rule == "product"


class InheritedMethod(FilterMethod):
    """The settings of an earlier filter. Its product gives way where the new rows are too few to give probabilities."""

    def uses_product(self, weighing: Weighing) -> bool:
        return self.rule == "product" and weighing.intercept is not None


def fit(
    adapter: ClaimsAdapter, responses: Sequence[Response], names: Sequence[str], method: FilterMethod, reading: Reading
) -> Fitted[CalibratedClaims]:
    """Calibrate with the scorers of these names, or with all that there are if none is named."""
    named = bool(names)
    names = _scorers(adapter, responses, names)
    labelled_by = _labellers(responses)
    parts = split(responses, (), method)
    if adapter.is_dry_run:  # the estimate is for every scorer on every row
        adapter.complete([*parts.kept, *parts.held_out], names, run=JOB)
    tuning, rows, weighing = _weigh(adapter, parts.kept, names, method, named)
    product = method.uses_product(weighing)
    adapter.complete([*rows, *parts.held_out], weighing.scorers, run=JOB)
    failed = count_unscored(parts.kept, weighing.scorers)

    batcher = ClaimBatcher(weighing.scorers, RowDraws(method.seed), weighing.grounding, leaning=True)
    claims, scored, _ = batcher.claims_of(rows)
    if failed and not scored:
        raise BackendError(f"No claim could be scored, mostly as {max(failed, key=failed.__getitem__)}.")
    rule = ClaimRule(
        claims,
        false_among(scored),
        weighing.weights,
        method.promised,
        method.alpha,
        method.delta,
        method.groups_of(rows),
        weighing.intercept,
        product,
        weighing.sharpness,
    )
    calibrated = CalibratedClaims(
        adapter=adapter,
        rule=rule.checked(),
        scorers=weighing.scorers,
        grounding=weighing.grounding,
        needs_responses=claims.leaning is not None and all(_is_read_in_place(row) for row in rows if row.claims),
        labelled_by=labelled_by,
        seed=method.seed,
        provenance=Provenance.of(method, reading, parts, failed, rows, tuning),
    )
    return Fitted(calibrated, parts.held_out)


def _is_read_in_place(row: Response) -> bool:
    return not row.has_loose_claims and has_places(row)


def _scorers(adapter: ClaimsAdapter, rows: Sequence[Response], names: Sequence[str]) -> list[str]:
    recorded = sorted(set().union(*[claim.scores for claim in claims_in(rows)]))
    available = adapter.spec.scorers or recorded
    if not available or not set(names) <= set(available):
        raise InputError(f"scorers must be among those that the claims have, {available}; got {list(names)}.")
    return [name for name in available if name in (names or available)]


def _weigh(
    adapter: ClaimsAdapter, rows: Sequence[Response], names: Sequence[str], method: FilterMethod, named: bool
) -> tuple[Sequence[Response], Sequence[Response], Weighing]:
    """Give the tuning rows, the calibration rows, and the weighing that comes from the former alone."""
    fixed = fixed_weighing(names, grounds=adapter.live and GROUNDING in names)
    nothing_to_learn = len(names) == 1 and not fixed.grounding and method.rule != "product"
    strata = method.strata_of(rows)
    tuning: Sequence[Response] = []
    others = rows
    if method.tune and not nothing_to_learn:
        tuning, others = split_off_tuning(rows, strata, method.needed)
    learns = bool(tuning)
    if not learns:
        if fixed.weights is not None or method.delta is None:
            return [], rows, fixed
        tuning, others = split_off_tuning(rows, strata, method.needed, _SCALING_SHARE, fewest=1)

    adapter.complete(tuning, names, run=JOB)
    batcher = ClaimBatcher(names, RowDraws(method.seed), fixed.grounding, leaning=False)
    if learns and (learnt := learn_weighing(tuning, batcher, adapter.live, named)):
        return tuning, others, learnt
    return (
        tuning,
        others,
        fixed._replace(weights=fixed.weights or equal_weights(batcher.claims_of(tuning).claims.scores)),
    )


def _labellers(rows: Sequence[Response]) -> dict[str, int]:
    """How many labels came from whom."""
    claims = claims_in(rows)
    counts = Counter("unknown" if claim.label is None else claim.labelled_by or "supplied" for claim in claims)
    if counts["unknown"] == len(claims):
        raise InputError("No claim has a label. `llmconf label --help` says how to get them.")
    if counts["unknown"]:
        warn(f"{counts['unknown']:,} of {len(claims):,} claims have no label. They count as false, so less is kept.")
    return dict(sorted(counts.items()))
