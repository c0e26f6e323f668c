"""What every calibrated task can do: predict, evaluate, change its level, save."""

import asyncio
import warnings
from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, Unpack

from llmconf.backends import JOB, SERVING, Run
from llmconf.core.partitions import few
from llmconf.core.statements import Subject
from llmconf.core.strata import Stratum
from llmconf.data.cells import column_name
from llmconf.data.recorded import refuse_biased
from llmconf.data.tables import PART_ROWS, Row, Table, is_file
from llmconf.errors import InputError, OutOfReachWarning, UnreachableLevelError, warn
from llmconf.storage.calibrations import Calibration
from llmconf.storage.fingerprints import Fingerprint
from llmconf.tasks.adapter import Item, Scorer
from llmconf.tasks.evaluation import Evaluation, Figures, Outcome, Sweep
from llmconf.tasks.overlap import count_overlap, data_hash
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading, parts_of, table_of
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.splits import unit_of


class AnyPrediction(Protocol):
    @property
    def answer(self) -> Any:
        """What a `Router` passes on, if it does not escalate."""

    @property
    def candidates(self) -> list[Any]:
        """What it offers to whoever takes over, if it does."""

    @property
    def escalate(self) -> bool: ...

    @property
    def reason(self) -> str | None:
        """Why it is escalated, if it is."""

    def to_dict(self) -> dict[str, Any]: ...


Prediction = TypeVar("Prediction", bound=AnyPrediction)


class Fields:
    """For a dataclass with slots, whose fields are what `predict` writes."""

    __slots__: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}


class SetPrediction(Fields):
    """A set with one member is an answer."""

    __slots__ = ()
    set: list[Any]

    @property
    def answer(self) -> Any:
        return self.set[0] if len(self.set) == 1 else None

    @property
    def candidates(self) -> list[Any]:
        return self.set


