"""`Extraction`: from labelled documents to a calibration."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Unpack

from pydantic import BaseModel

from llmconf.backends import BackendOptions, Model
from llmconf.backends.settings import check_count, sampling_settings
from llmconf.core.risk.claims import PromiseName
from llmconf.data import limits, shipped
from llmconf.data.cells import is_missing, items
from llmconf.data.tables import Data, Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike
from llmconf.tasks import plugins
from llmconf.tasks.claims.fit import ClaimsMethod
from llmconf.tasks.evaluation import ExtractionEvaluation
from llmconf.tasks.extraction.adapter import Extractor, template_variables
from llmconf.tasks.extraction.calibrated import CalibratedExtraction
from llmconf.tasks.extraction.calls import is_no_call, is_whole_call, read_tool_schemas
from llmconf.tasks.extraction.comparing import EVERY_FIELD, Compare
from llmconf.tasks.extraction.fit import fit
from llmconf.tasks.extraction.paths import as_pattern
from llmconf.tasks.extraction.recognising import origin_in, require_known_fields, shows_calls
from llmconf.tasks.extraction.rows import FIELDS, read_forms
from llmconf.tasks.extraction.schemas import read_schema, validation_for
from llmconf.tasks.extraction.spec import ExtractionSpec
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.pipelines import refuse_prompt_settings
from llmconf.tasks.reading import Reading, table_of
from llmconf.tasks.task import Fitted
from llmconf.text.templates import template_source

_FOR_DRAWS = ("max_samples", "system", "template", "few_shot", "max_tokens", "temperature")
Tolerance = float | Mapping[str, float]


class Extraction(ModelTask[ExtractionSpec, Extractor, ClaimsMethod, CalibratedExtraction, ExtractionEvaluation]):
    """A task that gives an object or a tool call, and names the fields of it that may be wrong.

    It asks the model several times, and each reply is called a draw. A setting names a field without the positions in
    lists, as in items.price.

    Args:
        model: "hf:NAME", "openai:NAME", a `Pipeline`, or anything else that `llmconf.backend` takes. Leave it out if
            the rows carry their own draws in `samples`.
        schema: A file with the JSON schema that the object must fit. In Python, also a pydantic model or a dict.
        tools: A file with OpenAI tool schemas, in place of a schema, to extract tool calls. In Python, also a list.
        max_samples: How many replies are drawn for a document. Default: 5, or as many as the rows carry.
        tolerance: How far a number may be from the truth and still be right, such as 0.01. In Python, also a map by
            field.
        relative_tolerance: How far a number may be from the truth, as a share of the truth. In Python, also a map by
            field.
        unordered: The fields that are lists whose order does not matter.
        caseless: The fields that are texts whose case does not matter.
        compare: A map from a field to a function of (value, truth), which says whether they are the same.
        system: A system prompt.
        template: A file with your own Jinja template for the prompt. In Python, also its text.
        few_shot: Labelled rows to show as examples in every prompt.
        max_tokens: The most tokens of a reply. Default: 1024.
        temperature: The temperature at which replies are drawn. Default: 1.
        depends_on: Whatever else the draws depend on, such as {"ocr": "v7"}.
        backend_options: The keywords of `llmconf.backend`, such as `dtype` and `cache`.
    """

    calibrated_type = CalibratedExtraction
    adapter_type = Extractor
    _spec_type = ExtractionSpec
    _method_type = ClaimsMethod
    _sweep_alphas = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)

    def __init__(
        self,
        model: Model | None = None,
        *,
        schema: type[BaseModel] | Mapping[str, object] | PathLike | None = None,
        tools: Sequence[object] | PathLike | None = None,
        max_samples: int | None = None,
        tolerance: Tolerance | None = None,
        relative_tolerance: Tolerance | None = None,
        unordered: Sequence[str] | None = None,
        caseless: Sequence[str] | None = None,
        compare: Compare | None = None,
        system: str | None = None,
        template: PathLike | None = None,
        few_shot: Data | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        depends_on: Mapping[str, object] | None = None,
        **backend_options: Unpack[BackendOptions],
    ) -> None:
        super().__init__(model, backend_options)
        if schema is not None and tools is not None:
            raise InputError(f"The tools have their own schemas. Leave out {option('schema')}.")
        if compare is not None and not (isinstance(compare, Mapping) and all(map(callable, compare.values()))):
            raise InputError(f"compare must map each field to a function of (value, truth); got {compare!r}.")
        if self.calls_a_pipeline:
            refuse_prompt_settings(
                system=system, template=template, few_shot=few_shot, max_tokens=max_tokens, temperature=temperature
            )
        self._schema = schema
        self._compare = compare
        self._template = template
        self._few_shot = few_shot
        checked = sampling_settings(1 if max_tokens is None else max_tokens, temperature or 0, (), seed=0)
        self._plain_settings: dict[str, object] = {
            "json_schema": None if schema is None else read_schema(schema),
            "validation": None if schema is None else validation_for(schema),
            "tools": None if tools is None else read_tool_schemas(tools),
            "calls": None if tools is None else True,
            "max_samples": None
            if max_samples is None
            else check_count("max_samples", max_samples, most=limits.SAMPLES),
            "tolerance": _by_pattern("tolerance", tolerance),
            "relative_tolerance": _by_pattern("relative_tolerance", relative_tolerance),
            "unordered": _patterns(unordered),
            "caseless": _patterns(caseless),
            "compare": compare and {as_pattern(name): plugins.name_of(each) for name, each in compare.items()},
            "system": system,
            "max_tokens": None if max_tokens is None else checked["max_tokens"],
            "temperature": None if temperature is None else checked["temperature"],
            "depends_on": depends_on,
        }

    @property
    def text_column(self) -> str:
        """Where a bare text goes before any row is labelled: it is a document, or with tools a request."""
        return "question" if self._plain_settings["tools"] else "context"

    def calibrate(
        self,
        data: Data,
        alpha: float = 0.1,
        *,
        promise: PromiseName | None = None,
        max_false: int | None = None,
        delta: float | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedExtraction:
        """Calibrate on labelled documents, so that at most `alpha` of new ones have a wrong field outside `doubtful`.

        `delta`, `holdout`, `group_by`, `unit`, `merge_repeats`, `tune` and `seed` are as for
        `MultipleChoice.calibrate`.

        Args:
            promise: What alpha bounds, among the fields that are not doubtful. For none_false, the default, it is the
                chance that any is wrong. For few_false it is the chance that more than a few are, and for false_share
                the expected share that is wrong.
            max_false: How many such wrong fields a document may have, for the promise few_false.
        """
        method = ClaimsMethod(
            alpha=alpha,
            promise=promise,
            max_false=max_false,
            delta=delta,
            holdout=holdout,
            group_by=group_by,
            unit=unit,
            merge_repeats=merge_repeats,
            tune=tune,
            seed=seed,
        )
        return self._calibrate(data, method, reading)

    def adapter_for(self, table: Table, seed: int, reading: Reading) -> Extractor:
        """The adapter that reads and scores these rows, under the spec that they and the settings give."""
        adapter = super().adapter_for(table, seed, reading)
        require_known_fields(adapter, table)
        return adapter

    def _fit_rows(
        self, adapter: Extractor, table: Table, method: ClaimsMethod, reading: Reading
    ) -> Fitted[CalibratedExtraction]:
        return fit(adapter, adapter.read(table, labelled=True), method, reading)

    def _settings(self, base: ExtractionSpec, reading: Reading) -> Mapping[str, object]:
        settings = dict(self._plain_settings)
        if self._template is not None:
            settings["template"] = template_source(self._template)
        if self._few_shot is not None:
            settings["few_shot"] = _few_shot_rows(self._few_shot, base.changed(**settings), reading)
        return settings

    def _live_adapter(self, spec: ExtractionSpec, table: Table, seed: int) -> Extractor:
        """Rows that bring only their own object are judged by its grounding alone."""
        if self._model is not None or origin_in(table) == "draws":
            return super()._live_adapter(spec, table, seed)
        settings = self._plain_settings | {"template": self._template, "few_shot": self._few_shot}
        if unused := [name for name in _FOR_DRAWS if settings[name] is not None]:
            raise InputError(f"{option(unused[0])} is for a model's draws: pass {option('model')}, or leave it out.")
        recorded = ExtractionSpec.of_defaults(recorded=True).changed(**self._plain_settings)
        return self._adapter(self._for_recorded(recorded, table), None)

    def _for_model(self, spec: ExtractionSpec, table: Table, seed: int) -> ExtractionSpec:
        spec = _as_the_rows_show(spec, table)
        if self.calls_a_pipeline:
            return spec
        if spec.json_schema is None and not spec.tools:
            wanted = option("tools") if spec.calls else option("schema")
            raise InputError(f"A language model must be told what to extract: pass {wanted}.")
        if spec.max_samples > 1 and not spec.temperature:
            raise InputError(
                f"At temperature 0 all draws are the same. Raise {option('temperature')}, or set "
                f"{option('max_samples')} to 1."
            )
        return spec.changed(
            instruction=shipped.template("extraction_calls" if spec.tools else "extraction_object").strip(),
            template=spec.template or shipped.template("extraction_document").strip(),
            sample_seed=seed,
        )

    def _for_recorded(self, spec: ExtractionSpec, table: Table) -> ExtractionSpec:
        most = max(len(items(row.get("samples")) or ()) for row in table.rows)
        if self._plain_settings["max_samples"] is None:
            spec = spec.changed(max_samples=most if origin_in(table) != "draws" else max(most, 1))
        elif spec.max_samples > most:
            raise InputError(f"{option('max_samples')} is {spec.max_samples}, and no row has more than {most} samples.")
        return _as_the_rows_show(spec, table)

    def _adapter(self, spec: ExtractionSpec, model: Model | None) -> Extractor:
        return Extractor(spec, model, schema=self._schema, compare=self._compare, **self._backend_options)


def _as_the_rows_show(spec: ExtractionSpec, table: Table) -> ExtractionSpec:
    origin = origin_in(table)
    if origin == "proposed":
        if spec.json_schema is not None:
            raise InputError(f"{table.name} has proposed tool calls: pass {option('tools')} in place of the schema.")
        for row, place in zip(table.rows, table.places, strict=True):
            if not (is_whole_call(row.get(origin)) or is_no_call(row.get(origin))):
                raise InputError(f"{place}: proposed must be the whole call, with its arguments; found a name alone.")
    calls = spec.calls or origin == "proposed" or (spec.json_schema is None and shows_calls(table))
    has_context = any(not is_missing(row.get("context")) for row in table.rows)
    asks = not has_context and (table.has("question") or table.has("messages"))
    return spec.changed(origin=origin, calls=calls, document_column="question" if asks else "context")


def _patterns(names: Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None
    return sorted(set(map(as_pattern, [names] if isinstance(names, str) else names)))


def _by_pattern(argument: str, tolerance: Tolerance | None) -> dict[str, float] | None:
    if tolerance is None:
        return None
    sizes = tolerance if isinstance(tolerance, Mapping) else {EVERY_FIELD: tolerance}
    if not all(isinstance(size, int | float | Decimal) and 0 <= size < math.inf for size in sizes.values()):
        raise InputError(f"{argument} must be a number, 0 or more, or a map of such by field; got {tolerance!r}.")
    return {as_pattern(name): float(size) for name, size in sizes.items()}


def _few_shot_rows(few_shot: Data, spec: ExtractionSpec, reading: Reading) -> list[Row]:
    table = table_of(few_shot, FIELDS, reading)
    examples = read_forms(table, spec.changed(origin="prediction"), template_variables(spec), labelled=True)
    if unanswered := next((example for example in examples if example.label.truth is None), None):
        raise InputError(f"{unanswered.place}: a few-shot example needs an answer.")
    return [replace(example, id=None).row_with(answer=example.label.truth) for example in examples]
