"""Users' functions. A file holds only their names, so they are passed again to `load`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import SupportsFloat

from llmconf.backends.rehearsal import replies_are_made_up
from llmconf.data.collector import resume_collector
from llmconf.errors import FingerprintError, InputError, LlmconfError

_PREFIX = "callable:"
Function = Callable[..., object]


def name_of(setting: str | Function) -> str:
    """How a setting that is a name or a function stands in a fingerprint."""
    return _PREFIX + getattr(setting, "__name__", type(setting).__name__) if callable(setting) else setting


def is_callable(name: str) -> bool:
    return name.startswith(_PREFIX)


def require_same(argument: str, stored: str | None, given: str | Function | None) -> None:
    if given is not None and name_of(given) != stored:
        raise FingerprintError(f"The fingerprint field {argument!r} is {stored!r}, not {name_of(given)!r}.")


@dataclass(frozen=True)
class Plugin:
    """A user's function: the `argument` that passes it, its `stored` name, and the function if it has been passed."""

    argument: str
    stored: str
    function: str | Function | None

    def run(self, place: str, *arguments: object) -> object:
        if not callable(self.function):
            raise InputError(
                f"This calibration uses the function {self._name}. Pass it again: load(path, {self.argument}=...)."
            )
        if replies_are_made_up():  # a dry run calls nothing, and the function may cost money too
            return 0
        resume_collector()
        try:
            return self.function(*arguments)
        except Exception as error:  # the user's code can fail in any way
            raise LlmconfError(
                f"{place}: {self._name} raised {error!r}. The cache keeps the model's results."
            ) from error

    def verdict(self, place: str, *arguments: object) -> bool:
        """Anything that Python takes as true or false will do, but a text, None or NaN."""
        result = self.run(place, *arguments)
        return bool(self.as_number(place, result) if isinstance(result, str | float | None) else result)

    def as_number(self, place: str, result: object, finite: bool = False) -> float:
        if not isinstance(result, SupportsFloat) or math.isnan(result) or (finite and math.isinf(result)):
            raise InputError(f"{place}: {self._name} must return a boolean or a number, and returned {result!r}.")
        return float(result)

    @property
    def _name(self) -> str:
        return self.stored.removeprefix(_PREFIX)
