"""A task that can call a model, and how its settings become a fingerprint."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Unpack

from llmconf.backends import Backend, backend
from llmconf.backends.specs import check_backend_options
from llmconf.core.randomness import check_seed
from llmconf.data.outputs import check_rows_output, write_rows
from llmconf.data.recorded import shared_fingerprint
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option, warn
from llmconf.storage.documents import as_stored
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint, require_match
from llmconf.tasks.adapter import Item, Scorer
from llmconf.tasks.reading import Reading, labelled_table, parts_of, table_of
from llmconf.tasks.splits import Method
from llmconf.tasks.task import Calibrated, Task


class ModelTask(Task[Item, Calibrated]):
    """A setting of None is one that the user left open: score records then decide it, or the default does."""

    _scorer_type: ClassVar[type[Scorer[Any]]]
    # The fingerprint of scores from elsewhere, and what a model adds to it, with their defaults.
    _recorded_defaults: ClassVar[Fingerprint]
    _live_defaults: ClassVar[Fingerprint]

    def __init__(self, model: Any, backend_options: Mapping[str, Any]) -> None:
        check_backend_options(backend_options)
        if isinstance(model, Backend):
            backend(model, **backend_options)  # refuses options that would be ignored
        self._model, self._backend_options = model, backend_options

    @abstractmethod
    def _stated(self, base: Fingerprint, reading: Reading) -> Fingerprint:
        """The fingerprint's fields as the settings give them. `base` has the others."""

    @abstractmethod
    def _for_model(self, fingerprint: Fingerprint, table: Table, seed: int) -> Fingerprint:
        """The fields that are settled only when a model is to run."""

    @abstractmethod
    def _fit(self, scorer: Any, rows: list[Item], method: Any, reading: Reading) -> tuple[Calibrated, list[Item]]:
        """The calibration, and the rows that were held out."""

    def score(
        self, data: Any, output: PathLike | None = None, *, seed: int = 0, **reading: Unpack[Reading]
    ) -> list[Row]:
        """Score records for every row, labelled or not, also written to `output` in the format of its name."""
        if output is not None:
            check_rows_output(output, [data])
        table = table_of(data, self._scorer_type.fields, reading)
        records = self.live_scorer_for(table, seed, reading).records(table, reading.get("answer_format"))
        if output is not None:
            write_rows(output, records)
        return records

    def parts(self, data: Any, reading: Reading, size: int) -> Iterator[Table]:
        return parts_of(data, self._scorer_type.fields, reading, None, size)

    def live_scorer_for(self, table: Table, seed: int, reading: Reading) -> Scorer[Item]:
        scorer = self.scorer_for(table, check_seed(seed), reading)
        if not scorer.live:
            recorded = " or ".join(scorer.score_fields)
            raise InputError(f"{table.name} already has scores. Calibrate on it, or remove its {recorded}.")
        return scorer

    def _read_and_fit(self, data: Any, method: Method, reading: Reading) -> tuple[Calibrated, list[Item]]:
        table = labelled_table(data, self._scorer_type.fields, reading)
        scorer = self.scorer_for(table, method.seed, reading)
        return self._fit(
            scorer, scorer.read(table, True, reading.get("answer_format")), method.for_table(table), reading
        )

    def scorer_for(self, table: Table, seed: int, reading: Reading) -> Scorer[Item]:
        """What reads and scores these rows, under the fingerprint that they and the settings give."""
        carries_scores = self._scorer_type.carries_scores
        if not table.rows:
            raise InputError(f"{table.name} has no rows.")
        defaults = self._recorded_defaults | self._live_defaults
        inherited = shared_fingerprint(table, carries_scores)
        if inherited is not None:
            _check_whole(inherited, defaults, table.name)
        given = self._stated(inherited or defaults, reading)
        stated = as_stored({name: value for name, value in given.items() if value is not None})
        if inherited is not None:
            require_match(inherited, stated, "A setting", table.name)
            return self._scorer(inherited, self._model)
        if any(map(carries_scores, table.rows)):
            if self._model is not None or set(stated) - set(self._recorded_defaults):
                warn(f"{table.name} carries its own scores, so no model or prompt is used, now or in prediction.")
            fingerprint = {name: stated.get(name, default) for name, default in self._recorded_defaults.items()}
            return self._scorer(fingerprint | self._for_recorded(fingerprint, table), None)
        return self._live_scorer(defaults | stated, table, seed)

    def _live_scorer(self, fingerprint: Fingerprint, table: Table, seed: int) -> Scorer[Item]:
        if self._model is None:
            raise InputError(
                f"{table.name} has no {' or '.join(self._scorer_type.score_fields)}, so it needs a model: pass "
                f"{option('model')}, such as hf:HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        fingerprint = fingerprint | self._for_model(fingerprint, table, seed)
        return self._scorer(fingerprint | self._backend.fingerprint, self._backend)

    def _for_recorded(self, fingerprint: Fingerprint, table: Table) -> Fingerprint:
        """The fields that scores from elsewhere settle."""
        return {}

    def _scorer(self, fingerprint: Fingerprint, model: Any) -> Scorer[Item]:
        return self._scorer_type(fingerprint, model, **self._backend_options)

    @cached_property
    def _backend(self) -> Backend:
        return backend(self._model, **self._backend_options)


def _check_whole(fingerprint: Fingerprint, defaults: Fingerprint, name: str) -> None:
    if fingerprint.get("task") != defaults["task"]:
        raise InputError(f"{name} holds scores for the task {fingerprint.get('task')!r}, not for {defaults['task']}.")
    for field, example in defaults.items():
        if field not in fingerprint or (example is not None and type(fingerprint[field]) is not type(example)):
            raise InputError(f"The fingerprint in {name} has no valid {field!r}. Score the rows again.")
