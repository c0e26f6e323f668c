"""What every calibrated task can do: predict, evaluate, change its level, save."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np

from llmconf.backends import JOB, SERVING, Run
from llmconf.core.arrays import Ints
from llmconf.core.partitions import few
from llmconf.core.statements import Subject
from llmconf.core.strata import Stratum
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import column_name, is_missing
from llmconf.data.collector import collector_paused
from llmconf.data.columns import (
    Same,
    SameWhenAsked,
    joined,
    listed_once,
    take,
)
from llmconf.data.distinct import codes_of_values
from llmconf.data.examples import categories_of
from llmconf.data.tables import PART_ROWS, Data, Row, Table, as_they_are, is_file
from llmconf.errors import InputError
from llmconf.storage.calibrations import Calibration
from llmconf.storage.documents import Document
from llmconf.storage.fingerprints import Fingerprint
from llmconf.tasks.adapter import Adapter, RowT
from llmconf.tasks.evaluating import evaluate_unseen, labelled_rows
from llmconf.tasks.evaluation import Evaluation, Outcome
from llmconf.tasks.keywords import refuse_slips
from llmconf.tasks.loss import Loss
from llmconf.tasks.predicting import parts_to_predict, predict_table
from llmconf.tasks.predictions import Predictions, PredictionT
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.rule import Rule
from llmconf.tasks.spec import Spec

EvaluationT = TypeVar("EvaluationT", bound=Evaluation)
_FEWEST_ROWS_OF_A_JOB = 32
OF_OTHER_SOURCES = (FAILURE, "custom_id", "doc_id")  # the columns of batch outputs and harness logs


class CommonFields(TypedDict):
    """What every task's calibration is made with, as `common_fields` reads it from a file."""

    seed: int
    provenance: Provenance


