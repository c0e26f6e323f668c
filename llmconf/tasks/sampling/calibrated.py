"""A calibrated sampling task: draws in rounds until its rule stops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from llmconf.backends import JOB, Run
from llmconf.core.arrays import Floats
from llmconf.core.sets.answer_sets import AnswerRule
from llmconf.core.sets.stopping import Abstaining, FewDraws, Frequency
from llmconf.core.statements import Subject
from llmconf.core.strata import Stratum
from llmconf.core.thresholds import available_share
from llmconf.data.tables import Row
from llmconf.tasks import plugins
from llmconf.tasks.calibrated import CalibratedTask, SetPrediction, reason_for
from llmconf.tasks.evaluation import Miss, Outcome, SetFigures
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.adapter import Drawer, count_failed_draws
from llmconf.tasks.sampling.admission import RECORDED
from llmconf.tasks.sampling.batch import draws_of
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.tasks.sampling.sentences import SentenceRule, SentenceScorer

_CELLS_PER_BATCH = 2**22


@dataclass(frozen=True, slots=True)
class SamplingPrediction(SetPrediction):
    """`set` has one generation for each answer, the most frequent first, from `draws` draws.

    `escalate` is true unless it has exactly one member; `reason` is then ambiguous, empty_set, abstained,
    too_few_labels, or why every draw failed. `sentences` is None unless sentences were calibrated.
    """

    id: Any
    set: list[str]
    draws: int
    escalate: bool
    reason: str | None
    sentences: list[str] | None
    calibration_id: str


class _Decided(NamedTuple):
    prediction: SamplingPrediction
    kept: list[int]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedSampling(CalibratedTask[OpenQuestion, SamplingPrediction]):
    task = "sampling"
    _figures_type = SetFigures
    _if_too_few = "every answer is kept and the question is escalated"

    scorer: Drawer
    rule: AnswerRule
    sentence_rule: SentenceRule | None

    @property
    def alpha(self) -> float:
        return self.rule.level[0]

    @property
    def delta(self) -> float | None:
        return self.rule.level[1]

    @property
    def method(self) -> str:
        family = self.rule.family
        if isinstance(family, FewDraws):
            name = "few draws" if family.weight else "a fixed count"
        else:
            name = {Frequency: "frequency sets", Abstaining: "frequency sets that abstain"}.get(type(family), "CLM")
        return f"{name}, from at most {self.scorer.most_draws} draws"

    @property
    def available_share(self) -> float | None:
        """The share of the calibration rows with an acceptable answer in reach. None for a rule that abstains."""
        return self.rule.availability and self.rule.availability[0] / self.rule.availability[1]

    def summary(self) -> dict[str, object]:
        return super().summary() | {"available_share": self.available_share}

    def _promise(self, subject: Subject) -> str:
        if self.rule.availability is None:
            told = [self.rule.guarantee(subject)]
        else:
            in_reach = f" whose distinct answers in {self.scorer.most_draws} draws include an acceptable one"
            told = [self.rule.guarantee(Subject(subject.one + in_reach, subject.many + in_reach))]
            if self.format_version > 1:  # format 1 was refused where the share was low, which biases a bound on it
                told.append(available_share(*self.rule.availability, self.delta))
        admit = self.fingerprint["admit"]
        by = {RECORDED: "the recorded verdicts", "judge": "the judge model"}.get(admit, f"the rule {admit!r}")
        told.append(f"Acceptable means by {by}.")
        if self.sentence_rule:
            told.append(self.sentence_rule.guarantee(subject))
        return " ".join(told)

    def predict(self, question: str | None = None, **fields: Any) -> SamplingPrediction:
        """One question. `fields` are the rest of its row: context, messages, id, group, samples and so on."""
        return self.predict_row(self.as_row(question, **fields))

    def as_row(self, question: str | None = None, **fields: Any) -> Row:
        return self._row(question=question, **fields)

    @property
    def strata(self) -> Sequence[Stratum]:
        return self.rule.strata

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        return replace(self, rule=self.rule.at(alpha, delta), holdout=None)

    def _predict(self, rows: Sequence[OpenQuestion], run: Run) -> list[SamplingPrediction]:
        return [decided.prediction for decided in self._decide(rows, run)]

    def _outcomes(self, rows: Sequence[OpenQuestion]) -> list[Outcome]:
        if self.sentence_rule:
            self.sentence_rule.scorer.admission.require_labels(rows)
        pairs = list(zip(rows, self._decide(rows, run=JOB), strict=True))
        # Only what is in a set is judged.
        unjudged = [(row, row.samples[at]) for row, (_, kept) in pairs for at in kept if at >= len(row.correct)]
        verdicts = iter(self.scorer.admission.verdicts(unjudged))
        selected = [(row, text) for row, (prediction, _) in pairs for text in prediction.sentences or ()]
        sentence_verdicts = iter(self.sentence_rule.scorer.verdicts(selected) if self.sentence_rule else ())
        outcomes = []
        for row, (prediction, kept) in pairs:
            right = [row.correct[at] if at < len(row.correct) else next(verdicts) for at in kept]
            sentences_right = [next(sentence_verdicts) for _ in prediction.sentences or ()]
            agreement = row.same_as[: prediction.draws].count(row.same_as[kept[0]]) / prediction.draws if kept else 0
            outcomes.append(
                Outcome(
                    covered=any(right),
                    size=len(kept),
                    escalated=prediction.escalate,
                    top_is_right=any(right[:1]),
                    failed=bool(row.failed_draws),
                    miss=None if any(right) else Miss.of(row, prediction.set, row.references[:1], agreement),
                    draws=prediction.draws,
                    abstained=prediction.reason == "abstained" if isinstance(self.rule.family, Abstaining) else None,
                    sentences_right=all(sentences_right) if self.sentence_rule else None,
                )
            )
        return outcomes if self.rule.availability is None else self._with_availability(rows, outcomes)

    def _with_availability(self, rows: Sequence[OpenQuestion], outcomes: Sequence[Outcome]) -> list[Outcome]:
        """A miss is drawn in full, to see whether the promise was about it. Recorded rows may lack those draws."""
        most = self.scorer.most_draws
        missed = [row for row, outcome in zip(rows, outcomes, strict=True) if not outcome.covered]
        missed = [row for row in missed if self.scorer.live or len(row.samples) >= most]
        self.scorer.draw(missed, [most] * len(missed), run=JOB)
        self.scorer.label(missed)
        hopeless = {row.place for row in missed if not any(row.correct[first] for first in row.same_as if first >= 0)}
        return [each._replace(available=row.place not in hopeless) for row, each in zip(rows, outcomes, strict=True)]

    def _decide(self, rows: Sequence[OpenQuestion], run: Run) -> list[_Decided]:
        settings = self.rule.settings_for(self._groups(rows), len(rows))
        if run.cache:
            self.scorer.check(rows)
        decided: list[_Decided] = []
        step = max(1, _CELLS_PER_BATCH // self.scorer.most_draws**2)
        for start in range(0, len(rows), step):
            decided += self._decide_batch(rows[start : start + step], settings[start : start + step], run)
        if run.cache:
            count_failed_draws(rows)
        return decided

    def _draw_in_rounds(self, rows: Sequence[OpenQuestion], settings: Floats, run: Run) -> None:
        """Each round draws only what the rule is sure to need, for all the unfinished prompts together."""
        most, wanted = self.scorer.most_draws, dict.fromkeys(range(len(rows)), 0)
        while wanted:
            self.scorer.draw([rows[at] for at in wanted], list(wanted.values()), run)
            unfinished = [at for at in wanted if len(rows[at].samples) < most]
            draws = draws_of([rows[at] for at in unfinished], most, self._draws)
            needed = zip(unfinished, self.rule.draws_needed(draws, settings[unfinished]).tolist(), strict=True)
            wanted = {at: count for at, count in needed if count > len(rows[at].samples)}

    def _decide_batch(self, rows: Sequence[OpenQuestion], settings: Floats, run: Run) -> Iterator[_Decided]:
        self._draw_in_rounds(rows, settings, run)
        draws = draws_of(rows, self.scorer.most_draws, self._draws)
        sets = self.rule.sets(draws, settings)
        votes = np.take_along_axis(draws.votes(sets.draws), np.maximum(draws.answers, 0), axis=1)
        for at, (row, taken) in enumerate(zip(rows, sets.draws.tolist(), strict=True)):
            kept = np.flatnonzero(sets.kept[at])
            kept = kept[np.argsort(-votes[at, kept], kind="stable")].tolist()
            if sets.abstained[at] or np.isinf(settings[at]).all():
                reason: str | None = "abstained" if sets.abstained[at] else "too_few_labels"
            else:
                reason = row.failed_draws[0] if row.failed_draws and not kept else reason_for(kept)
            prediction = SamplingPrediction(
                id=row.name,
                set=[row.samples[position] for position in kept],
                draws=taken,
                escalate=reason is not None,
                reason=reason,
                sentences=self.sentence_rule.select(row, taken, kept) if self.sentence_rule else None,
                calibration_id=self.calibration_id,
            )
            yield _Decided(prediction, kept)

    def _content(self) -> dict[str, Any]:
        level = {"alpha": self.alpha, "delta": self.delta, "n": self.n, "seed": self.seed}
        sentences = {"sentences": self.sentence_rule and self.sentence_rule.to_dict()}
        return {
            "fingerprint": self.fingerprint,
            **level,
            **self.rule.to_dict(),
            **sentences,
            **self.provenance.to_dict(),
        }

    @classmethod
    def from_dict(
        cls,
        document: Mapping[str, Any],
        model: Any = None,
        *,
        sentence_admit: Any = None,
        sentence_score: Any = None,
        **options: Any,
    ) -> Self:
        scorer, sentence_rule = Drawer(document["fingerprint"], model, **options), None
        if stored := document["sentences"]:
            plugins.require_same("sentence_admit", stored["admit"], sentence_admit)
            plugins.require_same("sentence_score", stored["score"], sentence_score)
            admission = scorer.admission_by("sentence_admit", stored["admit"], sentence_admit)
            draws = RowDraws(document["seed"], format_1=document["format_version"] == 1)
            sentence_scorer = SentenceScorer(admission, stored["score"], sentence_score, draws)
            sentence_rule = SentenceRule.from_dict(stored, sentence_scorer)
        return cls(
            scorer=scorer,
            rule=AnswerRule.from_dict(document),
            sentence_rule=sentence_rule,
            seed=document["seed"],
            provenance=Provenance.from_dict(document),
        )
