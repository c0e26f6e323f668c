"""What llmconf raises and warns. Every message gives the cause and, where there is one, the remedy."""

import errno
import re
import sys
import traceback
import warnings
from itertools import takewhile

# What torch's allocators, C++, oneDNN, the loader of compiled modules and threads say when they cannot get memory.
_SIGNS_OF_NO_MEMORY = re.compile(
    "out of memory|allocate memory|not enough memory|bad_alloc|alloc_failed|could not create a primitive$"
    "|failed to map segment|can't start new thread|failed to launch worker thread",
    re.IGNORECASE,
)


class LlmconfError(Exception):
    """The base of every error that llmconf raises on purpose. Each can be pickled and copied."""

    def __reduce__(self) -> tuple[object, ...]:
        # The default calls the constructor with `args`, which is not what most subclasses take.
        return _without_constructor, (type(self), self.args), vars(self)


def _without_constructor(kind: type[LlmconfError], args: tuple[object, ...]) -> LlmconfError:
    error = kind.__new__(kind)
    error.args = args
    return error


class InputError(LlmconfError, ValueError):
    """The error for an argument, a row or a file that cannot be used as it is."""


class FingerprintError(InputError):
    """The error for scores from one model, prompt or setting that meet a calibration made with another."""


class UnreachableLevelError(InputError):
    """The error for an alpha that no threshold gives, because too many right answers are in no possible set.

    Attributes:
        best_alpha: The least alpha that can be reached, if that is known.
    """

    def __init__(self, message: str, best_alpha: float | None = None) -> None:
        super().__init__(message)
        self.best_alpha = best_alpha


class BackendError(LlmconfError):
    """The error for a model that could not be loaded or reached, or gave no usable result."""


class StorageError(LlmconfError):
    """The error for a queue, a log or a cache that cannot be used, as when the disk is full."""


class DamagedFileError(StorageError):
    """The error for a database whose content is not what llmconf wrote."""


class LlmconfWarning(UserWarning):
    """The warning for a result that is valid, but probably not what was hoped for."""


class OutOfReachWarning(UnreachableLevelError, LlmconfWarning):
    """The warning that alpha holds only among the rows for which some set could hold the truth, and not over all rows.

    Turned into an error, as by `warnings.simplefilter("error", OutOfReachWarning)`, it is an `UnreachableLevelError`.
    """


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error, or one that caused it, means that memory ran out. Libraries say so in many ways."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    # llmconf's own messages may quote a user's text or a server's reply.
    if not isinstance(error, LlmconfError) and _SIGNS_OF_NO_MEMORY.search(str(error)):
        return isinstance(error, RuntimeError | ImportError | OSError) or type(error).__module__ == "pyarrow.lib"
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


def warn(message: str | LlmconfWarning) -> None:
    """Warn at the first line that is not llmconf's own."""
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = takewhile(lambda module: module.partition(".")[0] == "llmconf", frames)
    warnings.warn(message, LlmconfWarning, stacklevel=1 + len(list(inside)))


def option(name: str) -> str:
    """Name a setting as both interfaces spell it, for use in a message."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"
