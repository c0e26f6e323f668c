"""Dividing the traffic at random, before any label: a pool to certify on, and rows outside it to learn from."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from llmconf.core.risk.planning import ROWS_TO_PLAN_BY
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.documents import as_stored, digest
from llmconf.tasks.episodes import EPISODE
from llmconf.tasks.escalation.budget.draw import (
    FORMAT_VERSION,
    Draw,
    DrawnRow,
    DrawSettings,
    Use,
    without_labels,
)
from llmconf.tasks.escalation.fit import EscalationMethod, TieredRows
from llmconf.tasks.escalation.proposals import carry_proposals
from llmconf.tasks.escalation.rows import Case, views_of
from llmconf.tasks.escalation.tiers.rating import check_tolerance
from llmconf.tasks.escalation.tuning import NO_TUNING, is_taught, tuning_share
from llmconf.tasks.reading import Reading
from llmconf.tasks.splits import FEWEST_TUNING_ROWS, split

_TRAINING_SHARE = 0.48
_PILOT_SHARE = 0.08
_LARGEST_PILOT = 40
RESERVED_PER_LABEL = 10  # a pool may need that many where the model can answer only a part of the rows
_MOST_TO_LEARN_FROM = 10_000
_FEWEST_TO_PLAN = 40


class _Shares(NamedTuple):
    """How many rows train, how many are the pilot, and how many in all are outside the pool.

    `fixed` says that the pool has no size to choose.
    """

    training: int
    pilot: int
    outside: int
    fixed: bool


class Traffic(NamedTuple):
    """The rows as they were `given`, the same without any label, and the key of each."""

    given: Table
    unlabelled: Table
    keys: list[str]

    @classmethod
    def of(cls, table: Table) -> Self:
        """Name the rows of a table."""
        unlabelled = without_labels(table)
        return cls(table, unlabelled, _keys_of(unlabelled.rows))

    def enough_for(self, budget: int, pool: int | None, method: EscalationMethod) -> tuple[Table, list[str]]:
        """Give random rows, as many as a draw could use, and their keys. Where units count, that takes all rows."""
        most = max(_MOST_TO_LEARN_FROM, budget) + (pool or RESERVED_PER_LABEL * budget)
        if len(self.keys) <= 2 * most or method.unit or self.unlabelled.has(EPISODE):
            return self.unlabelled, self.keys
        # Twice as many, since few-shot examples are still to be taken out.
        positions = np.random.default_rng([method.seed, 3]).choice(len(self.keys), 2 * most, replace=False).tolist()
        return self.unlabelled.part(positions), [self.keys[at] for at in positions]


def _keys_of(rows: Sequence[Row]) -> list[str]:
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
    tier = read.adapter.tiers[0]
    if is_taught(tier) and tier.unlabelled:
        raise InputError(
            f"The model learns from {traffic.name} itself, so {option('unlabelled')} would not be used. Leave it out, "
            "and add its rows to the traffic if they are from the same source."
        )
    if carry_proposals(read.cases):
        method.check_for_a_guard()
    parts = split(read.cases, read.adapter.examples, method)
    if pool is not None and pool > len(parts.kept):
        raise InputError(f"{option('pool')} is {pool:,}, and {traffic.name} has only {len(parts.kept):,} to draw.")
    shares = _shares(read, method, budget, parts.kept, pool)
    reserved = pool or RESERVED_PER_LABEL * budget
    cases = parts.kept[: shares.outside + reserved]
    picked_later = is_taught(tier)

    def use_of(at: int) -> Use:
        if at >= shares.outside:
            return "pool"
        return "train" if at < shares.training and not picked_later else "spare"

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
        pilot=shares.pilot,
        fixed=shares.fixed,
        sized=False,
        start=None,
        top_tie=None,
    )
    rows = [
        DrawnRow(keys[case.position], _to_label(traffic.rows[case.position], method), case.place, use_of(at))
        for at, case in enumerate(cases)
    ]
    return Draw(traffic.name, settings, rows)


def _to_label(row: Row, method: EscalationMethod) -> Row:
    """Where a model gives the labels, only its answer counts, and no other spelling of the truth that a row has."""
    return {name: cell for name, cell in row.items() if name != "aliases"} if method.labelled_by else row


def pilot_size(labels: int) -> int:
    """Say how many of so many labels go to a pilot."""
    return min(round(_PILOT_SHARE * labels), _LARGEST_PILOT)


def _shares(
    read: TieredRows, method: EscalationMethod, budget: int, cases: Sequence[Case], pool: int | None
) -> _Shares:
    """Nothing is taken from the pool, or from its labels, that it needs to certify anything at all."""
    rows = len(cases)
    labels = min(budget, rows)
    free = max(min(labels - 2 * method.needed, rows - (pool or 0)), 0)
    tier = read.adapter.tiers[0]
    if is_taught(tier) and method.tune and free:
        training = min(round(_TRAINING_SHARE * labels), free)
        for_the_pool = pool or min(2 * (labels - training), rows - training)
        outside = min(rows - for_the_pool, max(_MOST_TO_LEARN_FROM, training))
        return _Shares(training, 0, outside, fixed=pool is not None)
    tuning = NO_TUNING
    if method.tune and free >= FEWEST_TUNING_ROWS:
        tuning = tuning_share(tier, read.readouts[0], labels, views_of(cases[:free], 0))
    training = min(tuning.tune, free)
    set_aside = min(tuning.set_aside, free)
    to_plan = min(ROWS_TO_PLAN_BY, (rows - budget) // 2)
    if pool is not None or to_plan < _FEWEST_TO_PLAN:
        return _Shares(training, 0, set_aside, fixed=True)
    return _Shares(training, min(pilot_size(labels), free - training), training + to_plan, fixed=False)
