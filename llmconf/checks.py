"""Checking an argument against the values that its type lists."""

from typing import TypeVar, get_args

from llmconf.errors import InputError

Value = TypeVar("Value", bound=str)


def one_of(name: str, value: Value, literal: object) -> Value:
    """The value as its `Literal` type spells it. Case does not matter, and a hyphen is read as an underscore.

    >>> from typing import Literal
    >>> one_of("prefer", "Few-Draws", Literal["small_sets", "few_draws"])
    'few_draws'
    """
    allowed: tuple[Value, ...] = get_args(literal)
    spelt = str(value).lower().replace("-", "_")
    for each in allowed:
        if each == spelt:
            return each
    raise InputError(f"{name} must be one of {', '.join(allowed)}; got {value!r}.")
