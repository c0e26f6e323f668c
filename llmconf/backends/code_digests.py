"""A hash of a user's function as it runs now, by which an edit is noticed.

It is taken from the bytecode, since a source file can be missing or newer than what runs. It follows the names that
the function uses to the user's other functions, constants and objects. It leaves out libraries' code, secrets, and
whatever the code itself changes, such as a counter. It cannot see files, indexes or remote models.
"""

import datetime
import dis
import inspect
import os
import re
import string
import sys
import sysconfig
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name
from itertools import islice, pairwise
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from llmconf.storage.documents import digest

if TYPE_CHECKING:
    from pandas import DataFrame

PYTHON = sys.implementation.cache_tag  # bytecode can be compared only within one of these
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), "<frozen ", str(Path(__file__).parents[1]) + os.sep)
_NEVER_THE_USERS = frozenset({*sys.stdlib_module_names, "llmconf"})
_SECRET = re.compile(r"api_?key|secret|password|credential|(^|_)token$", re.IGNORECASE)
_RUN_ID = re.compile(r"(^|_)(run|session|trace|instance)_?id$", re.IGNORECASE)
_START = re.compile(r"(^|_)(start|started|t0)(_|$)", re.IGNORECASE)
_CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popleft", "remove", "setdefault"}
    | {"update"}
)
_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")
_MOST_ITEMS = 20_000  # of the lists and dicts in reach, so that a corpus in memory costs little
_ITEMS_ALWAYS_READ = 32  # of each, so that a corpus hides no setting
_MOST_NUMBERS = 100_000  # of an array
_MOST_ROWS = 2_000  # of a DataFrame
_DEEPEST = 40
_CONSTANTS = (str, bytes, int, float, Enum, re.Pattern, Decimal, Fraction, range, datetime.timedelta)
_BAGS_OF_SETTINGS = ("SimpleNamespace", "Namespace")


class CodeDigests(NamedTuple):
    """Two hashes of a function. Only `local` has what may differ between machines or days.

    That is environment variables, paths, dates and DataFrames.
    """

    portable: str
    local: str


class _Code(NamedTuple):
    """What a compiled function does: its hash, the names that it uses or changes, its imports and its texts."""

    digest: str
    names: frozenset[str]
    global_names: tuple[str, ...]
    changed: frozenset[str]
    imports: tuple[str, ...]
    texts: frozenset[str]


def code_digests(function: object) -> CodeDigests:
    """Hash a function, a method or any other callable, with what it uses."""
    walk = _Walk(_package_of(function), frozenset({"__call__"}), frozenset())
    walk.visit(function, 0)
    while walk.found_more:  # which attributes count is known only once the code that uses them has been read
        walk = walk.again()
        walk.visit(function, 0)
    from_environment = {repr(value) for value in os.environ.values()}.intersection(walk.texts)
    portable = [part for part in walk.parts if part not in from_environment] if from_environment else walk.parts
    return CodeDigests(digest(portable).hex()[:16], digest([walk.parts, walk.local_parts]).hex()[:16])


