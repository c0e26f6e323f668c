"""One fixed list of labels, with optional descriptions, for classification by prompt."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from llmconf.data import limits, shipped
from llmconf.data.cells import listed, read_json, text
from llmconf.data.tables import is_file, read_parts, read_table
from llmconf.errors import InputError
from llmconf.storage.files import format_of, read_text

NO_TOOL = "no_tool"


def read_labels(choices: object, encoding: str | None = None) -> list[list[str]]:
    """[label, description] pairs, in the order given.

    `choices` is a list, a map from label to description, a JSON file of either, a CSV file with the columns
    `label` and `description`, or a text file with one label on each line; or the name of a public set.
    """
    source = str(choices) if is_file(choices) else "choices"
    if isinstance(choices, str) and choices in shipped.manifests() and not Path(choices).is_file():
        choices = listed(next(read_parts(choices, size=1)).rows[0].get("choices"), "choices")
    given = _from_file(Path(choices), encoding) if isinstance(choices, str | os.PathLike) else choices
    if isinstance(given, set | frozenset | str) or not isinstance(given, Iterable):
        raise InputError(f"{source} must be a list of labels, or a map from each label to its description.")
    items = given.items() if isinstance(given, Mapping) else given
    pairs = [item if isinstance(item, list | tuple) and len(item) == 2 else (item, None) for item in items]
    try:
        labels = [[text(label), text(description)] for label, description in pairs]
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    if len(labels) > limits.OPTIONS:
        raise InputError(f"{source} has more than the {limits.OPTIONS:,} labels that llmconf takes.")
    counts = Counter(label for label, _ in labels)
    if len(counts) < 2 or "" in counts:
        raise InputError(f"{source} must have two labels or more, none of them empty; found {list(counts)}.")
    if len(counts) < len(labels):
        raise InputError(f"{source} has the label {counts.most_common(1)[0][0]!r} twice.")
    return labels


def read_tools(tools: object, encoding: str | None = None) -> list[list[str]]:
    """The labels for OpenAI tool schemas, in the form of either API, and one for calling none."""
    if isinstance(tools, str | os.PathLike):
        path = Path(tools) if Path(tools).is_file() else shipped.tool_sets().get(str(tools), Path(tools))
        tools = read_json(read_text(path, encoding), str(path))
    schemas = tools.get("tools") if isinstance(tools, Mapping) else tools
    functions = [
        tool.get("function", tool) if isinstance(tool, Mapping) else None
        for tool in (schemas if isinstance(schemas, list | tuple) and schemas else [None])
    ]
    if not all(isinstance(function, Mapping) and function.get("name") for function in functions):
        raise InputError('tools must be a list such as [{"type": "function", "function": {"name": ...}}].')
    pairs = [(function["name"], function.get("description")) for function in functions if function]
    return read_labels(pairs if NO_TOOL in dict(pairs) else [*pairs, (NO_TOOL, "Reply without calling a tool.")])


def _from_file(path: Path, encoding: str | None) -> object:
    suffix = format_of(path)
    if suffix == ".json":
        return read_json(read_text(path, encoding), str(path))
    if suffix not in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"):
        return [line for line in read_text(path, encoding).splitlines() if line.strip()]
    table = read_table(path, ("label", "description"), encoding=encoding)
    if not table.has("label"):
        raise InputError(f"{path} needs a header with the column 'label' and, if wanted, 'description'.")
    return [(row.get("label"), row.get("description")) for row in table.rows]
