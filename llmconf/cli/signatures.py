"""Command-line options from a Python signature, so that each is spelt, typed and explained in one place."""

import inspect
import os
import re
from collections import abc
from collections.abc import Callable, Collection
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints

import click

from llmconf.cli.options import Options, comma_separated, option

_ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
_FOR_PYTHON = re.compile(r" In Python,.*?\.(?= [A-Z]|$)")


class _Spelt(click.Choice[str]):
    """A choice that also takes any case, and a hyphen for an underscore."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).lower().replace("-", "_")


def options_of(function: Callable[..., object], docstring: str | None, skip: Collection[str]) -> Options:
    """An option for each keyword-only parameter that text can give, with its help from the docstring's `Args`."""
    hints = get_type_hints(function, include_extras=True, localns={"OpenAI": object})
    helps = {name: _FOR_PYTHON.sub("", " ".join(text.split())) for name, text in _ARGUMENT.findall(docstring or "")}
    options = [
        _option(name, _members(hints[name]), parameter.default, helps.get(name))
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and name not in skip
    ]
    return Options(*filter(None, options))


def _members(hint: object) -> tuple[object, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _option(name: str, kinds: tuple[object, ...], default: object, about: str | None) -> click.Option | None:
    flag = "--" + name.replace("_", "-")
    origins = [get_origin(kind) for kind in kinds]
    if bool in kinds:
        return option(f"{flag}/--no-{flag[2:]}" if default else flag, is_flag=True, default=None, help=about)
    if Literal in origins:
        return option(flag, type=_Spelt(get_args(kinds[origins.index(Literal)])), help=about)
    if Annotated in origins:
        repeated = f"{about} May be repeated. Write \\n for a line break, or '' for none."
        return option(flag, multiple=True, metavar="TEXT", callback=_texts, help=repeated)
    if os.PathLike in origins:
        return option(flag, metavar="FILE", help=about)
    if abc.Sequence in origins:
        return option(flag, metavar="A,B,...", callback=comma_separated, help=about)
    plain = next((kind for kind in (str, int, float) if kind in kinds), None)
    return None if plain is None else option(flag, type=plain, help=about)


def _texts(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [value.replace("\\n", "\n") for value in values] or None
