"""A task's loss, which calibration, `evaluate`, the report and `monitor` all take from one place."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

from llmconf.data.cells import is_missing
from llmconf.data.tables import Row, Table
from llmconf.tasks.adapter import RowT

Given = TypeVar("Given")


class LoggedLoss(NamedTuple):
    """The loss of a logged prediction, and the position of its right option where that is known."""

    value: float
    truth: int | None = None


class Loss(ABC, Generic[RowT, Given]):
    """How badly what a user was given does against a row's truth: 1 for a miss, 0 for a hit, or a share.

    truth_field    the column of a labelled row that holds its truth
    logged_field   a field that every logged prediction has
    lookalikes     the fields of a prediction that are named like a truth
    drift_signal   what `drift_of` measures, in a few words
    needs_audits   whether only rows that were drawn at random for review are a fair sample
    """

    truth_field: str = "answer"
    logged_field: ClassVar[str]
    lookalikes: ClassVar[tuple[str, ...]] = ()
    drift_signal: ClassVar[str] = ""
    needs_audits: ClassVar[bool] = False

    @abstractmethod
    def of(self, rows: Sequence[RowT], given: Sequence[Given]) -> Sequence[float]:
        """The loss of each labelled row."""

    @abstractmethod
    def given_in(self, logged: Row, place: str) -> Given:
        """What the user got, by a logged prediction."""

    @abstractmethod
    def of_log(self, table: Table, given: Sequence[Given], answer_format: str | None) -> list[LoggedLoss]:
        """The same loss, for the truths of a log. Those rows need have no question and no scores."""

    def has_truth(self, row: Row) -> bool:
        return not is_missing(row.get(self.truth_field))

    def is_promised(self, logged: Row) -> bool:
        """Whether the guarantee is about this prediction."""
        return True

    def is_a_sure_hit(self, logged: Row) -> bool:
        """Whether the guarantee counts this prediction as a hit, whatever the truth or a verdict says."""
        return False

    def drift_of(self, logged: Row) -> float:
        """A number that shifts when the traffic or the model does. It may raise for a prediction that has none."""
        raise LookupError
