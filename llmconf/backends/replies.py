"""What a user's function returns, and how that becomes a JSON value."""

import math
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import SupportsFloat

from llmconf.backends.requests import Output
from llmconf.errors import InputError
from llmconf.storage.documents import strict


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

    return Output(strict(to_jsonable_python(value, by_alias=True, fallback=_from_array)), confidence)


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
