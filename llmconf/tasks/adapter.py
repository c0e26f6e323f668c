"""What every adapter is: a spec, and the model that it describes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import ClassVar, Generic, TypeVar, Unpack

from llmconf.backends import Backend, BackendOptions, Model
from llmconf.backends.options import check_backend_options, shared
from llmconf.backends.pipeline import is_pipeline
from llmconf.backends.specs import entailment_model, reopen
from llmconf.data.cells import structure
from llmconf.data.collector import collector_paused
from llmconf.data.examples import Example
from llmconf.data.identities import identities
from llmconf.data.recorded import has_scores, is_record, shared_fingerprint
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError
from llmconf.storage.documents import Document
from llmconf.storage.fingerprints import has_current_rules, require_match
from llmconf.storage.forks import ProcessLock
from llmconf.tasks.pipelines import show_inputs
from llmconf.tasks.spec import Spec

RowT = TypeVar("RowT", bound=Example)
SpecT = TypeVar("SpecT", bound=Spec)


class Adapter(ABC, Generic[RowT, SpecT]):
    """Reads a task's rows, and fills in the scores that its spec describes. It never sees alpha.

    The model is opened, and held to the spec, when a row first needs it, or at once if it is given.

    fields        the columns that have a meaning to the task
    score_fields  those of them that hold recorded scores
    """

    fields: frozenset[str]
    score_fields: ClassVar[tuple[str, ...]]

    def __init__(
        self, spec: SpecT, model: Model | None = None, *, nli: Backend | None = None, **options: Unpack[BackendOptions]
    ) -> None:
        check_backend_options(options)
        self.spec = spec
        self.live = spec.live
        self.calls_a_pipeline = is_pipeline(spec.model)
        self._model = model
        self._backend_options = options
        self._backend: Backend | None = None
        self._nli = nli
        self._opening_lock = ProcessLock()
        if spec.model is None and (unused := sorted(options.keys() - shared(options, "device").keys())):
            raise InputError(f"{unused[0]} is a setting of a model, and these scores are made without one.")
        if model is None:
            return
        if not self.live:
            raise InputError(
                "This calibration was made on recorded scores with no fingerprint, so it cannot be used with a "
                f"model. Give it rows with {' or '.join(self.score_fields)}, or calibrate on the model."
            )
        if spec.model is None:
            raise InputError("These scores were made without a language model, so they cannot be used with one.")
        self.backend()

    @abstractmethod
    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> Sequence[RowT]: ...

    def read(self, table: Table, labelled: bool, answer_format: str | None = None) -> Sequence[RowT]:
        """The table's rows, checked. Those that ask a model the same are numbered, so that each gets its own call."""
        if labelled and not table.rows:
            raise InputError(f"{table.name} has no rows.")
        with collector_paused():
            rows = self._read(table, labelled, answer_format)
        if self.calls_a_pipeline:
            show_inputs(rows, table, self.fields, self.spec)
        if self.live and len(rows) > 1:
            earlier = Counter[bytes]()
            for at, identity in enumerate(identities(rows)):
                if identity in earlier:
                    rows[at].repeat = earlier[identity]
                earlier[identity] += 1
        return rows

    def count_as_repeat(self, row: RowT, earlier: int) -> None:
        """Say that `earlier` rows of other data asked the same as this one."""
        row.repeat += earlier

    def records(self, table: Table, answer_format: str | None) -> list[Row]:
        """Score every row in full, labelled or not."""
        raise InputError(f"The task {self.spec.task} calls no model, so it makes no score records.")

    def options_for(self, row: Row) -> Sequence[object]:
        """All that the answer to a row could be, where that is a list."""
        return []

    def row_of_text(self, text: str) -> Row:
        """The row that a bare text stands for."""
        return {"question": text}

    @property
    def variables(self) -> Collection[str]:
        """The columns that its prompts show."""
        return ()

    @property
    def examples(self) -> Sequence[RowT]:
        """The few-shot examples."""
        return ()

    @property
    def backend_options(self) -> BackendOptions:
        """The options that it opens models with."""
        return self._backend_options

    @property
    def models(self) -> list[str]:
        """The names of the models that give the scores."""
        return [self.spec.model] if self.spec.model else []

    @property
    def outdated(self) -> str | None:
        """How this release would score the rows otherwise than the one that made the spec, if it would."""
        return None

    @classmethod
    def carries_scores(cls, row: Row) -> bool:
        return has_scores(row, cls.score_fields)

    def check_source(self, table: Table) -> None:
        """Refuse rows whose scores do not come from what the spec describes."""
        if (recorded := shared_fingerprint(table, self.carries_scores)) is not None:
            require_match({"task": self.spec.task}, {"task": recorded.get("task")}, table.name, "the calibration")
            self.spec.require_match(self.spec.read(recorded, table.name), table.name, "the calibration")
        elif self.live and any(map(self.carries_scores, table.rows)):
            raise FingerprintError(
                f"{table.name} has scores without a fingerprint, and the calibration is for those of "
                f"{self.spec.model or 'its own scorers'}. Remove them, or use `llmconf score`."
            )

    def backend(self) -> Backend:
        with self._opening_lock:  # a server's first requests come together, and must not each load the model
            if self._backend is None:
                options: BackendOptions = {} if isinstance(self._model, Backend) else self._backend_options
                self._backend = reopen(self.spec.dump(), self._model, **options)
            return self._backend

    def _entailment_model(self, stored: Document) -> Backend:
        """The entailment model that has this fingerprint."""
        with self._opening_lock:
            if self._nli is None:
                options = shared(self._backend_options, "device")
                options["revision"] = stored["revision"]
                self._nli = entailment_model(stored["model"], window=stored.get("window"), **options)
            require_match(stored, self._nli.fingerprint, "The NLI model", "the one that was calibrated")
            return self._nli

    def __getstate__(self) -> dict[str, object]:
        """Without what is cached, which a copy works out again from the spec."""
        kind = type(self)
        return {
            name: value for name, value in vars(self).items() if type(getattr(kind, name, None)) is not cached_property
        }


def made_by_other_rules(row: Row, current: bool) -> bool:
    """Tell whether a row is a score record whose text rules are not those in use, which are `current` or the first."""
    if not is_record(row):
        return False
    fingerprint = structure(row.get("fingerprint"))
    return isinstance(fingerprint, dict) and has_current_rules(fingerprint) != current


def few_shot_table(rows: list[Row]) -> Table:
    return Table("few_shot", rows, [f"few-shot example {number}" for number in range(1, len(rows) + 1)])
