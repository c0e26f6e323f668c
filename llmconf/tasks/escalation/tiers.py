"""What a model, or a record of one, makes of a row: an answer and a confidence in it."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeAlias

import numpy as np

from llmconf.backends import Run
from llmconf.core.sets.combiner import Combiner
from llmconf.core.sets.label_scores import LabelScore
from llmconf.core.thresholds import Thresholds
from llmconf.data.cells import is_missing, truth_value
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.tasks.adapter import Adapter, RowT
from llmconf.tasks.choice import tuning
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.loss import ChoiceLoss, GivenSet
from llmconf.tasks.choice.rows import Member, Question, QuestionReader
from llmconf.tasks.escalation.adapter import ConfidenceAdapter
from llmconf.tasks.escalation.rows import Rated, cell_of_tier
from llmconf.tasks.loss import Loss
from llmconf.tasks.predictions import Reason, failure_reason
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.sampling.loss import SamplingLoss
from llmconf.tasks.sampling.rows import OpenQuestion

_LAC = LabelScore()
_NO_DRAWS = np.empty(0)


class TierOutput(NamedTuple):
    """A tier's answer to one row. Where the model failed, the confidence is -inf and `failure` says why.

    `barred` says why the answer may not be given at any confidence, although the model did not fail.
    """

    answer: object
    candidates: Sequence[object]
    confidence: float
    failure: Reason | None = None
    barred: Reason | None = None

    @property
    def standing(self) -> float:
        """What is held against a threshold, alike in calibration and use."""
        return -math.inf if self.barred else self.confidence


@dataclass(frozen=True)
class Tier(ABC, Generic[RowT]):
    """One model of a cascade, or the only one of a gate. An answer is judged as a set of one, by its task's loss."""

    truth_field: ClassVar[str] = "answer"

    adapter: Adapter[RowT, Any]

    @abstractmethod
    def outputs(self, rows: Sequence[RowT], run: Run) -> list[TierOutput]: ...

    @abstractmethod
    def losses(self, rows: Sequence[RowT], answers: Sequence[Any]) -> list[float]:
        """1 for each wrong answer to a labelled row. No answer is a wrong one."""

    @abstractmethod
    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        """The same for logged answers, whose truths are in the table."""

    @abstractmethod
    def truth_of(self, row: RowT) -> object:
        """A labelled row's truth, as a report quotes it."""

    def to_dict(self) -> dict[str, object]:
        return {}


AnyTier: TypeAlias = Tier[Any]


@dataclass(frozen=True)
class RecordedTier(Tier[Rated]):
    """The answer and its confidence come with the row, and a label says whether that answer was right."""

    truth_field = "correct"

    adapter: ConfidenceAdapter

    def outputs(self, rows: Sequence[Rated], run: Run) -> list[TierOutput]:
        if lacking := next((row for row in rows if row.confidence is None), None):
            name = self.adapter.spec.name
            raise InputError(f"{lacking.place}: it needs a confidence{f' for {name!r}' if name else ''}.")
        return [self.output(row.prediction, row.confidence or 0.0) for row in rows]

    @staticmethod
    def output(answer: object, confidence: float) -> TierOutput:
        candidates = [] if answer is None else [answer]
        return TierOutput(answer, candidates, confidence, None if confidence > -math.inf else "no_confidence")

    def losses(self, rows: Sequence[Rated], answers: Sequence[object]) -> list[float]:
        return [float(not row.correct) for row in rows]

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        """A row without a verdict may give the right answer instead."""
        verdicts = [cell_of_tier(row, "correct", self.adapter.spec.name)[1] for row in table.rows]
        unjudged = [at for at, verdict in enumerate(verdicts) if is_missing(verdict)]
        part = replace(table, rows=[table.rows[at] for at in unjudged], places=[table.places[at] for at in unjudged])
        by_answer = iter(
            _as_sets_of_one(ChoiceLoss(QuestionReader()), part, [answers[at] for at in unjudged], answer_format)
        )
        return [
            next(by_answer) if is_missing(verdict) else float(not truth_value(verdict, f"{place}: correct"))
            for verdict, place in zip(verdicts, table.places, strict=True)
        ]

    def truth_of(self, row: Rated) -> object:
        return "another answer"


@dataclass(frozen=True)
class ChoiceTier(Tier[Question]):
    """The answer is the top option, and its confidence is its probability.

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
    ) -> Self:
        considered = sources if tuning_rows else tuning.plain_combiner(sources, adapter.live).sources
        plan = adapter.plan([*tuning_rows, *rows], considered)
        plan.complete(tuning_rows, considered)
        combiner, _ = tuning.learn(adapter, tuning_rows, sources, _LAC, alpha, 0)
        plan.complete(rows, combiner.sources)
        batch = Batch([row for row in rows if not row.failure(combiner.sources)], adapter.live)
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
        columns = (orders.tolist(), kept.tolist(), probs.max(axis=1).tolist(), batch.tied_for_top(probs).tolist())
        outputs = []
        for row, order, keep, top, tied in zip(rows, *columns, strict=True):
            members = row.members
            if failure := failure_reason(row.failure(sources)) or (None if members else "empty_set"):
                outputs.append(TierOutput(None, list(dict.fromkeys(members)), -math.inf, failure))
            else:
                candidates = [members[at] for at in compress(order, [True, *keep[1:]])]
                outputs.append(TierOutput(candidates[0], candidates, top, barred="ambiguous" if tied else None))
        return outputs

    def losses(self, rows: Sequence[Question], answers: Sequence[Member | None]) -> list[float]:
        given = [GivenSet([] if answer is None else [answer]) for answer in answers]
        return ChoiceLoss(self.adapter.reader).of(rows, given)

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        return _as_sets_of_one(ChoiceLoss(self.adapter.reader), table, answers, answer_format)

    def truth_of(self, row: Question) -> object:
        return row.shown_truth

    def to_dict(self) -> dict[str, object]:
        return {"combiner": self.combiner.to_dict(), "candidates": self.candidates}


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
        return _as_sets_of_one(SamplingLoss(self.adapter), table, answers, answer_format)

    def truth_of(self, row: OpenQuestion) -> object:
        return row.references[:1]


def _as_sets_of_one(
    loss: Loss[RowT, Any], table: Table, answers: Sequence[object], answer_format: str | None
) -> list[float]:
    given = [loss.given_in({"set": [answer]}, place) for answer, place in zip(answers, table.places, strict=True)]
    return [each.value for each in loss.of_log(table, given, answer_format)] if given else []
