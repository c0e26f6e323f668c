"""`Pairwise`: which of two responses is better, asked in both orders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, TypeVar, Unpack

import numpy as np

from llmconf.backends import BackendOptions, Model, Run
from llmconf.data.cells import column_name
from llmconf.data.columns import Ragged, column_of, starts_of, with_fields
from llmconf.data.score_lists import ScoreLists
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.storage.files import PathLike
from llmconf.tasks.choice import CalibratedChoice
from llmconf.tasks.choice.adapter import ChoiceAdapter, ScoringPlan
from llmconf.tasks.choice.fit import ChoiceMethod
from llmconf.tasks.choice.pipeline import READOUT, PipelinePlan
from llmconf.tasks.choice.prompts import Ask, OptionPrompts
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.choice.spec import ChoiceSpec
from llmconf.tasks.judges.judging import CalibratedJudge, JudgeAdapter, JudgeTask, VerdictReader, instruction
from llmconf.tasks.letter_scoring import Way
from llmconf.tasks.reading import Reading
from llmconf.tasks.task import Fitted
from llmconf.text.templates import Template, template_source

Item = TypeVar("Item")
_VERDICTS = {"A": "Response A is better.", "B": "Response B is better.", "tie": "They are equally good."}
_RESPONSES = ("response_a", "response_b")
_SPELLINGS = {
    **dict.fromkeys(("response_a", "model_a"), "A"),
    **dict.fromkeys(("response_b", "model_b"), "B"),
    **dict.fromkeys(("draw", "equal", "tie_(bothbad)"), "tie"),
}
_SWAPPED = "swapped"  # the name of the recorded scores that were made with the responses exchanged


class PairwiseSpec(ChoiceSpec):
    task: str = "pairwise"


class PairReader(VerdictReader):
    responses = _RESPONSES

    def _answer(self, answer: object, own_format: object) -> object:
        return _SPELLINGS.get(column_name(answer), answer) if isinstance(answer, str) else answer


class BothOrders(OptionPrompts):
    """Asks about a row as it is, and again with its responses exchanged."""

    def asks(self, question: Question, readout: str) -> list[Ask]:
        (first,) = super().asks(question, "letter")
        (second,) = super().asks(_exchanged(question), "letter")
        return [first, second._replace(order=_turned_back(second.order))]


class PipelineInBothOrders(PipelinePlan):
    """Calls a pipeline on each row as it is, and again with its responses exchanged, and averages the two."""

    def check(self) -> None:
        PipelinePlan(self.spec, self.pipeline, [*self.questions, *map(_exchanged, self.questions)], self.run).check()

    def complete(self, questions: Iterable[Question], readouts: Sequence[str]) -> None:
        waiting = [each for each in questions if READOUT not in each.scores and READOUT not in each.failures]
        mirrors = list(map(_exchanged, waiting))
        super().complete([*waiting, *mirrors], readouts)
        for question, mirror in zip(waiting, mirrors, strict=True):
            question.failures.update(mirror.failures)
            scores = question.scores.pop(READOUT, [])
            if READOUT not in question.failures:
                both = np.logaddexp(scores, _turned_back(mirror.scores[READOUT]))
                question.scores[READOUT] = (both - np.log(2)).tolist()


def _exchanged(question: Question) -> Question:
    """A copy of the row in which each response has the other's place."""
    others = {name: question.shown[other] for name, other in zip(_RESPONSES, reversed(_RESPONSES), strict=True)}
    return replace(
        question,
        shown=question.shown | others,
        columns=question.columns | others,
        scores=dict(question.scores),
        failures=dict(question.failures),
    )


def _turned_back(of_verdicts: Sequence[Item]) -> list[Item]:
    """What was given for A and B with the responses exchanged, in the order of the row's own verdicts."""
    return [of_verdicts[1], of_verdicts[0], *of_verdicts[2:]]


