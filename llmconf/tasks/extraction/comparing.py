"""The fields of an object, and which of them differ from those of another object.

A field is a scalar, a null or absent value, or the completeness of a list. Calibration, agreement between draws and the
monitor all compare through here.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any, Literal, TypeAlias

from pydantic import JsonValue

from llmconf.data.cells import excerpt
from llmconf.errors import InputError
from llmconf.storage.documents import digest
from llmconf.tasks.extraction.pairing import best_pairs
from llmconf.tasks.extraction.paths import COMPLETE, below
from llmconf.tasks.extraction.scalars import as_number, key_of, plain_key
from llmconf.tasks.extraction.shapes import Shape
from llmconf.tasks.extraction.spec import ExtractionSpec
from llmconf.tasks.plugins import Plugin
from llmconf.text.json_replies import Steps, exact_key

Compare: TypeAlias = Mapping[str, Callable[[Any, Any], object]]
EVERY_FIELD = ""  # the pattern of a tolerance for all numbers
_NO_CHILDREN: Mapping[str | int, "Node"] = {}
_CONTAINER_TYPES = {"object": "object", "list": "array"}


@dataclass(slots=True, eq=False)
class Node:
    """A value at its place in an object, with the schema's defaults filled in. Nodes with equal keys are the same.

    A value that the user's function compares is one `scalar`, whatever it holds. `misfit` says how a value is not of
    the schema's type.
    """

    value: JsonValue
    shape: Shape
    steps: Steps
    path: str
    pattern: str
    kind: Literal["null", "scalar", "list", "object"]
    key: Hashable
    children: Mapping[str | int, "Node"]
    misfit: str | None = None

    @property
    def name(self) -> str:
        return self.path or COMPLETE

    @property
    def is_field(self) -> bool:
        """Whether it can be wrong. An object can only if it is empty."""
        return self.kind != "object" or not self.children

    def walk(self) -> list["Node"]:
        """List this node and all below it, in reading order."""
        found = [self]
        for child in self.children.values():
            if child.children:
                found += child.walk()
            else:
                found.append(child)
        return found

    def fields(self) -> list["Node"]:
        return [node for node in self.walk() if node.is_field]


@dataclass(slots=True)
class Alignment:
    """How an object compares with another.

    wrong    the paths of its fields that differ
    missing  what only the other has, by the path that it would have here
    others   the other's node for each wrong path, where there is one; for every path if it `is_thorough`
    """

    wrong: set[str] = field(default_factory=set)
    missing: dict[str, Node] = field(default_factory=dict)
    others: dict[str, Node] = field(default_factory=dict)
    is_thorough: bool = False

    @property
    def differences(self) -> set[str]:
        return self.wrong | self.missing.keys()


class Comparison:
    """Compares objects by a spec's schema and settings. `functions` are those that the spec has only the names of."""

    def __init__(self, spec: ExtractionSpec, shape: Shape, functions: Compare) -> None:
        self._shape = shape
        self.has_schema = bool(spec.json_schema or spec.tools)
        self._calls = spec.calls
        self._unordered = {*spec.unordered, ""} if spec.calls else set(spec.unordered)
        self._caseless = set(spec.caseless)
        self._absolute = {pattern: Decimal(str(size)) for pattern, size in spec.tolerance.items()}
        self._relative = {pattern: Decimal(str(size)) for pattern, size in spec.relative_tolerance.items()}
        self._plugins = {name: Plugin("compare", stored, functions.get(name)) for name, stored in spec.compare.items()}

    def tree(self, value: JsonValue, like: Node | None = None) -> Node:
        """Give the nodes of a value. Where the tree `like` has the very same value, its nodes are shared."""
        return self._node(value, self._shape, (), "", "", like)

    def true_tree(self, truth: JsonValue, like: Node | None = None) -> Node:
        """The tree of a label. One that no draw could equal, since it is not of the schema's types, is refused."""
        tree = self.tree(truth, like)
        if not self.has_schema:
            return tree
        nodes = tree.walk()
        if misfit := next((node for node in nodes if node.misfit), None):
            raise InputError(f"in answer, {misfit.path or 'the whole'} {misfit.misfit}.")
        for node in nodes:
            _require_the_schemas_names(node)
        asked = tree.shape.properties.keys()
        if isinstance(truth, dict) and truth and not tree.shape.open and asked.isdisjoint(truth):
            raise InputError(f"answer has none of the schema's fields {excerpt(list(asked), 200)}.")
        return tree

    def align(self, ours: Node, theirs: Node, place: str, thorough: bool = False) -> Alignment:
        """Compare two objects. One tool call is compared with the closest of a list of them."""
        found = Alignment(is_thorough=thorough)
        if self._calls and ours.kind == "object" and theirs.kind == "list":
            options = [self.align(ours, call, place, thorough) for call in theirs.children.values()]
            if options:
                return min(options, key=lambda option: len(option.differences))
        elif self._calls and ours.kind == "list" and theirs.kind == "object":
            theirs = Node(theirs.value, ours.shape, (), "", "", "list", None, {0: theirs})
        self._align(ours, theirs, found, place)
        return found

    def _node(self, value: JsonValue, shape: Shape, steps: Steps, path: str, pattern: str, like: Node | None) -> Node:
        if value is None and not shape.nullable:  # as a table has it for an absent field
            value = _when_absent(shape)
        if like and like.value == value and exact_key(like.value) == exact_key(value):
            return like
        node = Node(value, shape, steps, path, pattern, "null", None, _NO_CHILDREN)
        if value is None:
            return node
        if pattern in self._plugins:
            node.kind = "scalar"
            node.key = digest(value)
        elif isinstance(value, dict):
            self._fill_object(node, value, like)
        elif isinstance(value, list):
            self._fill_list(node, value, like)
        else:
            try:
                node.key = key_of(value, shape, pattern in self._caseless, self._calls)
            except InputError as error:
                node.key = plain_key(value)
                node.misfit = str(error)
            node.kind = "null" if node.key is None else "scalar"
        if shape.types and node.kind in _CONTAINER_TYPES and _CONTAINER_TYPES[node.kind] not in shape.types:
            node.misfit = f"is {excerpt(value)}, and the schema asks for the type {' or '.join(sorted(shape.types))}"
        return node

    def _fill_object(self, node: Node, value: Mapping[str, JsonValue], like: Node | None) -> None:
        node.kind = "object"
        shape = node.shape = node.shape.variant_for(value)
        known = like.children if like and like.shape is shape else _NO_CHILDREN
        children: dict[str | int, Node] = {}
        keys = []
        for key in dict.fromkeys([*shape.properties, *value]) if shape.properties else value:
            child_shape = shape.child(key)
            child = children[key] = self._node(
                value[key] if key in value else _when_absent(child_shape),
                child_shape,
                (*node.steps, key),
                below(node.path, key),
                below(node.pattern, key),
                known.get(key),
            )
            if child.kind != "null":
                keys.append((key, child.key))
        node.children = children
        node.key = "object", frozenset(keys)

    def _fill_list(self, node: Node, value: list[JsonValue], like: Node | None) -> None:
        node.kind = "list"
        shape = node.shape
        known = like.children if like and like.shape is shape else _NO_CHILDREN
        node.children = {
            at: self._node(item, shape.item(at), (*node.steps, at), below(node.path, at), node.pattern, known.get(at))
            for at, item in enumerate(value)
        }
        keys = [child.key for child in node.children.values()]
        node.key = "list", _in_any_order(keys) if self._is_unordered(node) else tuple(keys)

    def _is_unordered(self, node: Node) -> bool:
        """The rows of a list of lists share its pattern, and keep their order."""
        is_a_row = bool(node.steps) and isinstance(node.steps[-1], int)
        return node.shape.unique or (node.pattern in self._unordered and not is_a_row)

    def _align(self, ours: Node, theirs: Node | None, found: Alignment, place: str) -> None:
        """`theirs` is None where nothing in the other object stands for ours, such as for an invented item."""
        if theirs is not None:
            if ours.key == theirs.key and not found.is_thorough:
                return
            found.others[ours.name] = theirs
        if theirs is None or ours.kind != theirs.kind or self._are_other_variants(ours, theirs):
            found.wrong.update(node.name for node in ours.fields())
        elif ours.kind == "object":
            self._align_objects(ours, theirs, found, place)
        elif ours.kind == "list":
            pairs = self._pairs(ours, theirs, place)
            if not len(pairs) == len(ours.children) == len(theirs.children):
                found.wrong.add(ours.name)
            for at, item in ours.children.items():
                self._align(item, pairs.get(at), found, place)
        elif ours.key != theirs.key and not self._are_close(ours, theirs, place):
            found.wrong.add(ours.name)

    def _are_other_variants(self, ours: Node, theirs: Node) -> bool:
        """The arguments of one tool say nothing about those of another."""
        if ours.kind != "object":
            return False
        if self._calls and not ours.pattern:
            return ours.children["name"].key != theirs.children["name"].key
        return ours.shape.tags != theirs.shape.tags and not ours.shape.open

    def _align_objects(self, ours: Node, theirs: Node, found: Alignment, place: str) -> None:
        for key, child in ours.children.items():
            other = theirs.children.get(key)
            is_settled = other is child and not found.is_thorough
            if not is_settled and (other or child.kind != "null"):
                self._align(child, other, found, place)
        if ours.shape.open and not theirs.children.keys() <= ours.children.keys():
            for key, child in theirs.children.items():
                if key not in ours.children and child.kind != "null":
                    found.missing[below(ours.path, key)] = child

    def _pairs(self, ours: Node, theirs: Node, place: str) -> dict[str | int, Node]:
        """Their item for each of ours that has one: by position, or else so that the most fields agree."""
        if not self._is_unordered(ours):
            return {at: item for at, item in theirs.children.items() if at in ours.children}
        waiting: dict[Hashable, list[Node]] = {}
        for item in theirs.children.values():
            waiting.setdefault(item.key, []).append(item)
        pairs = {at: waiting[item.key].pop() for at, item in ours.children.items() if waiting.get(item.key)}
        unpaired = [item for at, item in ours.children.items() if at not in pairs]
        others = [item for items in waiting.values() for item in items]
        if unpaired and others:
            found = best_pairs(unpaired, others, partial(self._shared, place=place))
            pairs |= {item.steps[-1]: other for item, other in found}
        return pairs

    def _shared(self, ours: Node, theirs: Node, place: str) -> int:
        found = Alignment()
        self._align(ours, theirs, found, place)
        return sum(node.kind == "scalar" and node.name not in found.wrong for node in ours.walk())

    def _are_close(self, ours: Node, theirs: Node, place: str) -> bool:
        if plugin := self._plugins.get(ours.pattern):
            return plugin.verdict(place, ours.value, theirs.value)
        given, true = ours.key, theirs.key
        if not (ours.shape.types or self._calls):  # with no type to go by, a number may stand in quotes on one side
            if isinstance(given, Decimal) and isinstance(true, str):
                true = as_number(true)
            elif isinstance(given, str) and isinstance(true, Decimal):
                given = as_number(given)
        if not (isinstance(given, Decimal) and isinstance(true, Decimal)):
            return False
        if not (self._absolute or self._relative):
            return given == true
        allowed = max(_tolerance(self._absolute, ours), _tolerance(self._relative, ours) * abs(true))
        return abs(given - true) <= allowed


