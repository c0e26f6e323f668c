"""Where rows end up in a gate or a cascade."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.risk.cascades import Cascade
from llmconf.core.risk.gates import Gate
from llmconf.core.risk.walks import SHUT
from llmconf.data.columns import (
    Columns,
    any_true,
    as_array,
    column_of,
    take,
    truthy,
)
from llmconf.tasks.escalation.tiers.base import TierOutput, standings_of

NO_TIER = -1
_REASONS = np.array([["low_confidence", "nothing_certified"], [None, None]])  # by whether answered, and whether shut
_NOBODY_ASKED = TierOutput(None, [], -math.inf, "nothing_certified")


class Routes(NamedTuple):
    """For each row: the last tier that was asked, its output, and whether that is given as the answer.

    `shut` marks the rows that no confidence would have let through. Only a cascade has `costs`.
    """

    last_tiers: Ints
    outputs: Sequence[TierOutput]
    answered: Bools
    shut: Bools
    costs: Floats | None = None

    @classmethod
    def of_one_tier(cls, outputs: Sequence[TierOutput], answered: Bools, shut: Bools) -> "Routes":
        return cls(np.zeros(len(outputs), dtype=np.int64), outputs, answered, shut)

    def reasons(self) -> NDArray[Any]:
        """Why each row is escalated, or None."""
        reasons = _REASONS[self.answered.view(np.int8), self.shut.view(np.int8)]
        for name in ("barred", "failure"):
            if any_true(causes := column_of(self.outputs, name)):
                applies = truthy(causes)
                reasons[applies] = as_array(causes, np.object_)[applies]
        return reasons


def through_gate(rule: Gate, outputs: Sequence[TierOutput], strata: Ints) -> Routes:
    """Hold each row against the threshold of its stratum."""
    walks = [*rule.walks, SHUT]  # an unseen group is -1
    thresholds = np.array([walk.threshold for walk in walks])[strata]
    shut = np.array([walk.shut for walk in walks])[strata]
    return Routes.of_one_tier(outputs, standings_of(outputs) > thresholds, shut)


def through_cascade(rule: Cascade, rows: int, ask: Callable[[int, Ints], Sequence[TierOutput]]) -> Routes:
    """`ask` gives a tier's outputs for the rows at some positions. It gets those that earlier tiers pass on."""
    last_tiers = np.full(rows, NO_TIER)
    answered = np.zeros(rows, dtype=np.bool_)
    costs = np.zeros(rows)
    outputs: list[Sequence[TierOutput]] = [[_NOBODY_ASKED]]
    latest = np.zeros(rows, dtype=np.int64)  # where each row's last output stands among them all
    waiting = np.arange(rows)
    for tier, step in enumerate(rule.policy):
        if step.skipped or not len(waiting):
            continue
        latest[waiting] = sum(map(len, outputs)) + np.arange(len(waiting))
        outputs.append(ask(tier, waiting))
        standings = standings_of(outputs[-1])
        last_tiers[waiting] = tier
        answered[waiting] = standings >= step.answer_from
        costs[waiting] += rule.costs[tier]
        waiting = waiting[(step.pass_from <= standings) & (standings < step.answer_from)]
    every = {name: list(chain.from_iterable(column_of(part, name) for part in outputs)) for name in TierOutput._fields}
    return Routes(last_tiers, take(Columns(TierOutput, every), latest), answered, last_tiers == NO_TIER, costs)
