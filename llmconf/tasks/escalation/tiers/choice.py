"""The tier that answers with the most likely option."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from llmconf.backends import Run
from llmconf.core.arrays import Floats
from llmconf.core.ranks import labels_needed
from llmconf.core.sets.combiner import Combiner
from llmconf.core.sets.label_scores import LabelScore
from llmconf.core.thresholds import Thresholds
from llmconf.data.tables import Table
from llmconf.storage.documents import Document
from llmconf.tasks.choice import tuning
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.batch import Batch, steadied
from llmconf.tasks.choice.loss import ChoiceLoss, GivenSet
from llmconf.tasks.choice.rows import Member, Question
from llmconf.tasks.choice.teaching import restored, stored_lessons, teach
from llmconf.tasks.choice.unlabelled import without_units
from llmconf.tasks.escalation.tiers.base import Tier, TierOutput, as_sets_of_one
from llmconf.tasks.predictions import failure_reason
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.splits import Method

_LAC = LabelScore()
_NO_DRAWS = np.empty(0)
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
        plan = adapter.plan([*tuning_rows, *rows], considered)
        plan.complete(tuning_rows, considered)
        combiner, _ = tuning.learn(adapter, tuning_rows, sources, _LAC, alpha, 0)
        plan.complete(rows, combiner.sources)
        scored = [row for row in rows or tuning_rows if not row.failure(combiner.sources)]
        if not rows and len(scored) < labels_needed(alpha):
            return cls(adapter, combiner, _UNCALIBRATED_CANDIDATES, RowDraws(seed))
        batch = Batch(scored, adapter.live)
        probs = batch.probabilities(combiner)
        scores = _LAC.of_truth(probs, batch.truths(probs), _NO_DRAWS)
        return cls(adapter, combiner, float(Thresholds(scores, alpha).table[0, 0]), RowDraws(seed))

    def outputs(self, rows: Sequence[Question], run: Run) -> list[TierOutput]:
        sources = self.combiner.sources
        self.adapter.complete(rows, sources, run)
        batch = Batch(rows, self.adapter.live)
        probs = batch.probabilities(self.combiner)
        orders = batch.ranked(probs, self.draws)
        kept = np.take_along_axis((1 - probs <= self.candidates) & batch.offered, orders, axis=1)
        columns = (
            orders.tolist(),
            kept.tolist(),
            self._confidences(probs).tolist(),
            batch.tied_for_top(probs).tolist(),
        )
        outputs = []
        for row, order, keep, top, tied in zip(rows, *columns, strict=True):
            members = row.members
            if failure := failure_reason(row.failure(sources)) or (None if members else "empty_set"):
                outputs.append(TierOutput(None, list(dict.fromkeys(members)), -math.inf, failure))
            else:
                candidates = [members[at] for at in compress(order, [True, *keep[1:]])]
                outputs.append(TierOutput(candidates[0], candidates, top, barred="ambiguous" if tied else None))
        return outputs

    def _confidences(self, probs: Floats) -> Floats:
        if not (self.adapter.learns_from_labels and len(probs)):
            return np.asarray(probs.max(axis=1))
        second, top = np.partition(probs, -2, axis=1)[:, -2:].T
        return steadied(top / (top + second))

    def losses(self, rows: Sequence[Question], answers: Sequence[Member | None]) -> list[float]:
        given = [GivenSet([] if answer is None else [answer]) for answer in answers]
        return ChoiceLoss(self.adapter.reader).of(rows, given)

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        return as_sets_of_one(ChoiceLoss(self.adapter.reader), table, answers, answer_format)

    def truth_of(self, row: Question) -> object:
        return row.shown_truth

    def to_dict(self) -> dict[str, object]:
        return {"combiner": self.combiner.to_dict(), "candidates": self.candidates} | stored_lessons(self.adapter)

    @classmethod
    def from_dict(cls, adapter: ChoiceAdapter, stored: Document, draws: RowDraws) -> Self:
        """Read back what `to_dict` wrote."""
        return cls(restored(adapter, stored), Combiner(**stored["combiner"]), float(stored["candidates"]), draws)
