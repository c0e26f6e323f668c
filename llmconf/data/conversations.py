"""Chat `messages` in OpenAI's form, reduced to turns of text that any chat template takes."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from llmconf.data.cells import excerpt, structure, text
from llmconf.errors import InputError
from llmconf.storage.documents import to_json

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "user"}


class Message(NamedTuple):
    role: str
    content: str


def read_messages(cell: Any) -> tuple[Message, ...]:
    messages = structure(cell)
    if isinstance(messages, list | tuple):  # the openai client's replies are objects
        messages = [item.model_dump() if hasattr(item, "model_dump") else item for item in messages]
    if not isinstance(messages, list | tuple) or not all(isinstance(item, Mapping) for item in messages):
        raise InputError(f"messages must be a list of objects with role and content; found {excerpt(cell)}.")
    return merged(map(_message, messages))


def merged(messages: Iterable[Message]) -> tuple[Message, ...]:
    """System text goes first and neighbours of one role are joined, as strict templates require."""
    ordered = sorted((message for message in messages if message.content), key=lambda m: m.role != "system")
    return tuple(
        Message(role, "\n\n".join(message.content for message in run))
        for role, run in groupby(ordered, key=lambda message: message.role)
    )


def _message(message: Mapping[str, Any]) -> Message:
    role, content = text(message.get("role")).lower(), message.get("content")
    if role not in _ROLES:
        raise InputError(f"a message has the role {role!r}; expected one of {', '.join(_ROLES)}.")
    if isinstance(content, list):
        if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
            raise InputError("a message has a part that is not text.")
        content = "\n".join(text(part.get("text")) for part in content)
    lines = [f"Tool result: {text(content)}" if role == "tool" else text(content)]
    for call in structure(message.get("tool_calls")) or ():
        lines.append(f"Tool call: {to_json(call.get('function', call) if isinstance(call, Mapping) else call)}")
    return Message(_ROLES[role], "\n".join(filter(None, lines)))
