"""The schema that a draw must fit: a JSON schema, or a pydantic model."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_origin
from uuid import UUID

from pydantic import BaseModel, JsonValue, PydanticUserError, TypeAdapter, ValidationError

from llmconf.data import shipped
from llmconf.data.cells import excerpt, read_json
from llmconf.errors import InputError
from llmconf.storage.files import PathLike, read_text
from llmconf.tasks.extraction.paths import path_of
from llmconf.tasks.extraction.shapes import Shape, require_own_references
from llmconf.text.json_replies import plain_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

SchemaSource: TypeAlias = type[BaseModel] | Mapping[str, object] | PathLike
# What decides whether a draw fits: the JSON schema, the same as pydantic reads it, or the pydantic model's own code.
Validation = Literal["json_schema", "pydantic", "code"]
_LONGEST_FAULT = 200
_FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
_ANNOTATIONS = frozenset({"title", "description", "default", "examples"})
_TYPES_OF_SCALARS: Mapping[type, tuple[str, ...]] = {
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    type(None): ("null",),
}
# The marks, in pydantic's description of a model, of checks and changes that its JSON schema does not have.
_KINDS_WITH_CODE = (
    *("function-before", "function-after", "function-wrap", "function-plain"),
    *("url", "multi-host-url", "set", "frozenset"),
)
_KEYS_WITH_CODE = frozenset(
    {"post_init", "custom_init", "strict", "now_op", "tz_constraint", "max_digits", "decimal_places"}
    | {"to_lower", "to_upper", "str_to_lower", "str_to_upper", "validate_by_name", "coerce_numbers_to_str"}
)


def model_of(source: SchemaSource | None) -> type[BaseModel] | None:
    return source if isinstance(source, type) and issubclass(source, BaseModel) else None


def read_schema(source: SchemaSource) -> dict[str, JsonValue]:
    """The JSON schema of a pydantic model, a dict, a file or an eval set's name. It may be in OpenAI's wrapping."""
    given: object = source
    if model := model_of(source):
        try:
            given = model.model_json_schema()
        except PydanticUserError as error:
            raise InputError(f"{model.__name__} has no JSON schema: {error.message}") from error
        _require_a_round_trip(model)
    elif isinstance(source, str | os.PathLike):
        path = Path(source) if Path(source).is_file() else shipped.schemas().get(str(source), Path(source))
        given = read_json(read_text(path), str(path))
    for wrapper in ("json_schema", "schema"):
        if isinstance(given, Mapping) and isinstance(given.get(wrapper), Mapping):
            given = given[wrapper]
    if not isinstance(given, Mapping) or not isinstance(schema := plain_json(given), dict):
        advice = " Make the list a field of a model." if get_origin(given) is list else ""
        raise InputError(
            f"schema must be a pydantic model, a JSON schema or a file with one; got {excerpt(given)}.{advice}"
        )
    check_schema(schema, "The schema")
    if not Shape(schema).types & {"object", "array"}:
        raise InputError('The schema must describe an object or a list, as in {"type": "object", "properties": ...}.')
    return schema


def check_schema(schema: Mapping[str, JsonValue], subject: str) -> None:
    from jsonschema import SchemaError

    try:
        _validator_type(schema).check_schema(dict(schema))
    except SchemaError as error:
        raise InputError(f"{subject} is no valid JSON schema, at {error.json_path}: {error.message}.") from None
    require_own_references(schema, schema)


def validation_for(source: SchemaSource) -> Validation:
    if (model := model_of(source)) is None:
        return "json_schema"
    return "code" if any(map(_runs_code, _parts_of(model.__pydantic_core_schema__))) else "pydantic"


def _parts_of(described: object) -> Iterator[Mapping[str, object]]:
    """Walk pydantic's description of a model."""
    inner = described if isinstance(described, list | tuple) else ()
    if isinstance(described, dict):
        inner = list(described.values())
        if any(isinstance(described.get(key), str) for key in ("type", "title")):  # and so no map of fields
            yield described
            inner = [value for key, value in described.items() if key not in ("metadata", "serialization", "default")]
    for each in inner:
        yield from _parts_of(each)


def _runs_code(part: Mapping[str, object]) -> bool:
    makes_a_default = part.get("default_factory", list) not in (list, dict)
    return makes_a_default or part.get("type") in _KINDS_WITH_CODE or any(map(part.get, _KEYS_WITH_CODE))


def _require_a_round_trip(model: type[BaseModel]) -> None:
    """An instance is judged, logged and reviewed as what it writes, which must be what it read."""
    for part in _parts_of(model.__pydantic_core_schema__):
        if part.get("serialization_exclude") or part.get("validation_alias") != part.get("serialization_alias"):
            raise InputError(
                f"{model.__name__} has a field that it does not write under the name by which it reads it. Give that "
                "field one alias= for both, and no exclude=."
            )