class _Walk:
    """One pass over all that a function can reach, which lists it in `parts`."""

    def __init__(self, package: str | None, used: frozenset[str], changed: frozenset[str]) -> None:
        self.parts: list[str] = []
        self.local_parts: list[str] = []
        self.texts: set[str] = set()  # those that a variable holds
        self._package = package
        self._used = used
        self._changed = changed
        self._found_used = set(used)
        self._found_changed = set(changed)
        self._seen: dict[int, object] = {}  # it keeps each object alive, so that no other gets its id
        self._seen_modules: set[str] = set()
        self._items_left = _MOST_ITEMS
        self._met_attributes = False

    @property
    def found_more(self) -> bool:
        return self._found_changed != self._changed or (self._met_attributes and self._found_used != self._used)

    def again(self) -> "_Walk":
        return _Walk(self._package, frozenset(self._found_used), frozenset(self._found_changed))

    def visit(self, value: object, depth: int) -> None:
        if value is None or isinstance(value, _CONSTANTS):
            self.parts.append(repr(value))
        elif isinstance(value, PurePath | datetime.date):
            self.local_parts.append(repr(value))
        elif depth > _DEEPEST or id(value) in self._seen:
            return
        elif isinstance(value, tuple | frozenset | MethodType):  # equal ones may or may not be one object
            self._look_into(value, depth + 1)
        else:
            self._seen[id(value)] = value
            self._look_into(value, depth + 1)

    def _look_into(self, value: object, depth: int) -> None:
        if isinstance(value, dict | list | tuple | set | frozenset):
            self._container(value, depth)
        elif isinstance(value, FunctionType):
            self._function(value, depth)
        elif isinstance(value, MethodType):
            self.visit((value.__func__, value.__self__), depth)
        elif isinstance(value, partial):
            self.visit((value.func, value.args, value.keywords), depth)
        elif isinstance(value, property):
            self.visit(value.fget, depth)
        elif isinstance(value, ModuleType):
            if self._is_users(value.__name__):
                self._attributes(vars(value), depth)
        elif isinstance(value, type):
            self._class(value, depth)
        elif self._is_users(type(value).__module__) or type(value).__name__ in _BAGS_OF_SETTINGS:
            self.visit(type(value), depth)
            self._attributes(_own_attributes(value), depth)
            if _is_pydantic(value):
                self._library_object(value, depth)
        else:
            self._library_object(value, depth)

    def _container(
        self,
        container: dict[object, object] | list[object] | tuple[object, ...] | set[object] | frozenset[object],
        depth: int,
    ) -> None:
        self.parts.append(f"{len(container)} items")
        taken = min(len(container), max(self._items_left, _ITEMS_ALWAYS_READ))
        self._items_left -= taken
        if isinstance(container, dict):
            for key, item in list(islice(container.items(), taken)):
                self.visit(key, depth)
                if not (isinstance(key, str) and _is_incidental(key, item)):
                    self.visit(item, depth)
        elif isinstance(container, set | frozenset):
            if taken == len(container):  # a part of a set would differ between processes
                self.parts += sorted(repr(item) for item in container if isinstance(item, str | int | float))
        else:
            for item in list(islice(container, taken)):
                self.visit(item, depth)

    def _function(self, function: FunctionType, depth: int) -> None:
        enclosed = dict(_enclosed(function))
        package = function.__globals__.get("__name__", "").partition(".")[0]
        if package != self._package and is_library_file(function.__code__.co_filename):
            self.parts.append(function.__qualname__)
            for inner in filter(callable, [vars(function).get("__wrapped__"), *enclosed.values()]):
                self.visit(inner, depth)  # a decorator holds the user's function
            return
        code = _read(function.__code__)
        self.parts.append(code.digest)
        self._found_used |= code.names
        self._found_changed |= code.changed
        if not code.names.isdisjoint({"environ", "getenv"}):
            variables = sorted(name for name in code.texts.intersection(os.environ) if not _is_incidental(name, ""))
            self.local_parts += [f"{name}={os.environ[name]}" for name in variables]
        self.visit((function.__defaults__, function.__kwdefaults__), depth)
        for name, value in enclosed.items():
            self._variable(name, value, depth)
        for name in code.global_names:
            if name in function.__globals__:
                self._variable(name, function.__globals__[name], depth)
        self._imports(code, function.__globals__.get("__package__"))

    def _imports(self, code: _Code, package: str | None) -> None:
        """A module that is imported inside a function may not be loaded yet, so it counts by its whole file."""
        for name in code.imports:
            with suppress(ImportError, KeyError, SyntaxError):  # if it matters, the call will fail and say why
                spec = self._users_module(resolve_name(name, package))
                if spec and spec.name not in self._seen_modules and isinstance(spec.loader, SourceFileLoader):
                    self._seen_modules.add(spec.name)
                    module = _read(compile(spec.loader.get_source(spec.name) or "", "", "exec", dont_inherit=True))
                    self.parts.append(module.digest)
                    self._imports(module, spec.parent)

    def _users_module(self, name: str) -> ModuleSpec | None:
        """Find one of the user's modules, without running it or its packages."""
        parent, _, _ = name.rpartition(".")
        if parent:
            package = self._users_module(parent)
            folders = package and package.submodule_search_locations
            return PathFinder.find_spec(name, list(folders)) if folders else None
        spec = None if name in _NEVER_THE_USERS else PathFinder.find_spec(name)
        where = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        return spec if where and (name == self._package or not is_library_file(where)) else None

    def _is_users(self, module_name: str | None) -> bool:
        package = (module_name or "").partition(".")[0]
        if package in _NEVER_THE_USERS:
            return False
        file = getattr(sys.modules.get(module_name or ""), "__file__", None)
        return package == self._package or not is_library_file(file or "")

    def _class(self, kind: type, depth: int) -> None:
        self.parts.append(kind.__name__)
        for base in kind.__mro__:
            if self._is_users(base.__module__):
                self.parts += inspect.get_annotations(base)  # the fields of a schema
                self._attributes(vars(base), depth)

    def _attributes(self, attributes: Mapping[str, object], depth: int) -> None:
        self._met_attributes = True
        for name in sorted(self._used.intersection(attributes)):
            if name == "__call__" or not name.startswith("__"):
                self._variable(name, attributes[name], depth)

    def _variable(self, name: str, value: object, depth: int) -> None:
        if name in self._changed or _is_incidental(name, value):
            return
        if isinstance(value, str):
            self.texts.add(repr(value))
        self.visit(value, depth)

    def _library_object(self, value: object, depth: int) -> None:
        """An array or an estimator counts by its numbers, and a chain or a template by its texts and its steps.

        Whole numbers in a chain are often counters. Any other object may hold state, and does not count.
        """
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):
            self.visit(value.__func__ if isinstance(value, staticmethod | classmethod) else wrapped, depth)
        elif isinstance(value, np.ndarray):
            self.parts.append(f"{value.shape} {_checksum(value)}")
        elif isinstance(value, string.Template):
            self.visit(value.template, depth)
        elif render := inspect.getattr_static(value, "root_render_func", None):  # what Jinja compiles a template to
            self.visit(render, depth)
        elif type(value).__module__.startswith("pandas") and type(value).__name__ in ("DataFrame", "Series"):
            self.local_parts.append(_first_rows(value))
        elif hasattr(type(value), "get_params"):
            self.visit({name: part for name, part in _own_attributes(value).items() if name[0] != "_"}, depth)
        elif _is_pydantic(value) or hasattr(type(value), "invoke"):
            self.parts.append(type(value).__name__)
            for name, part in _own_attributes(value).items():
                if not name.startswith("_") and not isinstance(part, int) and not _is_cached(value, name):
                    self._variable(name, part, depth)


