"""What a JSON schema says about each place in an object: its types, its default and what lies below it."""

import re
from collections.abc import Mapping
from functools import cached_property
from urllib.parse import unquote

from pydantic import JsonValue

from llmconf.errors import InputError
from llmconf.storage.documents import Document

NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII)
NUMBER_TYPES = frozenset({"number", "integer"})
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_MOST_REFERENCES = 32


class Shape:
    """One place in a schema, with its references resolved. An empty schema allows anything.

    types     the JSON types that it allows beside null, or none if it does not say
    members   the values of an enum, or none
    variants  the shapes that an object may take, where there are several
    """

    def __init__(self, schema: object = None, root: Document | None = None, depth: int = 0) -> None:
        given: Document = schema if isinstance(schema, Mapping) else {}
        self._root = given if root is None else root
        own = _resolved(given, self._root, depth)
        branches = [Shape(each, self._root, depth + 1) for each in (*own.get("anyOf", ()), *own.get("oneOf", ()))]
        filled = [each for each in branches if each.types or not each.nullable or each.members]
        allows_anything = any(not each._schema for each in branches)
        self._schema: Document = {**filled[0]._schema, **own} if len(filled) == 1 and not allows_anything else own

        members = [own["const"]] if "const" in own else own.get("enum", [])
        stated = own.get("type", [_TYPE_NAMES.get(type(member), "null") for member in members])
        types = {stated} if isinstance(stated, str) else set(stated)
        if not types and not allows_anything:
            types = {name for each in branches for name in each.types}
            types |= {"null" for each in branches if each.nullable}
        self.types: frozenset[str] = frozenset(types - {"null"})
        self.nullable: bool = "null" in types or not types
        self.members: list[JsonValue] = members
        if not members and all(each.members for each in filled):
            self.members = [member for each in filled for member in each.members]
        self.format: str | None = self._schema.get("format")
        self.unique: bool = bool(self._schema.get("uniqueItems"))
        self.default: JsonValue = self._schema.get("default")
        self.required: list[str] = self._schema.get("required", [])
        objects = [each for branch in filled for each in branch.variants or [branch] if "object" in each.types]
        self.variants: list[Shape] = objects if len(objects) > 1 and "properties" not in own else []

    @cached_property
    def properties(self) -> dict[str, "Shape"]:
        return {name: Shape(each, self._root) for name, each in self._schema.get("properties", {}).items()}

    @cached_property
    def open(self) -> bool:
        """Whether an object here is expected to have keys that the schema does not list."""
        further = self._schema.get("additionalProperties", "properties" not in self._schema)
        return further is not False or bool(self._schema.get("patternProperties"))

    @cached_property
    def tags(self) -> dict[str, JsonValue]:
        """The fields that can have only one value, and so tell this variant from others."""
        return {name: each.members[0] for name, each in self.properties.items() if len(each.members) == 1}

    def child(self, key: str) -> "Shape":
        return self.properties.get(key) or self._further

    def item(self, position: int) -> "Shape":
        return self._leading_items[position] if position < len(self._leading_items) else self._items

    def variant_for(self, value: Mapping[str, JsonValue]) -> "Shape":
        """The variant whose tags, such as a tool's name, this object has. If that is not one, it may be anything."""
        if not self.variants:
            return self
        fitting = [each for each in self.variants if each.tags and each.tags.items() <= value.items()]
        return fitting[0] if len(fitting) == 1 else ANYTHING

    def has(self, pattern: list[str]) -> bool:
        """Tell whether an object of this shape can have a field with these keys."""
        if not pattern:
            return True
        if self.variants:
            return any(each.has(pattern) for each in self.variants)
        if "array" in self.types:
            return any(each.has(pattern) for each in (*self._leading_items, self._items))
        if pattern[0] in self.properties:
            return self.properties[pattern[0]].has(pattern[1:])
        return self.open and (not self.types or "object" in self.types)

    def as_pydantic_reads(self, value: JsonValue) -> JsonValue:
        """The value without keys that are not asked for, and with numbers for numerals in quotes."""
        if isinstance(value, dict):
            shape = self.variant_for(value)
            keeps_all = shape.open or "additionalProperties" in shape._schema  # which then refuses them
            kept = [key for key in value if keeps_all or key in shape.properties]
            return {key: shape.child(key).as_pydantic_reads(value[key]) for key in kept}
        if isinstance(value, list):
            return [self.item(at).as_pydantic_reads(item) for at, item in enumerate(value)]
        if isinstance(value, str) and "string" not in self.types and not self.members:
            if self.types & NUMBER_TYPES and NUMERAL.fullmatch(value.strip()):
                return int(value) if value.strip().isdecimal() else float(value)
            if "boolean" in self.types and value.lower() in ("true", "false"):
                return value.lower() == "true"
        return value

    @cached_property
    def _further(self) -> "Shape":
        return self._shape_of(self._schema.get("additionalProperties"))

    @cached_property
    def _items(self) -> "Shape":
        return self._shape_of(self._schema.get("items"))

    @cached_property
    def _leading_items(self) -> list["Shape"]:
        leading = self._schema.get("prefixItems", self._schema.get("items"))  # older drafts list them under items
        return list(map(self._shape_of, leading)) if isinstance(leading, list) else []

    def _shape_of(self, schema: object) -> "Shape":
        return Shape(schema, self._root) if schema and isinstance(schema, Mapping) else ANYTHING


def _resolved(schema: Document, root: Document, depth: int) -> Document:
    """The schema with what it refers to, and the parts of its `allOf`, merged into it."""
    if depth > _MOST_REFERENCES:
        raise InputError("The schema refers to itself without an object or a list in between.")
    parts = [_referred_to(schema["$ref"], root)] if "$ref" in schema else []
    parts += [part for part in schema.get("allOf", ()) if isinstance(part, Mapping)]
    own = {name: value for name, value in schema.items() if name not in ("$ref", "allOf")}
    merged: dict[str, object] = {}
    properties: dict[str, object] = {}
    for part in (*(_resolved(each, root, depth + 1) for each in parts), own):
        merged |= part
        properties |= part.get("properties", {})
    if properties:
        merged |= {"properties": properties}
        merged.setdefault("type", "object")
    return merged


def _referred_to(reference: str, root: Document) -> Document:
    found: object = root if reference == "#" or reference.startswith("#/") else None
    for escaped in unquote(reference).split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(found, list):
            found = {str(at): item for at, item in enumerate(found)}
        found = found.get(step) if isinstance(found, Mapping) else None
    if not isinstance(found, Mapping | bool):
        raise InputError(f"The schema refers to {reference!r}, which is no part of it. Put that under $defs.")
    return found if isinstance(found, Mapping) else {}


def require_own_references(schema: object, root: Document) -> None:
    """Refuse a reference that leads nowhere, or out of the schema: a validator would go and fetch that."""
    if isinstance(schema, Mapping):
        for name in ("$ref", "$dynamicRef", "$recursiveRef"):
            if isinstance(schema.get(name), str):
                _referred_to(schema[name], root)
                Shape({"$ref": schema[name]}, root)
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        require_own_references(part, root)


ANYTHING = Shape()
