"""What every adapter is: a fingerprint, and the model that it describes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, TypeVar

from llmconf.backends import Backend, Generation, Request, RequestError, Run, Sample
from llmconf.backends.protocol import as_generation
from llmconf.backends.requests import Context, Result
from llmconf.backends.specs import check_backend_options, entailment_model, reopen, shared
from llmconf.data.cells import structure
from llmconf.data.examples import Example
from llmconf.data.recorded import has_scores, is_record, shared_fingerprint
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError
from llmconf.storage.fingerprints import Fingerprint, has_current_rules, require_match
from llmconf.storage.forks import ProcessLock

Item = TypeVar("Item", bound=Example)


class Scorer(ABC, Generic[Item]):
    """Fills in the scores that a fingerprint describes. Its `model` is None for scores from elsewhere.

    The model is opened, and held to the fingerprint, when a row first needs it, or at once if it is given.
    """

    fields: ClassVar[frozenset[str]]  # the columns that have a meaning to the task
    score_fields: ClassVar[tuple[str, ...]]  # those of them that hold recorded scores

    def __init__(
        self, fingerprint: Fingerprint, model: Any = None, *, nli: Backend | None = None, **backend_options: Any
    ) -> None:
        check_backend_options(backend_options)
        self.fingerprint = fingerprint
        self.live = self._computes(fingerprint)
        self._model, self._backend_options = model, backend_options
        self._backend: Backend | None = None
        self._nli = nli
        self._opening_lock = ProcessLock()
        if model is not None:
            if fingerprint["model"] is None:
                raise InputError(
                    "This calibration was made on recorded scores with no fingerprint, so it cannot be used with a "
                    f"model. Give it rows with {' or '.join(self.score_fields)}, or calibrate on the model."
                    if not self.live
                    else "These scores were made without a language model, so they cannot be used with one."
                )
            self.backend()

    @classmethod
    def carries_scores(cls, row: Row) -> bool:
        return has_scores(row, cls.score_fields)

    @staticmethod
    def _computes(fingerprint: Fingerprint) -> bool:
        return fingerprint["model"] is not None

    def backend(self) -> Backend:
        with self._opening_lock:  # a server's first requests come together, and must not each load the model
            if self._backend is None:
                options = {} if isinstance(self._model, Backend) else self._backend_options
                self._backend = reopen(self.fingerprint, self._model, **options)
            return self._backend

    def nli(self) -> Backend:
        """The entailment model that the fingerprint describes."""
        with self._opening_lock:
            stored = self.fingerprint["nli"]
            if self._nli is None:
                options = shared(self._backend_options, "device") | {"window": stored.get("window")}
                self._nli = entailment_model(stored["model"], revision=stored["revision"], **options)
            require_match(stored, self._nli.fingerprint, "The NLI model", "the one that was calibrated")
            return self._nli

    def check_source(self, table: Table) -> None:
        """Refuse rows whose scores do not come from what the fingerprint describes."""
        if (recorded := shared_fingerprint(table, self.carries_scores)) is not None:
            require_match(self.fingerprint, dict.fromkeys(self.fingerprint) | recorded, table.name, "the calibration")
        elif self.live and any(map(self.carries_scores, table.rows)):
            raise FingerprintError(
                f"{table.name} has scores without a fingerprint, and the calibration is for those of "
                f"{self.fingerprint['model'] or 'its own scorers'}. Remove them, or use `llmconf score`."
            )

    def read(self, table: Table, labelled: bool, answer_format: str | None = None) -> list[Item]:
        """The table's rows, checked. Those that ask a model the same are numbered, so that each gets its own call."""
        rows = self._read(table, labelled, answer_format)
        if self.live and len(rows) > 1:
            earlier = Counter[bytes]()
            for row in rows:
                identity = row.identity()
                row.repeat = earlier[identity]
                earlier[identity] += 1
        return rows

    def count_as_repeat(self, row: Item, earlier: int) -> None:
        """Say that `earlier` rows of other data asked the same as this one."""
        row.repeat += earlier

    @abstractmethod
    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[Item]: ...

    @property
    def outdated(self) -> str | None:
        """How this release would score the fingerprint's rows otherwise than the one that made it, if it would."""
        return None

    def records(self, table: Table, answer_format: str | None) -> list[Row]:
        """Score every row in full, labelled or not."""
        raise NotImplementedError("only a scorer that calls a model makes records")

    @property
    def examples(self) -> Sequence[Item]:
        """The few-shot examples."""
        return ()


@contextmanager
def naming_the_row(contexts: Callable[[], Iterable[tuple[Example, Context]]]) -> Iterator[None]:
    """Tell which row a refused request came from. `contexts` lists each row with each of its prompts."""
    try:
        yield
    except RequestError as error:
        place = next(example.place for example, context in contexts() if context == error.request.context)
        raise InputError(f"{place}: {error}") from error


def request_of(row: Example, request: Request) -> Request:
    """The request as this row's own, apart from those of earlier rows that ask the same."""
    return request._replace(repeat=row.repeat) if row.repeat else request


def answer_for(backend: Backend, asked: Sequence[tuple[Example, Request]], run: Run) -> list[Result]:
    with naming_the_row(lambda: ((row, request.context) for row, request in asked)):
        return backend.answer([request_of(row, request) for row, request in asked], run)


def generate_for(backend: Backend, asked: Sequence[tuple[Example, Sample]], run: Run) -> list[Generation]:
    return list(map(as_generation, answer_for(backend, asked, run)))


def made_by_other_rules(row: Row, current: bool) -> bool:
    """Tell whether a row is a score record whose text rules are not those in use, which are `current` or the first."""
    if not is_record(row):
        return False
    fingerprint = structure(row.get("fingerprint"))
    return isinstance(fingerprint, dict) and has_current_rules(fingerprint) != current


def few_shot_table(fingerprint: Fingerprint) -> Table:
    rows = fingerprint.get("few_shot", [])
    return Table("few_shot", rows, [f"few-shot example {number}" for number in range(1, len(rows) + 1)])
