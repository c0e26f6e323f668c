"""Dividing the traffic at random, before any label: a pool to certify on, and rows outside it to learn from."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.documents import as_stored, digest
from llmconf.tasks.escalation.budget.draw import FORMAT_VERSION, Draw, DrawnRow, DrawSettings, Use
from llmconf.tasks.escalation.fit import EscalationMethod, TieredRows
from llmconf.tasks.escalation.tiers.rating import check_tolerance
from llmconf.tasks.escalation.tuning import is_taught, tuning_rows
from llmconf.tasks.reading import Reading
from llmconf.tasks.splits import split

_TRAINING_SHARE = 0.6
_PILOT_SHARE = 0.1
_LARGEST_PILOT = 60
_RESERVED_PER_LABEL = 10  # a pool may need that many where the model can answer only a part of the rows
_MOST_TO_LEARN_FROM = 10_000
_SCORED_FOR_TIES = 200


class _Shares(NamedTuple):
    """How many rows train, how many are the pilot, and how many in all are outside the pool."""

    training: int
    pilot: int
    outside: int


def keys_of(rows: Sequence[Row]) -> list[str]:
    """Name each row by its content, and a repeat by its number too, so that rows may be added or moved."""
    seen = Counter[str]()
    keys = []
    for row in rows:
        name = digest(as_stored(row)).hex()[:16]
        keys.append(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return keys


def draw_from(
    traffic: Table,
    keys: Sequence[str],
    read: TieredRows,
    method: EscalationMethod,
    budget: int,
    pool: int | None,
    reading: Reading,
) -> Draw:
    """Draw the rows for a gate. `read` has the traffic as the tier reads it, and `pool` is a fixed size."""
    check_tolerance(method.tolerance, read.adapter.tiers)
    parts = split(read.cases, read.adapter.examples, method)
    if pool is not None and pool > len(parts.kept):
        raise InputError(f"{option('pool')} is {pool:,}, and {traffic.name} has only {len(parts.kept):,} to draw.")
    shares = _shares(read, method, budget, len(parts.kept), pool)
    reserved = pool or _RESERVED_PER_LABEL * budget
    cases = parts.kept[: shares.outside + reserved]
    picked_later = is_taught(read.adapter.tiers[0])

    def use_of(at: int) -> Use:
        if at >= shares.outside:
            return "pool"
        if at < shares.pilot:
            return "pilot"
        return "train" if at < shares.pilot + shares.training and not picked_later else "spare"

    settings = DrawSettings(
        format_version=FORMAT_VERSION,
        fingerprint=read.adapter.tiers[0].spec.dump(),
        depends_on=read.adapter.spec.depends_on,
        alpha=method.alpha,
        delta=method.risk,
        bound=method.bound,
        tolerance=method.tolerance,
        labelled_by=method.labelled_by,
        seed=method.seed,
        unit=parts.unit,
        repeated_units=parts.repeated if parts.unit else 0,
        columns=dict(reading.get("columns") or {}),
        answer_format=reading.get("answer_format"),
        semicolons=traffic.semicolons,
        rows=len(cases),
        training=shares.training,
        sized=pool is not None or not shares.outside,
        start=None,
    )
    rows = [
        DrawnRow(keys[case.position], _to_label(traffic.rows[case.position], method), case.place, use_of(at))
        for at, case in enumerate(cases)
    ]
    return Draw(traffic.name, settings, rows)


def _to_label(row: Row, method: EscalationMethod) -> Row:
    """Where a model gives the labels, only its answer counts, and no other spelling of the truth that a row has."""
    return {name: cell for name, cell in row.items() if name != "aliases"} if method.labelled_by else row


def _shares(read: TieredRows, method: EscalationMethod, budget: int, rows: int, pool: int | None) -> _Shares:
    """Nothing is taken from the pool, or from its labels, that it needs to certify anything at all."""
    labels = min(budget, rows)
    free = max(min(labels - 2 * method.needed, rows - (pool or 0)), 0)
    tier = read.adapter.tiers[0]
    if is_taught(tier):
        training = min(round(_TRAINING_SHARE * labels), free)
        for_the_pool = pool or min(2 * (labels - training), rows - training)
        return _Shares(training, 0, min(rows - for_the_pool, max(_MOST_TO_LEARN_FROM, training)) if training else 0)
    training = min(tuning_rows(tier, read.readouts[0], labels), free) if method.tune else 0
    pilot = min(round(_PILOT_SHARE * labels), _LARGEST_PILOT, free - training)
    if pool is not None or rows <= budget + pilot:  # then there is no size to choose
        return _Shares(training, 0, training)
    unlabelled = min(_SCORED_FOR_TIES, (rows - budget) // 10)
    return _Shares(training, pilot, training + max(pilot, unlabelled))
