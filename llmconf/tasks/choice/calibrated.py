"""A calibrated multiple-choice task: predict, evaluate, save."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

from llmconf.adapters.options import OptionScorer, count_failures
from llmconf.core.arrays import Floats
from llmconf.core.classification import rule_from_dict, rule_to_dict
from llmconf.core.combiner import Combiner
from llmconf.core.label_scores import LabelScore
from llmconf.core.strata import Stratum
from llmconf.core.thresholds import Thresholds
from llmconf.data.questions import Question
from llmconf.data.tables import Row
from llmconf.evaluation import Miss, Outcome, SetFigures
from llmconf.tasks.calibrated import CalibratedTask, Provenance, SetPrediction, reason_for
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.episodes import EPISODE

_ROWS_PER_BATCH = 4096


@dataclass(frozen=True, slots=True)
class ChoicePrediction(SetPrediction):
    """`set` and `top` are option texts, or positions from 0 for rows without texts. `probs` follows the order
    of the options. `escalate` is true unless the set has one member, and `reason` is then ambiguous or empty_set.

    Where the model refused or its reply was unusable, `reason` says so, the set is full and there are no `probs`.
    """

    id: Any
    set: list[Any]
    top: Any
    probs: list[float] | None
    escalate: bool
    reason: str | None
    calibration_id: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedChoice(CalibratedTask[Question, ChoicePrediction]):
    """`letter_mass` is the median probability that the model put on the letters, if they are read.
    `episodes` says that the promise is about all the steps of an episode together."""

    task, _figures_type = "choice", SetFigures

    scorer: OptionScorer
    combiner: Combiner
    score: LabelScore
    thresholds: Thresholds
    letter_mass: float | None
    episodes: bool = False
    confidences: Sequence[float] = ()

    @property
    def alpha(self) -> float:
        return self.thresholds.alpha

    @property
    def delta(self) -> float | None:
        return self.thresholds.delta

    @property
    def method(self) -> str:
        way = self.fingerprint.get("scoring", {}).get("way", "logprobs")
        sources = " and ".join(self.readouts) + ("" if way == "logprobs" else f" ({way})")
        return f"{self.score.name.upper()} on {sources} scores"

    @property
    def readouts(self) -> list[str]:
        """The read-outs, or recorded prompts, that a prediction needs."""
        return self.combiner.sources

    @property
    def guarantee(self) -> str:
        sentence = self.thresholds.guarantee("the set holds the right option", self.provenance.row_noun)
        if self.episodes:
            sentence = self.thresholds.guarantee("the set holds the right option at every step", EPISODE)
            sentence += " Whoever takes an escalated step must choose the right option."
        if self.fingerprint["pools"] and (self.thresholds.groups or math.inf in self.thresholds.table):
            sentence += " Where labels are too few the set is the whole pool, which may lack the truth."
        return sentence

    def predict(
        self, question: str | None = None, choices: Sequence[Any] | None = None, **fields: Any
    ) -> ChoicePrediction:
        """One question. `fields` are the rest of its row: context, messages, id, group, probs and so on."""
        return self.predict_row(self.as_row(question, choices, **fields))

    def as_row(self, question: str | None = None, choices: Sequence[Any] | None = None, **fields: Any) -> Row:
        return self._row(question=question, choices=choices, **fields)

    def options_for(self, row: Row) -> list[Any]:
        return self.scorer.reader.options_of(row)

    @property
    def usual_confidences(self) -> Sequence[float]:
        return self.confidences

    @property
    def strata(self) -> Sequence[Stratum]:
        return self.thresholds.strata

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        return replace(self, thresholds=self.thresholds.at(alpha, delta), holdout=None)

    def _outcomes(self, rows: Sequence[Question]) -> list[Outcome]:
        outcomes = []
        for question, prediction in zip(rows, self._predict(rows, batch_work=True), strict=True):
            assert question.truth is not None
            truth = question.truth if question.truth < 0 else question.members[question.truth]
            covered, failed = truth in prediction.set, prediction.probs is None
            miss = (
                None if covered else Miss.of(question, prediction.set, "none of the options" if truth == -1 else truth)
            )
            if miss and prediction.probs:
                miss = miss._replace(severity=max(prediction.probs))
            size, top_is_right = len(prediction.set), truth == prediction.top
            episode = question.category(EPISODE) if self.episodes else None
            outcomes.append(
                Outcome(
                    covered=covered,
                    size=size,
                    escalated=prediction.escalate,
                    failed=failed,
                    miss=miss,
                    top_is_right=top_is_right,
                    episode=episode,
                    truth=question.truth,
                    available=question.truth >= 0 if self.fingerprint["pools"] else None,
                )
            )
        return outcomes

    def _predict(self, questions: Sequence[Question], batch_work: bool) -> list[ChoicePrediction]:
        groups = self._groups(questions)
        thresholds = self.thresholds.for_rows(groups, len(questions))
        self.scorer.complete(questions, self.readouts, batch_work)
        count_failures(questions, self.readouts, tell=batch_work)
        predictions: list[ChoicePrediction] = []
        for start in range(0, len(questions), _ROWS_PER_BATCH):
            rows = slice(start, start + _ROWS_PER_BATCH)
            predictions += self._decide(questions[rows], thresholds[rows] if groups else thresholds)
        return predictions

    def _decide(self, questions: Sequence[Question], thresholds: Floats) -> Iterator[ChoicePrediction]:
        batch, readouts = Batch(questions, self.scorer.live), self.readouts
        probs = batch.probabilities(self.combiner)
        sets = self.score.within(probs, thresholds, batch.draws(self.score, self.seed)) & batch.offered
        trivial = (thresholds == math.inf).all(axis=1).tolist() * (len(questions) // len(thresholds))
        rows = zip(questions, probs.tolist(), sets.tolist(), probs.argmax(axis=1).tolist(), trivial, strict=True)
        for question, row, kept, top, uncalibrated in rows:
            members, failure = question.members, question.failure(readouts)
            chosen = list(dict.fromkeys(members) if failure else compress(members, kept))
            reason = failure or reason_for(chosen) or ("too_few_labels" if uncalibrated else None)  # a pool of one
            yield ChoicePrediction(
                id=question.name,
                set=chosen,
                top=members[top] if members and not failure else None,
                probs=None if failure else row[: question.width],
                escalate=reason is not None,
                reason=reason,
                calibration_id=self.calibration_id,
            )

    def _content(self) -> dict[str, Any]:
        rule = rule_to_dict(self.score, self.thresholds, self.seed, combiner=self.combiner.to_dict())
        rule |= {"episodes": True} if self.episodes else {}
        rule |= {"confidences": list(self.confidences)} if self.confidences else {}
        return {"fingerprint": self.fingerprint, **rule, "letter_mass": self.letter_mass, **vars(self.provenance)}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], model: Any = None, **backend_options: Any) -> Self:
        score, thresholds, seed = rule_from_dict(document)
        return cls(
            scorer=OptionScorer(document["fingerprint"], model, **backend_options),
            combiner=Combiner(**document["rule"]["combiner"]),
            score=score,
            thresholds=thresholds,
            letter_mass=document["letter_mass"],
            episodes=document.get("episodes", False),
            confidences=document.get("confidences", ()),
            seed=seed,
            provenance=Provenance.from_dict(document),
        )
