"""Option scores for questions: from a model, or from the rows themselves."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, cast

from llmconf.backends import JOB, Failure, Labels, Request, Run
from llmconf.backends.requests import Result
from llmconf.data.recorded import Scores, as_record
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError, warn
from llmconf.storage.fingerprints import has_current_rules
from llmconf.tasks import letter_scoring
from llmconf.tasks.adapter import Scorer, made_by_other_rules, naming_the_row, request_of
from llmconf.tasks.choice.prompts import TEMPLATE_OF, Ask, OptionPrompts, question_reader
from llmconf.tasks.choice.rows import FIELDS, SCORE_FIELDS, Question, QuestionReader

_LOW_MASS = 0.05
_UNLISTED_IN_A_ROTATION = -30.0


class OptionScorer(Scorer[Question]):
    fields = FIELDS
    score_fields = SCORE_FIELDS

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[Question]:
        questions = self.reader.read(table, labelled, answer_format)
        if self.live and (bare := next((question for question in questions if question.options is None), None)):
            raise InputError(f"{bare.place}: this score record has lost its choices. Score it again.")
        if self.live:
            self._refuse_other_rules(table, questions)
        return questions

    def _refuse_other_rules(self, table: Table, questions: Sequence[Question]) -> None:
        """A record keeps neither its prompt nor its votes, so it cannot be brought up to date as samples can."""
        current = has_current_rules(self.fingerprint)
        for row, question in zip(table.rows, questions, strict=True):
            if made_by_other_rules(row, current) and (self._by_votes or self.prompts.depends_on_the_rules(question)):
                remedy = "Score it again" if current else "Calibrate again, on rows that this release has scored"
                raise FingerprintError(
                    f"{question.place} was scored by another release, which showed its options or read its votes "
                    f"otherwise. {remedy}."
                )

    @property
    def outdated(self) -> str | None:
        if self._by_votes and not has_current_rules(self.fingerprint):
            return "its votes were read by an older rule"
        return None

    @property
    def _by_votes(self) -> bool:
        return (
            self.live and self.fingerprint["scoring"].get("way") == "votes" and self.fingerprint["readouts"] != ["text"]
        )

    @cached_property
    def scoring(self) -> Mapping[str, Any]:
        """How letters are scored."""
        stored = self.fingerprint["scoring"]
        return letter_scoring.with_schema(stored) if has_current_rules(self.fingerprint) else dict(stored)

    def records(self, table: Table, answer_format: str | None) -> list[Row]:
        questions, readouts = self.read(table, labelled=False), self.fingerprint["readouts"]
        self.reader.add_answers(table, questions, answer_format, required=False)
        self.complete(questions, readouts)
        count_failures(questions, readouts)
        letter_mass(questions)
        return list(map(self._record, questions))

    @property
    def examples(self) -> Sequence[Question]:
        return self.prompts.examples if self.live else ()

    @cached_property
    def reader(self) -> QuestionReader:
        return question_reader(self.fingerprint)

    @cached_property
    def prompts(self) -> OptionPrompts:
        return OptionPrompts(self.fingerprint)

    def plan(self, questions: Sequence[Question], readouts: Sequence[str], run: Run = JOB) -> "ScoringPlan":
        """The requests for the read-outs that these rows lack. What would fail halfway through fails here."""
        plan = ScoringPlan(self, questions, readouts, run)
        plan.check()
        return plan

    def complete(self, questions: Sequence[Question], readouts: Sequence[str], run: Run = JOB) -> None:
        plan = ScoringPlan(self, questions, readouts, run)
        if run.cache and len(readouts) > 1:  # one read-out is one batch, which checks itself
            plan.check()
        plan.complete(questions, readouts)

    def _record(self, question: Question) -> Row:
        row = question.columns | question.to_row(with_options=self.reader.labels is None) | {"logits": question.scores}
        if "letter" in question.scores:
            row["mass"] = _mass(question)
        return as_record(row | ({"failures": question.failures} if question.failures else {}), self.fingerprint)


class _Job(NamedTuple):
    """One read-out of one row: its prompts, and the requests that each of them takes."""

    question: Question
    readout: str
    asks: list[Ask]
    requests: list[list[Request]]


class ScoringPlan:
    def __init__(self, scorer: OptionScorer, questions: Sequence[Question], readouts: Sequence[str], run: Run) -> None:
        self._scorer, self._run = scorer, run
        self._jobs: dict[tuple[str, str], _Job] = {}
        for question in questions:
            for readout in readouts:
                if readout not in question.scores and readout not in question.failures:
                    self._add(question, readout)

    def check(self) -> None:
        if jobs := list(self._jobs.values()):
            with _naming_the_row(jobs):
                self._scorer.backend().check(_requests_of(jobs))

    def complete(self, questions: Iterable[Question], readouts: Sequence[str]) -> None:
        """Add these read-outs to each question's `scores` or `failures`."""
        keys = ((question.place, readout) for question in questions for readout in readouts)
        jobs = [self._jobs.pop(key) for key in keys if key in self._jobs]
        # One batch for each template: its requests share their opening, and letter is one of the rotations.
        for kind in dict.fromkeys(TEMPLATE_OF[job.readout] for job in jobs):
            own = [job for job in jobs if TEMPLATE_OF[job.readout] == kind]
            with _naming_the_row(own):
                run = self._run.named(f"Scoring by {kind}")
                results = iter(self._scorer.backend().answer(_requests_of(own), run))
            for job in own:
                self._finish(job, [list(islice(results, len(requests))) for requests in job.requests])

    def _add(self, question: Question, readout: str) -> None:
        if not self._scorer.live:
            found = f"it has {', '.join(question.scores)}" if question.scores else "it has no probs or logits"
            raise InputError(f"{question.place}: the scores {readout!r} are needed, and {found}.")
        if not question.width:  # an empty pool
            question.scores.update(_scores(readout, [[], []]))
            return
        asks = self._scorer.prompts.asks(question, readout)
        scoring = self._scorer.scoring
        requests: list[list[Request]] = [
            letter_scoring.requests_for(ask.request, scoring) if isinstance(ask.request, Labels) else [ask.request]
            for ask in asks
        ]
        self._jobs[question.place, readout] = _Job(question, readout, asks, requests)

    def _finish(self, job: _Job, results: list[list[Result]]) -> None:
        lists = []
        for (asked, order), own in zip(job.asks, results, strict=True):
            scoring = self._scorer.scoring
            result = letter_scoring.logprobs_from(asked, own, scoring) if isinstance(asked, Labels) else own[0]
            if isinstance(result, Failure):
                job.question.failures[job.readout] = result.reason
                return
            lists.append([value for _, value in sorted(zip(order, cast(list[float], result), strict=True))])
        job.question.scores.update(_scores(job.readout, lists))


