"""Importing a package's public names on first use, so that a program pays only for what it uses."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module


def on_first_use(package: str, homes: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """Return the `__getattr__` of a package. `homes` lists the names that each of its modules gives."""

    def find(name: str) -> object:
        for home, names in homes.items():
            if name in names:
                module = import_module(f"{package}.{home}")
                found = module if name == home else getattr(module, name)
                setattr(sys.modules[package], name, found)
                return found
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
