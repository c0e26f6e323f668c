"""A task that can call a model, and how its settings become a spec."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar, Unpack

from llmconf.backends import Backend, BackendOptions, Model, Pipeline, backend
from llmconf.backends.options import check_backend_options
from llmconf.backends.rehearsal import whole_job
from llmconf.core.randomness import check_seed
from llmconf.data.outputs import check_rows_output, write_rows
from llmconf.data.recorded import shared_fingerprint
from llmconf.data.tables import Data, Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike
from llmconf.tasks.adapter import Adapter, SpecT
from llmconf.tasks.calibrated import EvaluationT
from llmconf.tasks.reading import Reading, labelled_table, refuse_answer_format, table_of
from llmconf.tasks.task import CalibratedT, Fitted, MethodT, Task

AdapterT = TypeVar("AdapterT", bound=Adapter[Any, Any])


class ModelTask(Task[MethodT, CalibratedT, EvaluationT], Generic[SpecT, AdapterT, MethodT, CalibratedT, EvaluationT]):
    """A task whose scores come from a model, or from rows that carry them.

    A setting of None is one that the user left open: score records then decide it, or the default does.
    """

    adapter_type: type[AdapterT]
    _spec_type: type[SpecT]

    def __init__(self, model: Model | None, backend_options: BackendOptions) -> None:
        check_backend_options(backend_options)
        if isinstance(model, Backend):
            backend(model, **backend_options)  # refuses options that would be ignored
        self._model = model
        self._backend_options = backend_options

    @property
    def calls_a_pipeline(self) -> bool:
        """Whether its model is the user's own function. Asking opens no language model."""
        return isinstance(self._model, Pipeline) or (isinstance(self._model, str) and self._model.startswith("py:"))

    @property
    def _has_a_model(self) -> bool:
        return self._model is not None

    @abstractmethod
    def _settings(self, base: SpecT, reading: Reading) -> Mapping[str, object]:
        """The spec's fields as the user gave them. `base` has those that are left open."""

    @abstractmethod
    def _for_model(self, spec: SpecT, table: Table, seed: int) -> SpecT:
        """The spec with the fields that are settled only when a model is to run."""

    @abstractmethod
    def _fit_rows(self, adapter: AdapterT, table: Table, method: MethodT, reading: Reading) -> Fitted[CalibratedT]: ...

    def score(
        self, data: Data, output: PathLike | None = None, *, seed: int = 0, **reading: Unpack[Reading]
    ) -> list[Row]:
        """Run the model over every row, labelled or not, and return the rows with their recorded scores.

        `calibrate`, `sweep` and `evaluate` take these score records in place of the rows, and then call no model.

        Args:
            data: The rows to score.
            output: A file to write the records to as well, in the format that its name says.
            seed: The seed of the model's draws, and of the order in which it sees options.
        """
        if output is not None:
            check_rows_output(output, [data])
        refuse_answer_format(reading, self.adapter_type.fields)
        table = table_of(data, self.adapter_type.fields, reading)
        with whole_job():
            records = scoring_adapter(self, table, seed, reading).records(table, reading.get("answer_format"))
        if output is not None:
            write_rows(output, records)
        return records

    def adapter_for(self, table: Table, seed: int, reading: Reading) -> AdapterT:
        """The adapter that reads and scores these rows, under the spec that they and the settings give."""
        if not table.rows:
            raise InputError(f"{table.name} has no rows.")
        carries_scores = self.adapter_type.carries_scores
        if (fingerprint := shared_fingerprint(table, carries_scores)) is not None:
            spec = self._spec_type.read(fingerprint, table.name)
            spec.require_match(spec.changed(**self._settings(spec, reading)), "A setting", table.name)
            return self._adapter(spec, self._model)
        base = self._spec_type.of_defaults(recorded=any(map(carries_scores, table.rows)))
        spec = base.changed(**self._settings(base, reading))
        if not any(map(carries_scores, table.rows)):
            return self._live_adapter(spec, table, seed)
        if unused := ["model"] if self._model is not None else sorted(spec.model_fields_set - base.model_fields_set):
            raise InputError(
                f"{table.name} carries its own scores, so {option(unused[0])} would not be used. Leave that out, or "
                f"remove the rows' {' and '.join(self.adapter_type.score_fields)}."
            )
        return self._adapter(self._for_recorded(spec, table), None)

    def _fit(self, data: Data, method: MethodT, reading: Reading) -> Fitted[CalibratedT]:
        table = labelled_table(data, self.adapter_type.fields, reading)
        return self._fit_rows(self.adapter_for(table, method.seed, reading), table, method.for_table(table), reading)

    def _live_adapter(self, spec: SpecT, table: Table, seed: int) -> AdapterT:
        if self._model is None:
            raise InputError(
                f"{table.name} has no {' or '.join(self.adapter_type.score_fields)}, so it needs a model: pass "
                f"{option('model')}, such as hf:HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        settled = self._for_model(spec, table, seed)
        return self._adapter(settled.with_fields(self._backend.fingerprint), self._backend)

    def _for_recorded(self, spec: SpecT, table: Table) -> SpecT:
        """The spec with the fields that scores from elsewhere settle."""
        return spec

    def _adapter(self, spec: SpecT, model: Model | None) -> AdapterT:
        return self.adapter_type(spec, model, **self._backend_options)

    @cached_property
    def _backend(self) -> Backend:
        assert self._model is not None
        return backend(self._model, **self._backend_options)


AnyModelTask: TypeAlias = ModelTask[Any, Any, Any, Any, Any]


def scoring_adapter(
    task: ModelTask[Any, AdapterT, Any, Any, Any], table: Table, seed: int, reading: Reading
) -> AdapterT:
    """The task's adapter for rows that a model is to score."""
    adapter = task.adapter_for(table, check_seed(seed), reading)
    if not adapter.live:
        recorded = " or ".join(adapter.score_fields)
        raise InputError(f"{table.name} already has scores. Calibrate on it, or remove its {recorded}.")
    return adapter
