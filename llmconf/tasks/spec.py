"""What a task's scores depend on. Its dump is the fingerprint that calibrations and score records store."""

from collections.abc import Mapping
from functools import cache
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from llmconf.errors import InputError
from llmconf.storage.documents import as_stored
from llmconf.storage.fingerprints import CURRENT_RULES, TEXT_RULES, Fingerprint, require_match

NEWEST_TEXT_RULES: int = CURRENT_RULES[TEXT_RULES]


class Stored(BaseModel):
    """A frozen part of a stored file. It is written with the fields that it was read or made with, and no others."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def dump(self) -> dict[str, JsonValue]:
        return self.model_dump(mode="json", exclude_unset=True)


class Spec(Stored):
    """The settings that every task has. A backend's own, such as `revision` and `dtype`, are kept as extra fields.

    A field's default is what a stored fingerprint means if it lacks the field. So a new field refuses no older file,
    as long as its default is the older behaviour.
    """

    model_config = ConfigDict(extra="allow")
    # The fields that mean something for scores from elsewhere. The others are a model's.
    recorded_fields: ClassVar[tuple[str, ...]] = ()

    task: str
    model: str | None = None
    depends_on: dict[str, JsonValue] = Field(default_factory=dict)
    text_rules: int = 1

    @classmethod
    def read(cls, fingerprint: Mapping[str, object], source: str) -> Self:
        task = cls.model_fields["task"].default
        if fingerprint.get("task") != task:
            raise InputError(f"{source} holds scores for the task {fingerprint.get('task')!r}, not for {task}.")
        try:
            spec = cls.model_validate(fingerprint)
            damaged = spec._damaged_field()
        except ValidationError as error:
            damaged = _field(error)
        if damaged:
            raise InputError(f"The fingerprint in {source} has no valid {damaged!r}. Score the rows again.")
        return spec

    @classmethod
    @cache
    def of_defaults(cls, *, recorded: bool) -> Self:
        """A spec that states each of its defaults, for a model or for scores from elsewhere."""
        names = {"task", "model", "depends_on", *cls.recorded_fields} if recorded else set(cls.model_fields)
        return cls.model_validate(cls.model_construct().model_dump(include=names))

    def changed(self, **fields: object) -> Self:
        """A copy with other values for these fields. None leaves a field as it is."""
        assert fields.keys() <= type(self).model_fields.keys(), fields
        given = {name: value.dump() if isinstance(value, Stored) else value for name, value in fields.items()}
        return self.with_fields({name: value for name, value in given.items() if value is not None})

    def with_fields(self, fields: Mapping[str, object]) -> Self:
        """A copy that also has these fields, such as those of a backend's fingerprint."""
        try:
            return self.model_validate(self.dump() | as_stored(fields))
        except ValidationError as error:
            raise InputError(f"The setting {_field(error)!r} is not valid: {error.errors()[0]['msg']}.") from None

    def require_match(self, other: "Spec", subject: str, owner: str) -> None:
        """Refuse `other` if any field differs. `subject` and `owner` say whose it and this one are."""
        expected: Fingerprint = self.model_dump(mode="json")
        require_match(expected, dict.fromkeys(expected) | other.model_dump(mode="json"), subject, owner)

    @property
    def live(self) -> bool:
        """Whether llmconf computes the scores. If not, rows bring them."""
        return self.model is not None

    @property
    def has_newest_text_rules(self) -> bool:
        return self.text_rules == NEWEST_TEXT_RULES

    def _damaged_field(self) -> str | None:
        """A field whose value has the right type, but does not fit the others."""
        return None


def _field(error: ValidationError) -> str:
    return str(error.errors()[0]["loc"][0])