def letter_mass(questions: Sequence[Question]) -> float | None:
    """The median probability that the model replies with an option's letter, with a warning if it is low."""
    masses = [_mass(question) for question in questions if "letter" in question.scores]
    median = statistics.median(masses) if masses else None
    if median is not None and median < _LOW_MASS:
        warn(
            f"The option letters hold only {median:.2g} of the model's probability, so it is not answering "
            "with a letter. The guarantee holds, but few-shot examples or the text read-out may give smaller sets."
        )
    return median


def count_failures(questions: Sequence[Question], readouts: Sequence[str], tell: bool = True) -> dict[str, int]:
    counts = Counter(filter(None, (question.failure(readouts) for question in questions)))
    if counts and tell:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
        warn(f"The model failed on {counts.total():,} of {len(questions):,} rows ({reasons}). Each gets the full set.")
    return dict(counts)


def _mass(question: Question) -> float:
    return math.fsum(map(math.exp, question.scores["letter"]))


def _requests_of(jobs: Sequence[_Job]) -> list[Request]:
    return [request_of(job.question, request) for job in jobs for requests in job.requests for request in requests]


def _scores(readout: str, lists: list[list[float]]) -> Scores:
    if readout == "text":
        return dict(zip(("text", "prior"), lists, strict=True))
    if readout == "letter":
        return {readout: lists[0]}
    # Over a full turn, a bias for a position adds the same to every option's mean.
    columns = zip(*lists, strict=True)
    return {readout: [statistics.fmean(max(value, _UNLISTED_IN_A_ROTATION) for value in own) for own in columns]}


def _naming_the_row(jobs: Sequence[_Job]) -> AbstractContextManager[None]:
    return naming_the_row(lambda: ((job.question, each.context) for job in jobs for each in _requests_of([job])))
