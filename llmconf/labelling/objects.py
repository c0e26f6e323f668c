"""Asking for the true object of an extraction, with a blank for each of its fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from llmconf.data.cells import column_name, excerpt, is_missing, items, number, structure, text, truth_value
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option
from llmconf.labelling.blanks import Blank, OptionBlank
from llmconf.labelling.forms import Form, Label
from llmconf.storage.documents import as_stored, to_json
from llmconf.tasks.choice.label_lists import NO_TOOL
from llmconf.tasks.extraction.calls import read_calls
from llmconf.tasks.extraction.schemas import SchemaSource, read_schema
from llmconf.tasks.extraction.shapes import ANYTHING, NUMBER_TYPES, Shape

_NULL = "null"
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_EXAMPLES = {"array": '["a", "b"]', "object": '{"a": 1}'}


@dataclass(frozen=True)
class FieldBlank(Blank):
    """A blank for one field, read by the field's type. A list or an object is written as JSON."""

    shape: Shape = ANYTHING

    def read(self, cell: object) -> object:
        typed = text(cell) if isinstance(cell, str) else self.written(cell)
        types = self.shape.types
        if typed.lower() == _NULL and typed not in self.options:
            return None
        if self.shape.members:
            chosen = OptionBlank(self.name, self.prompt, self.options).read(typed)
            if chosen not in self.options:
                raise InputError(f"{self.name} takes one value; found {excerpt(typed)}.")
            return self.shape.members[self.options.index(str(chosen))]
        if isinstance(nested := structure(typed), list | dict) and types != {"string"}:
            return as_stored(nested)
        if not types or "string" in types:
            return typed
        if types & NUMBER_TYPES:
            return int(typed) if typed.removeprefix("-").isdecimal() else number(cell, self.name)
        if "boolean" in types:
            return truth_value(typed, self.name)
        raise InputError(f"{self.name} must be JSON, such as {_EXAMPLES[min(types)]}; found {excerpt(typed)}.")

    @property
    def lists_options(self) -> bool:
        return True

    @property
    def takes_numbers(self) -> bool:
        return bool(self.shape.types) and self.shape.types <= NUMBER_TYPES and not self.shape.members


class ObjectForm(Form):
    """A form whose blanks together are the row's `answer`. An empty blank is a field that the object lacks."""

    def label_in(self, row: Row) -> Label | None:
        if is_missing(row.get("answer")):
            return None
        if not isinstance(answer := structure(row["answer"]), dict):
            raise InputError(f"the answer must be an object; found {excerpt(answer)}.")
        return dict(as_stored(answer))

    def labelled(self, row: Row, label: Label) -> Row:
        return self.unlabelled(row) | {"answer": label}

    def unlabelled(self, row: Row) -> Row:
        return {name: value for name, value in row.items() if name != "correct"} | {"answer": None}


class CallForm(ObjectForm):
    """A form for a tool call. Several calls are given as a JSON list in place of the arguments."""

    def read(self, cells: Mapping[str, object]) -> Label | None:
        label = super().read(cells)
        if label is not None and not isinstance(label["name"], str):
            raise InputError("name takes one tool. For several calls, list them all under arguments.")
        if label is not None and read_calls(self.labelled({}, label)["answer"]) is None:
            raise InputError(
                'arguments must be a JSON object, or a list of calls such as [{"name": "f", "arguments": {}}].'
            )
        return label

    def label_in(self, row: Row) -> Label | None:
        calls = read_calls(row.get("answer"))
        if isinstance(calls, list):
            first = calls[0] if calls else None
            return {"name": first["name"], "arguments": calls} if isinstance(first, dict) else {"name": NO_TOOL}
        return super().label_in(row)

    def labelled(self, row: Row, label: Label) -> Row:
        arguments = label.get("arguments", {})
        if label["name"] == NO_TOOL:
            return self.unlabelled(row) | {"answer": []}
        call = arguments if isinstance(arguments, list) else {"name": label["name"], "arguments": arguments}
        return self.unlabelled(row) | {"answer": call}


def call_form(tools: Sequence[str]) -> Form:
    """Ask for the tool, among these names, and for its arguments."""
    name = OptionBlank("name", "The right tool", tuple(tools))
    arguments = FieldBlank(
        "arguments", "Its arguments, as JSON", optional=True, shape=Shape({"type": ["array", "object"]})
    )
    return CallForm([name, arguments])


def object_form(table: Table, schema: SchemaSource | None) -> Form:
    """Ask for each field of the schema or, without one, for each that the recorded objects have."""
    fields = Shape(_schema_of_recorded(table) if schema is None else read_schema(schema)).properties
    if not fields:
        raise InputError(
            f"To label objects, name their fields: {option('schema')} takes a JSON schema with properties."
        )
    if len(set(map(column_name, fields))) < len(fields):
        raise InputError("Two fields of the schema differ only in case or spacing, so a sheet cannot tell them apart.")
    return ObjectForm([_blank(name, shape) for name, shape in fields.items()])


def _recorded_objects(row: Row) -> list[Mapping[str, object]]:
    """The objects among a row's `samples` and its `prediction`."""
    cells = map(structure, [row.get("prediction"), *(items(row.get("samples")) or ())])
    return [cell for cell in cells if isinstance(cell, Mapping)]


def _schema_of_recorded(table: Table) -> Mapping[str, JsonValue]:
    types: dict[str, set[str]] = {}
    for row in table.rows:
        for found in _recorded_objects(row):
            for name, value in as_stored(found).items():
                types.setdefault(name, set()).add(_JSON_TYPES.get(type(value), _NULL))
    return {"properties": {name: {"type": [*sorted(found)]} for name, found in types.items()}}


def _blank(name: str, shape: Shape) -> FieldBlank:
    options = tuple(member if isinstance(member, str) else to_json(member) for member in shape.members)
    if shape.types == {"boolean"}:
        options = options or ("true", "false")
    return FieldBlank(name, f"{name} (empty if it has none)", options, optional=True, shape=shape)