def _is_incidental(name: str, value: object) -> bool:
    """Tell whether a value differs between processes and changes no answer: a secret, a run's id or its start."""
    if isinstance(value, datetime.datetime):
        return value.microsecond > 0  # a clock's reading, and not a moment that somebody wrote down
    if isinstance(value, float):
        return bool(_START.search(name)) and value > 1  # a clock's reading, and not a temperature
    return isinstance(value, str | None) and bool(_SECRET.search(name) or _RUN_ID.search(name))


def _checksum(array: NDArray[np.generic]) -> int:
    """The bytes of an array of objects are addresses, so it counts by its shape alone."""
    return 0 if array.dtype.hasobject else zlib.crc32(array.flat[:_MOST_NUMBERS].tobytes())


def _first_rows(frame: object) -> str:
    table = cast("DataFrame", frame)
    return f"{table.shape} {table.head(_MOST_ROWS).to_csv()}"


def _own_attributes(value: object) -> dict[str, object]:
    slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ()) if name[0] != "_"}
    return slots | getattr(value, "__dict__", {})


def _is_pydantic(value: object) -> bool:
    return hasattr(type(value), "__pydantic_fields__")


def _is_cached(value: object, name: str) -> bool:
    """Tell whether an attribute appears only on first use."""
    return type(getattr(type(value), name, None)).__name__ == "cached_property"


def _enclosed(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _package_of(function: object) -> str | None:
    """Name the package that a plain function or method is from. It is the user's own, even where it is installed."""
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)  # type: ignore[arg-type]
    is_a_chain = hasattr(getattr(inner, "__self__", None), "invoke")
    return (
        inner.__module__.partition(".")[0] if inspect.isroutine(inner) and inner.__module__ and not is_a_chain else None
    )


def is_library_file(path: str) -> bool:
    """Tell whether a source file is Python's, llmconf's or an installed package's."""
    return path.startswith(_LIBRARY_FOLDERS) or "site-packages" in path or "dist-packages" in path


@lru_cache(maxsize=1024)
def _read(code: CodeType) -> _Code:
    """Read a function and those inside it. Comments, line numbers and the function's own name do not count."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in ("NOP", "EXTENDED_ARG")]
    inner = [_read(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    steps = [(each.opname, _argument(each)) for each in instructions]
    loaded = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
    return _Code(
        digest([steps, [part.digest for part in inner]]).hex(),
        frozenset(code.co_names).union(*(part.names for part in inner)),
        tuple(sorted(set(loaded).union(*(part.global_names for part in inner)))),
        frozenset(_changed_names(code, instructions)).union(*(part.changed for part in inner)),
        tuple(sorted(set(_imported_names(instructions)).union(*(part.imports for part in inner)))),
        frozenset(each for each in code.co_consts if isinstance(each, str)).union(*(part.texts for part in inner)),
    )


def _imported_names(instructions: list[dis.Instruction]) -> Iterator[str]:
    """Yield each module as its import statement writes it, and each name taken from one, which may be a module too."""
    module = ""
    for at, each in enumerate(instructions):
        if each.opname == "IMPORT_NAME":
            module = "." * instructions[at - 2].argval + each.argval
            yield module
        elif each.opname == "IMPORT_FROM":
            yield module + each.argval if module.endswith(".") else f"{module}.{each.argval}"


def _argument(instruction: dis.Instruction) -> str:
    value = instruction.argval
    if isinstance(value, CodeType):
        return ""
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _changed_names(code: CodeType, instructions: list[dis.Instruction]) -> Iterator[str]:
    """Yield the variables and attributes that the code assigns to, or changes in place."""
    # The steps of `self.calls.append` or of `seen[key] = 1` all start at one place in the source.
    by_start: dict[object, list[dis.Instruction]] = defaultdict(list)
    for each in instructions:
        if each.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
            each.opname == "STORE_DEREF" and each.argval in code.co_freevars
        ):
            yield each.argval
        elif each.positions and each.opname in (*_NAME_LOADS, "STORE_SUBSCR", "DELETE_SUBSCR"):
            by_start[each.positions.lineno, each.positions.col_offset].append(each)
    for steps in by_start.values():
        for owner, step in pairwise(steps):
            if owner.argval and (step.opname.endswith("_SUBSCR") or step.argval in _CHANGING_METHODS):
                yield owner.argval
