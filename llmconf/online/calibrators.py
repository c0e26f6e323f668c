"""The methods that `Online` and `OnlineFile` share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from datetime import date
from typing import Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from llmconf.data.cells import category
from llmconf.data.tables import Data
from llmconf.data.times import read_time
from llmconf.online.forecasts import as_forecast, issue_table
from llmconf.online.issued import Issued, IssuedInterval, IssuedSet
from llmconf.online.outcomes import judge_one, judge_table
from llmconf.online.state import OnlineState
from llmconf.online.statuses import Status, UpdateCounts
from llmconf.online.steps import FIELDS, Place
from llmconf.tasks.reading import Reading, table_of

Time = str | float | date | np.datetime64
Group = Hashable | Sequence[Hashable]


class OnlineCalibrator(ABC):
    """An online calibration, wherever its state is kept."""

    @abstractmethod
    def _state_to_change(self) -> AbstractContextManager[OnlineState]:
        """The state, for a block that may change it."""

    @abstractmethod
    def status(self) -> Status:
        """The figures for a health check. With several states they are totals, and `states` has those of each."""

    @property
    @abstractmethod
    def guarantee(self) -> str:
        """The sentence that says what is guaranteed."""

    @overload
    def predict(
        self, prediction: float, *, id: Hashable = None, time: Time | None = None, group: Group = None
    ) -> IssuedInterval: ...

    @overload
    def predict(
        self,
        *,
        probs: ArrayLike,
        choices: Sequence[object] | None = None,
        id: Hashable = None,
        time: Time | None = None,
        group: Group = None,
    ) -> IssuedSet: ...

    def predict(
        self,
        prediction: float | None = None,
        *,
        probs: ArrayLike | None = None,
        choices: Sequence[object] | None = None,
        id: Hashable = None,
        time: Time | None = None,
        group: Group = None,
    ) -> Issued:
        """Issue an interval around a forecast, or a set of options. It is remembered until its outcome comes.

        Args:
            prediction: The forecast, for an `IssuedInterval`.
            probs: In its place, the probability of each option, for an `IssuedSet`.
            choices: The options' texts. Without them, options go by their positions from 0.
            id: What `update` will find it by. By default it is the time, or else a new id.
            time: A date, a moment, or a count of days or steps.
            group: The value of each `by` column, or the horizon, which selects the state.
        """
        seconds, time_name = read_time(time)
        place = Place("", time_name if id is None else id, seconds, _stream_name(group), 1)
        forecast = as_forecast(prediction, probs, choices)
        with self._state_to_change() as state:
            return state.issue(place, forecast).as_issued()

    def update(
        self, id: Hashable, outcome: float | str | Sequence[int] | Sequence[str], *, group: Group = None
    ) -> bool | None:
        """Learn an outcome, and return whether it was covered, or None if it has been judged before.

        Args:
            id: The id of what `predict` issued.
            outcome: The true value, or the right option's text or position from 0. A list of several right options is
                covered if the set holds any of them.
            group: The group that `predict` was given.
        """
        with self._state_to_change() as state:
            return judge_one(state, _stream_name(group), id, outcome)

    def predict_many(self, data: Data, **reading: Unpack[Reading]) -> list[Issued]:
        """Issue an interval or a set for each row, which has `prediction` or `probs`, and an `id` or a `time`.

        All rows are checked before any is used. Asking again for the same rows changes nothing.
        """
        table = table_of(data, FIELDS, reading)
        with self._state_to_change() as state:
            return issue_table(state, table, reading.get("answer_format"))

    def update_many(self, data: Data, **reading: Unpack[Reading]) -> UpdateCounts:
        """Learn the outcomes in rows that have `y` or `answer`, and the `id` or `time` of their forecast.

        All rows are checked before any is used. The result counts what became of them.
        """
        table = table_of(data, FIELDS, reading)
        with self._state_to_change() as state:
            return judge_table(state, table, reading.get("answer_format"))


def _stream_name(group: Group) -> str:
    if group is None:
        return ""
    values = group if isinstance(group, tuple | list) else [group]
    return "/".join(map(category, values))
