"""What a model, or a record of one, makes of a row: an answer and a confidence in it."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from llmconf.backends import Run
from llmconf.core.sets.combiner import Combiner
from llmconf.core.sets.label_scores import LabelScore
from llmconf.core.thresholds import Thresholds
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.storage.fingerprints import Fingerprint
from llmconf.tasks.adapter import Scorer
from llmconf.tasks.choice import tuning
from llmconf.tasks.choice.adapter import OptionScorer
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.escalation import rows as confidences
from llmconf.tasks.escalation.rows import Rated, read_rated
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.adapter import Drawer
from llmconf.tasks.sampling.rows import OpenQuestion

_LAC = LabelScore()
_NO_DRAWS = np.empty(0)


class Opinion(NamedTuple):
    """Where the model failed, the confidence is -inf and `failure` says why. `truth` is for showing a miss.

    `barred` says why the answer may not be given at any confidence, although the model did not fail.
    """

    answer: Any
    candidates: list[Any]
    confidence: float
    failure: str | None = None
    correct: bool = False
    truth: Any = None
    barred: str | None = None

    @property
    def standing(self) -> float:
        """What is held against a threshold, alike in calibration and use."""
        return -math.inf if self.barred else self.confidence


class ConfidenceReader(Scorer[Rated]):
    fields, score_fields = confidences.FIELDS, ("confidence",)

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[Rated]:
        return read_rated(table, self.fingerprint["name"], labelled)


@dataclass(frozen=True)
class Tier(ABC):
    truth_field: ClassVar[str] = "answer"

    scorer: Scorer[Any]

    @abstractmethod
    def opinions(self, rows: Sequence[Any], labelled: bool, run: Run) -> list[Opinion]: ...

    def to_dict(self) -> dict[str, Any]:
        return {}

    @staticmethod
    def from_dict(
        fingerprint: Fingerprint, stored: Mapping[str, Any], draws: RowDraws, model: Any, **options: Any
    ) -> "Tier":
        if fingerprint["task"] == "choice":
            scorer = OptionScorer(fingerprint, model, **options)
            return ChoiceTier(scorer, Combiner(**stored["combiner"]), float(stored["candidates"]), draws)
        if fingerprint["task"] == "sampling":
            return SamplingTier(Drawer(fingerprint, model, **options))
        return RecordedTier(ConfidenceReader(fingerprint, model, **options))


class RecordedTier(Tier):
    truth_field = "correct"

    def opinions(self, rows: Sequence[Rated], labelled: bool, run: Run) -> list[Opinion]:
        if lacking := next((row for row in rows if row.confidence is None), None):
            name = self.scorer.fingerprint["name"]
            raise InputError(f"{lacking.place}: it needs a confidence{f' for {name!r}' if name else ''}.")
        return [self.opinion(row.prediction, row.confidence or 0.0, bool(row.correct)) for row in rows]

    @staticmethod
    def opinion(answer: Any, confidence: float, correct: bool = False) -> Opinion:
        failure = None if confidence > -math.inf else "no_confidence"
        return Opinion(answer, [] if answer is None else [answer], confidence, failure, correct, "another answer")


@dataclass(frozen=True)
class ChoiceTier(Tier):
    """The confidence is the top option's probability. The candidates are that option and a conformal set, whose
    threshold on 1 - p is `candidates`. A row whose top options tie is never answered, since only their order could
    decide between them."""

    scorer: OptionScorer
    combiner: Combiner
    candidates: float
    draws: RowDraws

    @classmethod
    def learn(
        cls,
        scorer: OptionScorer,
        sources: Sequence[str],
        tuning_rows: Sequence[Question],
        rows: Sequence[Question],
        alpha: float,
        seed: int,
    ) -> Self:
        considered = sources if tuning_rows else tuning.plain_combiner(sources, scorer.live).sources
        plan = scorer.plan([*tuning_rows, *rows], considered)
        plan.complete(tuning_rows, considered)
        combiner, _ = tuning.learn(scorer, tuning_rows, sources, _LAC, alpha, 0)
        plan.complete(rows, combiner.sources)
        batch = Batch([row for row in rows if not row.failure(combiner.sources)], scorer.live)
        probs = batch.probabilities(combiner)
        scores = _LAC.of_truth(probs, batch.truths(probs), _NO_DRAWS)
        return cls(scorer, combiner, float(Thresholds(scores, alpha).table[0, 0]), RowDraws(seed))

    def opinions(self, rows: Sequence[Question], labelled: bool, run: Run) -> list[Opinion]:
        sources = self.combiner.sources
        self.scorer.complete(rows, sources, run)
        batch = Batch(rows, self.scorer.live)
        probs = batch.probabilities(self.combiner)
        orders = batch.ranked(probs, self.draws)
        tied = batch.tied_for_top(probs)
        kept = np.take_along_axis((1 - probs <= self.candidates) & batch.offered, orders, axis=1)
        opinions = []
        columns = (orders.tolist(), kept.tolist(), probs.max(axis=1).tolist(), tied.tolist())
        for row, order, keep, top, is_tied in zip(rows, *columns, strict=True):
            members = row.members
            truth = None if row.truth is None or row.truth < 0 else members[row.truth]
            if failure := row.failure(sources) or (None if members else "empty_set"):
                opinions.append(Opinion(None, list(dict.fromkeys(members)), -math.inf, failure, truth=truth))
            else:
                candidates = [members[at] for at in compress(order, [True, *keep[1:]])]
                barred = "ambiguous" if is_tied else None
                opinions.append(Opinion(candidates[0], candidates, top, None, order[0] in row.truths, truth, barred))
        return opinions

    def to_dict(self) -> dict[str, Any]:
        return {"combiner": self.combiner.to_dict(), "candidates": self.candidates}


@dataclass(frozen=True)
class SamplingTier(Tier):
    """The answer is the most frequent of all the draws. Its confidence is its share, plus a little for its lead.
    An even split is never answered."""

    scorer: Drawer

    def opinions(self, rows: Sequence[OpenQuestion], labelled: bool, run: Run) -> list[Opinion]:
        draws = self.scorer.most_draws
        self.scorer.draw(rows, [draws] * len(rows), run)
        ranked = [Counter(first for first in row.same_as if first >= 0).most_common() for row in rows]
        tops = [(row, votes[0][0]) for row, votes in zip(rows, ranked, strict=True) if votes and labelled]
        verdicts = iter(self.scorer.admission.verdicts([(row, row.samples[at]) for row, at in tops if not row.correct]))
        opinions = []
        for row, votes in zip(rows, ranked, strict=True):
            if not votes:
                opinions.append(Opinion(None, [], -math.inf, next(iter(row.failed_draws), "empty_set")))
                continue
            (top, most), (_, second) = [*votes, (0, 0)][:2]
            correct = labelled and (row.correct[top] if row.correct else next(verdicts))
            candidates, confidence = [row.samples[at] for at, _ in votes], (most - second / (draws + 1)) / draws
            barred = "ambiguous" if most == second else None
            opinions.append(Opinion(candidates[0], candidates, confidence, None, correct, row.references[:1], barred))
        return opinions
