"""What every calibrated task can do: predict, evaluate, change its level, save."""

import asyncio
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, Unpack

from llmconf.adapters.scorer import Item, Scorer
from llmconf.core.strata import Stratum
from llmconf.data.cells import column_name
from llmconf.data.examples import Example
from llmconf.data.recorded import refuse_biased
from llmconf.data.tables import PART_ROWS, Row, Table, is_file
from llmconf.errors import UnreachableLevelError, warn
from llmconf.evaluation import Evaluation, Figures, Outcome, Sweep
from llmconf.storage.calibrations import Calibration
from llmconf.storage.fingerprints import Fingerprint
from llmconf.tasks.reading import Reading, parts_of, table_of
from llmconf.tasks.splits import Method

_BY_CHANCE = 0.02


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


@dataclass(frozen=True)
class Provenance:
    """How the labelled rows were used. `row_hashes` follows the order of the calibration scores."""

    group_by: str | None
    unit: str | None
    columns: dict[str, str]
    repeated_rows: int
    failed_rows: dict[str, int]
    row_hashes: list[str]
    tuning_hashes: list[str]

    @classmethod
    def of(
        cls,
        method: Method,
        reading: Reading,
        repeated: int,
        failed: dict[str, int],
        rows: Sequence[Example],
        tuning: Sequence[Example],
    ) -> Self:
        hashes = ([row.short_hash() for row in part] for part in (rows, tuning))
        return cls(method.group_by, method.unit, dict(reading.get("columns") or {}), repeated, failed, *hashes)

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        return cls(**{name: document[name] for name in cls.__annotations__})

    @property
    def row_noun(self) -> str:
        return f"{self.unit}'s question" if self.unit else "question"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedTask(Calibration, Generic[Item, Prediction]):
    """What `calibrate` and `llmconf.load` return. `guarantee` says what it bounds.

    `holdout` is the evaluation on the held-out rows, if `calibrate` was asked for one. It is not saved.
    """

    _figures_type: ClassVar[type[Figures]]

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
    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Another level from the stored scores, with no model call. What is not given stays."""

    @abstractmethod
    def as_row(self, *arguments: Any, **fields: Any) -> Row:
        """The row that the arguments of `predict` stand for."""

    @abstractmethod
    def _predict(self, rows: Sequence[Item], batch_work: bool) -> list[Prediction]: ...

    @abstractmethod
    def _outcomes(self, rows: Sequence[Item]) -> list[Outcome]: ...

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
        return self._predict(self.read(data, reading, labelled=False), batch_work=is_file(data))

    def predict_stream(self, data: Any, **reading: Unpack[Reading]) -> Iterator[Prediction]:
        """`predict_many` in flat memory, a few thousand rows at a time. A bad row is found only when it is reached."""
        for table in self.parts(data, reading):
            yield from self.predict_part(table, is_file(data))

    def parts(self, data: Any, reading: Reading, size: int = PART_ROWS) -> Iterator[Table]:
        return parts_of(data, self.scorer.fields, reading, self.provenance.columns, size)

    def predict_part(self, table: Table, batch_work: bool = True) -> list[Prediction]:
        self.scorer.check_source(table)
        return self._predict(self.scorer.read(table, labelled=False), batch_work)

    def evaluate(self, data: Any, by: str | None = None, **reading: Unpack[Reading]) -> Evaluation:
        """Figures on labelled rows, also for each value of the column `by`, by default the group's."""
        return self.evaluate_unseen(self.read(data, reading, labelled=True), by)

    def evaluate_unseen(self, rows: Sequence[Item], by: str | None) -> Evaluation:
        """Warns if some of the rows were seen after all."""
        seen = Counter([*self.provenance.row_hashes, *self.provenance.tuning_hashes])
        repeated = [row for row in rows if row.short_hash() in seen]
        # Rows of bare scores can be equal by chance, about as often as the calibration's are equal to each other.
        expected = len(rows) * sum(count for count in seen.values() if count > 1) / (seen.total() or 1)
        by_chance = len(repeated) < 2 * expected + 3 * math.sqrt(expected) + _BY_CHANCE * len(rows)
        if overlap := sum(row.has_content or row.id is not None or not by_chance for row in repeated):
            warn(f"{overlap} of these {len(rows)} rows were used to calibrate, so this is no fair test.")
        return replace(self.evaluate_rows(rows, by), overlap=overlap)

    def evaluate_rows(self, rows: Sequence[Item], by: str | None = None) -> Evaluation:
        by, column = column_name(by) if by else self.provenance.group_by, self.provenance.unit
        names = [row.category(by) for row in rows] if by else []
        units = [row.category(column) if column in row.columns else row.place for row in rows]
        grouped_by = self.provenance.group_by
        groups = [row.category(grouped_by) if grouped_by else None for row in rows]
        outcomes = [
            outcome._replace(unit=unit, group=group)
            for outcome, unit, group in zip(self._outcomes(rows), units, groups, strict=True)
        ]
        return Evaluation.of(self._figures_type, outcomes, self.alpha, self.calibration_id, by, names)

    def sweep_rows(self, rows: Sequence[Item], alphas: Sequence[float]) -> Sweep:
        levels: dict[float, Figures | None] = dict.fromkeys(alphas)
        for alpha in alphas:
            with suppress(UnreachableLevelError):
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
