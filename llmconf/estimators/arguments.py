"""Passing arguments on to the method that was chosen, so that none is ignored."""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import signature
from typing import TypeVar

from llmconf.errors import InputError

Result = TypeVar("Result")


def given(**arguments: object) -> dict[str, object]:
    """Keep the arguments that are not None."""
    return {name: value for name, value in arguments.items() if value is not None}


def refuse(method: str, arguments: Mapping[str, object]) -> None:
    """Refuse these arguments, if there are any, as ones that the method does not use."""
    if arguments:
        raise InputError(f"{method} takes no {' or '.join(arguments)}. Leave that out, or choose another method.")


def call(function: Callable[..., Result], method: str, *first: object, **optional: object) -> Result:
    """Call with the optional arguments that are not None. One that the function lacks is an error."""
    arguments = given(**optional)
    if arguments:
        accepted = _parameters_of(getattr(function, "__func__", function))
        refuse(method, {name: value for name, value in arguments.items() if name not in accepted})
    return function(*first, **arguments)


@cache
def _parameters_of(function: Callable[..., object]) -> frozenset[str]:
    return frozenset(signature(function).parameters)
