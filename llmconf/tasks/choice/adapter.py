"""Option scores for questions: from a model, or from the rows themselves."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import cached_property, reduce
from itertools import islice
from typing import NamedTuple, Self, Unpack, cast

import numpy as np

from llmconf.backends import JOB, BackendOptions, Failure, Labels, Model, Request, Run
from llmconf.backends.embeddings import Embedder
from llmconf.backends.requests import Result
from llmconf.backends.specs import reopen
from llmconf.data.columns import any_true, are_none, column_of, truthy, where
from llmconf.data.recorded import as_record
from llmconf.data.score_lists import ScoreLists, Scores
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError, option, warn
from llmconf.tasks import letter_scoring
from llmconf.tasks.adapter import Adapter, made_by_other_rules
from llmconf.tasks.asking import naming_the_row, request_of
from llmconf.tasks.choice.embedding import EmbeddingReadout, Learnt, as_embedder, options_of_embedder
from llmconf.tasks.choice.pipeline import PipelinePlan
from llmconf.tasks.choice.prompts import Ask, OptionPrompts, question_reader
from llmconf.tasks.choice.questions import failures_of
from llmconf.tasks.choice.rows import FIELDS, SCORE_FIELDS, Question, QuestionReader
from llmconf.tasks.choice.spec import EMBEDDING, TEMPLATE_OF, ChoiceSpec
from llmconf.tasks.letter_scoring import Scoring

_LOW_MASS = 0.05
_UNLISTED_IN_A_ROTATION = -30.0


class ChoiceOptions(BackendOptions, total=False):
    """The keywords of the model, and the embedder beside it with its own."""

    embedder: Model
    embedder_options: BackendOptions


class ChoiceAdapter(Adapter[Question, ChoiceSpec]):
    """Reads questions, and fills in their read-outs.

    learnt      what its embedding read-out has been taught, if anything
    unlabelled  the traffic that the user gave for it to learn from
    """

    fields = FIELDS
    score_fields = SCORE_FIELDS

    def __init__(
        self,
        spec: ChoiceSpec,
        model: Model | None = None,
        *,
        embedder: Model | None = None,
        embedder_options: BackendOptions | None = None,
        **options: Unpack[BackendOptions],
    ) -> None:
        super().__init__(spec, model, **options)
        if spec.embedder is None and (embedder is not None or embedder_options):
            raise InputError(f"These scores were made without {option('embedder')}, so it would not be used.")
        self.learnt: Learnt | None = None
        self.unlabelled: Sequence[Question] = ()
        self._given_embedder = embedder
        self._embedder_options = embedder_options
        self._embedder: Embedder | None = None
        if embedder is not None:
            self.embedding()  # which holds it to the spec

    @property
    def learns_from_labels(self) -> bool:
        """Whether it has an embedding read-out, which labelled rows train."""
        return EMBEDDING in self.spec.readouts

    def knowing(self, learnt: Learnt) -> Self:
        """A copy whose embedding read-out scores by what was learnt. The two share their models."""
        taught = copy(self)
        taught.learnt = learnt
        return taught

    def embedding(self) -> EmbeddingReadout:
        """The embedding read-out, over the model itself or the embedder beside it."""
        if (fingerprint := self.spec.embedder) is None:
            return EmbeddingReadout(self.spec, as_embedder(self.backend()), self.learnt)
        with self._opening_lock:
            if self._embedder is None:
                named = self._given_embedder or str(fingerprint["model"])
                options = options_of_embedder(named, self._embedder_options, self._backend_options)
                if fingerprint.get("endpoint") == "custom" and isinstance(named, str):
                    _require_a_server(options)
                self._embedder = as_embedder(reopen(fingerprint, self._given_embedder, **options))
        return EmbeddingReadout(self.spec, self._embedder, self.learnt)

    @property
    def models(self) -> list[str]:
        beside = [str(self.spec.embedder["model"])] if self.spec.embedder else []
        return [*super().models, *beside]

    def __getstate__(self) -> dict[str, object]:
        """Without the unlabelled traffic, which is the user's text and serves calibration alone."""
        return super().__getstate__() | {"unlabelled": ()}

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> Sequence[Question]:
        questions = self.reader.read(table, labelled, answer_format)
        if self.live and (bare := are_none(column_of(questions, "options"))).any():
            raise InputError(
                f"{table.places[int(bare.argmax())]}: this score record has lost its choices. Score it again."
            )
        if self.live and table.has("format_version"):
            self._refuse_other_rules(table, questions)
        return questions

    def _refuse_other_rules(self, table: Table, questions: Sequence[Question]) -> None:
        """A record keeps neither its prompt nor its votes, so it cannot be brought up to date as samples can."""
        current = self.spec.has_newest_text_rules
        for question in where(questions, truthy([made_by_other_rules(row, current) for row in table.rows])):
            if self._by_votes or self.prompts.depends_on_the_rules(question):
                remedy = "Score it again" if current else "Calibrate again, on rows that this release has scored"
                raise FingerprintError(
                    f"{question.place} was scored by another release, which showed its options or read its votes "
                    f"otherwise. {remedy}."
                )

    @property
    def outdated(self) -> str | None:
        if self._by_votes and not self.spec.has_newest_text_rules:
            return "an older release read the model's replies differently"
        return None

    @property
    def _by_votes(self) -> bool:
        return self.live and self.spec.scoring.way == "votes" and self.spec.readouts != ["text"]

    @cached_property
    def scoring(self) -> Scoring:
        """How letters are scored."""
        return self.spec.scoring.with_schema() if self.spec.has_newest_text_rules else self.spec.scoring

    def options_for(self, row: Row) -> Sequence[object]:
        return self.reader.options_of(row)

    @property
    def variables(self) -> Collection[str]:
        return self.reader.variables

    def records(self, table: Table, answer_format: str | None) -> list[Row]:
        if self.spec.steers_prompts:
            raise InputError(
                "With a shortlist or the nearest examples, a prompt depends on what calibration learns, so there are "
                "no score records. Calibrate on the rows themselves: the cache keeps their calls."
            )
        if self.unlabelled:
            raise InputError(f"Score records learn nothing. Give {option('unlabelled')} when you calibrate on them.")
        questions = self.read(table, labelled=False)
        readouts = self.spec.readouts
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
        return question_reader(self.spec)

    @cached_property
    def prompts(self) -> OptionPrompts:
        return OptionPrompts(self.spec)

    def plan(
        self, questions: Sequence[Question], readouts: Sequence[str], run: Run = JOB
    ) -> "ScoringPlan | PipelinePlan":
        """The requests for the read-outs that these rows lack. What would fail halfway through fails here."""
        plan = self._plan(questions, readouts, run)
        plan.check()
        return plan

    def complete(self, questions: Sequence[Question], readouts: Sequence[str], run: Run = JOB) -> None:
        plan = self._plan(questions, readouts, run)
        if run.cache and len(readouts) > 1:  # one read-out is one batch, which checks itself
            plan.check()
        plan.complete(questions, readouts)

    def _plan(self, questions: Sequence[Question], readouts: Sequence[str], run: Run) -> "ScoringPlan | PipelinePlan":
        if self.calls_a_pipeline:
            return PipelinePlan(self.spec, self.backend, questions, run)
        return ScoringPlan(self, questions, readouts, run)

    def _record(self, question: Question) -> Row:
        row = question.columns | question.to_row(with_options=self.reader.labels is None) | {"logits": question.scores}
        if "letter" in question.scores:
            row["mass"] = _mass(question.scores["letter"], question.shortlist)
        return as_record(row | ({"failures": question.failures} if question.failures else {}), self.spec.dump())


