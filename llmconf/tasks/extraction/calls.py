"""Tool calls as objects: each is {"name": ..., "arguments": {...}}, in whichever form it came."""

import json
import os
from collections.abc import Mapping, Sequence
from itertools import filterfalse
from pathlib import Path

from pydantic import JsonValue

from llmconf.data import shipped
from llmconf.data.cells import is_missing, read_json, structure
from llmconf.errors import InputError
from llmconf.storage.documents import digest
from llmconf.storage.files import read_text
from llmconf.tasks.choice.label_lists import NO_TOOL, read_tools
from llmconf.tasks.extraction.schemas import check_schema
from llmconf.text.json_replies import plain_json, written_json

CALLS = "calls"  # the key under which a model is asked to list them
_LISTS = ("tool_calls", CALLS)
# As OpenAI, LangChain, Anthropic and Llama name them.
_ARGUMENTS = ("arguments", "args", "input", "parameters")
_TYPES_OF_CALLS = ("function", "function_call", "tool_call", "tool_use")


def calls_in(value: JsonValue) -> JsonValue:
    """Read one call, or a list of them, from OpenAI's two APIs, Anthropic's or LangChain. It is None for anything else.

    An assistant's message gives the list of its calls.

    >>> calls_in({"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}})
    {'name': 'f', 'arguments': {'x': 1}}
    """
    if isinstance(value, dict) and not value.keys().isdisjoint(_LISTS):
        value = next(value[key] for key in _LISTS if key in value) or []
    elif isinstance(value, dict) and value.get("role") == "assistant":
        parts = value.get("content")
        value = [part for part in parts if _is_call(part)] if isinstance(parts, list) else []
    if not isinstance(value, list):
        return _call(value)
    calls = list(map(_call, value))
    return None if None in calls else calls


def read_calls(given: object) -> JsonValue:
    """Read calls as `calls_in` does, from a client's own objects or from text."""
    try:
        return calls_in(plain_json(structure(given)))
    except InputError:
        return None


def same_calls(given: JsonValue, truth: JsonValue) -> bool:
    """Tell whether calls are exactly the true ones, in any order. One call alone may be any of them.

    This is for a gate that has no `Extraction`, and so no schema or settings to compare by.
    """
    true_calls = list(map(digest, truth if isinstance(truth, list) else [truth]))
    return sorted(map(digest, given)) == sorted(true_calls) if isinstance(given, list) else digest(given) in true_calls


def verdict_on_whole_call(row: Mapping[str, object]) -> bool | None:
    """Hold a row's `proposed` against its `answer` by `same_calls`. It is None unless the row is about whole calls."""
    proposed, truth = row.get("proposed"), row.get("answer")
    if "proposed" not in row or is_missing(truth):
        return None
    if is_no_call(proposed):  # which is never let through, and so never a right answer
        return False if is_whole_call(proposed) or is_whole_call(truth) else None
    return same_calls(read_calls(proposed), read_calls(truth)) if is_whole_call(proposed) else None


def _call(value: JsonValue) -> JsonValue:
    fields = value.get("function", value) if isinstance(value, dict) else None
    if not isinstance(fields, dict) or not isinstance(fields.get("name"), str):
        return None
    arguments = next(filterfalse(is_missing, map(fields.get, _ARGUMENTS)), {})
    if isinstance(arguments, str):
        text = arguments.strip()
        written = written_json(text) if text.startswith("{") and _is_all_json(text) else None
        arguments = written and written.value
    return {"name": fields["name"], "arguments": arguments} if isinstance(arguments, dict) else None


