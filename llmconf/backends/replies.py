"""What a user's function returns, and how that becomes a JSON value."""

import math
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, SupportsFloat

from llmconf.backends.requests import Output
from llmconf.errors import InputError
from llmconf.storage.documents import strict

if TYPE_CHECKING:
    from pydantic import JsonValue

_CLIENTS = ("openai", "anthropic", "litellm")


@dataclass(frozen=True)
class Reply:
    """A pipeline's answer, with how sure the pipeline is of it.

    Args:
        value: What the function would otherwise return.
        confidence: Any number that is higher where the answer is more likely to be right. A probability, a
            log-probability and a retrieval score all do. None and NaN mean that there is none.
    """

    value: object
    confidence: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.confidence, SupportsFloat | None):
            raise InputError(f"The confidence of a Reply must be a number; got {self.confidence!r}.")


def as_output(returned: object) -> Output:
    """Convert what a function returned to what the cache would give back, so that a rerun reads the same.

    >>> import datetime
    >>> as_output(Reply({"due": datetime.date(2026, 5, 1)}, confidence=0.8))
    Output(value={'due': '2026-05-01'}, confidence=0.8)
    """
    reply = returned if isinstance(returned, Reply) else Reply(returned)
    confidence = None if reply.confidence is None or math.isnan(reply.confidence) else float(reply.confidence)
    value = _answer_of_langchain(reply.value)
    if isinstance(value, str):
        return Output(str.__str__(value), confidence)
    if isinstance(value, Iterator | AsyncIterator):
        raise TypeError("it returned a stream. Join the pieces, and return the whole reply")
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python(value, by_alias=True, fallback=_from_array)
    from_a_client = type(value).__module__.partition(".")[0] in _CLIENTS
    return Output(strict(_answer_of_client(plain) if from_a_client else plain), confidence)


def _answer_of_client(value: "JsonValue") -> "JsonValue":
    """Reduce what OpenAI's or Anthropic's client returns to its tool calls, or else to a bare message.

    >>> _answer_of_client({"role": "assistant", "content": [{"type": "text", "text": "4"}]})
    {'role': 'assistant', 'content': '4'}
    """
    match value:
        case {"object": "chat.completion", "choices": [{"message": message}]}:
            return _answer_of_client(message)
        case {"object": "response", "output": list(items)}:
            calls = _of_type("function_call", items)
            messages = _of_type("message", items)
            return calls or (_answer_of_client(messages[-1]) if messages else None)
        case {"role": "assistant", "tool_calls": [_, *_]}:
            return value
        case {"role": "assistant", "content": str(text)}:
            return {"role": "assistant", "content": text}
        case {"role": "assistant", "content": list(parts)} if not _of_type("tool_use", parts):
            text = "".join(str(part["text"]) for part in parts if isinstance(part, dict) and "text" in part)
            return {"role": "assistant", "content": text}
    return value


def _of_type(kind: str, items: "list[JsonValue]") -> "list[JsonValue]":
    return [item for item in items if isinstance(item, dict) and item.get("type") == kind]


def _answer_of_langchain(value: object) -> object:
    """Take the answer out of a chat model's message or an agent's state, whose ids differ on every call."""
    if isinstance(value, Mapping) and value.keys() <= {"messages", "structured_response"}:
        messages = value.get("messages")
        if isinstance(messages, list) and messages and _is_ai_message(messages[-1]):
            value = value.get("structured_response", messages[-1])
    if _is_ai_message(value) and not getattr(value, "tool_calls", None):
        return getattr(value, "text", value)
    return value


def _is_ai_message(value: object) -> bool:
    return getattr(value, "type", None) in ("ai", "AIMessageChunk")


def _from_array(value: object) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it returned a {type(value).__name__}. Return a text, a number, a dict or a pydantic model")
    return value.tolist()