def common_fields(document: Document) -> CommonFields:
    return {"seed": document["seed"], "provenance": Provenance.model_validate(document)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedTask(Calibration, Generic[RowT, PredictionT, EvaluationT]):
    """A task that has been calibrated, and can predict new rows. `calibrate` and `llmconf.load` return one.

    It never changes. Its `guarantee` says in words what it promises.

    Attributes:
        holdout: The evaluation on the rows that `calibrate` kept back, if it was asked to. It is not saved.
    """

    evaluation_type: ClassVar[type[Evaluation]]
    part_rows: ClassVar[int | None] = PART_ROWS  # how many rows are decided at a time; None for all together
    _row_noun: ClassVar[str] = "question"
    _if_too_few: ClassVar[str] = "no answer is ruled out of the set"

    adapter: Adapter[RowT, Any]
    rule: Rule
    seed: int
    provenance: Provenance
    holdout: EvaluationT | None = None

    # What a task gives.

    @property
    @abstractmethod
    def method(self) -> str:
        """How predictions are made, in a few words."""

    @property
    @abstractmethod
    def loss(self) -> Loss[RowT, Any]:
        """What the guarantee bounds."""

    @abstractmethod
    def predict(self, *arguments: Any, **fields: Any) -> PredictionT:
        """Predict one row, whose fields are given as keywords. Each task has its own positional arguments."""

    @abstractmethod
    def row_of(self, *arguments: Any, **fields: Any) -> Row:
        """The row that the arguments of `predict` stand for."""

    @abstractmethod
    def decide(self, rows: Sequence[RowT], run: Run) -> Sequence[PredictionT]:
        """Predict rows that the adapter has read."""

    @abstractmethod
    def outcomes(self, rows: Sequence[RowT]) -> Sequence[Outcome]:
        """Predict labelled rows that the adapter has read, and tell how each went."""

    @abstractmethod
    def _promise(self, subject: Subject) -> str:
        """What the rule bounds for that subject, in one sentence or a few."""

    @abstractmethod
    def _stored(self) -> Mapping[str, object]:
        """The fields of its file that are the task's own."""

    @classmethod
    @abstractmethod
    def from_dict(cls, *arguments: Any, **options: Any) -> "AnyCalibrated":
        """Make the calibration that a document describes. It takes the document, a model and what `load` is given."""

    # What it says of itself.

    @property
    def alpha(self) -> float:
        """The share of errors that the guarantee allows."""
        return self.rule.alpha

    @property
    def delta(self) -> float | None:
        """The chance that an unlucky sample of labels breaks the promise, or None if it holds on average."""
        return self.rule.delta

    @property
    def n(self) -> int:
        """The number of labelled rows that set the threshold. Tuning rows are not among them."""
        return len(self.provenance.row_hashes)

    @property
    def repeated_rows(self) -> int:
        """The number of labelled rows that repeat a question or, where one is named, a unit."""
        return self.provenance.repeated_rows

    @property
    def strata(self) -> Sequence[Stratum]:
        """The parts of the traffic that each have a guarantee of their own."""
        return self.rule.strata

    @property
    def fingerprint(self) -> Fingerprint:
        """A description of all that the scores depend on, such as the model and the prompt."""
        spec: Spec = self.adapter.spec
        return spec.dump()

    @property
    def format_version(self) -> int:
        return self.provenance.format_version

    @property
    def guarantee(self) -> str:
        """The guarantee in words, with what it assumes. For an `outdated` file, it says why there is none."""
        if cause := self.outdated:
            delta = "" if self.delta is None else f" --delta {self.delta:g}"
            return (
                f"This calibration's guarantee is no longer proved: {cause}. It still predicts with its stored "
                f"thresholds. Make it again with `llmconf calibrate {self.task} DATA --alpha {self.alpha:g}{delta}` "
                "and the other options that you used."
            )
        promise = self._promise(self.provenance.subject(self._row_noun))
        return " ".join(filter(None, [promise, self._where_too_few(), self.provenance.assumption()]))

    @property
    def outdated(self) -> str | None:
        """Why a stored calibration's guarantee is no longer proved, or None if it is."""
        return self.provenance.outdated or self.adapter.outdated

    @property
    def usual_confidences(self) -> Sequence[float]:
        """How sure the model was on the calibration rows, where that is kept, to tell drift by."""
        return ()

    @property
    def cheapest_alpha(self) -> float:
        """The least alpha at which predicting takes no more model calls than at its own."""
        return 0.0

    def summary(self) -> dict[str, object]:
        """Return the facts that `llmconf calibrate --json` prints."""
        names = ("calibration_id", "guarantee", "outdated", "alpha", "delta", "n", "repeated_rows", "method")
        return {name: getattr(self, name) for name in names}

    # Using it.

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return the calibration for another `alpha` or `delta`, from the stored scores and with no model call."""
        return replace(self, rule=self.rule.at(alpha, delta), holdout=None)

    def predict_row(self, row: Row) -> PredictionT:
        """Predict one row that is given as a dict."""
        return self.predict_rows([row])[0]

    def predict_rows(self, rows: Sequence[Row]) -> list[PredictionT]:
        """Predict live rows, given as dicts, in one batch. Each is read as if alone, and no reply is cached."""
        if len(rows) > 1 and self._read_alike_together(rows):
            with suppress(InputError):  # which is told below, for the first row that has it
                return listed_once(self.decide(self._read_live(rows, 0), SERVING))
        read = joined(*[self._read_live([row], at) for at, row in enumerate(rows)])
        return listed_once(self.decide(read, SERVING))

    async def apredict(self, *arguments: object, **fields: object) -> PredictionT:
        """Run `predict` in a thread, with the same arguments, so that an event loop is not blocked."""
        from llmconf.backends.event_loops import in_thread  # asyncio is slow to import

        return await in_thread(self.predict_row, self.row_of(*arguments, **fields))

    def predict_many(self, data: Data, **reading: Unpack[Reading]) -> Predictions[PredictionT]:
        """Predict the rows of any data, or a list of texts, in their order. A row without an id gets its position.

        A file, or 32 rows or more, goes through the cache, so that an interrupted run resumes.
        """
        with collector_paused(not self.adapter.models):
            (table,) = parts_to_predict(self, data, reading, None)
            predictions = predict_table(self, table, _run_for(data, table))
            del table  # which takes as much memory as the predictions will
            return Predictions(listed_once(predictions))

    def predict_stream(self, data: Data, **reading: Unpack[Reading]) -> Iterator[PredictionT]:
        """Yield the predictions of `predict_many` while the data is read, so that memory does not grow with it.

        A bad row is found only when the reading reaches it.
        """
        for table in parts_to_predict(self, data, reading, self.part_rows):
            yield from listed_once(predict_table(self, table, _run_for(data, table)))

    def evaluate(self, data: Data, by: str | None = None, **reading: Unpack[Reading]) -> EvaluationT:
        """Measure on labelled rows how often the promise is kept, and at what price, such as the size of the sets.

        Args:
            data: Labelled rows that were not used to calibrate.
            by: A column whose values each get figures of their own too. By default it is that of `group_by`.
        """
        with collector_paused(not self.adapter.models):
            return evaluate_unseen(self, labelled_rows(self, data, reading), by)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.calibration_id}: {self.guarantee}>"

    def _ids(self, rows: int) -> Sequence[str]:
        """A column of its id. That is a hash of all its scores, which a sweep's levels need never work out."""
        if "calibration_id" in vars(self):
            return Same(self.calibration_id, rows)
        return SameWhenAsked(lambda: self.calibration_id, rows)

    def _read_live(self, rows: Sequence[Row], start: int) -> Sequence[RowT]:
        if (table := as_they_are(rows, start)) is None:
            (table,) = parts_to_predict(self, rows, {"columns": {}}, None)
            if start:
                table = replace(table, start=start, places=[f"{table.name}, row {start + 1}"])
        self.adapter.check_source(table)
        return self.adapter.read(table, labelled=False)

    def _read_alike_together(self, rows: Sequence[Row]) -> bool:
        """Whether no row can change how another is read: by its columns, a gap, a number as text or a repeat."""
        if self.adapter.live or self.adapter.models or not all(type(row) is dict for row in rows):
            return False
        names = rows[0].keys()
        has_plain_names = all(column_name(name) == name for name in names) and names.isdisjoint(OF_OTHER_SOURCES)
        if not (has_plain_names and all(row.keys() == names for row in rows)):
            return False
        if any(is_missing(row[name]) for name in self.adapter.fields.intersection(names) for row in rows):
            return False
        numeric = [name for name in names if name.startswith(("scale", *self.adapter.score_fields))]
        return not any(isinstance(row[name], str | dict) for name in numeric for row in rows)

    def _row(self, named: Row, fields: Row) -> Row:
        """The row of `predict`'s named arguments and its other keywords."""
        if not fields.keys() <= self._known_columns:
            refuse_slips(fields, self.adapter.fields | {"group"}, self._known_columns)
        row = named | fields
        if "group" in row and self.provenance.group_by:
            row.setdefault(self.provenance.group_by, row["group"])
        return {name: value for name, value in row.items() if value is not None}

    @cached_property
    def _known_columns(self) -> frozenset[str]:
        provenance = self.provenance
        named = filter(None, [provenance.group_by, provenance.unit])
        return self.adapter.fields.union(provenance.other_columns, self.adapter.variables, named)

    def _groups(self, rows: Sequence[RowT]) -> list[str] | None:
        column = self.provenance.group_by
        return list(categories_of(rows, column)) if column else None

    def _distinct_groups(self, rows: Sequence[RowT]) -> tuple[list[str] | None, Ints]:
        """The groups that the rows have, if it has groups, and each row's position among them."""
        groups = self._groups(rows)
        if groups is None:
            return None, np.zeros(len(rows), dtype=np.int64)
        firsts, codes = codes_of_values(groups)
        return list(take(groups, firsts)), codes

    @cached_property
    def _draws(self) -> RowDraws:
        return RowDraws(self.seed, format_1=self.format_version == 1)

    def _where_too_few(self) -> str | None:
        trivial = [stratum.name for stratum in self.strata if stratum.law and stratum.law.rank > stratum.law.n]
        if not trivial:
            return None
        if trivial == [""]:
            return f"There are too few labelled rows, so {self._if_too_few}."
        return f"There are too few labelled rows for {few(trivial)}, so {self._if_too_few} there."

    def _content(self) -> dict[str, object]:
        level = {"alpha": self.rule.alpha, "delta": self.rule.delta, "n": self.n, "seed": self.seed}
        return {"fingerprint": self.fingerprint, **level, **self._stored(), **self.provenance.dump()}


AnyCalibrated: TypeAlias = CalibratedTask[Any, Any, Any]


def _run_for(data: Data, table: Table) -> Run:
    """A few rows in memory are live traffic, whose replies are not kept on disk."""
    return JOB if is_file(data) or len(table.rows) >= _FEWEST_ROWS_OF_A_JOB else SERVING
