"""Keeping Python's cycle collector out of work that makes many objects and no cycles."""

import gc
from contextlib import AbstractContextManager


class _Pause(AbstractContextManager[None]):
    def __enter__(self) -> None:
        self._resumes = gc.isenabled()
        if self._resumes:
            gc.disable()

    def __exit__(self, *error: object) -> None:
        if self._resumes:
            gc.enable()


def collector_paused() -> AbstractContextManager[None]:
    """Pause the collector, which would look through all the rows so far again and again. No model may run meanwhile."""
    return _Pause()