def reason_for(members: Sequence[Any]) -> str | None:
    return None if len(members) == 1 else "ambiguous" if members else "empty_set"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedTask(Calibration, Generic[Item, Prediction]):
    """What `calibrate` and `llmconf.load` return. `guarantee` says what it bounds.

    `holdout` is the evaluation on the held-out rows, if `calibrate` was asked for one. It is not saved.
    """

    _figures_type: ClassVar[type[Figures]]
    _row_noun: ClassVar[str] = "question"
    _if_too_few: ClassVar[str] = "nothing is ruled out"

    scorer: Scorer[Item]
    seed: int
    provenance: Provenance
    holdout: Evaluation | None = None

    @property
    @abstractmethod
    def alpha(self) -> float: ...

    @property
    @abstractmethod
    def delta(self) -> float | None: ...

    @property
    @abstractmethod
    def method(self) -> str:
        """How sets are made, in a few words."""

    @abstractmethod
    def _promise(self, subject: Subject) -> str:
        """What the rule bounds for that subject, in one sentence or a few."""

    @abstractmethod
    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Another level from the stored scores, with no model call. What is not given stays."""

    @abstractmethod
    def as_row(self, *arguments: Any, **fields: Any) -> Row:
        """The row that the arguments of `predict` stand for."""

    @abstractmethod
    def _predict(self, rows: Sequence[Item], run: Run) -> list[Prediction]: ...

    @abstractmethod
    def _outcomes(self, rows: Sequence[Item]) -> list[Outcome]: ...

    @property
    def guarantee(self) -> str:
        """What is bounded, over what and assuming what; or why that is no longer proved."""
        if cause := self.outdated:
            delta = "" if self.delta is None else f" --delta {self.delta:g}"
            return (
                f"This calibration's guarantee is no longer proved: {cause}. It still predicts with its stored "
                f"thresholds. Make it again with `llmconf calibrate {self.task} DATA --alpha {self.alpha:g}{delta}` "
                "and its other options."
            )
        promise = self._promise(self.provenance.subject(self._row_noun))
        return " ".join(filter(None, [promise, self._where_too_few(), self._assumption()]))

    @property
    def outdated(self) -> str | None:
        """Why a stored calibration's guarantee is no longer proved, or None if it is."""
        return self.provenance.outdated or self.scorer.outdated

    @property
    def format_version(self) -> int:
        return self.provenance.format_version

    @property
    def repeated_rows(self) -> int:
        """How many of the labelled rows repeat a question or, where one is named, a unit."""
        return self.provenance.repeated_rows

    def summary(self) -> dict[str, object]:
        """What `llmconf calibrate --json` prints."""
        names = ("calibration_id", "guarantee", "outdated", "alpha", "delta", "n", "repeated_rows", "method")
        return {name: getattr(self, name) for name in names}

    def _assumption(self) -> str | None:
        return self.provenance.assumption()

    def _where_too_few(self) -> str | None:
        trivial = [stratum.name for stratum in self.strata if stratum.law and stratum.law.rank > stratum.law.n]
        if not trivial:
            return None
        where = f" for {few(trivial)}" if trivial[0] else ""
        return f"The labels are too few{where}, so {self._if_too_few}{' there' if where else ''}."

    @property
    def _draws(self) -> RowDraws:
        return RowDraws(self.seed, format_1=self.format_version == 1)

    @property
    def n(self) -> int:
        """The rows that set the threshold."""
        return len(self.provenance.row_hashes)

    @property
    def fingerprint(self) -> Fingerprint:
        return dict(self.scorer.fingerprint)

    @property
    def truth_field(self) -> str:
        """The field of a labelled row that holds its truth."""
        return "answer"

    @property
    def usual_confidences(self) -> Sequence[float]:
        """How sure the model was on the calibration rows, where that is kept, to tell drift by."""
        return ()

    @property
    @abstractmethod
    def strata(self) -> Sequence[Stratum]:
        """The parts of the traffic that each have a guarantee of their own."""

    def options_for(self, row: Row) -> list[Any]:
        """All that the answer to a row could be, where that is a list."""
        return []

    def predict_row(self, row: Row) -> Prediction:
        return self.predict_many([row], columns={})[0]

    async def apredict(self, *arguments: Any, **fields: Any) -> Prediction:
        """`predict` in a thread."""
        return await asyncio.to_thread(self.predict_row, self.as_row(*arguments, **fields))

    def predict_many(self, data: Any, **reading: Unpack[Reading]) -> list[Prediction]:
        """In input order. A row without an id gets its position, from 0. A file goes through the cache."""
        return self._predict(self.read(data, reading, labelled=False), run=JOB if is_file(data) else SERVING)

    def predict_stream(self, data: Any, **reading: Unpack[Reading]) -> Iterator[Prediction]:
        """`predict_many` in flat memory, a few thousand rows at a time. A bad row is found only when it is reached."""
        for table in self.parts(data, reading):
            yield from self.predict_part(table, JOB if is_file(data) else SERVING)

    def parts(self, data: Any, reading: Reading, size: int = PART_ROWS) -> Iterator[Table]:
        return parts_of(data, self.scorer.fields, reading, self.provenance.columns, size)

    def predict_part(self, table: Table, run: Run = JOB) -> list[Prediction]:
        self.scorer.check_source(table)
        return self._predict(self.scorer.read(table, labelled=False), run)

    def evaluate(self, data: Any, by: str | None = None, **reading: Unpack[Reading]) -> Evaluation:
        """Figures on labelled rows, also for each value of the column `by`, by default the group's."""
        return self.evaluate_unseen(self.read(data, reading, labelled=True), by)

    def evaluate_unseen(self, rows: Sequence[Item], by: str | None) -> Evaluation:
        """Warns if some of the rows were seen after all."""
        used = Counter([*self.provenance.row_hashes, *self.provenance.tuning_hashes])
        hashes = [row.short_hash() for row in rows]
        if self.provenance.data_hash and self.provenance.data_hash == data_hash(rows):
            overlap = (used & Counter(hashes)).total()
        else:
            overlap = count_overlap(used, Counter(hashes))
        if overlap:
            warn(f"{overlap} of these {len(rows)} rows were used to calibrate, so this is no fair test.")
        else:  # a random model is asked anew, or the cache would give back the very replies that calibrated
            for row, name in zip(rows, hashes, strict=True):
                self.scorer.count_as_repeat(row, used[name])
        return replace(self.evaluate_rows(rows, by), overlap=overlap)

    def evaluate_rows(self, rows: Sequence[Item], by: str | None = None) -> Evaluation:
        group_by = self.provenance.group_by
        by = column_name(by) if by else group_by
        names = [row.category(by) for row in rows] if by else []
        units = list(map(self._unit_of, rows))
        sizes = Counter(units)
        outcomes = [
            outcome._replace(unit=unit, weight=1 / sizes[unit], group=row.category(group_by) if group_by else None)
            for row, outcome, unit in zip(rows, self._outcomes(rows), units, strict=True)
        ]
        return Evaluation.of(self._figures_type, outcomes, self.alpha, self.calibration_id, by, names)

    def _unit_of(self, row: Item) -> Hashable:
        """A row that does not name its unit is one by itself."""
        try:
            return unit_of(row, self.provenance.unit, self.provenance.merged)
        except InputError:
            return row.place

    def sweep_rows(self, rows: Sequence[Item], alphas: Sequence[float]) -> Sweep:
        levels: dict[float, Figures | None] = dict.fromkeys(alphas)
        for alpha in alphas:
            with suppress(UnreachableLevelError), warnings.catch_warnings(action="error", category=OutOfReachWarning):
                levels[alpha] = self.at(alpha).evaluate_rows(rows).figures
        return Sweep(levels)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.calibration_id}: {self.guarantee}>"

    def _row(self, **fields: Any) -> Row:
        if "group" in fields and self.provenance.group_by:
            fields.setdefault(self.provenance.group_by, fields["group"])
        return {name: value for name, value in fields.items() if value is not None}

    def _groups(self, rows: Sequence[Item]) -> list[str] | None:
        column = self.provenance.group_by
        return [row.category(column) for row in rows] if column else None

    def read(self, data: Any, reading: Reading, labelled: bool) -> list[Item]:
        table = table_of(data, self.scorer.fields, reading, self.provenance.columns)
        if labelled:
            refuse_biased(table)
        self.scorer.check_source(table)
        return self.scorer.read(table, labelled, reading.get("answer_format"))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RuleTask(CalibratedTask[Item, Prediction]):
    """A task whose level is that of one `rule` of the core."""

    rule: Any

    @property
    def alpha(self) -> float:
        return float(self.rule.alpha)

    @property
    def delta(self) -> float | None:
        return None if self.rule.delta is None else float(self.rule.delta)

    @property
    def strata(self) -> Sequence[Stratum]:
        return list(self.rule.strata)

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        return replace(self, rule=self.rule.at(alpha, delta), holdout=None)