class _Job(NamedTuple):
    """One read-out of one row: its prompts, and the requests that each of them takes."""

    question: Question
    readout: str
    asks: list[Ask]
    requests: list[list[Request]]


class ScoringPlan:
    def __init__(
        self, adapter: ChoiceAdapter, questions: Sequence[Question], readouts: Sequence[str], run: Run
    ) -> None:
        self._adapter = adapter
        self._run = run
        self._jobs: dict[tuple[str, str], _Job] = {}
        if adapter.learns_from_labels and (EMBEDDING in readouts or adapter.spec.steers_prompts):
            adapter.embedding().complete(questions, run)  # first, since the prompts may depend on it
        for question in _lacking_scores(questions, readouts):
            for readout in readouts:
                if readout not in question.scores and readout not in question.failures:
                    self._add(question, readout)

    def check(self) -> None:
        if jobs := list(self._jobs.values()):
            with _naming_the_row(jobs):
                self._adapter.backend().check(_requests_of(jobs))

    def complete(self, questions: Iterable[Question], readouts: Sequence[str]) -> None:
        """Add these read-outs to each question's `scores` or `failures`."""
        if not self._jobs:
            return
        keys = ((question.place, readout) for question in questions for readout in readouts)
        jobs = [self._jobs.pop(key) for key in keys if key in self._jobs]
        # One batch for each template: its requests share their opening, and letter is one of the rotations.
        for kind in dict.fromkeys(TEMPLATE_OF[job.readout] for job in jobs):
            of_kind = [job for job in jobs if TEMPLATE_OF[job.readout] == kind]
            with _naming_the_row(of_kind):
                run = self._run.named(f"Scoring by {kind}")
                results = iter(self._adapter.backend().answer(_requests_of(of_kind), run))
            for job in of_kind:
                self._finish(job, [list(islice(results, len(requests))) for requests in job.requests])

    def _add(self, question: Question, readout: str) -> None:
        if not self._adapter.live:
            found = f"it has {', '.join(question.scores)}" if question.scores else "it has no probs or logits"
            raise InputError(f"{question.place}: the scores {readout!r} are needed, and {found}.")
        if not question.width:  # an empty pool
            question.scores.update(_scores(readout, [[], []]))
            return
        asks = self._adapter.prompts.asks(question, readout)
        scoring = self._adapter.scoring
        requests: list[list[Request]] = [
            letter_scoring.requests_for(ask.request, scoring) if isinstance(ask.request, Labels) else [ask.request]
            for ask in asks
        ]
        self._jobs[question.place, readout] = _Job(question, readout, asks, requests)

    def _finish(self, job: _Job, results: list[list[Result]]) -> None:
        lists = []
        for (asked, order), replies in zip(job.asks, results, strict=True):
            scoring = self._adapter.scoring
            result = letter_scoring.logprobs_from(asked, replies, scoring) if isinstance(asked, Labels) else replies[0]
            if isinstance(result, Failure):
                job.question.failures[job.readout] = result.reason
                return
            lists.append([value for _, value in sorted(zip(order, cast(list[float], result), strict=True))])
        job.question.scores.update(_for_all_options(job.question, _scores(job.readout, lists)))


