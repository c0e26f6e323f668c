"""What both judges change in multiple choice: which columns a row needs, and how a verdict is read."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, Self, Unpack

from llmconf.backends import Model
from llmconf.data import shipped
from llmconf.data.recorded import all_have_scores, is_record
from llmconf.data.tables import Table
from llmconf.errors import InputError, option
from llmconf.storage.documents import Document
from llmconf.tasks.choice import CalibratedChoice, MultipleChoice
from llmconf.tasks.choice.adapter import ChoiceAdapter, ChoiceOptions
from llmconf.tasks.choice.prompts import question_reader
from llmconf.tasks.choice.rows import SCORE_FIELDS, QuestionReader
from llmconf.tasks.choice.spec import ChoiceSpec, TemplateKind
from llmconf.tasks.reading import Reading
from llmconf.tasks.task import Fitted


class VerdictReader(QuestionReader):
    """Reads rows whose `responses` are judged. They need no question, and an answer is a label and not a position."""

    responses: ClassVar[tuple[str, ...]]
    usual_answer_format = "text"

    @classmethod
    def for_spec(cls, spec: ChoiceSpec) -> "VerdictReader":
        plain = question_reader(spec)
        return cls(plain.labels, variables={*plain.variables} - {"question"} if spec.template else cls.responses)

    def check_columns(self, table: Table, labelled: bool) -> None:
        lacking = [column for column in self.responses if column in self.variables and not table.has(column)]
        if lacking and not all_have_scores(table, SCORE_FIELDS):
            raise table.missing_column(lacking[0], " (nor probs or logits)")
        super().check_columns(table, labelled)


class JudgeAdapter(ChoiceAdapter):
    """The base of both judges' adapters."""

    spec_type: ClassVar[type[ChoiceSpec]]
    reader_type: ClassVar[type[VerdictReader]]

    @cached_property
    def reader(self) -> QuestionReader:
        return self.reader_type.for_spec(self.spec)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedJudge(CalibratedChoice):
    """The base of both judges' calibrations."""

    adapter_type: ClassVar[type[JudgeAdapter]]

    @classmethod
    def of(cls, fitted: Fitted[CalibratedChoice]) -> Fitted[CalibratedChoice]:
        """Make what multiple choice has fitted a calibration of this judge."""
        own = {field.name: getattr(fitted.calibrated, field.name) for field in fields(cls)}
        return Fitted(cls(**own), fitted.held_out)

    @classmethod
    def from_dict(cls, document: Document, model: Model | None = None, **options: Unpack[ChoiceOptions]) -> Self:
        fingerprint = document["fingerprint"]
        adapter = cls.adapter_type(cls.adapter_type.spec_type.read(fingerprint, "the calibration"), model, **options)
        as_choice = {**document, "fingerprint": fingerprint | {"task": "choice"}}
        return replace(super().from_dict(as_choice), adapter=adapter)


class JudgeTask(MultipleChoice):
    """The base of both judges. `_templates` names the shipped prompt for each kind of template."""

    adapter_type: type[JudgeAdapter]
    _templates: ClassVar[dict[TemplateKind, str]]

    def adapter_for(self, table: Table, seed: int, reading: Reading) -> ChoiceAdapter:
        has_own_scores = (self.adapter_type.carries_scores(row) and not is_record(row) for row in table.rows)
        if self._system is not None and any(has_own_scores):
            raise InputError(
                f"{table.name} carries its own scores, so {option('criterion')} would not be used. Leave that out, or "
                "remove the rows' probs and logits."
            )
        return super().adapter_for(table, seed, reading)

    def _for_model(self, spec: ChoiceSpec, table: Table, seed: int) -> ChoiceSpec:
        if self.calls_a_pipeline:
            if self._system is not None:
                raise InputError(f"A pipeline does its own prompting. Leave out {option('criterion')}.")
            return super()._for_model(spec, table, seed)
        own = {kind: shipped.template(name).strip() for kind, name in self._templates.items()}
        spec = spec.changed(template=spec.template or own)
        self.adapter_type.reader_type.for_spec(spec).check_columns(table, labelled=False)
        return super()._for_model(spec, replace(table, rows=[]), seed)  # which would ask the rows for a question


def instruction(criterion: str | None) -> str | None:
    """The system prompt that names what is judged."""
    return None if criterion is None else f"You are a judge. Judge by this criterion alone: {criterion}"
