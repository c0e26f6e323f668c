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
    """How one state is doing. `step` is the one in use, and `bound` how far ACI's miss rate can be from alpha."""


class Status(_Figures, _OfOneState):
    """How all states are doing together. With a single state and no `by`, it has that state's figures too."""

    expired: int
    updated: str | None
    age_seconds: float | None
    alpha: float
    method: Method
    max_width: float | None
    guarantee: str
    states: dict[str, StateStatus]


class UpdateCounts(TypedDict):
    """How many rows were judged, had been judged before, match no forecast, and have no outcome."""

    judged: int
    repeated: int
    not_issued: int
    empty: int
