"""The tier that answers with a rating, which may be a little off."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

from llmconf.backends import Run
from llmconf.data.cells import category
from llmconf.data.columns import column_of, with_fields
from llmconf.data.tables import Table
from llmconf.errors import InputError, option
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.loss import ChoiceLoss, GivenSet
from llmconf.tasks.choice.rows import Member, Question
from llmconf.tasks.escalation.tiers.base import AnyTier, TierOutput
from llmconf.tasks.escalation.tiers.choice import ChoiceTier
from llmconf.tasks.judges.rating import RatingAdapter

_ROUNDING = 1e-9  # 0.8 - 0.7 is a little more than 0.1


@dataclass(frozen=True)
class TolerantTier(ChoiceTier):
    """The answer is the likeliest rating. It is right if the truth is within `tolerance` of it, and its confidence is
    the probability of all such ratings."""

    tolerance: float

    def outputs(self, rows: Sequence[Question], run: Run) -> Sequence[TierOutput]:
        outputs = super().outputs(rows, run)
        probs = Batch(rows, self.adapter.live).probabilities(self.combiner).tolist()
        labels = self.adapter.reader.labels or ()
        confidences = []
        for answer, of_row in zip(column_of(outputs, "answer"), probs, strict=True):
            near = self._near(answer).members
            mass = math.fsum(prob for label, prob in zip(labels, of_row, strict=True) if label in near)
            confidences.append(-math.inf if answer is None else min(mass, 1.0))
        return with_fields(TierOutput, outputs, confidence=confidences)

    def losses(self, rows: Sequence[Question], answers: Sequence[Member | None]) -> Sequence[float]:
        return ChoiceLoss(self.adapter.reader).of(rows, list(map(self._near, answers)))

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        if not answers:
            return []
        losses = ChoiceLoss(self.adapter.reader).of_log(table, list(map(self._near, answers)), answer_format)
        return [loss.value for loss in losses]

    def to_dict(self) -> dict[str, object]:
        return super().to_dict() | {"tolerance": self.tolerance}

    def _near(self, answer: object) -> GivenSet:
        """The ratings for which this answer is right."""
        return GivenSet(self._neighbours.get(category(answer), []))

    @cached_property
    def _neighbours(self) -> dict[str, list[str]]:
        labels = self.adapter.reader.labels or ()
        reach = self.tolerance + _ROUNDING
        return {label: [other for other in labels if abs(float(other) - float(label)) <= reach] for label in labels}


def check_tolerance(tolerance: float | None, adapters: Sequence[object]) -> None:
    """Refuse a tolerance that these tiers could not use, before any model is called."""
    if tolerance is None:
        return
    if not all(isinstance(adapter, RatingAdapter) for adapter in adapters):
        raise InputError(f"{option('tolerance')} is for ratings: pass --over rating, or Escalation(Rating(...)).")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance must be a number of 0 or more; got {tolerance!r}.")


def tolerance_sentences(tier: AnyTier) -> list[str]:
    """What a guarantee must add to say which of this tier's answers are wrong."""
    if not isinstance(tier, TolerantTier):
        return []
    return [f"A rating counts as wrong if it is more than {tier.tolerance:g} away from a labeller's."]


def with_tolerance(tier: AnyTier, tolerance: float | None) -> AnyTier:
    """The tier of a rating, for which an answer within `tolerance` of the truth is right."""
    if not tolerance:
        return tier
    own = {field.name: getattr(tier, field.name) for field in fields(tier)}
    return TolerantTier(**own, tolerance=float(tolerance))
