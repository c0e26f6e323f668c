"""The tier that answers with the most likely option."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from llmconf.backends import Run
from llmconf.core.arrays import Bools, Floats
from llmconf.core.ranks import labels_needed
from llmconf.core.sets.combiner import Combiner
from llmconf.core.sets.label_scores import LabelScore
from llmconf.core.thresholds import Thresholds
from llmconf.data.columns import Array, Columns, Ragged, column_of, joined, starts_of, truthy, where
from llmconf.data.tables import Table
from llmconf.storage.documents import Document
from llmconf.tasks.choice import tuning
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.batch import Batch, PerRow, highest, in_batches, scores_of_truths, steadied
from llmconf.tasks.choice.loss import ChoiceLoss, given_sets
from llmconf.tasks.choice.questions import failures_of, members_at, shown_truth
from llmconf.tasks.choice.rows import Member, Question
from llmconf.tasks.choice.teaching import restored, stored_lessons, teach
from llmconf.tasks.choice.unlabelled import without_units
from llmconf.tasks.escalation.tiers.base import Tier, TierOutput, as_sets_of_one
from llmconf.tasks.predictions import reason_where
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.splits import Method

_LAC = LabelScore()
_UNCALIBRATED_CANDIDATES = 0.95  # every option with a probability of 5% or more


@dataclass(frozen=True)
class ChoiceTier(Tier[Question]):
    """The answer is the top option, and its confidence is its probability. With embeddings, it is its share of the
    top two, which ranks a long list's rows better.

    The candidates are that option and a conformal set, whose threshold on 1 - p is `candidates`. A row whose top
    options tie is never answered, since only their order could decide between them.
    """

    adapter: ChoiceAdapter
    combiner: Combiner
    candidates: float
    draws: RowDraws

    @classmethod
    def learn(
        cls,
        adapter: ChoiceAdapter,
        sources: Sequence[str],
        tuning_rows: Sequence[Question],
        rows: Sequence[Question],
        alpha: float,
        seed: int,
        method: Method | None = None,
    ) -> Self:
        """Learn on the tuning rows. The other `rows` only set the threshold for candidates.

        `method` says what a unit is, so that no unlabelled row of a calibrating unit is learnt from.
        """
        taught = teach(adapter, tuning_rows, without_units(adapter.unlabelled, rows, method), seed, later=rows)
        return cls._fitted(taught, sources, tuning_rows, rows, alpha, seed)

    @classmethod
    def taught(
        cls,
        adapter: ChoiceAdapter,
        sources: Sequence[str],
        training: Sequence[Question],
        unlabelled: Sequence[Question],
        alpha: float,
        seed: int,
    ) -> Self:
        """Learn from training rows, which need not be random, and from unlabelled ones. It sees no other row."""
        return cls._fitted(
            teach(adapter, training, [*unlabelled, *adapter.unlabelled], seed), sources, training, [], alpha, seed
        )

    @classmethod
    def _fitted(
        cls,
        adapter: ChoiceAdapter,
        sources: Sequence[str],
        tuning_rows: Sequence[Question],
        rows: Sequence[Question],
        alpha: float,
        seed: int,
    ) -> Self:
        considered = sources if tuning_rows else tuning.plain_combiner(sources, adapter.live).sources
        plan = adapter.plan(joined(tuning_rows, rows), considered)
        plan.complete(tuning_rows, considered)
        combiner, _ = tuning.learn(adapter, tuning_rows, sources, _LAC, alpha, 0)
        plan.complete(rows, combiner.sources)
        sizing = rows or tuning_rows
        scored = where(sizing, ~truthy(failures_of(sizing, combiner.sources)))
        if not rows and len(scored) < labels_needed(alpha):
            return cls(adapter, combiner, _UNCALIBRATED_CANDIDATES, RowDraws(seed))
        scores, _ = scores_of_truths(scored, adapter.live, combiner, _LAC, RowDraws(seed), steady=False)
        return cls(adapter, combiner, float(Thresholds(scores, alpha).table[0, 0]), RowDraws(seed))

    def outputs(self, rows: Sequence[Question], run: Run) -> Sequence[TierOutput]:
        self.adapter.complete(rows, self.combiner.sources, run)
        failures = failures_of(rows, self.combiner.sources)
        if 0 in (widths := column_of(rows, "width")):
            failures = [
                cause or (None if width else "empty_set") for cause, width in zip(failures, widths, strict=True)
            ]
        failed = truthy(failures)
        ranked, confidences, tied = in_batches(rows, self.adapter.live, lambda batch, at: self._rank(batch, failed[at]))
        scored = ~failed
        candidates = members_at(rows, ranked.owners(), ranked.flat())
        answers = np.empty(len(failed), dtype=np.object_)  # which fills it with None
        answers[scored] = candidates[starts_of(ranked.sizes)[scored]]
        confidences[failed] = -math.inf
        columns = {
            "answer": Array(answers),
            "candidates": Ragged(candidates, ranked.sizes),
            "confidence": Array(confidences),
            "failure": failures,
            "barred": reason_where(tied & scored, "ambiguous"),
        }
        return Columns(TierOutput, columns)

    def _rank(self, batch: Batch, failed: Bools) -> list[PerRow]:
        """The positions of each row's candidates, its confidence, and whether its top is tied.

        A row that the model failed on offers all its options, in their own order.
        """
        probs = batch.probabilities(self.combiner)
        orders, tied = batch.ranked(probs, self.draws)
        kept = ((1 - probs <= self.candidates) & batch.offered)[np.arange(len(probs))[:, None], orders]
        kept[:, 0] = True
        if np.count_nonzero(failed):
            orders[failed] = np.arange(orders.shape[1])
            kept[failed] = batch.offered[failed]
        sizes = np.bincount(kept.nonzero()[0], minlength=len(kept))
        return [Ragged(orders[kept], sizes), self._confidences(probs), tied]

    def _confidences(self, probs: Floats) -> Floats:
        if not (self.adapter.learns_from_labels and len(probs)):
            return highest(probs)
        second, top = np.partition(probs, -2, axis=1)[:, -2:].T
        return steadied(top / (top + second))

    def losses(self, rows: Sequence[Question], answers: Sequence[Member | None]) -> Sequence[float]:
        return ChoiceLoss(self.adapter.reader).of(rows, given_sets(list(zip(answers))))

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        return as_sets_of_one(ChoiceLoss(self.adapter.reader), table, answers, answer_format)

    def truth_of(self, row: Question) -> object:
        return shown_truth(row.members, row.truths)

    def to_dict(self) -> dict[str, object]:
        return {"combiner": self.combiner.to_dict(), "candidates": self.candidates} | stored_lessons(self.adapter)

    @classmethod
    def from_dict(cls, adapter: ChoiceAdapter, stored: Document, draws: RowDraws) -> Self:
        """Read back what `to_dict` wrote."""
        return cls(restored(adapter, stored), Combiner(**stored["combiner"]), float(stored["candidates"]), draws)
