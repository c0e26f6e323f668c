"""What an online calibration reports. These are plain dicts, ready for JSON, whose keys an editor can check."""

from typing import TypedDict

from llmconf.online.settings import Method


class _Figures(TypedDict):
    working_level: float | None
    raw_quantile: float | None
    warming_up: bool
    pending: int
    n: int
    coverage: float | None
    published_coverage: float | None


class _OfOneState(TypedDict, total=False):
    in_window: int
    recent_coverage: float | None
    step: float
    bound: float | None
    raw_width: float | None
    published_width: float | None


class StateStatus(_Figures, _OfOneState):
    """How the state of one group or horizon is doing, as a dict. It has the counts and shares of `Status`, and these.

    Attributes:
        step: The step size in use.
        bound: How far the miss rate can be from alpha by now, for the methods "aci" and "adaptive".
    """


class Status(_Figures, _OfOneState):
    """How an online calibration is doing, as a dict. With a single state and no `by`, it has that state's keys too.

    Attributes:
        n: The number of outcomes that were judged since the warm-up.
        coverage: The share of those that were covered.
        published_coverage: The same share once the intervals are cut to `max_width`.
        pending: The number of forecasts that wait for their outcome.
        warming_up: Whether too few outcomes have come to give a finite threshold.
        age_seconds: The time since the last outcome, which came at `updated`.
        guarantee: The guarantee in words.
        states: A `StateStatus` for each state, by its name.
    """

    expired: int
    updated: str | None
    age_seconds: float | None
    alpha: float
    method: Method
    max_width: float | None
    guarantee: str
    states: dict[str, StateStatus]


class UpdateCounts(TypedDict):
    """What became of the rows that were given to `update_many`, as a dict of counts.

    Attributes:
        judged: The outcomes that were learnt.
        repeated: Those that had been learnt before.
        not_issued: Those that match no forecast.
        empty: The rows that have no outcome.
    """

    judged: int
    repeated: int
    not_issued: int
    empty: int
