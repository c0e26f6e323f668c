"""A calibrated multiple-choice task."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self, Unpack

import numpy as np
from pydantic import Field

from llmconf.backends import JOB, Model, Run
from llmconf.core.arrays import Bools, Floats
from llmconf.core.sets.classification import rule_from_dict, rule_to_dict
from llmconf.core.sets.combiner import Combiner
from llmconf.core.sets.full import FullConformal
from llmconf.core.sets.label_scores import LabelScore, SharedTies
from llmconf.core.statements import Subject
from llmconf.core.thresholds import Thresholds, available_share
from llmconf.data.columns import (
    Array,
    Columns,
    Computed,
    Ragged,
    as_array,
    column_of,
    sizes_of,
    truthy,
    where,
)
from llmconf.data.examples import categories_of, names_of
from llmconf.data.tables import Row
from llmconf.storage.documents import Document
from llmconf.tasks.calibrated import CalibratedTask, common_fields
from llmconf.tasks.choice.adapter import ChoiceAdapter, ChoiceOptions, count_failures
from llmconf.tasks.choice.batch import Batch, PerRow, in_batches, steadied
from llmconf.tasks.choice.embedding import vectors_of
from llmconf.tasks.choice.layout import PositionThresholds, fitted_to, only_as_laid_out
from llmconf.tasks.choice.loss import ChoiceLoss, given_sets
from llmconf.tasks.choice.questions import failures_of, members_at, members_of, shown_truth
from llmconf.tasks.choice.rows import Member, Question
from llmconf.tasks.choice.spec import ChoiceSpec
from llmconf.tasks.choice.teaching import refitted_ridge, restored, stored_lessons
from llmconf.tasks.episodes import EPISODE, require_whole_episodes
from llmconf.tasks.evaluation import Miss, Outcome, SetEvaluation
from llmconf.tasks.predictions import Prediction, Reason, reason_for
from llmconf.tasks.spec import Stored

_REASON_BY_SIZE = np.array([reason_for(range(size)) for size in range(3)], dtype=np.object_)


@dataclass(frozen=True, slots=True)
class ChoicePrediction(Prediction):
    """The set of options for one question. Options are given by their texts, or else by their positions from 0.

    Attributes:
        set: The options that cannot be ruled out. It holds all of them if the model failed on the question.
        top: The most likely option.
        probs: The probability of each option, in the order of the options, or None if the model failed.
        escalate: Whether the set holds more or fewer options than one.
        reason: Why it escalates, such as "ambiguous", "empty_set" or the way in which the model failed.
    """

    id: object
    set: list[Member]
    top: Member | None
    probs: list[float] | None
    escalate: bool
    reason: Reason | None
    calibration_id: str

    @property
    def answer(self) -> Member | None:
        """The set's only member, or None if it has none or several."""
        return self.set[0] if len(self.set) == 1 else None

    @property
    def candidates(self) -> list[Member]:
        """The set, as it is offered to whoever takes over."""
        return self.set


