"""An automatic answer misses if it is wrong, by the loss of the tier that gave it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from llmconf.core.risk.walks import Bound
from llmconf.data.cells import category, is_missing, truth_value
from llmconf.data.columns import Array, as_array, column_of, ints_of, where
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.escalation.rows import Case, views_of
from llmconf.tasks.escalation.tiers import AnyTier
from llmconf.tasks.loss import LoggedLoss, Loss


class GivenAnswer(NamedTuple):
    tier: int
    answer: object


@dataclass(frozen=True)
class EscalationLoss(Loss[Case, GivenAnswer]):
    """With the `bound` "final", an escalated row counts too, as a hit."""

    logged_field = "escalate"
    lookalikes = ("answer",)
    drift_signal = "confidence"
    needs_audits = True

    tiers: Sequence[AnyTier]
    truth_field: str = "answer"
    bound: Bound = "automatic"

    def of(self, rows: Sequence[Case], given: Sequence[GivenAnswer]) -> Sequence[float]:
        losses = np.zeros(len(rows))
        tiers, answers = ints_of(given, "tier"), column_of(given, "answer")
        for at, tier in enumerate(self.tiers):
            if (answered := tiers == at).any():
                found = tier.losses(views_of(where(rows, answered), at), where(answers, answered))
                losses[answered] = as_array(found, np.float64)
        return Array(losses)

    def of_log(self, table: Table, given: Sequence[GivenAnswer], answer_format: str | None) -> list[LoggedLoss]:
        """A row of a log has the truth for the tier that answered it, and need have none for the others."""
        losses = [LoggedLoss(0.0)] * len(given)
        for tier, answered in self._by_tier(given).items():
            part = replace(
                table, rows=[table.rows[at] for at in answered], places=[table.places[at] for at in answered]
            )
            found = self.tiers[tier].logged_losses(part, [given[at].answer for at in answered], answer_format)
            for at, loss in zip(answered, found, strict=True):
                losses[at] = LoggedLoss(loss)
        return losses

    def given_in(self, logged: Row, place: str) -> GivenAnswer:
        tier = category(logged.get("tier")) or ("0" if len(self.tiers) == 1 else "")
        if not (tier.isdecimal() and int(tier) < len(self.tiers)):
            raise InputError(f"{place}: tier must say which of the {len(self.tiers)} tiers answered, from 0.")
        return GivenAnswer(int(tier), logged.get("answer"))

    def has_truth(self, row: Row) -> bool:
        verdicts = [cell for name, cell in row.items() if name == "correct" or name.startswith("correct_")]
        return not all(map(_is_empty, [row.get("answer"), *verdicts]))

    def is_promised(self, logged: Row) -> bool:
        return self.bound == "final" or not truth_value(logged["escalate"], "escalate")

    def is_a_sure_hit(self, logged: Row) -> bool:
        return self.bound == "final" and truth_value(logged["escalate"], "escalate")

    def drift_of(self, logged: Row) -> float:
        return float(logged["confidence"])

    @staticmethod
    def _by_tier(given: Sequence[GivenAnswer]) -> dict[int, list[int]]:
        rows: dict[int, list[int]] = {}
        for at, own in enumerate(given):
            rows.setdefault(own.tier, []).append(at)
        return rows


def _is_empty(cell: object) -> bool:
    return is_missing(cell) or (isinstance(cell, Mapping) and all(map(is_missing, cell.values())))
