"""Chat `messages` as APIs and libraries write them, reduced to turns of text that any chat template takes."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from llmconf.data.cells import excerpt, is_missing, structure, text
from llmconf.errors import InputError
from llmconf.storage.documents import to_json

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_LANGCHAIN_CLASS = re.compile("(Human|AI|System|Tool|Function)Message(?:Chunk)?")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THINKING = ("thinking", "redacted_thinking", "reasoning")
_CONTENT_FIELDS = ("content", "value", "parts")


class Message(NamedTuple):
    """One turn of a chat, as a model gets it.

    Args:
        role: Who speaks, such as "system", "user" or "assistant".
        content: The text of the turn.
    """

    role: str
    content: str


class Turn(NamedTuple):
    """One message as it was given. `text` includes any tool results, and `calls` are its tool calls."""

    role: str
    text: str
    calls: list[object]

    def as_message(self) -> Message:
        lines = [self.text, *(f"Tool call: {to_json(call)}" for call in self.calls)]
        return Message(self.role, "\n".join(filter(None, lines)))


def read_messages(cell: object) -> tuple[Message, ...]:
    """The chat in a cell of `messages`."""
    return merged(read_turn(item).as_message() for item in message_list(cell))


def message_list(cell: object) -> list[object]:
    messages = structure(cell)
    if not isinstance(messages, list | tuple):
        raise InputError(f"messages must be a list of objects with role and content; found {excerpt(cell)}.")
    return list(messages)


def merged(messages: Iterable[Message]) -> tuple[Message, ...]:
    """The messages with system text first and neighbours of one role joined, as strict templates require."""
    ordered = sorted((message for message in messages if message.content), key=lambda m: m.role != "system")
    return tuple(
        Message(role, "\n\n".join(message.content for message in run))
        for role, run in groupby(ordered, key=lambda message: message.role)
    )


def read_turn(item: object) -> Turn:
    """A message of OpenAI's two APIs, Anthropic's, LangChain or ShareGPT. A tool's result is the user's turn."""
    message = _fields(item)
    kind = text(message.get("type"))
    if langchain := _LANGCHAIN_CLASS.fullmatch(kind):
        kind = langchain[1].lower()
    named = text(message.get("role") or message.get("from")).lower()
    if not named and kind not in _ROLES:  # the Responses API lists calls and results beside the messages
        if not kind:
            raise _no_message(item)
        return _with_parts("user" if kind.endswith("_output") else "assistant", [message])
    if (role := _ROLES.get(named or kind)) is None:
        raise InputError(f"a message has the role {named!r}; expected system, user, assistant or tool.")
    content = next((message[name] for name in _CONTENT_FIELDS if message.get(name) is not None), None)
    if role == "tool":
        return Turn("user", _result(content), [])
    turn = _with_parts(role, _parts(content))
    # LangChain lists a call of Anthropic's both among the parts and on the message.
    calls = _calls_beside_content(message) or turn.calls
    words = turn.text or text(message.get("refusal"))
    if not (words or calls) and (message.get("audio") or not any(name in message for name in _CONTENT_FIELDS)):
        raise InputError(f"a message has no text under content; found {excerpt(item)}.")
    return Turn(role, words, calls)


def _fields(item: object) -> Mapping[str, object]:
    if hasattr(item, "model_dump"):  # the clients' own objects
        item = item.model_dump()
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) and item[0] in _ROLES:
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, Mapping):
        raise _no_message(item)
    # LangChain stores a message's fields one level down.
    inner = item.get("kwargs") if "lc" in item else item.get("data")
    if isinstance(inner, Mapping) and "content" not in item:
        class_path = item.get("id")
        kind = class_path[-1] if isinstance(class_path, list) and class_path else item.get("type")
        return {"type": kind, **inner}
    return item


def _no_message(item: object) -> InputError:
    return InputError(f"messages must be a list of objects with role and content; found {excerpt(item)} in it.")


def _parts(content: object) -> list[object]:
    content = content.tolist() if hasattr(content, "tolist") else content
    if isinstance(content, list | tuple):
        return [part.model_dump() if hasattr(part, "model_dump") else part for part in content]
    return [content if isinstance(content, Mapping) else text(content)]


def _with_parts(role: str, parts: Iterable[object]) -> Turn:
    lines = []
    calls: list[object] = []
    for part in parts:
        if isinstance(part, str):
            lines.append(text(part))
            continue
        if not isinstance(part, Mapping) or not (part.get("type") or "text" in part):
            raise InputError(f"a message has a part that is not text: {excerpt(part)}.")
        kind = text(part.get("type")) or "text"
        if kind in _TEXT_PARTS:
            lines.append(text(part.get("text") or part.get("refusal")))
        elif kind.endswith(("tool_result", "_call_output")):
            lines.append(_result(part.get("content") if part.get("output") is None else part["output"]))
        elif kind.endswith(("tool_use", "_call")):
            calls.append(_call(part))
        elif kind not in _THINKING:
            raise InputError(f"a message has a part that is not text, of the type {kind!r}.")
    return Turn(role, "\n".join(lines).strip(), calls)


def _calls_beside_content(message: Mapping[str, object]) -> list[object]:
    given = None if is_missing(message.get("tool_calls")) else structure(message["tool_calls"])
    if given is not None and not isinstance(given, list | tuple):
        raise InputError(f"tool_calls must be a list; found {excerpt(given)}.")
    calls: list[object] = []
    for call in _parts(given or []):
        if isinstance(call, Mapping):
            calls.append(_call(call) if "args" in call else call.get("function") or call)
        else:
            calls.append(call)
    extra = message.get("additional_kwargs")
    single = message.get("function_call") or (extra.get("function_call") if isinstance(extra, Mapping) else None)
    return [*calls, single] if single else calls


def _call(part: Mapping[str, object]) -> dict[str, str]:
    """A call in the form of OpenAI's chat API, so that it reads the same from every source."""
    names = ("arguments", "input", "args", "action")
    arguments: object = next((part[name] for name in names if part.get(name) is not None), {})
    return {
        "name": text(part.get("name")) or text(part.get("type")).removesuffix("_call"),
        "arguments": arguments if isinstance(arguments, str) else to_json(arguments),
    }


def _result(content: object) -> str:
    parts = _parts(content)
    if all(isinstance(part, str) or (isinstance(part, Mapping) and _is_part(part)) for part in parts):
        return f"Tool result: {_with_parts('user', parts).text}"
    return f"Tool result: {to_json(content)}"


def _is_part(part: Mapping[str, object]) -> bool:
    """Whether a tool gave a part of a message, and not data of its own."""
    return part.get("type") in (*_TEXT_PARTS, "image", "image_url", "input_image")
