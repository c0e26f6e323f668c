"""A calibrated sampling task, which draws in rounds until its rule stops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self, Unpack

import numpy as np

from llmconf.backends import JOB, BackendOptions, Model, Run
from llmconf.core.arrays import Floats
from llmconf.core.sets.answer_sets import AnswerRule
from llmconf.core.sets.stopping import Abstaining, FewDraws, Rejecting
from llmconf.core.statements import Subject
from llmconf.core.thresholds import available_share
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.storage.documents import Document
from llmconf.tasks import plugins
from llmconf.tasks.calibrated import CalibratedTask, common_fields
from llmconf.tasks.evaluation import Miss, Outcome, SetEvaluation
from llmconf.tasks.predictions import Prediction, Reason, failure_reason, reason_for
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.adapter import Sampler, count_failed_draws
from llmconf.tasks.sampling.admission import RECORDED, Admit, check_admission
from llmconf.tasks.sampling.batch import draws_of, parts_of_batch
from llmconf.tasks.sampling.equivalence import SameAnswer
from llmconf.tasks.sampling.loss import SamplingLoss
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.tasks.sampling.sentences import SentenceRule, SentenceScore, SentenceScorer
from llmconf.tasks.sampling.spec import SamplingSpec

_METHODS = {
    Abstaining: "sets of the most frequent answers, or abstaining",
    Rejecting: "sets of dissimilar answers (CLM)",
}
_JUDGED_BY = {RECORDED: "the recorded verdicts", "judge": "the judge model"}


@dataclass(frozen=True, slots=True)
class SamplingPrediction(Prediction):
    """The set of answers to one question.

    Attributes:
        set: One reply for each distinct answer that cannot be ruled out, the most frequent first.
        draws: The number of replies that were drawn.
        escalate: Whether the set holds more or fewer answers than one, or cannot be trusted.
        reason: Why it escalates: "ambiguous", "empty_set", "abstained", "too_few_labels", or why every draw failed.
        sentences: The selected sentences, if the calibration had a `sentence_alpha`, and otherwise None.
    """

    id: object
    set: list[str]
    draws: int
    escalate: bool
    reason: Reason | None
    sentences: list[str] | None
    calibration_id: str

    @property
    def answer(self) -> str | None:
        """The set's only member, or None if it has none or several."""
        return self.set[0] if len(self.set) == 1 else None

    @property
    def candidates(self) -> list[str]:
        """The set, as it is offered to whoever takes over."""
        return self.set


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedSampling(CalibratedTask[OpenQuestion, SamplingPrediction, SetEvaluation]):
    """A calibration of `Sampling`, which gives a set of the model's answers for each question."""

    task = "sampling"
    evaluation_type = SetEvaluation
    _if_too_few = "every answer is kept and the question is escalated"

    adapter: Sampler
    rule: AnswerRule
    sentence_rule: SentenceRule | None

    @property
    def method(self) -> str:
        family = self.rule.family
        if isinstance(family, FewDraws):
            name = (
                "few draws that stop once answers repeat" if family.weight else "all answers of a fixed count of draws"
            )
        else:
            name = _METHODS.get(type(family), "sets of the most frequent answers")
        return f"{name}, from at most {self.adapter.most_draws} draws"

    @property
    def available_share(self) -> float | None:
        """The share of the labelled rows for which some set could hold an acceptable answer. None if it abstains."""
        if self.rule.availability is None:
            return None
        available, rows = self.rule.availability
        return available / rows

    @property
    def outdated(self) -> str | None:
        measures_overlap = isinstance(self.rule.family, Rejecting) or self.sentence_rule is not None
        return super().outdated or (self.adapter.outdated_overlap if measures_overlap else None)

    @property
    def cheapest_alpha(self) -> float:
        return self.alpha

    @cached_property
    def loss(self) -> SamplingLoss:
        return SamplingLoss(self.adapter)

    def summary(self) -> dict[str, object]:
        return super().summary() | {"available_share": self.available_share}

    def predict(self, question: str | None = None, **fields: object) -> SamplingPrediction:
        """Draw answers to one question until the rule stops, and give their set.

        Args:
            question: The text of the question.
            fields: The rest of its row, such as `context`, `messages`, `id`, `group` or recorded `samples`.
        """
        return self.predict_row(self.row_of(question, **fields))

    def row_of(self, question: str | None = None, **fields: object) -> Row:
        return self._row({"question": question}, fields)

    def decide(self, rows: Sequence[OpenQuestion], run: Run) -> list[SamplingPrediction]:
        settings = self.rule.settings_for(self._groups(rows), len(rows))
        if run.cache:
            self.adapter.check(rows)
        predictions: list[SamplingPrediction] = []
        for part in parts_of_batch(len(rows), self.adapter.most_draws):
            self._draw_in_rounds(rows[part], settings[part], run)
            predictions += self._sets(rows[part], settings[part])
        if run.cache:
            count_failed_draws(rows)
        return predictions

    def outcomes(self, rows: Sequence[OpenQuestion]) -> list[Outcome]:
        if self.sentence_rule:
            self.sentence_rule.scorer.admission.require_labels(rows)
        predictions = self.decide(rows, JOB)
        verdicts = self.loss.verdicts(rows, [prediction.set for prediction in predictions])
        sentences = self._sentences_right(rows, predictions)
        abstains = isinstance(self.rule.family, Abstaining)
        available = [None] * len(rows) if abstains else self._available(rows, list(map(any, verdicts)))
        outcomes = []
        for row, prediction, right, sentences_right, in_reach in zip(
            rows, predictions, verdicts, sentences, available, strict=True
        ):
            covered = any(right)
            outcome = Outcome(
                covered=covered,
                size=len(prediction.set),
                escalated=prediction.escalate,
                top_is_right=covered and right[0],
                failed=bool(row.failed_draws),
                miss=None if covered else Miss.of(row, prediction.set, row.references[:1], _agreement(row, prediction)),
                draws=prediction.draws,
                abstained=prediction.reason == "abstained" if abstains else None,
                sentences_right=sentences_right,
                available=in_reach,
            )
            outcomes.append(outcome)
        return outcomes

    def _sentences_right(
        self, rows: Sequence[OpenQuestion], predictions: Sequence[SamplingPrediction]
    ) -> list[bool | None]:
        if self.sentence_rule is None:
            return [None for _ in rows]
        selected = [prediction.sentences or [] for prediction in predictions]
        return list(map(all, self.sentence_rule.scorer.verdicts(list(zip(rows, selected, strict=True)))))

    def _available(self, rows: Sequence[OpenQuestion], covered: Sequence[bool]) -> Sequence[bool | None]:
        """A miss is drawn in full, to see whether the promise was about it. Recorded rows may lack those draws."""
        most = self.adapter.most_draws
        missed = [row for row, is_covered in zip(rows, covered, strict=True) if not is_covered]
        missed = [row for row in missed if self.adapter.live or len(row.samples) >= most]
        self.adapter.draw(missed, [most] * len(missed), JOB)
        self.adapter.label(missed)
        hopeless = {id(row) for row in missed if not any(row.correct[first] for first in row.same_as if first >= 0)}
        return [id(row) not in hopeless for row in rows]

    def _draw_in_rounds(self, rows: Sequence[OpenQuestion], settings: Floats, run: Run) -> None:
        """Each round draws only what the rule is sure to need, for all the unfinished prompts together."""
        most = self.adapter.most_draws
        wanted = dict.fromkeys(range(len(rows)), 0)
        while wanted:
            self.adapter.draw([rows[at] for at in wanted], list(wanted.values()), run)
            unfinished = [at for at in wanted if len(rows[at].samples) < most]
            if not unfinished:
                return
            draws = draws_of([rows[at] for at in unfinished], most, self._draws, self.rule.family)
            needed = zip(unfinished, self.rule.draws_needed(draws, settings[unfinished]).tolist(), strict=True)
            wanted = {at: count for at, count in needed if count > len(rows[at].samples)}

    def _sets(self, rows: Sequence[OpenQuestion], settings: Floats) -> Iterator[SamplingPrediction]:
        draws = draws_of(rows, self.adapter.most_draws, self._draws, self.rule.family)
        sets = self.rule.sets(draws, settings)
        votes = np.take_along_axis(draws.votes(sets.draws), np.maximum(draws.answers, 0), axis=1)
        by_votes = np.argsort(np.where(sets.kept, -votes, 1), axis=1, kind="stable")
        sizes = sets.kept.sum(axis=1)
        positions = iter(by_votes[draws.positions < sizes[:, None]].tolist())
        has_too_few = np.asarray(np.isinf(settings).all(axis=1)).tolist()
        decided = zip(rows, sets.draws.tolist(), sizes.tolist(), sets.abstained.tolist(), has_too_few, strict=True)
        for row, taken, size, abstained, too_few in decided:
            kept = list(islice(positions, size))
            reason: Reason | None
            if abstained:
                reason = "abstained"
            elif too_few:
                reason = "too_few_labels"
            elif row.failed_draws and not kept:
                reason = failure_reason(row.failed_draws[0])
            else:
                reason = reason_for(kept)
            yield SamplingPrediction(
                id=row.name,
                set=[row.samples[position] for position in kept],
                draws=taken,
                escalate=reason is not None,
                reason=reason,
                sentences=self.sentence_rule.select(row, taken, kept) if self.sentence_rule else None,
                calibration_id=self.calibration_id,
            )

    def _promise(self, subject: Subject) -> str:
        if self.rule.availability is None:
            sentences = [self.rule.guarantee(subject)]
        else:
            in_reach = (
                f"whose {self.adapter.most_draws} sampled answers, with repeats merged, include an acceptable one"
            )
            sentences = [self.rule.guarantee(subject.only(in_reach))]
            if self.format_version > 1:  # format 1 was refused where the share was low, which biases a bound on it
                sentences.append(available_share(*self.rule.availability, self.delta))
        admit = self.adapter.spec.admit
        sentences.append(f"What is acceptable is decided by {_JUDGED_BY.get(admit, f'the rule {admit!r}')}.")
        if self.sentence_rule:
            sentences.append(self.sentence_rule.guarantee(subject))
        return " ".join(sentences)

    def _stored(self) -> Mapping[str, object]:
        return {**self.rule.to_dict(), "sentences": self.sentence_rule.to_dict() if self.sentence_rule else None}

    @classmethod
    def from_dict(
        cls,
        document: Document,
        model: Model | None = None,
        *,
        admit: Admit | None = None,
        equivalence: SameAnswer | None = None,
        judge: Model | None = None,
        judge_options: BackendOptions | None = None,
        sentence_admit: Admit | None = None,
        sentence_score: SentenceScore | None = None,
        **options: Unpack[BackendOptions],
    ) -> Self:
        spec = SamplingSpec.read(document["fingerprint"], "the calibration")
        sampler = Sampler(
            spec, model, admit=admit, equivalence=equivalence, judge=judge, judge_options=judge_options, **options
        )
        sentence_rule = None
        if stored := document["sentences"]:
            if sentence_admit is not None:
                plugins.require_same(
                    "sentence_admit", stored["admit"], check_admission("sentence_admit", sentence_admit)
                )
            scorer = SentenceScorer.from_dict(
                stored,
                sentence_score,
                sampler.admission_by("sentence_admit", stored["admit"], sentence_admit),
                RowDraws(document["seed"], format_1=document["format_version"] == 1),
                options,
            )
            sentence_rule = SentenceRule.from_dict(stored, scorer)
        elif sentence_admit or sentence_score:
            raise InputError("This calibration selects no sentences, so it takes no sentence_admit or sentence_score.")
        return cls(
            adapter=sampler, rule=AnswerRule.from_dict(document), sentence_rule=sentence_rule, **common_fields(document)
        )


def _agreement(row: OpenQuestion, prediction: SamplingPrediction) -> float:
    """The share of the draws that gave the set's first answer."""
    if not prediction.set:
        return 0.0
    return row.same_as[: prediction.draws].count(row.same_as[row.samples.index(prediction.set[0])]) / prediction.draws
