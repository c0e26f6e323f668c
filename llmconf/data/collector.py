"""Keeping Python's cycle collector out of work that makes many objects and no cycles."""

import gc
from contextlib import AbstractContextManager, nullcontext

_NO_PAUSE = nullcontext()


class _Pause(AbstractContextManager[None]):
    def __enter__(self) -> None:
        gc.disable()

    def __exit__(self, *error: object) -> None:
        gc.enable()


def collector_paused(pause: bool = True) -> AbstractContextManager[None]:
    """Pause the collector, which would look through all the rows so far again and again.

    It is not for the time that a model runs, whose large tensors may be held by cycles.
    """
    return _Pause() if pause and gc.isenabled() else _NO_PAUSE
