"""What a model, or a record of one, makes of a row: an answer and a confidence in it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias

import numpy as np

from llmconf.backends import Run
from llmconf.core.arrays import Floats
from llmconf.data.columns import any_true, column_of, floats_of, truthy
from llmconf.data.tables import Table
from llmconf.tasks.adapter import Adapter, RowT
from llmconf.tasks.loss import Loss
from llmconf.tasks.predictions import Reason


class TierOutput(NamedTuple):
    """A tier's answer to one row. Where the model failed, the confidence is -inf and `failure` says why.

    `barred` says why the answer may not be given at any confidence, although the model did not fail.
    `doubtful` has the fields to ask about, where the answer is an object.
    """

    answer: object
    candidates: Sequence[object]
    confidence: float
    failure: Reason | None = None
    barred: Reason | None = None
    doubtful: Sequence[str] = ()

    @property
    def standing(self) -> float:
        """What is held against a threshold, alike in calibration and use."""
        return -math.inf if self.barred else self.confidence


def standings_of(outputs: Sequence[TierOutput]) -> Floats:
    """Give the `standing` of each output."""
    confidences, barred = floats_of(outputs, "confidence"), column_of(outputs, "barred")
    return np.where(truthy(barred), -math.inf, confidences) if any_true(barred) else confidences


@dataclass(frozen=True)
class Tier(ABC, Generic[RowT]):
    """One model of a cascade, or the only one of a gate. An answer is judged as a set of one, by its task's loss."""

    truth_field: ClassVar[str] = "answer"

    adapter: Adapter[RowT, Any]

    @abstractmethod
    def outputs(self, rows: Sequence[RowT], run: Run) -> Sequence[TierOutput]: ...

    @abstractmethod
    def losses(self, rows: Sequence[RowT], answers: Sequence[Any]) -> Sequence[float]:
        """1 for each wrong answer to a labelled row. No answer is a wrong one."""

    @abstractmethod
    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        """The same for logged answers, whose truths are in the table."""

    @abstractmethod
    def truth_of(self, row: RowT) -> object:
        """A labelled row's truth, as a report quotes it."""

    @property
    def top_tie(self) -> float | None:
        """The highest confidence that it can give, if many rows will have exactly that."""
        return None

    def warn_of_shut(self) -> None:
        """Say what else might have opened a gate over this tier, if anything."""

    def to_dict(self) -> dict[str, object]:
        return {}


AnyTier: TypeAlias = Tier[Any]


def as_sets_of_one(
    loss: Loss[RowT, Any], table: Table, answers: Sequence[object], answer_format: str | None
) -> list[float]:
    """The loss of each logged answer, by a loss that judges sets."""
    given = [loss.given_in({"set": [answer]}, place) for answer, place in zip(answers, table.places, strict=True)]
    return [each.value for each in loss.of_log(table, given, answer_format)] if given else []
