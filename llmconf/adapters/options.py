"""Option scores for questions: from a model, or from the rows themselves."""

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from llmconf.adapters.option_prompts import TEMPLATE_OF, Ask, OptionPrompts, question_reader
from llmconf.backends import Backend, RequestError
from llmconf.backends.specs import reopen
from llmconf.data.questions import Question, QuestionReader
from llmconf.data.recorded import Scores, as_record
from llmconf.data.tables import Row
from llmconf.errors import InputError, warn
from llmconf.storage.fingerprints import Fingerprint, require_match

_LOW_MASS = 0.05

_Job = tuple[Question, str, list[Ask]]


class OptionScorer:
    """Fills in the scores that a fingerprint describes. Its `model` is None for scores from elsewhere.

    The model is opened, and held to the fingerprint, when a row first needs it, or at once if it is given.
    """

    def __init__(self, fingerprint: Fingerprint, model: Any = None, **backend_options: Any) -> None:
        self.fingerprint = fingerprint
        self.live = fingerprint["model"] is not None
        self._model, self._backend_options = model, backend_options
        self._backend: Backend | None = None
        if model is not None:
            if not self.live:
                raise InputError(
                    "This calibration was made on recorded scores with no fingerprint, so it cannot be used "
                    "with a model. Give it rows with probs or logits, or calibrate on the model."
                )
            self.backend()

    def backend(self) -> Backend:
        if self._backend is None:
            opened = reopen(self.fingerprint, self._model, **self._backend_options)
            require_match(self.fingerprint, opened.fingerprint, "The model", "the one that was calibrated")
            self._backend = opened
        return self._backend

    @cached_property
    def reader(self) -> QuestionReader:
        return question_reader(self.fingerprint)

    @cached_property
    def prompts(self) -> OptionPrompts:
        return OptionPrompts(self.fingerprint)

    def check(self, questions: Sequence[Question], readouts: Sequence[str]) -> None:
        """Raise now what `complete` would raise after paying for other rows."""
        if jobs := self._jobs(questions, readouts):
            with _naming_the_row(jobs):
                self.backend().check([ask.request for *_, asks in jobs for ask in asks])

    def complete(self, questions: Sequence[Question], readouts: Sequence[str], batch_work: bool = True) -> None:
        """Add to each question's `scores` the read-outs that it lacks."""
        jobs = self._jobs(questions, readouts)
        # One call for each template: its requests share their opening, and letter is one of the rotations.
        for kind in dict.fromkeys(TEMPLATE_OF[readout] for _, readout, _ in jobs):
            own = [job for job in jobs if TEMPLATE_OF[job[1]] == kind]
            with _naming_the_row(own):
                requests = [ask.request for *_, asks in own for ask in asks]
                results = iter(self.backend().answer(requests, f"Scoring by {kind}" if batch_work else None))
            for question, readout, asks in own:
                question.scores.update(_scores(readout, [_in_row_order(ask, next(results)) for ask in asks]))

    def record(self, question: Question) -> Row:
        row = question.to_row(with_options=self.reader.labels is None) | question.columns | question.shown
        if "letter" in question.scores:
            row["mass"] = _mass(question)
        return as_record(row, question.scores, self.fingerprint)

    def _jobs(self, questions: Sequence[Question], readouts: Sequence[str]) -> list[_Job]:
        jobs = []
        for question in questions:
            for readout in readouts:
                if readout in question.scores:
                    continue
                if not self.live:
                    found = f"it has {', '.join(question.scores)}" if question.scores else "it has no probs or logits"
                    raise InputError(f"{question.place}: the scores {readout!r} are needed, and {found}.")
                if not question.width:  # an empty pool
                    question.scores.update(_scores(readout, [[], []]))
                    continue
                jobs.append((question, readout, self.prompts.asks(question, readout)))
        return jobs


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


def _mass(question: Question) -> float:
    return math.fsum(map(math.exp, question.scores["letter"]))


def _in_row_order(ask: Ask, result: Sequence[float]) -> list[float]:
    return [value for _, value in sorted(zip(ask.order, result, strict=True))]


def _scores(readout: str, results: list[list[float]]) -> Scores:
    if readout == "text":
        return dict(zip(("text", "prior"), results, strict=True))
    # Over a full turn, a bias for a position adds the same to every option's mean.
    return {readout: [statistics.fmean(values) for values in zip(*results, strict=True)]}


@contextmanager
def _naming_the_row(jobs: Sequence[_Job]) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        place = next(question.place for question, _, asks in jobs if error.request in (ask.request for ask in asks))
        raise InputError(f"{place}: {error}") from error
