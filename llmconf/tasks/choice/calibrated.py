"""A calibrated multiple-choice task: predict, evaluate, save."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from llmconf.backends import JOB, Run
from llmconf.core.arrays import Floats
from llmconf.core.sets.classification import rule_from_dict, rule_to_dict
from llmconf.core.sets.combiner import Combiner
from llmconf.core.sets.label_scores import LabelScore, SharedTies
from llmconf.core.statements import Subject
from llmconf.core.strata import Stratum
from llmconf.core.thresholds import Thresholds, available_share
from llmconf.data.tables import Row
from llmconf.tasks.calibrated import CalibratedTask, SetPrediction, reason_for
from llmconf.tasks.choice.adapter import OptionScorer, count_failures
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.layout import PositionThresholds, fitted_to, only_as_laid_out
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.episodes import EPISODE, require_whole_episodes
from llmconf.tasks.evaluation import Miss, Outcome, SetFigures
from llmconf.tasks.provenance import Provenance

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
    `episodes` says that the promise is about all the steps of an episode together.
    `layout` tells of answers that favour one position so much that the promise is about questions laid out alike."""

    task = "choice"
    _figures_type = SetFigures

    scorer: OptionScorer
    combiner: Combiner
    score: LabelScore
    thresholds: Thresholds
    letter_mass: float | None
    episodes: bool = False
    several_right: bool = False
    layout: str | None = None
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

    def _promise(self, subject: Subject) -> str:
        event = "the set holds a right option" if self.several_right else "the set holds the right option"
        if self.episodes:
            event, subject = f"{event} at every step", Subject.of(EPISODE)
        if self.fingerprint["pools"]:
            retrieved = f" whose truth is {'always ' if self.episodes else ''}among the options"
            subject = Subject(subject.one + retrieved, subject.many + retrieved)
        told = [self.thresholds.statement(event, subject)]
        if self.fingerprint["pools"] and self.format_version > 1:  # format 1 was refused where the share was low
            told.append(available_share(self.thresholds.available, self.n, self.delta))
        if self.episodes:
            told.append("Whoever takes an escalated step must choose the right option.")
        if self.layout:
            told.append(only_as_laid_out(self.layout))
        return " ".join(told)

    def _assumption(self) -> str | None:
        return None if self.episodes else super()._assumption()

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
        if self.episodes:
            require_whole_episodes((row.place, row.columns) for row in rows)
        outcomes = []
        for question, prediction in zip(rows, self._predict(rows, run=JOB), strict=True):
            right = [question.members[truth] for truth in question.truths]
            covered = any(member in prediction.set for member in right)
            miss = None
            if not covered:
                shown = right[0] if len(right) == 1 else right or "none of the options"
                miss = Miss.of(question, prediction.set, shown, max(prediction.probs or [0.0]))
            outcomes.append(
                Outcome(
                    covered=covered,
                    size=len(prediction.set),
                    escalated=prediction.escalate,
                    failed=prediction.probs is None,
                    miss=miss,
                    top_is_right=prediction.top in right,
                    episode=question.category(EPISODE) if self.episodes else None,
                    truth=question.truth,
                    available=bool(right) if self.fingerprint["pools"] else None,
                )
            )
        return outcomes

    def _predict(self, questions: Sequence[Question], run: Run) -> list[ChoicePrediction]:
        groups = self._groups(questions)
        thresholds = self.thresholds.for_rows(groups, len(questions))
        self.scorer.complete(questions, self.readouts, run)
        count_failures(questions, self.readouts, tell=run.cache)
        predictions: list[ChoicePrediction] = []
        for start in range(0, len(questions), _ROWS_PER_BATCH):
            rows = slice(start, start + _ROWS_PER_BATCH)
            predictions += self._decide(questions[rows], thresholds[rows] if groups else thresholds)
        return predictions

    def _decide(self, questions: Sequence[Question], thresholds: Floats) -> Iterator[ChoicePrediction]:
        batch, readouts = Batch(questions, self.scorer.live), self.readouts
        probs = batch.probabilities(self.combiner)
        if isinstance(self.thresholds, PositionThresholds):
            thresholds = fitted_to(thresholds, probs.shape[1])
        sets = self.score.within(probs, thresholds, batch.draws(self.score, self._draws)) & batch.offered
        trivial = np.broadcast_to((thresholds == math.inf).all(axis=1), len(questions)).tolist()
        tops = batch.ranked(probs, self._draws)[:, 0].tolist()
        rows = zip(questions, probs.tolist(), sets.tolist(), tops, trivial, strict=True)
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
        optional = {
            "episodes": self.episodes,
            "several_right": self.several_right,
            "by_position": isinstance(self.thresholds, PositionThresholds),
            "layout": self.layout,
            "confidences": list(self.confidences),
        }
        rule |= {name: value for name, value in optional.items() if value}
        return {"fingerprint": self.fingerprint, **rule, "letter_mass": self.letter_mass, **self.provenance.to_dict()}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], model: Any = None, **backend_options: Any) -> Self:
        score, thresholds, seed = rule_from_dict(document)
        if document["format_version"] > 1:
            score = SharedTies(**asdict(score))
        if document.get("by_position"):
            thresholds = PositionThresholds.from_dict(document, thresholds.alpha, thresholds.delta)
        return cls(
            scorer=OptionScorer(document["fingerprint"], model, **backend_options),
            combiner=Combiner(**document["rule"]["combiner"]),
            score=score,
            thresholds=replace(thresholds, among_available=document["fingerprint"]["pools"]),
            letter_mass=document["letter_mass"],
            episodes=document.get("episodes", False),
            several_right=document.get("several_right", False),
            layout=document.get("layout"),
            confidences=document.get("confidences", ()),
            seed=seed,
            provenance=Provenance.from_dict(document),
        )
