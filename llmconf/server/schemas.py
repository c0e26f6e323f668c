"""The bodies of requests and replies, as `/openapi.json` describes them for the calibration in use."""

from dataclasses import MISSING, fields
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, JsonValue, create_model

from llmconf.routing.guards import Guard
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.escalation.proposals import PROPOSED
from llmconf.tasks.predictions import Reason

Id = str | int
Number = float | Literal["Infinity", "-Infinity"]  # strict JSON has no such numbers

# The fields that a row to predict may have, if its task knows them.
_ROW_FIELDS: dict[str, tuple[object, str]] = {
    "id": (Id, "Your name for the row. With it, a request can be sent again safely."),
    "question": (str, "The message or question."),
    "messages": (list[dict[str, JsonValue]], "A conversation, in the form of OpenAI's or Anthropic's API."),
    "context": (str | list[str], "The document or the retrieved passages."),
    "choices": (list[str] | dict[str, str], "The row's own options."),
    "response": (str, "The text whose claims are filtered."),
    "claims": (list[JsonValue], "The claims, with any recorded scores."),
    "probs": (list[float] | dict[str, float], "Recorded probabilities of the options."),
    "logits": (list[float] | dict[str, float], "Recorded logits of the options."),
    "samples": (list[JsonValue], "Recorded answers, drawn at random."),
    "confidence": (float | dict[str, float], "A recorded confidence, or one for each tier."),
    "prediction": (JsonValue, "Your own model's answer or forecast."),
    "proposed": (JsonValue, "For a guard: the tool's name, or the whole call, that an agent wants to make."),
    "lower": (float, "Your own model's lower bound."),
    "upper": (float, "Your own model's upper bound."),
    "scale": (float, "The expected size of the error."),
}


class ErrorReply(BaseModel):
    error: str = Field(description="The cause and, where there is one, the remedy.")


ERRORS: dict[int | str, dict[str, object]] = {
    "4XX": {"model": ErrorReply, "description": "The request is at fault. Sending it again does not help."},
    "5XX": {"model": ErrorReply, "description": "Nothing was decided. Send it again, with the same id."},
}


class RouteReply(BaseModel):
    """A decision. The fields of the task's prediction are in it too."""

    model_config = ConfigDict(extra="allow")

    id: Id | None = Field(description="The row's own id, or one that was made for it.")
    answer: JsonValue = Field(description="The automatic answer, or null if the row is escalated.")
    escalate: bool
    reason: Reason | None = Field(description="Why it is escalated.")
    candidates: list[JsonValue] = Field(description="The likely answers.")
    ticket: int | None = Field(description="Where the reviewed answer will be, if there is a queue.")
    calibration_id: str
    proceed: bool | None = Field(None, description="For a row with `proposed`, whether that call may be made.")


class TicketReply(BaseModel):
    ticket: int
    id: Id | None
    open: bool = Field(description="Whether it still waits for a reviewer.")
    answer: JsonValue = Field(description="The reviewed answer. It is null while open, and after a bare no.")
    correct: bool | None = Field(description="For a recorded confidence, whether your prediction was right.")
    reviewer: str | None


class OutcomeBody(BaseModel):
    """The truth for a routed row: `truth`, the task's own field for it, or whether the answer was `correct`."""

    model_config = ConfigDict(extra="allow")

    id: Id
    truth: JsonValue = None
    correct: bool | None = None
    audited: bool = Field(False, description="Whether the row was drawn at random for checking.")


class OutcomeReply(BaseModel):
    id: Id


class HealthReply(BaseModel):
    status: Literal["ok"]
    task: str
    calibration_id: str
    file_refused: bool = Field(description="Whether a newer calibration file could not be used.")


def row_model(calibrated: AnyCalibrated) -> type[BaseModel]:
    known: dict[str, Any] = {
        name: Annotated[kind | None, Field(None, description=description)]  # type: ignore[operator]
        for name, (kind, description) in _ROW_FIELDS.items()
        if name in calibrated.adapter.fields or (name == PROPOSED and Guard(calibrated).required)
    }
    own_columns = filter(None, [calibrated.provenance.group_by, *calibrated.adapter.variables])
    own: dict[str, Any] = {name: (JsonValue, None) for name in own_columns if name.isidentifier() and name[0] != "_"}
    return create_model("Row", __config__=ConfigDict(extra="allow"), __doc__="What `predict` takes.", **own | known)


def prediction_model(calibrated: AnyCalibrated) -> type[BaseModel]:
    """Describe `to_dict()` of what the task's `predict` returns."""
    kind = get_type_hints(calibrated.predict)["return"]
    hints = get_type_hints(kind)
    described: dict[str, Any] = {
        field.name: (_as_written(hints[field.name]), ... if field.default is MISSING else field.default)
        for field in fields(kind)
    }
    return create_model(kind.__name__, __doc__=kind.__doc__, **described)


def _as_written(hint: object) -> object:
    """Return the type that a field has in JSON."""
    if hint is float:
        return Number
    item = get_args(hint)[0] if get_origin(hint) is list else None
    if isinstance(item, type) and issubclass(item, tuple):  # named tuples are written as objects
        members: dict[str, Any] = get_type_hints(item)
        return list[create_model(item.__name__, **members)]  # type: ignore[misc]
    return hint
