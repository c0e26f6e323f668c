"""Keeping Python's cycle collector out of work that makes many objects and no cycles."""

import gc
import os
from contextlib import AbstractContextManager, nullcontext

_NO_PAUSE = nullcontext()


class _Pause(AbstractContextManager[None]):
    is_on = False  # which tells a pause from a program that keeps the collector off itself

    def __enter__(self) -> None:
        _Pause.is_on = True
        gc.disable()

    def __exit__(self, *error: object) -> None:
        _Pause.is_on = False
        gc.enable()


def collector_paused(pause: bool = True) -> AbstractContextManager[None]:
    """Pause the collector, which would look through all the rows so far again and again.

    It is not for the time that a model runs, whose large tensors may be held by cycles.
    """
    return _Pause() if pause and gc.isenabled() else _NO_PAUSE


def resume_collector() -> None:
    """End a pause early, because the user's own code is about to run, which may well call a model."""
    if _Pause.is_on:
        _Pause.is_on = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # a child lacks the thread that would end the pause
    os.register_at_fork(after_in_child=resume_collector)
