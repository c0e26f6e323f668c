"""A calibrated sampling task, which draws in rounds until its rule stops."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, Unpack

import numpy as np

from llmconf.backends import JOB, BackendOptions, Model, Run
from llmconf.core.arrays import Bools, Floats
from llmconf.core.sets.answer_sets import AnswerRule
from llmconf.core.sets.stopping import Abstaining, FewDraws, Rejecting
from llmconf.core.statements import Subject
from llmconf.core.thresholds import available_share
from llmconf.data.columns import Array, Columns, Computed, column_of, sizes_of, take, truthy, where
from llmconf.data.examples import names_of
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

    def decide(self, rows: Sequence[OpenQuestion], run: Run) -> Sequence[SamplingPrediction]:
        settings = self.rule.settings_for(self._groups(rows), len(rows))
        if run.cache:
            self.adapter.check(rows)
        columns: dict[str, list[object]] = defaultdict(list)
        for part in parts_of_batch(len(rows), self.adapter.most_draws, self.adapter.live):
            self._draw_in_rounds(rows[part], settings[part], run)
            for name, column in self._sets(rows[part], settings[part]).items():
                columns[name] += column
        if run.cache:
            count_failed_draws(rows)
        return Columns(SamplingPrediction, {"id": names_of(rows), **columns, "calibration_id": self._ids(len(rows))})

    def outcomes(self, rows: Sequence[OpenQuestion]) -> Sequence[Outcome]:
        if self.sentence_rule:
            self.sentence_rule.scorer.admission.require_labels(rows)
        predictions = self.decide(rows, JOB)
        sets = column_of(predictions, "set")
        draws = column_of(predictions, "draws")
        verdicts = self.loss.verdicts(rows, sets)
        covered = list(map(any, verdicts))
        about = [column_of(rows, name) for name in ("text", "references", "samples", "same_as")]
        columns = {
            "covered": covered,
            "size": Array(sizes_of(sets)),
            "escalated": column_of(predictions, "escalate"),
            "top_is_right": [bool(right) and right[0] for right in verdicts],
            "miss": Computed(_miss, covered, column_of(predictions, "id"), sets, draws, *about),
            "draws": draws,
        }
        if self.sentence_rule:
            selected = self.sentence_rule.scorer.verdicts(rows, column_of(predictions, "sentences"))
            columns["sentences_right"] = list(map(all, selected))
        if isinstance(self.rule.family, Abstaining):
            columns["abstained"] = [reason == "abstained" for reason in column_of(predictions, "reason")]
        else:
            columns["available"] = Array(self._available(rows, truthy(covered)))
        columns["failed"] = Array(truthy(column_of(rows, "failed_draws")))
        return Columns(Outcome, columns)

    def _available(self, rows: Sequence[OpenQuestion], covered: Bools) -> Bools:
        """A miss is drawn in full, to see whether the promise was about it. Recorded rows may lack those draws."""
        in_doubt = ~covered
        if not self.adapter.live:
            in_doubt &= sizes_of(column_of(rows, "samples")) >= self.adapter.most_draws
        missed = where(rows, in_doubt)
        self.adapter.complete(missed)
        judged = zip(column_of(missed, "correct"), column_of(missed, "same_as"), strict=True)
        available = ~in_doubt
        available[in_doubt] = [any(correct[first] for first in same_as if first >= 0) for correct, same_as in judged]
        return available

    def _draw_in_rounds(self, rows: Sequence[OpenQuestion], settings: Floats, run: Run) -> None:
        """Each round draws only what the rule is sure to need, for all the unfinished prompts together."""
        most = self.adapter.most_draws
        samples = column_of(rows, "samples")
        self.adapter.equivalence.assign(rows, run)
        wanted = dict.fromkeys(range(len(rows)), 0)
        while unfinished := [at for at in wanted if len(samples[at]) < most]:
            draws = draws_of(take(rows, unfinished), most, self._draws, self.rule.family)
            needed = zip(unfinished, self.rule.draws_needed(draws, settings[unfinished]).tolist(), strict=True)
            wanted = {at: count for at, count in needed if count > len(samples[at])}
            self.adapter.draw(take(rows, list(wanted)), list(wanted.values()), run)

    def _sets(self, rows: Sequence[OpenQuestion], settings: Floats) -> dict[str, Sequence[object]]:
        """Give the fields of the rows' predictions that their draws decide."""
        draws = draws_of(rows, self.adapter.most_draws, self._draws, self.rule.family)
        sets = self.rule.sets(draws, settings)
        votes = draws.votes(sets.draws)[np.arange(len(rows))[:, None], draws.answers]
        by_votes = np.argsort(np.where(sets.kept, -votes, 1), axis=1, kind="stable").tolist()
        kept = [order[:size] for order, size in zip(by_votes, sets.kept.sum(axis=1).tolist(), strict=True)]
        taken = sets.draws.tolist()
        too_few = np.asarray(np.isinf(settings).all(axis=1)).tolist()
        reasons = list(map(_reason, kept, sets.abstained.tolist(), too_few, column_of(rows, "failed_draws")))
        sentences = self.sentence_rule
        return {
            "set": [[texts[at] for at in own] for texts, own in zip(column_of(rows, "samples"), kept, strict=True)],
            "draws": taken,
            "escalate": [reason is not None for reason in reasons],
            "reason": reasons,
            "sentences": list(map(sentences.select, rows, taken, kept)) if sentences else [None] * len(rows),
        }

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


def _reason(kept: Sequence[int], abstained: bool, too_few: bool, failed_draws: Sequence[str]) -> Reason | None:
    if abstained:
        return "abstained"
    if too_few:
        return "too_few_labels"
    return failure_reason(failed_draws[0]) if failed_draws and not kept else reason_for(kept)


def _miss(
    covered: bool,
    name: object,
    given: list[str],
    draws: int,
    asked: str,
    references: tuple[str, ...],
    samples: list[str],
    same_as: list[int],
) -> Miss | None:
    """A miss is the worse, the greater the share of the draws that gave the set's first answer."""
    if covered:
        return None
    agreement = same_as[:draws].count(same_as[samples.index(given[0])]) / draws if given else 0.0
    return Miss(name, asked, given, references[:1], agreement)