def _lacking_scores(questions: Sequence[Question], readouts: Sequence[str]) -> Sequence[Question]:
    """Those of the rows that may lack a read-out."""
    scores = column_of(questions, "scores")
    if type(scores) is not ScoreLists or not readouts:
        return questions
    lacking = reduce(np.minimum, map(scores.sizes, readouts)) < 0
    return where(questions, lacking) if np.count_nonzero(lacking) else []


def letter_mass(questions: Sequence[Question]) -> float | None:
    """The median probability that the model replies with an option's letter, with a warning if it is low."""
    masses = [
        _mass(scores["letter"], shortlist)
        for scores, shortlist in zip(column_of(questions, "scores"), column_of(questions, "shortlist"), strict=True)
        if "letter" in scores
    ]
    median = statistics.median(masses) if masses else None
    if median is not None and median < _LOW_MASS:
        warn(
            f"The option letters hold only {median:.2g} of the model's probability, so it is not answering "
            "with a letter. The guarantee holds, but few-shot examples or the text read-out may give smaller sets."
        )
    return median


def count_failures(questions: Sequence[Question], readouts: Sequence[str], tell: bool = True) -> dict[str, int]:
    if not any_true(failures := failures_of(questions, readouts)):
        return {}
    counts = Counter(filter(None, failures))
    if tell:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
        warn(
            f"The model failed on {counts.total():,} of {len(questions):,} rows ({reasons}). Their sets hold every "
            "option."
        )
    return dict(counts)


def _mass(scores: Sequence[float], shortlist: Sequence[int] | None) -> float:
    return math.fsum(math.exp(scores[at]) for at in shortlist or range(len(scores)))


def _for_all_options(question: Question, scores: Scores) -> Scores:
    """An option that is not on the shortlist scores as the worst that is, so that a set can still hold it."""
    if question.shortlist is None:
        return scores
    leading = next(iter(scores.values()))
    worst = leading.index(min(leading))
    places = {at: place for place, at in enumerate(question.shortlist)}
    return {name: [values[places.get(at, worst)] for at in range(question.width)] for name, values in scores.items()}


def _require_a_server(options: BackendOptions) -> None:
    if not {"base_url", "client"} & options.keys():
        raise FingerprintError(
            "The embeddings came from a server whose address is not stored. Name it with --embedder-base-url, or in "
            "Python with embedder_options={'base_url': ...}."
        )


def _requests_of(jobs: Sequence[_Job]) -> list[Request]:
    return [request_of(job.question, request) for job in jobs for requests in job.requests for request in requests]


def _scores(readout: str, lists: list[list[float]]) -> Scores:
    if readout == "text":
        return dict(zip(("text", "prior"), lists, strict=True))
    if readout == "letter":
        return {readout: lists[0]}
    # Over a full turn, a bias for a position adds the same to every option's mean.
    columns = zip(*lists, strict=True)
    return {readout: [statistics.fmean(max(value, _UNLISTED_IN_A_ROTATION) for value in turns) for turns in columns]}


def _naming_the_row(jobs: Sequence[_Job]) -> AbstractContextManager[None]:
    return naming_the_row(lambda: ((job.question, each.context) for job in jobs for each in _requests_of([job])))
