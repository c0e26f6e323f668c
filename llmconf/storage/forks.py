"""State that a forked process makes anew. A child has its parent's sockets and locks, but not the threads."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

Value = TypeVar("Value")


class PerProcess(Generic[Value]):
    """A value that each process makes for itself on first use. A copy or a pickle starts without one.

    A child keeps its parent's value untouched, because even closing it could wait for a lock that nobody will release.
    """

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._values: dict[int, Value] = {}

    def get(self) -> Value:
        """Return this process's value."""
        process = os.getpid()
        if process not in self._values:
            self._values.setdefault(process, self._make())  # of two threads that race, the first wins
        return self._values[process]

    def __getstate__(self) -> dict[str, object]:
        return {"_make": self._make, "_values": {}}


class ProcessLock:
    """A reentrant lock between threads, which is free in a forked child whoever held it in the parent."""

    def __init__(self) -> None:
        self._lock = PerProcess(threading.RLock)

    def __enter__(self) -> None:
        self._lock.get().acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.get().release()


def _free_cached_properties() -> None:
    """Before Python 3.12, each `cached_property` has a lock, which all instances share while one computes."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("llmconf.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for attribute in (attribute for each in classes for attribute in vars(each).values()):
        if isinstance(attribute, cached_property):
            vars(attribute)["lock"] = threading.RLock()


if sys.version_info < (3, 12) and hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_cached_properties)