def _in_any_order(keys: list[Hashable]) -> Hashable:
    distinct = frozenset(keys)
    return distinct if len(distinct) == len(keys) else (frozenset(Counter(keys).items()), len(keys))


def _require_the_schemas_names(label: Node) -> None:
    """A label may have more fields than the schema, or fewer. With both at once, a name is misspelt."""
    if label.kind != "object" or not isinstance(label.value, dict) or label.shape.open:
        return
    unknown = [below(label.path, key) for key in label.value if key not in label.shape.properties]
    lacking = [below(label.path, key) for key in label.shape.required if key not in label.value]
    if unknown and lacking:
        raise InputError(
            f"answer has {unknown[0]}, which the schema lacks, and no {lacking[0]}. "
            "Use the schema's names, with null for a value that is not in the document."
        )


def _tolerance(sizes: Mapping[str, Decimal], node: Node) -> Decimal:
    """One for all numbers leaves out the schema's integers and enums, which are counts and codes."""
    if node.pattern in sizes:
        return sizes[node.pattern]
    is_exact = node.shape.types == {"integer"} or node.shape.members
    return Decimal(0) if is_exact else sizes.get(EVERY_FIELD, Decimal(0))


def _when_absent(shape: Shape) -> JsonValue:
    """An absent field means its default. An absent list or map that cannot be null is empty."""
    if shape.default is None and not shape.nullable:
        if shape.types == {"array"}:
            return []
        if shape.types == {"object"} and not (shape.properties or shape.variants):
            return {}
    return shape.default
