"""A dearer model that gives the labels, so that no person is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from llmconf.backends import JOB, Backend
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, warn
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.choice import MultipleChoice
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.escalation.adapter import ConfidenceAdapter
from llmconf.tasks.escalation.budget.labelling import GateLabelling, RowToLabel
from llmconf.tasks.escalation.fit import EscalationMethod, TieredRows, make_tier
from llmconf.tasks.escalation.rows import Rated, views_of
from llmconf.tasks.escalation.spec import ConfidenceSpec
from llmconf.tasks.escalation.tiers import ChoiceTier
from llmconf.tasks.escalation.tuning import is_taught
from llmconf.tasks.extraction import Extraction
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.sampling import Sampling
from llmconf.tasks.sampling.adapter import Sampler

_PROVIDERS = ("hf:", "openai:", "py:", "embed:")
_OF_THE_CHEAP_MODEL = frozenset({
    "confidence", "prediction", "proposed", "probs", "logits", "mass", "failures", "samples", "logprobs", "confidences",
    "same_as", "failed_draws", "request_failure", "format_version", "fingerprint",
})  # fmt: skip


def is_a_model(ask: object) -> TypeGuard[str | Backend]:
    """Tell a bare model from a task over one, a function, and the name of a recorded tier."""
    return isinstance(ask, Backend) or (isinstance(ask, str) and ask.startswith(_PROVIDERS))


def task_over(model: str | Backend, cheap: Adapter[Any, Any]) -> MultipleChoice | Sampling | Extraction:
    """Give a model the job of a gate's tier: its labels, schema or tools, and its system message."""
    one_call = Sampling(model, max_samples=1)
    if isinstance(cheap, Extractor):
        spec = cheap.spec
        system, temperature = (None, None) if one_call.calls_a_pipeline else (spec.system, 0.0)
        if spec.tools:
            return Extraction(model, tools=spec.tools, max_samples=1, system=system, temperature=temperature)
        return Extraction(model, schema=spec.json_schema, max_samples=1, system=system, temperature=temperature)
    if one_call.calls_a_pipeline:
        return one_call
    if isinstance(cheap, Sampler):
        return Sampling(model, max_samples=1, temperature=0.0, system=cheap.spec.system)
    if type(cheap) is ChoiceAdapter:
        return MultipleChoice(model, choices=cheap.spec.labels, system=cheap.spec.system)
    raise InputError(
        "These rows do not say what the dearer model is to be asked. Pass a task over it as ask, such as "
        "MultipleChoice(model, choices=...) or Sampling(model, max_samples=1)."
    )


def without_cheap_answers(table: Table) -> Table:
    """Give the rows without what the gate's own model made of them, so that a dearer one answers them blind."""
    rows = [{name: cell for name, cell in row.items() if name not in _OF_THE_CHEAP_MODEL} for row in table.rows]
    return replace(table, rows=rows)


def name_of(dear: TieredRows) -> str:
    """Give the name by which a guarantee speaks of the model that reads these rows."""
    spec = dear.adapter.tiers[0].spec
    recorded = spec.name if isinstance(spec, ConfidenceSpec) else ", ".join(dear.readouts[0])
    return next(iter(dear.adapter.models), recorded or "the dearer model")


def _as_recorded_answers(rows: Sequence[Rated], name: str | None) -> None:
    """A dearer model's recorded answers need no confidence."""
    if all(row.prediction is None for row in rows):
        raise InputError(
            f"The traffic has no answers of {name!r}, as in a column prediction_{name}. To call a model, write "
            f"openai:{name} or hf:{name}."
        )
    for row in rows:
        row.confidence = 1.0


class ModelAsker:
    """Asks a dearer model, a round at a time. A row on which it fails is skipped, and so counts as wrong."""

    fewest_at_once = 16  # so that its calls run side by side

    def __init__(self, read: TieredRows, method: EscalationMethod) -> None:
        adapter = read.adapter.tiers[0]
        if is_taught(adapter):
            raise InputError("An embedding model learns from labels, and cannot give them. Ask a language model.")
        if isinstance(adapter, ConfidenceAdapter):
            _as_recorded_answers(views_of(read.cases, 0), adapter.spec.name)
        self._cases = read.cases
        self._tier = make_tier(adapter, 0, read.readouts[0], [], [], replace(method, tolerance=None))
        self._has_warned = False

    def __call__(self, labelling: GateLabelling, rows: Sequence[RowToLabel]) -> Iterator[Row]:
        cases = [self._cases[labelling.position_of(row.key)] for row in rows]
        outputs = self._tier.outputs(views_of(cases, 0), JOB.named("Labelling"))
        has_answered_before = any(answer is not None for answer in labelling.answers.values())
        is_telling = len(rows) >= self.fewest_at_once or not has_answered_before
        if is_telling and all(output.answer is None for output in outputs):
            cause = outputs[0].failure or "no answer"
            raise InputError(
                f"The dearer model answered none of {len(rows):,} rows ({cause}), such as {cases[0].place}. "
                "Fix that first."
            )
        for row, output in zip(rows, outputs, strict=True):
            answer_format = None
            if isinstance(self._tier, ChoiceTier):
                answer_format = "text" if isinstance(output.answer, str) else "index0"
            try:
                yield labelling.record(row.key, output.answer, answer_format)
            except InputError as error:
                if not self._has_warned:
                    warn(f"An answer of the dearer model could not be read, and each such row counts as wrong. {error}")
                    self._has_warned = True
                yield labelling.record(row.key, None)