class PairwiseAdapter(JudgeAdapter):
    spec_type = PairwiseSpec
    reader_type = PairReader

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> Sequence[Question]:
        questions = super()._read(table, labelled, answer_format)
        scores = ScoreLists.of(column_of(questions, "scores"))
        if (shown := scores.lists.get(_SWAPPED)) is None:
            return questions
        starts = starts_of(np.maximum(shown.sizes, 0))[shown.sizes > 0]
        values = shown.flat().copy()
        values[starts], values[starts + 1] = values[starts + 1], values[starts]
        turned_back = ScoreLists({**scores.lists, _SWAPPED: Ragged(values, shown.sizes)}, len(questions))
        return with_fields(Question, questions, scores=turned_back)

    @cached_property
    def prompts(self) -> OptionPrompts:
        return BothOrders(self.spec)

    def _plan(self, questions: Sequence[Question], readouts: Sequence[str], run: Run) -> ScoringPlan | PipelinePlan:
        if self.calls_a_pipeline:
            return PipelineInBothOrders(self.spec, self.backend, questions, run)
        return super()._plan(questions, readouts, run)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedPairwise(CalibratedJudge):
    """A calibration of `Pairwise`, which gives a set of verdicts among A, B and tie for each pair of responses."""

    task = "pairwise"
    adapter_type = PairwiseAdapter
    _row_noun = "pair"

    @property
    def method(self) -> str:
        return "sets of the likeliest verdicts (LAC), from both orders" if self.adapter.live else super().method


class Pairwise(JudgeTask):
    """A task in which a model judges which of `response_a` and `response_b` is better. The `answer` is A, B or tie.

    The model is asked twice, with the responses exchanged, so that its taste for a position cancels out.

    Args:
        model: "hf:NAME", "openai:NAME", or anything else that `llmconf.backend` takes. Leave it out for recorded
            scores.
        criterion: What to judge by, such as "Which is more accurate?".
        ties: Whether tie is a possible verdict, as it is by default.
        template: A file with your own Jinja template, which shows response_a and response_b. In Python, also its text.
        scoring: How to tell which option the model chooses. Default: logprobs if the model gives log-probabilities, or
            else votes.
        votes: How often the model is asked in each order, when scoring by votes. Default: 10.
        depends_on: Whatever else the scores depend on, such as {"rubric": "v7"}.
        backend_options: The keywords of `llmconf.backend`, such as `dtype` and `cache`.
    """

    calibrated_type = CalibratedPairwise
    adapter_type = PairwiseAdapter
    _spec_type = PairwiseSpec
    _templates: ClassVar = {"letter": "pairwise_letter"}

    def __init__(
        self,
        model: Model | None = None,
        *,
        criterion: str | None = None,
        ties: bool = True,
        template: PathLike | None = None,
        scoring: Way | None = None,
        votes: int | None = None,
        depends_on: Mapping[str, object] | None = None,
        **backend_options: Unpack[BackendOptions],
    ) -> None:
        if template is not None and not Template(template_source(template)).variables >= set(_RESPONSES):
            raise InputError("The template must show {{ response_a }} and {{ response_b }}, which are exchanged.")
        super().__init__(
            model,
            system=instruction(criterion),
            template=None if template is None else {"letter": template},
            scoring=scoring,
            votes=votes,
            depends_on=depends_on,
            **backend_options,
        )
        self._ties = ties

    def _settings(self, base: ChoiceSpec, reading: Reading) -> Mapping[str, object]:
        if base.labels and self._ties:  # score records say whether they have ties
            return super()._settings(base, reading)
        verdicts = list(_VERDICTS.items())
        return {**super()._settings(base, reading), "labels": verdicts if self._ties else verdicts[:2]}

    def _for_model(self, spec: ChoiceSpec, table: Table, seed: int) -> ChoiceSpec:
        spec = super()._for_model(spec, table, seed)
        return spec if self.calls_a_pipeline else spec.changed(readouts=["rotated"])

    def _fit_rows(
        self, adapter: ChoiceAdapter, table: Table, method: ChoiceMethod, reading: Reading
    ) -> Fitted[CalibratedChoice]:
        # Tuning would learn a taste for A or B, which is what asking in both orders takes out.
        return CalibratedPairwise.of(super()._fit_rows(adapter, table, replace(method, tune=False), reading))
