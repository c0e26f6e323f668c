"""The selection within batches that a gate's labels also allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from llmconf.core.arrays import Ints, check_rate
from llmconf.core.risk.gates import Gate
from llmconf.core.statements import Subject, percent, statement
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.tasks.calibrated import CalibratedTask
from llmconf.tasks.choice.layout import only_as_laid_out
from llmconf.tasks.escalation.calibrated import CalibratedEscalation, EscalationPrediction
from llmconf.tasks.escalation.routes import Routes
from llmconf.tasks.escalation.sentences import what_is_wrong
from llmconf.tasks.escalation.tiers import TierOutput
from llmconf.tasks.escalation.tiers.base import standings_of

_NOT_A_BATCH = "A batch selection promises nothing for a single row. For one row at a time, use the gate itself."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BatchSelection(CalibratedEscalation):
    """A calibration that decides the rows of a batch together. `CalibratedEscalation.for_batches` makes one.

    It answers more rows than the gate does. In return it bounds only a batch's expected share of wrong answers, and a
    row's decision depends on the other rows. Call its `predict_many`, since it refuses a single row.
    """

    part_rows = None

    rule: Gate

    @property
    def delta(self) -> None:
        return None

    @property
    def method(self) -> str:
        return "conformal selection"

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        if delta is not None:
            raise InputError("A batch selection's guarantee is an average over batches, so it takes no delta.")
        level = self.alpha if alpha is None else check_rate("alpha", alpha)
        return replace(self, rule=replace(self.rule, alpha=level), holdout=None)

    def summary(self) -> dict[str, object]:
        """The facts of a calibration, without the gate's threshold, which a batch does not use."""
        return CalibratedTask.summary(self)

    def predict_row(self, row: Row) -> EscalationPrediction:
        raise InputError(_NOT_A_BATCH)

    @property
    def _only_threshold(self) -> None:
        return None

    def _through_gate(self, rule: Gate, outputs: Sequence[TierOutput], strata: Ints) -> Routes:
        if len(outputs) == 1:
            raise InputError(_NOT_A_BATCH)
        selected = rule.select(standings_of(outputs), strata)
        return Routes.of_one_tier(outputs, selected, shut=np.zeros(len(outputs), dtype=np.bool_))

    def _promise(self, subject: Subject) -> str:
        scope = ", within each group" if self.provenance.group_by else ""
        claim = f"at most {percent(self.alpha)} of the automatic answers in a batch of {subject.new} are wrong"
        sentences = [
            statement(claim, subject, None, self.n, scope),
            "The average is over batches, and one with no automatic answer counts as 0%. So of all the answers given "
            "to many small batches, far more can be wrong.",
            *what_is_wrong(self),
        ]
        if self.details.layout or self.rule.resample is not None:
            sentences.append(only_as_laid_out(self.details.layout or "the right options favour a position"))
        return " ".join(sentences)

    def _stored(self) -> Mapping[str, object]:
        return {**super()._stored(), "selects": True}