class ChoiceDetails(Stored):
    """What a calibration keeps beside its rule.

    letter_mass    the median probability that the model put on the letters, if they are read
    several_right  whether some labelled rows have more than one right option
    by_position    whether each position of the right option has a threshold
    layout         how the answers favour a position, where the promise is confined to questions laid out alike
    confidences    the top probability of some calibration rows
    """

    letter_mass: float | None
    several_right: bool = False
    by_position: bool = False
    layout: str | None = None
    confidences: list[float] = Field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedChoice(CalibratedTask[Question, ChoicePrediction, SetEvaluation]):
    """A calibration of `MultipleChoice`, which gives a set of options for each question."""

    task = "choice"
    evaluation_type = SetEvaluation

    adapter: ChoiceAdapter
    rule: Thresholds
    combiner: Combiner
    score: LabelScore
    details: ChoiceDetails

    @property
    def method(self) -> str:
        way = self.adapter.spec.scoring.way
        by_way = "" if way == "logprobs" else f" ({way})"
        full = "full conformal " if isinstance(self.rule, FullConformal) else ""
        name = f"{full}{self.score.name.upper()}"
        return f"sets of the likeliest options ({name}), from {' and '.join(self.readouts)}{by_way} scores"

    @property
    def readouts(self) -> list[str]:
        """The ways of scoring the options that a prediction uses, such as "letter" and "text"."""
        return self.combiner.sources

    @property
    def letter_mass(self) -> float | None:
        """The median probability that the model put on the options' letters, if they are read."""
        return self.details.letter_mass

    @property
    def usual_confidences(self) -> Sequence[float]:
        return self.details.confidences

    @cached_property
    def loss(self) -> ChoiceLoss:
        return ChoiceLoss(self.adapter.reader, takes_the_top=self.rule.classes is None)

    def predict(
        self, question: str | None = None, choices: Iterable[object] | None = None, **fields: object
    ) -> ChoicePrediction:
        """Predict the set of options for one question.

        Args:
            question: The text of the question.
            choices: Its options, unless the task has one list for all rows.
            fields: The rest of its row, such as `context`, `messages`, `id`, `group` or recorded `probs`.
        """
        return self.predict_row(self.row_of(question, choices, **fields))

    def row_of(self, question: str | None = None, choices: Iterable[object] | None = None, **fields: object) -> Row:
        return self._row({"question": question, "choices": choices}, fields)

    def decide(self, rows: Sequence[Question], run: Run) -> Sequence[ChoicePrediction]:
        count = len(rows)
        if not count:
            return []
        groups, strata = self._distinct_groups(rows)
        thresholds = self.rule.for_rows(groups, len(groups or ()))
        self.adapter.complete(rows, self.readouts, run)
        failures = failures_of(rows, self.readouts)
        failed = truthy(failures)
        sets, probs, top, trivial = in_batches(
            rows, self.adapter.live, lambda batch, at: self._sets(batch, thresholds[strata[at]], failed[at])
        )
        is_single = sets.sizes == 1
        reasons = _REASON_BY_SIZE.take(sets.sizes, mode="clip")
        reasons[trivial & is_single] = "too_few_labels"  # a pool of one
        if count_failures(rows, self.readouts, tell=run.cache):
            reasons[failed] = as_array(where(failures, failed), np.object_)
            probs = probs.with_none(failed)
        has_top = (probs.sizes > 0).nonzero()[0]
        tops = np.empty(count, dtype=np.object_)  # which fills it with None
        tops[has_top] = members_at(rows, has_top, top[has_top])
        columns = {
            "id": names_of(rows),
            "set": Ragged(members_at(rows, sets.owners(), sets.flat()), sets.sizes),
            "top": Array(tops),
            "probs": probs,
            "escalate": Array(failed | trivial | ~is_single),
            "reason": Array(reasons),
            "calibration_id": self._ids(count),
        }
        return Columns(ChoicePrediction, columns)

    def outcomes(self, rows: Sequence[Question]) -> Sequence[Outcome]:
        episodes = self.provenance.episodes
        if episodes:
            require_whole_episodes(zip(column_of(rows, "place"), column_of(rows, "columns"), strict=True))
        predictions = self.decide(rows, JOB)
        sets, probs = column_of(predictions, "set"), column_of(predictions, "probs")
        truths = column_of(rows, "truths")
        missed = truthy(self.loss.of(rows, given_sets(sets)))
        top_missed = truthy(self.loss.of(rows, given_sets(list(zip(column_of(predictions, "top"))))))
        about = column_of(predictions, "id"), column_of(rows, "text"), members_of(rows), truths
        columns = {
            "covered": Array(~missed),
            "size": Array(sizes_of(sets)),
            "escalated": column_of(predictions, "escalate"),
            "failed": Array(sizes_of(probs) < 0),
            "miss": Computed(_miss, Array(missed), sets, probs, *about),
            "top_is_right": Array(~top_missed),
            "truth": column_of(rows, "truth"),
        }
        if episodes:
            columns["episode"] = categories_of(rows, EPISODE)
        if self.adapter.spec.pools:
            columns["available"] = Array(truthy(truths))
        return Columns(Outcome, columns)

    def _sets(self, batch: Batch, thresholds: Floats, failed: Bools) -> list[PerRow]:
        """Each row's set and top as positions, its probabilities, and whether its rule is the trivial one."""
        probs = batch.probabilities(self.combiner)
        if self.details.by_position:
            thresholds = fitted_to(thresholds, probs.shape[1])
        if isinstance(self.rule, FullConformal):
            sets = self._full_conformal_sets(self.rule, batch.questions)
        else:
            held = steadied(probs) if self.adapter.learns_from_labels else probs
            sets = self.score.within(held, thresholds, batch.draws(self.score, self._draws))
        owners, positions = ((sets | failed[:, None]) & batch.offered).nonzero()
        kept = Ragged(positions, np.bincount(owners, minlength=len(probs)))
        return [
            kept,
            batch.unpadded(probs),
            batch.top(probs, self._draws),
            np.minimum.reduce(thresholds, axis=1) == math.inf,
        ]

    def _full_conformal_sets(self, rule: FullConformal, questions: Sequence[Question]) -> Bools:
        sets = np.ones((len(questions), questions[0].width), dtype=np.bool_)
        embedded = [row.vector is not None for row in questions]
        if rows := list(compress(questions, embedded)):
            sets[embedded] = rule.sets(vectors_of(rows), self._groups(rows))
        return sets

    def _promise(self, subject: Subject) -> str:
        episodes = self.provenance.episodes
        pools = self.adapter.spec.pools
        event = "the set holds a right option" if self.details.several_right else "the set holds the right option"
        if episodes:
            event += " at every step"
            subject = Subject.of(EPISODE)
        if pools:
            subject = subject.only(f"whose right answer is {'always ' if episodes else ''}among the options")
        sentences = [self.rule.guarantee(event, subject)]
        if pools and self.format_version > 1:  # format 1 was refused where the share was low, which biases a bound
            sentences.append(available_share(self.rule.available, self.n, self.delta))
        if episodes:
            sentences.append("It also assumes that whoever takes over an escalated step chooses the right option.")
        if self.details.layout:
            sentences.append(only_as_laid_out(self.details.layout))
        return " ".join(sentences)

    def _stored(self) -> Mapping[str, object]:
        rule = rule_to_dict(self.score, self.rule, self.seed, combiner=self.combiner.to_dict())
        return rule | self.details.dump() | stored_lessons(self.adapter)

    @classmethod
    def from_dict(cls, document: Document, model: Model | None = None, **options: Unpack[ChoiceOptions]) -> Self:
        spec = ChoiceSpec.read(document["fingerprint"], "the calibration")
        details = ChoiceDetails.model_validate(document)
        score, thresholds, _ = rule_from_dict(document)
        if details.by_position:
            thresholds = PositionThresholds.from_dict(document, thresholds.alpha, thresholds.delta)
        adapter = restored(ChoiceAdapter(spec, model, **options), document)
        if ridge := refitted_ridge(adapter):
            thresholds = FullConformal.like(thresholds, ridge)
        return cls(
            adapter=adapter,
            rule=replace(thresholds, among_available=spec.pools),
            combiner=Combiner(**document["rule"]["combiner"]),
            score=score if document["format_version"] == 1 else SharedTies(**asdict(score)),
            details=details,
            **common_fields(document),
        )


def _miss(
    missed: bool,
    given: list[Member],
    probs: list[float] | None,
    name: object,
    asked: str,
    members: Sequence[Member],
    truths: Sequence[int],
) -> Miss | None:
    return Miss(name, asked, given, shown_truth(members, truths), max(probs or [0.0])) if missed else None