class Schema:
    """Tells the draws that fit from those that do not, and builds the user's own type.

    A stored calibration has only the JSON schema. So that it decides alike without the pydantic `model`, the model
    takes part in the decision only if it has code of its own, and must then be passed again.
    """

    def __init__(
        self, document: Mapping[str, JsonValue] | None, validation: Validation, model: type[BaseModel] | None
    ) -> None:
        self._document = document
        self._validation = validation
        self._model = model
        self.shape = Shape(document)

    def accepted(self, value: JsonValue) -> JsonValue:
        """The value as it is compared, or None if it does not fit."""
        if self._document is None:
            items = value if isinstance(value, list) else [value]
            return value if all(isinstance(item, dict) for item in items) else None
        if self._validation == "code":
            return plain_json(self._instance(value))
        if self._validation == "pydantic":
            value = self.shape.as_pydantic_reads(value)
        return value if self._validator.is_valid(value) else None

    def fault_in(self, value: JsonValue) -> str:
        """Say why a value does not fit."""
        if self._document is None:
            return "it is no object, and no list of objects"
        if self._model is not None:
            try:
                self._model.model_validate_json(json.dumps(value))
            except ValidationError as error:
                first = error.errors()[0]
                return f"at {path_of(first['loc'])}, {first['msg']}"
        from jsonschema.exceptions import best_match

        fault = best_match(self._validator.iter_errors(value))
        return f"at {path_of(tuple(fault.absolute_path))}, {fault.message[:_LONGEST_FAULT]}"

    def as_truth(self, value: JsonValue) -> JsonValue:
        """A label as it is compared. What a model's validators do to a draw, they do to the label too."""
        return (self.accepted(value) or value) if self._validation == "code" else value

    def built(self, written: JsonValue, accepted: JsonValue) -> object:
        """What the user gets: an instance of the model if there is one, which is None should the model refuse it."""
        return accepted if self._model is None else self._instance(written)

    @property
    def lacks_its_model(self) -> bool:
        return self._validation == "code" and self._model is None

    @property
    def changes_values(self) -> bool:
        return self._validation == "code"

    def _instance(self, value: JsonValue) -> BaseModel | None:
        if self._model is None:
            name = (self._document or {}).get("title", "MODEL")
            raise InputError(
                f"The pydantic model {name} runs code of its own, such as a validator, and a file holds none. "
                f"Pass it again: load(path, schema={name})."
            )
        try:
            return self._model.model_validate_json(json.dumps(value))
        except ValidationError:
            return None

    @cached_property
    def _validator(self) -> "Validator":
        from jsonschema import FormatChecker, validators

        # The library's own checks depend on which other packages are installed.
        formats = FormatChecker(())
        for name, kind in _FORMATS.items():
            formats.checks(name, ValidationError)(partial(_fits, TypeAdapter(kind).validate_strings))
        document = dict(self._document or {})
        check_schema(document, "The calibration's schema")
        usual = _validator_type(document)
        properties = partial(_check_properties, usual.VALIDATORS["properties"])
        validator: Validator = validators.extend(usual, {"properties": properties})(document, format_checker=formats)
        return validator


def _check_properties(
    check: Callable[..., Iterator[object]],
    validator: "Validator",
    properties: Mapping[str, JsonValue],
    value: JsonValue,
    schema: Mapping[str, JsonValue],
) -> Iterator[object]:
    """Spare the library the fields that plainly fit, since it makes a new validator for each field that it checks."""
    if isinstance(value, dict):
        properties = {
            name: own for name, own in properties.items() if not (name in value and _plainly_fits(value[name], own))
        }
    return check(validator, properties, value, schema)


def _plainly_fits(value: JsonValue, schema: JsonValue) -> bool:
    """Tell whether a schema asks for nothing but a type, or one of several, and a scalar has it."""
    if not isinstance(schema, dict):
        return False
    asks = schema.keys() - _ANNOTATIONS
    if asks == {"anyOf"} and isinstance(schema["anyOf"], list):
        return any(_plainly_fits(value, branch) for branch in schema["anyOf"])
    return asks == {"type"} and schema["type"] in _TYPES_OF_SCALARS.get(type(value), ())


def _fits(parse: Callable[[str], object], value: object) -> bool:
    return not isinstance(value, str) or (parse(value) is not None and not value.isdecimal())


def _validator_type(schema: Mapping[str, JsonValue]) -> "type[Validator]":
    from jsonschema import Draft202012Validator, validators

    found: type[Validator] = validators.validator_for(dict(schema), default=Draft202012Validator)
    return found
