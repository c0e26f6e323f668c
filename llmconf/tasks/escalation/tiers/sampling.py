"""The tier that answers with the most frequent draw."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from llmconf.backends import Run
from llmconf.data.tables import Table
from llmconf.tasks.escalation.tiers.base import Tier, TierOutput, as_sets_of_one
from llmconf.tasks.predictions import failure_reason
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.sampling.loss import SamplingLoss
from llmconf.tasks.sampling.rows import OpenQuestion


@dataclass(frozen=True)
class SamplingTier(Tier[OpenQuestion]):
    """The answer is the most frequent of all the draws. Its confidence is its share, plus a little for its lead.

    An even split is never answered.
    """

    adapter: Sampler

    def outputs(self, rows: Sequence[OpenQuestion], run: Run) -> list[TierOutput]:
        self.adapter.draw(rows, [self.adapter.most_draws] * len(rows), run)
        return list(map(self._output, rows))

    def _output(self, row: OpenQuestion) -> TierOutput:
        votes = Counter(first for first in row.same_as if first >= 0).most_common()
        if not votes:
            return TierOutput(None, [], -math.inf, failure_reason(next(iter(row.failed_draws), "empty_set")))
        draws = self.adapter.most_draws
        most = votes[0][1]
        second = votes[1][1] if len(votes) > 1 else 0
        candidates = [row.samples[first] for first, _ in votes]
        confidence = (most - second / (draws + 1)) / draws
        return TierOutput(candidates[0], candidates, confidence, barred="ambiguous" if most == second else None)

    def losses(self, rows: Sequence[OpenQuestion], answers: Sequence[str | None]) -> list[float]:
        return SamplingLoss(self.adapter).of(rows, [[] if answer is None else [answer] for answer in answers])

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        return as_sets_of_one(SamplingLoss(self.adapter), table, answers, answer_format)

    def truth_of(self, row: OpenQuestion) -> object:
        return row.references[:1]
