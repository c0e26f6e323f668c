"""A time limit for a whole piece of work, which every backend below it can see and so stop spending."""

import math
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextvars import ContextVar
from typing import TypeVar

from llmconf.backends.threads import OneThread, started
from llmconf.errors import BackendError

Value = TypeVar("Value")
_ENDS_AT: ContextVar[float] = ContextVar("deadline", default=math.inf)


class DeadlineError(BackendError):
    """The error for work that was not done in time."""

    def __init__(self) -> None:
        super().__init__("The deadline has passed.")


def until(ends_at: float, work: Callable[[], Value], thread: OneThread | None = None) -> Value:
    """Return what a function returns, or raise `DeadlineError` when `time.monotonic()` reaches `ends_at`.

    A thread cannot be stopped, so late work goes on unheard until it next calls `require_time_left`. It runs in
    a new thread, or waits for its turn in the given one. Work whose time ran out meanwhile is not begun.
    """
    if ends_at == math.inf:
        return work()

    def limited() -> Value:
        _ENDS_AT.set(min(ends_at, _ENDS_AT.get()))
        require_time_left()
        return work()

    outcome = started(limited) if thread is None else thread.started(limited)
    if not wait([outcome], max(0.0, ends_at - time.monotonic())).done:
        raise DeadlineError
    return outcome.result()


def seconds_left() -> float:
    """Return the time until the present work's deadline, which is infinite if it has none."""
    return _ENDS_AT.get() - time.monotonic()


def require_time_left() -> None:
    """Raise `DeadlineError` if nobody waits for the present work any more."""
    if seconds_left() <= 0:
        raise DeadlineError
