"""Objects for documents: from a model, from the user's pipeline, or from the rows themselves."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Unpack

from pydantic import JsonValue

from llmconf.backends import JOB, BackendOptions, Chat, Failure, Generation, Message, Model, Run, Sample
from llmconf.backends.pipeline import is_pipeline
from llmconf.backends.settings import sampling_settings
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.conversations import merged
from llmconf.data.recorded import as_record
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError, option, warn
from llmconf.storage.fingerprints import require_match
from llmconf.tasks import plugins
from llmconf.tasks.adapter import Adapter, few_shot_table
from llmconf.tasks.asking import generate_for
from llmconf.tasks.extraction.calls import CALLS, reply_schema, schema_of_calls
from llmconf.tasks.extraction.comparing import Compare, Comparison, Node
from llmconf.tasks.extraction.consensus import UNREADABLE, Consensus, Extracted
from llmconf.tasks.extraction.paths import as_pattern
from llmconf.tasks.extraction.rows import FIELDS, SCORE_FIELDS, FormRow, Label, ObjectDraw, read_forms, truth_in
from llmconf.tasks.extraction.schemas import Schema, SchemaSource, model_of, read_schema, validation_for
from llmconf.tasks.extraction.spec import ExtractionSpec
from llmconf.tasks.extraction.token_probabilities import field_logprobs
from llmconf.tasks.pipelines import replies_for
from llmconf.text.json_replies import plain_json, written_json
from llmconf.text.templates import Template

_compact = partial(json.dumps, ensure_ascii=False)


def template_variables(spec: ExtractionSpec) -> frozenset[str]:
    return Template(spec.template).variables if spec.template and not is_pipeline(spec.model) else frozenset()


class Extractor(Adapter[FormRow, ExtractionSpec]):
    """Draws objects, and compares them with each other and with the truth.

    A pydantic `schema` and the functions in `compare` are passed again, since a spec holds no code.
    """

    fields = FIELDS
    score_fields = SCORE_FIELDS

    def __init__(
        self,
        spec: ExtractionSpec,
        model: Model | None = None,
        *,
        schema: SchemaSource | None = None,
        compare: Compare | None = None,
        **options: Unpack[BackendOptions],
    ) -> None:
        if schema is not None:
            given = {"json_schema": read_schema(schema), "validation": validation_for(schema)}
            require_match(spec.model_dump(mode="json"), given, "The schema", "the one that was calibrated")
        self._model_type = model_of(schema)
        self._functions = {as_pattern(name): function for name, function in (compare or {}).items()}
        for pattern, function in self._functions.items():
            if pattern not in spec.compare:
                raise FingerprintError(f"The calibration has no function to compare {pattern!r}, and one was given.")
            plugins.require_same("compare", spec.compare[pattern], function)
        super().__init__(spec, model, **options)

    @cached_property
    def schema(self) -> Schema:
        spec = self.spec
        document = schema_of_calls(spec.tools) if spec.tools else spec.json_schema
        return Schema(document, spec.validation, self._model_type)

    @cached_property
    def comparison(self) -> Comparison:
        if lacking := sorted(self.spec.compare.keys() - self._functions.keys()):
            raise InputError(
                f"This calibration compares {lacking[0]!r} with a function. Pass it again: "
                f"load(path, compare={{{lacking[0]!r}: ...}})."
            )
        return Comparison(self.spec, self.schema.shape, self._functions)

    @cached_property
    def variables(self) -> frozenset[str]:
        return template_variables(self.spec)

    @cached_property
    def examples(self) -> Sequence[FormRow]:
        return read_forms(few_shot_table(self.spec.few_shot), self.spec, self.variables, labelled=True)

    def row_of_text(self, text: str) -> Row:
        return {self.spec.document_column: text}

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[FormRow]:
        self._require_columns(table, labelled)
        forms = read_forms(table, self.spec, self.variables, labelled)
        faults = []
        for form in forms:
            if labelled and (cause := self._fault_in_label(form)):
                faults.append(Fault(form.place, cause))
            elif self.live and not (self.calls_a_pipeline or form.has_content or form.draws):
                faults.append(Fault(form.place, "it has no context, question or messages to extract from."))
        refuse(faults)
        return forms

    def _require_columns(self, table: Table, labelled: bool) -> None:
        if not table.rows:
            return
        if self.spec.origin == "prediction" and not table.has("prediction"):
            raise table.missing_column("prediction", ", the object to vouch for, which the labelled rows had")
        if not self.live and self.spec.max_samples and not table.has("samples"):
            raise table.missing_column("samples", ", the other draws, which the labelled rows had")
        if not self.live and not self.spec.max_samples and any(map(self.carries_scores, table.rows)):
            raise InputError(f"{table.name} has samples, and the labelled rows had none. Calibrate with them.")
        if labelled and not (table.has("answer") or (self.spec.origin != "draws" and table.has("correct"))):
            raise table.missing_column("answer", ", the right object")

    def _fault_in_label(self, form: FormRow) -> str | None:
        if form.label.is_empty:
            return None if form.proposes_no_call else "its answer is empty."
        try:
            self.check_truth(form.label.truth)
        except InputError as error:
            if self.schema.lacks_its_model:
                raise
            return str(error)
        return None

    def check_truth(self, truth: JsonValue) -> None:
        """Refuse a label that no draw could equal. Without a schema there is none such."""
        if self.comparison.has_schema:
            self.true_tree(truth)

    def true_tree(self, truth: JsonValue, like: Node | None = None) -> Node:
        return self.comparison.true_tree(self.schema.as_truth(truth), like)

    def differences(self, value: object, truth: JsonValue, place: str, like: Node | None = None) -> set[str]:
        """The paths at which an object that the user was given is wrong. A tree `like` its own saves work."""
        ours = self.comparison.tree(plain_json(value), like)
        return self.comparison.align(ours, self.true_tree(truth, ours), place).differences

    def is_wrong(self, value: object, label: Label, place: str, like: Node | None = None) -> bool:
        """Tell whether an object is wrong as a whole. No object is a wrong one."""
        if value is None:
            return True
        return bool(self.differences(value, label.truth, place, like)) if label.correct is None else not label.correct

    def extract(self, forms: Sequence[FormRow], run: Run) -> list[Extracted]:
        """Draw what the rows lack, and give each its object."""
        consensus = self._consensus  # before any call, since it refuses a calibration that lacks its code
        # A row whose own object is missing has failed, whatever the draws would say.
        self._draw([form for form in forms if self.spec.origin == "draws" or form.offered is not None], run)
        found = [form.extracted or consensus.of(form) for form in forms]
        for form, extracted in zip(forms, found, strict=True):
            form.extracted = extracted
        return found

    def count_failed_rows(self, forms: Sequence[FormRow], extracted: Sequence[Extracted]) -> dict[str, int]:
        """Count the rows that got no object, by the reason, and warn of them."""
        counts = Counter(each.failure for each in extracted if each.failure)
        if counts:
            warn(
                f"{counts.total():,} of {len(extracted):,} rows got no object that fits ({', '.join(counts)}). Such a "
                f"row is escalated whole. {self.advice_on_failures(forms, extracted)}".strip()
            )
        return dict(counts)

    def advice_on_failures(self, forms: Sequence[FormRow], extracted: Sequence[Extracted]) -> str:
        """Say what to do about the most frequent failure, or show an example of it."""
        reasons = [each.failure for each in extracted]
        ((reason, _),) = Counter(filter(None, reasons)).most_common(1)
        if reason == UNREADABLE:
            form = forms[reasons.index(reason)]
            return f"For example, {form.place}: {self._consensus.fault_in(form)}."
        return f"Raise {option('max_tokens')}." if reason == "truncated" else ""

    def records(self, table: Table, answer_format: str | None) -> list[Row]:
        forms = self.read(table, labelled=False)
        faults = []
        for form, row in zip(forms, table.rows, strict=True):
            try:
                form.label = Label(truth_in(row, self.spec.calls))
            except InputError as error:
                faults.append(Fault(form.place, str(error)))
        refuse(faults)
        self._draw(forms, JOB)
        self.count_failed_rows(forms, self.extract(forms, JOB))
        return [self._record(form, row) for form, row in zip(forms, table.rows, strict=True)]

    def _draw(self, forms: Sequence[FormRow], run: Run) -> None:
        wanted = [(form, number) for form in forms for number in range(len(form.draws), self.spec.max_samples)]
        if not (self.live and wanted):
            return
        take = self._replies if self.calls_a_pipeline else self._generations
        for (form, _), draw in zip(wanted, take(wanted, run.named("Extracting")), strict=True):
            form.draws.append(draw)

    def _replies(self, wanted: Sequence[tuple[FormRow, int]], run: Run) -> list[ObjectDraw]:
        return [
            ObjectDraw(None, failure=reply.reason)
            if isinstance(reply, Failure)
            else ObjectDraw.of(reply.value, confidence=reply.confidence)
            for reply in replies_for(self.backend(), wanted, self.spec, run, as_messages=self.spec.calls)
        ]

    def _generations(self, wanted: Sequence[tuple[FormRow, int]], run: Run) -> list[ObjectDraw]:
        spec = self.spec
        settings = sampling_settings(spec.max_tokens, spec.temperature, (), spec.sample_seed)
        schema = json.dumps(reply_schema(spec.tools) if spec.tools else spec.json_schema)
        forms = {id(form): form for form, _ in wanted}
        chats = {key: Chat(merged([*self._opening, *self._turns(form)])) for key, form in forms.items()}
        asked = [(form, Sample(chats[id(form)], number, schema=schema, **settings)) for form, number in wanted]
        return [
            ObjectDraw(drawn.text, field_logprobs(drawn, spec.calls), failure=_failure_of(drawn))
            for drawn in generate_for(self.backend(), asked, run)
        ]

    @cached_property
    def _consensus(self) -> Consensus:
        return Consensus(self.spec, self.schema, self.comparison)

    @cached_property
    def _template(self) -> Template:
        return Template(self.spec.template)

    @cached_property
    def _opening(self) -> list[Message]:
        """What is the same for every row stands first, where a model can share the work on it."""
        spec = self.spec
        described = _compact(spec.tools or spec.json_schema)
        turns = [Message("system", spec.system or ""), Message("system", f"{spec.instruction}\n{described}")]
        for example in self.examples:
            truth = example.label.truth
            if spec.calls:
                truth = {CALLS: truth if isinstance(truth, list) else [truth]}
            turns += [*self._turns(example), Message("assistant", _compact(truth))]
        return turns

    def _turns(self, form: FormRow) -> list[Message]:
        return [*form.history, Message("user", self._template.render(form.prompt_values(), form.place))]

    def _record(self, form: FormRow, row: Row) -> Row:
        drawn: dict[str, list[object]] = {
            "samples": [draw.reply for draw in form.draws],
            "logprobs": [draw.logprobs for draw in form.draws],
            "confidences": [draw.confidence for draw in form.draws],
            "failed_draws": [draw.failure for draw in form.draws],
        }
        known = {name: each for name, each in drawn.items() if name == "samples" or any(x is not None for x in each)}
        record = form.columns | form.row_with(answer=form.label.truth, correct=row.get("correct")) | known
        if self.spec.origin == "prediction":
            record["prediction"] = form.offered
        return as_record(record, self.spec.dump())


def _failure_of(drawn: Generation) -> str | None:
    """A reply that was cut off may still hold its whole object, before the words that ran on."""
    cut_short = drawn.truncated and written_json(drawn.text) is None
    return "truncated" if cut_short else drawn.failure
