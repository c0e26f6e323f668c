"""Calibration: learn how to combine the scorers on some responses, and set the threshold on the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from llmconf.backends import JOB
from llmconf.core.partitions import Partition
from llmconf.core.risk.claims import ClaimRule, Promise, PromiseName, equal_weights, learn_weights
from llmconf.errors import BackendError, InputError, warn
from llmconf.tasks.claims.adapter import ClaimsAdapter, count_unscored
from llmconf.tasks.claims.batch import claims_of, false_among
from llmconf.tasks.claims.calibrated import CalibratedClaims
from llmconf.tasks.claims.rows import Response
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.splits import Method, split, split_off_tuning
from llmconf.tasks.task import Fitted

_SCALING_SHARE = 0.1


@dataclass(kw_only=True)
class ClaimsMethod(Method):
    promise: PromiseName | None = None
    max_false: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.promised = Promise.named(self.promise, self.max_false)


def fit(
    adapter: ClaimsAdapter, responses: list[Response], names: Sequence[str], method: ClaimsMethod, reading: Reading
) -> Fitted[CalibratedClaims]:
    labelled_by = _labellers(responses)
    parts = split(responses, (), method)
    adapter.complete(parts.kept + parts.held_out, names, run=JOB)
    failed = count_unscored(parts.kept, names)
    if failed and not claims_of(parts.kept, names, RowDraws(method.seed))[1]:
        raise BackendError(f"No claim could be scored, mostly as {max(failed, key=failed.__getitem__)}.")

    tuning, rows, weights = _combine(parts.kept, names, method)
    claims, scored = claims_of(rows, names, RowDraws(method.seed))
    groups = Partition.of([row.category(method.group_by) for row in rows], len(rows)) if method.group_by else None
    rule = ClaimRule(claims, false_among(scored), weights, method.promised, method.alpha, method.delta, groups)
    calibrated = CalibratedClaims(
        adapter=adapter,
        rule=rule.checked(),
        scorers=list(names),
        labelled_by=labelled_by,
        seed=method.seed,
        provenance=Provenance.of(method, reading, parts, failed, rows, tuning),
    )
    return Fitted(calibrated, parts.held_out)


def _combine(
    rows: list[Response], names: Sequence[str], method: ClaimsMethod
) -> tuple[list[Response], list[Response], list[float] | None]:
    """The tuning rows, the calibration rows and the weights, which are None where `ClaimRule` is to find scales."""
    if len(names) == 1:
        return [], rows, [1.0]
    strata = [row.category(method.group_by) if method.group_by else "" for row in rows]
    tuning, others = split_off_tuning(rows, strata, method.needed) if method.tune else ([], rows)
    if tuning:
        claims, scored = claims_of(tuning, names, RowDraws(method.seed))
        return tuning, others, learn_weights(claims, false_among(scored))
    if method.delta is None:
        return [], rows, None
    tuning, others = split_off_tuning(rows, strata, method.needed, _SCALING_SHARE, fewest=1)
    return tuning, others, equal_weights(claims_of(tuning, names, RowDraws(method.seed))[0].scores)


def _labellers(rows: Sequence[Response]) -> dict[str, int]:
    """How many labels came from whom."""
    claims = [claim for row in rows for claim in row.claims or ()]
    counts = Counter("unknown" if claim.label is None else claim.labelled_by or "supplied" for claim in claims)
    if counts["unknown"] == len(claims):
        raise InputError("No claim has a label. `llmconf label --help` says how to get them.")
    if counts["unknown"]:
        warn(f"{counts['unknown']:,} of {len(claims):,} claims have no label. They count as false, so less is kept.")
    return dict(sorted(counts.items()))