def _is_all_json(text: str) -> bool:
    """Arguments with anything after their closing brace would stop the program that runs the tool."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _is_call(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    fields = value["function"] if isinstance(value.get("function"), Mapping) else value
    further = fields.keys() - {"name", "id", "call_id", "type", "index", "status", "caller", "namespace"}
    # Other objects have a name and an input, or parameters, too.
    names = _ARGUMENTS if value.get("type") in _TYPES_OF_CALLS else ("arguments", "args")
    return "name" in fields and len(further) == 1 and further <= set(names)


def holds_calls(value: JsonValue) -> bool:
    """Tell whether an object is a tool call, or a list of them, by its keys."""
    if isinstance(value, dict) and "tool_calls" in value:
        value = value["tool_calls"]
    return bool(value) and all(map(_is_call, value if isinstance(value, list) else [value]))


def is_whole_call(cell: object) -> bool:
    """Tell a proposed call with its arguments, or a list of such calls, from a tool's bare name."""
    if isinstance(cell, str):
        return cell.lstrip().startswith(("{", "[")) and isinstance(structure(cell), list | dict)
    return isinstance(cell, Mapping | list | tuple) or hasattr(cell, "model_dump") or getattr(cell, "ndim", 0) > 0


def is_no_call(cell: object) -> bool:
    if type(cell) is list:  # each of its items is a call, or unreadable
        return not cell
    if is_whole_call(cell):
        return read_calls(cell) == []
    return is_missing(cell) or (isinstance(cell, str) and cell.strip() == NO_TOOL)


def schema_of_calls(tools: Sequence[Mapping[str, JsonValue]]) -> dict[str, JsonValue]:
    """The schema of one call to any of these tools, or of a list of such calls."""
    variants: list[JsonValue] = []
    definitions: dict[str, JsonValue] = {}
    for at, tool in enumerate(tools):
        parameters = tool["parameters"]
        assert isinstance(parameters, dict)
        check_schema(parameters, f"What the tool {tool['name']!r} takes")
        definitions[f"tool{at}"] = _moved({"type": "object", **parameters}, f"#/$defs/tool{at}")
        properties: JsonValue = {"name": {"const": tool["name"]}, "arguments": {"$ref": f"#/$defs/tool{at}"}}
        variants.append({"type": "object", "properties": properties, "required": ["name", "arguments"]})
    call: JsonValue = {"$ref": "#/$defs/call"}
    definitions["call"] = {"anyOf": variants}
    return {"type": ["object", "array"], "anyOf": [call, {"type": "array"}], "items": call, "$defs": definitions}


def _moved(schema: JsonValue, place: str) -> JsonValue:
    """A schema whose references still hold once it stands at that place in another."""
    if isinstance(schema, list):
        return [_moved(part, place) for part in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(part, place) for key, part in schema.items() if key not in ("$id", "$schema")}
    if isinstance(reference := schema.get("$ref"), str):
        moved["$ref"] = place + reference.removeprefix("#")
    return moved


def reply_schema(tools: Sequence[Mapping[str, JsonValue]]) -> dict[str, JsonValue]:
    """What a server is asked to hold a reply to. Few take a choice among schemas, so the arguments are left open."""
    properties: JsonValue = {"name": {"enum": [tool["name"] for tool in tools]}, "arguments": {"type": "object"}}
    call: JsonValue = {"type": "object", "properties": properties, "required": ["name", "arguments"]}
    return {"type": "object", "properties": {CALLS: {"type": "array", "items": call}}, "required": [CALLS]}


def read_tool_schemas(tools: object) -> list[dict[str, JsonValue]]:
    """The name, description and parameters of each tool in a list, a file or an eval set."""
    if isinstance(tools, str | os.PathLike):
        path = Path(tools) if Path(tools).is_file() else shipped.tool_sets().get(str(tools), Path(tools))
        tools = read_json(read_text(path), str(path))
    read_tools(tools)  # refuses what is no list of tools, or has a name twice
    listed = plain_json(tools["tools"] if isinstance(tools, Mapping) else tools)
    assert isinstance(listed, list)
    described: list[dict[str, JsonValue]] = []
    for tool in listed:
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        assert isinstance(function, dict)
        parameters = function.get("parameters") or function.get("input_schema") or {"type": "object"}
        if not isinstance(parameters, dict):
            raise InputError(f"The parameters of the tool {function['name']!r} must be a JSON schema.")
        described.append(
            {"name": function["name"], "description": function.get("description") or "", "parameters": parameters}
        )
    schema_of_calls(described)
    return described
