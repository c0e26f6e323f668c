"""What the predictions of all tasks have in common."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self, TypeVar, cast

import numpy as np

from llmconf.backends.requests import FailureReason
from llmconf.core.arrays import Bools
from llmconf.data.columns import (
    Array,
    Columns,
    DictColumns,
    Same,
    column_of,
)
from llmconf.data.tables import Row

if TYPE_CHECKING:
    from pandas import DataFrame

Reason = Literal[
    # from a rule
    "ambiguous", "empty_set", "too_few_labels", "abstained", "low_confidence", "nothing_certified",
    # from a router
    "backend_error", "low_retention", "too_wide", "disagrees", "no_call", "timeout", "empty",
    # from a model that failed on the row
    FailureReason, "no_confidence", "unscored", "no_resamples",
]  # fmt: skip


def failure_reason(failure: str | None) -> Reason | None:
    """Why a model failed, as a reason. A user's own backend may give one that `Reason` does not list."""
    return cast("Reason | None", failure)


class Prediction:
    """What a calibration makes of one row. Each task has a subclass, which adds fields of its own to these.

    Attributes:
        id: The row's id.
        answer: What a `Router` passes on, if the row is not escalated.
        candidates: What is offered to whoever takes over, if it is.
        escalate: Whether a person, or whatever else you escalate to, should look at the row.
        reason: Why it is escalated, as one of the words of `Reason`, or else None.
        calibration_id: The name of the calibration that made the prediction.
    """

    __slots__: tuple[str, ...] = ()

    id: object
    escalate: bool
    reason: Reason | None
    calibration_id: str

    if TYPE_CHECKING:  # each subclass has these, as fields or as properties

        @property
        def answer(self) -> object:
            """What a `Router` passes on, if it does not escalate."""

        @property
        def candidates(self) -> Sequence[object]:
            """What it offers to whoever takes over, if it does."""

    def to_dict(self) -> Row:
        """The prediction as `llmconf predict` writes it."""
        return {name: getattr(self, name) for name in self.__slots__}

    @classmethod
    def _to_dicts(cls, predictions: Sequence[Self]) -> Sequence[Row]:
        """The `to_dict` of each, by column. A class that changes one of the two must change the other."""
        return DictColumns({name: column_of(predictions, name) for name in cls.__slots__})


PredictionT = TypeVar("PredictionT", bound=Prediction)


class Predictions(list[PredictionT]):
    """A list of predictions, in the order of their rows."""

    def to_pandas(self) -> "DataFrame":
        """A table with a row for each prediction, and a column for each field."""
        import pandas

        return pandas.DataFrame([prediction.to_dict() for prediction in self])


def as_dicts(predictions: Sequence[Prediction]) -> Sequence[Row]:
    """The `to_dict` of each prediction. Those that are kept by column stay so."""
    if isinstance(predictions, Columns):
        return cast(type[Prediction], predictions.kind)._to_dicts(predictions)
    return [prediction.to_dict() for prediction in predictions]


def reason_where(applies: Bools, reason: Reason) -> Sequence[Reason | None]:
    """A column with the reason in the rows that it applies to, and None in the others."""
    if not np.count_nonzero(applies):
        return Same(None, len(applies))
    return Array(np.array([None, reason])[applies.astype(np.intp)])


def reason_for(members: Sequence[object]) -> Reason | None:
    """Why a set is escalated. One with a single member is an answer."""
    if len(members) == 1:
        return None
    return "ambiguous" if members else "empty_set"
