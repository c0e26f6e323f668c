"""`Rating`: a response on a scale, with a range of ratings as its set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self, Unpack

from llmconf.backends import BackendOptions, Model
from llmconf.core.sets.ranges import UnbrokenRanges
from llmconf.core.statements import Subject
from llmconf.data.cells import category, excerpt, is_missing, items, number
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.storage.documents import Document
from llmconf.storage.files import PathLike
from llmconf.tasks.choice import CalibratedChoice
from llmconf.tasks.choice.adapter import ChoiceAdapter, ChoiceOptions
from llmconf.tasks.choice.fit import ChoiceMethod
from llmconf.tasks.choice.label_lists import read_labels
from llmconf.tasks.choice.spec import ChoiceSpec, TemplateKind
from llmconf.tasks.judges.judging import CalibratedJudge, JudgeAdapter, JudgeTask, VerdictReader, instruction
from llmconf.tasks.letter_scoring import Way
from llmconf.tasks.reading import Reading
from llmconf.tasks.task import Fitted

_ONE_TO_FIVE = {1: "very poor", 2: "poor", 3: "fair", 4: "good", 5: "very good"}


class RatingSpec(ChoiceSpec):
    task: str = "rating"


class RatingReader(VerdictReader):
    responses = ("response",)

    def _answer(self, answer: object, own_format: object) -> object:
        """The label that has the answer's value, so that 4, 4.0 and "4" are one rating."""
        if is_missing(answer) or not is_missing(own_format):
            return answer
        by_value = {float(label): label for label in self.labels or ()}
        labels = [by_value.get(number(each, "a rating")) for each in items(answer) or [answer]]
        if None in labels:
            scale = ", ".join(by_value.values())
            raise InputError(f"{excerpt(answer)} is not on the scale {scale}. Round it, or name its scale.")
        return labels


class RatingAdapter(JudgeAdapter):
    spec_type = RatingSpec
    reader_type = RatingReader


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedRating(CalibratedJudge):
    """A calibration of `Rating`. Each `set` is a run of neighbouring ratings, from the lowest to the highest."""

    task = "rating"
    adapter_type = RatingAdapter
    _row_noun = "response"

    @property
    def method(self) -> str:
        return f"ranges of ratings, from {' and '.join(self.readouts)} scores"

    def _promise(self, subject: Subject) -> str:
        return self.rule.guarantee("the range holds the rating that a labeller would give", subject)

    @classmethod
    def from_dict(cls, document: Document, model: Model | None = None, **options: Unpack[ChoiceOptions]) -> Self:
        return replace(super().from_dict(document, model, **options), score=UnbrokenRanges())


class Rating(JudgeTask):
    """A task in which a model rates a `response`, with a range that holds a person's rating at a chosen probability.

    Args:
        model: "hf:NAME", "openai:NAME", or anything else that `llmconf.backend` takes. Leave it out for recorded
            scores.
        scale: The ratings, as rising numbers. Default: 1 to 5. In Python, also a map from each to what it means.
        criterion: What to judge by, such as "Is it polite?".
        template: A file with your own Jinja template for the prompt. In Python, also its text, or a map with the keys
            letter and text.
        scoring: How to tell which option the model chooses. Default: logprobs if the model gives log-probabilities, or
            else votes.
        votes: How often the model rates each response, when scoring by votes. Default: 10.
        depends_on: Whatever else the scores depend on, such as {"rubric": "v7"}.
        backend_options: The keywords of `llmconf.backend`, such as `dtype` and `cache`.
    """

    calibrated_type = CalibratedRating
    adapter_type = RatingAdapter
    _spec_type = RatingSpec
    _templates: ClassVar = {"letter": "rating_letter", "text": "rating_text"}

    def __init__(
        self,
        model: Model | None = None,
        *,
        scale: Sequence[float | str] | Mapping[int, str] | None = None,
        criterion: str | None = None,
        template: PathLike | Mapping[TemplateKind, PathLike] | None = None,
        scoring: Way | None = None,
        votes: int | None = None,
        depends_on: Mapping[str, object] | None = None,
        **backend_options: Unpack[BackendOptions],
    ) -> None:
        super().__init__(
            model,
            choices=None if scale is None else _checked(scale),
            system=instruction(criterion),
            template=template,
            scoring=scoring,
            votes=votes,
            depends_on=depends_on,
            **backend_options,
        )

    def _settings(self, base: ChoiceSpec, reading: Reading) -> Mapping[str, object]:
        base = base.changed(labels=base.labels or _checked(_ONE_TO_FIVE))
        return {"labels": base.labels, **super()._settings(base, reading)}

    def _for_model(self, spec: ChoiceSpec, table: Table, seed: int) -> ChoiceSpec:
        spec = super()._for_model(spec, table, seed)
        return spec.changed(readouts=[name for name in spec.readouts if name != "rotated"])  # a scale keeps its order

    def _fit_rows(
        self, adapter: ChoiceAdapter, table: Table, method: ChoiceMethod, reading: Reading
    ) -> Fitted[CalibratedChoice]:
        if method.score != "lac" or method.per_class:
            raise InputError("A rating's set is one range, so it takes no other score and no threshold per class.")
        method.label_score = UnbrokenRanges()
        return CalibratedRating.of(super()._fit_rows(adapter, table, method, reading))


def _checked(scale: object) -> list[list[str]]:
    """The labels of a scale, each with its description."""
    labels = [[category(label), description] for label, description in read_labels(scale)]
    values = [number(label, "Each rating of the scale") for label, _ in labels]
    if any(low >= high for low, high in pairwise(values)):
        raise InputError(f"The scale must list its ratings from the lowest to the highest; got {excerpt(scale)}.")
    return labels
