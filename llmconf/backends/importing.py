"""Opening a pipeline by its name, `py:module:function`. Only the user names one: a stored file never does."""

import importlib
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import reduce
from pathlib import Path
from typing import Any

from llmconf.backends.pipeline import Pipeline
from llmconf.errors import InputError


def import_pipeline(name: str, options: Mapping[str, Any]) -> Pipeline:
    """Import `module:function` or `path/to/file.py:function`, which may also name a `Pipeline`.

    A module is looked for in the working folder first, as `python -m` does.
    """
    where, _, attribute = name.rpartition(":")
    if not where or not attribute:
        raise InputError(f"Write a pipeline as py:MODULE:FUNCTION, such as py:app:answer; got 'py:{name}'.")
    folder, module_name = (Path(where).parent, Path(where).stem) if where.endswith(".py") else (Path(), where)
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    try:
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name)
    except Exception as error:  # the user's code can fail in any way
        raise InputError(f"{where} could not be imported from {folder.resolve()}: {error!r}.") from error
    if where.endswith(".py") and Path(module.__file__ or "").resolve() != Path(where).resolve():
        raise InputError(f"The name {module_name} is taken by another module. Rename {where}.")
    try:
        found = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        functions = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module_name]
        raise InputError(f"{where} has no {attribute!r}. It defines: {', '.join(functions) or 'nothing'}.") from None
    if not (isinstance(found, Pipeline) or callable(found)):
        advice = f" For a chain, write py:{name}.invoke." if hasattr(found, "invoke") else ""
        raise InputError(f"py:{name} is a {type(found).__name__}, and not a function or a Pipeline.{advice}")
    pipeline = (found if isinstance(found, Pipeline) else Pipeline(found)).with_options(**options)
    pipeline.prints_to_stderr = True
    return pipeline
