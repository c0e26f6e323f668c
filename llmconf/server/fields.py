"""An object as fields that a person fills in or corrects, and the object that such fields stand for."""

import json
import re
from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel, JsonValue

from llmconf.data.cells import number, truth_value
from llmconf.storage.documents import to_json
from llmconf.tasks.extraction.paths import COMPLETE, below
from llmconf.tasks.extraction.shapes import NUMBER_TYPES, Shape

FieldType = Literal["text", "number", "boolean", "any", "object", "list"]

_TYPES: dict[type, FieldType] = {
    str: "text",
    int: "number",
    float: "number",
    bool: "boolean",
    dict: "object",
    list: "list",
}
_SCHEMA_TYPES: dict[str, FieldType] = {"string": "text", "boolean": "boolean", "object": "object", "array": "list"}
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?")
_DEEPEST_BLANK = 5  # a schema may refer to itself


class ObjectField(BaseModel):
    """One value, or an object or a list with its `fields`.

    `unchanged` is the value as JSON until somebody edits its `text`, since a browser would round a long number.
    `blank` is what is added to a list, or to an object that may have further fields.
    """

    name: str
    type: FieldType
    text: str = ""
    unchanged: str | None = None
    options: list[str] = []
    doubtful: bool = False
    fields: list["ObjectField"] = []
    blank: "ObjectField | None" = None

    def value(self) -> JsonValue:
        """Return what the field stands for. One that was left empty stands for None, and is left out of its parent."""
        if self.type in ("object", "list"):
            filled = [field for field in self.fields if not field._is_empty()]
            if self.unchanged == "null" and not filled:
                return None
            if self.type == "list":
                return [field.value() for field in filled]
            return {field.name: field.value() for field in filled}
        if self.unchanged is not None:
            stored: JsonValue = json.loads(self.unchanged)
            return stored
        return self._typed(self.text.strip()) if self.text.strip() else None

    def _typed(self, typed: str) -> JsonValue:
        if self.type == "boolean":
            return truth_value(typed, self.name or "An item")
        if self.type != "text" and _JSON_SCALAR.fullmatch(typed) and (self.type == "any" or typed[-1].isdigit()):
            scalar: JsonValue = json.loads(typed)
            return scalar
        return number(typed, self.name or "An item") if self.type == "number" else typed

    def _is_empty(self) -> bool:
        if self.unchanged is not None:
            return False
        if self.type == "list":
            return all(field._is_empty() for field in self.fields)
        if self.type == "object":
            return all(field._is_empty() or field.value() == [] for field in self.fields)
        return not self.text.strip()


def filled_in(value: JsonValue, shape: Shape, doubtful: Collection[str], name: str = "", path: str = "") -> ObjectField:
    """Make the fields of a value, with empty ones for those of the schema that it lacks."""
    is_doubtful = (path or COMPLETE) in doubtful
    if value is None:
        return left_blank(None, shape, name).model_copy(update={"doubtful": is_doubtful, "unchanged": "null"})
    field = left_blank(value, shape, name)
    field.doubtful = is_doubtful
    field.unchanged = to_json(value)
    if isinstance(value, dict):
        shape = shape.variant_for(value)
        given = {key: filled_in(each, shape.child(key), doubtful, key, below(path, key)) for key, each in value.items()}
        lacking = [left_blank(None, each, key) for key, each in shape.properties.items() if key not in given]
        for each in lacking:
            each.doubtful = below(path, each.name) in doubtful
        field.fields = [*given.values(), *lacking]
    elif isinstance(value, list):
        field.fields = [filled_in(each, shape.item(at), doubtful, "", below(path, at)) for at, each in enumerate(value)]
    else:
        field.text = _written(value)
    return field


def left_blank(like: JsonValue, shape: Shape, name: str = "", depth: int = 0) -> ObjectField:
    """Make empty fields for the schema or, where that says nothing, for a value of the same kind as `like`."""
    field = ObjectField(name=name, type=_type_of(like, shape))
    if field.type == "boolean":
        field.options = ["yes", "no"]
    elif shape.members:
        field.options = [_written(member) for member in shape.members if member is not None]
    if depth == _DEEPEST_BLANK:
        return field
    if field.type == "object":
        given = like if isinstance(like, dict) else {}
        keys = list(shape.properties) or sorted(given)
        field.fields = [left_blank(given.get(key), shape.child(key), key, depth + 1) for key in keys]
        field.blank = ObjectField(name="", type="any") if shape.open else None
    elif field.type == "list":
        field.unchanged = None if like is None else "[]"
        first = like[0] if isinstance(like, list) and like else None
        field.blank = left_blank(first, shape.item(0), "", depth + 1)
    return field


def _type_of(like: JsonValue, shape: Shape) -> FieldType:
    if like is not None:
        return _TYPES[type(like)]
    if shape.types and shape.types <= NUMBER_TYPES:
        return "number"
    return _SCHEMA_TYPES.get(min(shape.types), "any") if len(shape.types) == 1 else "any"


def _written(value: JsonValue) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else to_json(value)
