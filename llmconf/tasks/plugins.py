"""Users' callables. A file holds only their names, so they are passed again to `load`."""

import math
from collections.abc import Callable
from typing import Any

from llmconf.errors import FingerprintError, InputError, LlmconfError

_PREFIX = "callable:"


def name_of(setting: Any) -> Any:
    """How a setting stands in a fingerprint."""
    return _PREFIX + getattr(setting, "__name__", type(setting).__name__) if callable(setting) else setting


def is_callable(name: str) -> bool:
    return name.startswith(_PREFIX)


def require_same(argument: str, stored: str, given: Any) -> None:
    if given is not None and name_of(given) != stored:
        raise FingerprintError(f"The fingerprint field {argument!r} is {stored!r}, not {name_of(given)!r}.")


def run(argument: str, stored: str, function: Callable[..., Any] | None, place: str, *arguments: Any) -> Any:
    name = stored.removeprefix(_PREFIX)
    if function is None:
        raise InputError(f"This calibration uses the function {name}. Pass it again: load(path, {argument}=...).")
    try:
        return function(*arguments)
    except Exception as error:  # the user's code can fail in any way
        raise LlmconfError(f"{place}: {name} raised {error!r}. The cache keeps the model's results.") from error


def as_number(stored: str, place: str, result: Any, finite: bool = False) -> float:
    if not hasattr(result, "__float__") or math.isnan(result) or (finite and math.isinf(result)):
        name = stored.removeprefix(_PREFIX)
        raise InputError(f"{place}: {name} must return a boolean or a number, and returned {result!r}.")
    return float(result)


def call(argument: str, stored: str, function: Callable[..., Any] | None, place: str, *arguments: Any) -> Any:
    """For a verdict or a score. Anything that Python takes as true or false will do, but a text or None."""
    result = run(argument, stored, function, place, *arguments)
    return as_number(stored, place, result) if isinstance(result, str | float | None) else result
