"""The tier that answers with the most frequent draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import fmean
from typing import Literal, Self

from llmconf.backends import JOB, Run
from llmconf.core.sets.clear_votes import ClearVote
from llmconf.core.stored import from_fields, to_fields
from llmconf.data.cells import excerpt
from llmconf.data.tables import Table
from llmconf.errors import InputError, option, warn
from llmconf.storage.documents import Document
from llmconf.tasks.escalation.tiers.base import Tier, TierOutput, as_sets_of_one
from llmconf.tasks.predictions import failure_reason
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.sampling.batch import quality_of
from llmconf.tasks.sampling.loss import SamplingLoss
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.tasks.splits import Method

# What a draw says of itself: a model's likelihood, or the confidence of a pipeline's `Reply`.
OwnScores = Literal["logprobs", "confidences"]
_FEWEST_ROWS_TO_SUSPECT = 20


@dataclass(frozen=True)
class SamplingTier(Tier[OpenQuestion]):
    """The answer is the most frequent of the draws up to the `stop`, or without one of all the draws.

    Its confidence is its share of them, averaged with its `own_scores` if there are any. A single draw with a
    confidence of its own has just that. An even split is never answered.
    """

    adapter: Sampler
    stop: ClearVote | None = None
    own_scores: OwnScores | None = None

    @classmethod
    def for_calibration(cls, adapter: Sampler, rows: Sequence[OpenQuestion], method: Method) -> Self:
        """Make the tier that is to be calibrated on these rows. No label decides anything here."""
        stops_early = adapter.stops_early and not method.sweeps  # a stop suits one level
        tier = cls(adapter, ClearVote.for_level(adapter.most_draws, method.alpha) if stops_early else None)
        needed = tier._draw(rows, JOB)
        has_replied = any(first >= 0 for row, draws in zip(rows, needed, strict=True) for first in row.same_as[:draws])
        own_scores = _own_scores_of(adapter, rows)
        if adapter.calls_a_pipeline and adapter.most_draws == 1 and has_replied and own_scores is None:
            raise InputError(
                "One call a row needs the pipeline's own confidence, and no reply has one. Return "
                "llmconf.Reply(value, confidence), or let several calls vote: Escalation(Sampling(pipeline)), or "
                "--over sampling."
            )
        tier._warn_if_none_matches(rows, needed)
        return replace(tier, own_scores=own_scores)

    @property
    def top_tie(self) -> float | None:
        """The confidence of every row whose draws all agree."""
        if self.own_scores:
            return None
        draws = min(self.stop.lead, self.stop.most_draws) if self.stop else self.adapter.most_draws
        return self._share(draws, 0, draws)

    def outputs(self, rows: Sequence[OpenQuestion], run: Run) -> list[TierOutput]:
        return list(map(self._output, rows, self._draw(rows, run)))

    def _draw(self, rows: Sequence[OpenQuestion], run: Run) -> list[int]:
        """Draw until each row stops, and give the number of draws at which it does.

        Each round draws only what the stop is sure to need, for all the unfinished rows together.
        """
        self.adapter.equivalence.assign(rows, run)
        needed = list(map(self.draws_needed, rows))
        unfinished = [at for at, row in enumerate(rows) if needed[at] > len(row.samples)]
        if run.cache:
            self.adapter.check([rows[at] for at in unfinished])
        while unfinished:
            self.adapter.draw([rows[at] for at in unfinished], [needed[at] for at in unfinished], run)
            for at in unfinished:
                needed[at] = self.draws_needed(rows[at])
            unfinished = [at for at in unfinished if needed[at] > len(rows[at].samples)]
        return needed

    def draws_needed(self, row: OpenQuestion) -> int:
        """Give the number of draws at which a row stops or, if it has too few, the soonest at which it could."""
        return self.stop.draws_needed(row.same_as) if self.stop else self.adapter.most_draws

    def losses(self, rows: Sequence[OpenQuestion], answers: Sequence[str | None]) -> list[float]:
        return SamplingLoss(self.adapter).of(rows, [[] if answer is None else [answer] for answer in answers])

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        return as_sets_of_one(SamplingLoss(self.adapter), table, answers, answer_format)

    def truth_of(self, row: OpenQuestion) -> object:
        return row.references[:1]

    def warn_of_shut(self) -> None:
        if self.stop and self.stop.lead < self.stop.most_draws:
            warn(
                "Nothing could be certified from draws that stopped early. If the model often repeats a wrong answer, "
                "take every draw, on a new sample: --no-stop-early (stop_early=False in Python)."
            )

    def to_dict(self) -> dict[str, object]:
        return {name: value for name, value in to_fields(self, "stop", "own_scores").items() if value is not None}

    @classmethod
    def from_dict(cls, adapter: Sampler, stored: Document) -> Self:
        """A tier that was stored without a stop takes every draw."""
        return from_fields(cls, stored, adapter=adapter)

    @property
    def _has_no_votes(self) -> bool:
        return self.adapter.most_draws == 1 and self.own_scores == "confidences"

    def _warn_if_none_matches(self, rows: Sequence[OpenQuestion], needed: Sequence[int]) -> None:
        """Answers that are never right are mostly written in another way than the labels, as true is for yes."""
        if self.adapter.spec.admit != "match":
            return
        wrong = []
        for row, draws in zip(rows, needed, strict=True):
            if row.references and isinstance(answer := self._output(row, draws).answer, str):
                if not self.losses([row], [answer])[0]:
                    return
                wrong.append((row, answer))
        if len(wrong) >= _FEWEST_ROWS_TO_SUSPECT:
            row, answer = wrong[0]
            warn(
                f"No answer matches its label. For {row.place}, the answer is {excerpt(answer)} and the label is "
                f"{excerpt(row.references[0])}. Write them alike, or say what is right with {option('admit')}."
            )

    def _output(self, row: OpenQuestion, draws: int) -> TierOutput:
        answers = row.same_as[:draws]
        votes = [(first, answers.count(first)) for first in dict.fromkeys(answers) if first >= 0]
        votes.sort(key=itemgetter(1), reverse=True)
        if not votes:
            return TierOutput(None, [], -math.inf, failure_reason(next(iter(row.failed_draws), "empty_set")))
        candidates = [row.samples[first] for first, _ in votes]
        if self._has_no_votes:
            own = -math.inf if row.confidences[0] is None else row.confidences[0]
            return TierOutput(candidates[0], candidates, own, None if own > -math.inf else "no_confidence")
        winner, most = votes[0]
        second = votes[1][1] if len(votes) > 1 else 0
        confidence = self._share(most, second, len(answers))
        if self.own_scores:
            own_scores = [self._own_score(row, at) for at, first in enumerate(answers) if first == winner]
            confidence = (confidence + fmean(own_scores)) / 2
        return TierOutput(candidates[0], candidates, confidence, barred="ambiguous" if most == second else None)

    def _share(self, most: int, second: int, draws: int) -> float:
        """Give the top answer's share, less a little for the runner-up. With a stop, fewer draws count for less."""
        return (most - second / (draws + 1)) / (draws + 1 if self.stop else draws)

    def _own_score(self, row: OpenQuestion, draw: int) -> float:
        """Give a draw's own score on a scale from 0 to 1. One without any has 0."""
        if self.own_scores == "logprobs":
            return quality_of(row.samples[draw], row.logprobs[draw])
        confidence = row.confidences[draw]
        return 0.0 if confidence is None else 0.5 + math.atan(confidence) / math.pi


def _own_scores_of(adapter: Sampler, rows: Sequence[OpenQuestion]) -> OwnScores | None:
    """Own scores count only if the calibration rows have them, or a new row could rise above the threshold by one."""
    if adapter.live and not rows:
        return "confidences" if adapter.calls_a_pipeline else "logprobs"
    if any(confidence is not None for row in rows for confidence in row.confidences):
        return "confidences"
    return "logprobs" if any(logprob is not None for row in rows for logprob in row.logprobs) else None
