"""The parameters that one server takes, and the requests made of them."""

from dataclasses import asdict, dataclass, field
from typing import Self, TypeGuard

from llmconf.backends.requests import Chat, Context
from llmconf.data.conversations import Message
from llmconf.storage.documents import Document

REASONING_TOKENS = 8192  # what a reasoning model may spend before its answer
LABEL_TOKENS = 16  # under four, some models give an error or no log-probabilities
_NOT_IN_STRICT_MODE = ("allOf", "oneOf", "not", "if", "default", "uniqueItems", "prefixItems", "patternProperties")


@dataclass(frozen=True)
class Dialect:
    """The way in which one server must be asked. What is not set is not sent.

    It is part of the fingerprint, so a calibration keeps asking in the same way.

    parameters         those of temperature, seed and stop that the server takes
    always             what goes with every request, such as top_k 0
    top_logprobs       how many it lists for a token; None if it gives no log-probabilities
    reasons            whether every request allows for thoughts
    may_think          whether a request is asked again, with that allowance, if thoughts took its tokens
    logprobs_as_count  whether `logprobs` takes the number to list, as at Together
    breakpoints        whether prompts are sent in parts, with marks for the server's cache
    continues_replies  whether given text is scored as the start of a reply, as by vLLM
    """

    limit: str = "max_tokens"
    parameters: list[str] = field(default_factory=lambda: ["temperature", "seed", "stop"])
    always: dict[str, object] = field(default_factory=dict)
    top_logprobs: int | None = None
    reasons: bool = False
    may_think: bool = False
    logprobs_as_count: bool = False
    breakpoints: bool = False
    continues_replies: bool = False

    @property
    def reasoning_tokens(self) -> int:
        """The tokens that are allowed for thoughts, on top of those for the answer."""
        return REASONING_TOKENS if self.reasons else 0

    def to_dict(self) -> dict[str, object]:
        """Return the dialect as a fingerprint holds it."""
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read a dialect from a fingerprint."""
        return cls(**stored)

    def body(self, model: str, context: Context, max_tokens: int, **wanted: object) -> dict[str, object]:
        """Build a chat request with those of the `wanted` parameters that the server takes."""
        return {
            "model": model,
            "messages": [{"role": role, "content": content} for role, content in turns_of(context)],
            self.limit: max_tokens + self.reasoning_tokens,
            **{name: value for name, value in wanted.items() if name in self.parameters and value != []},
            **self.always,
        }

    def with_logprobs(self, body: dict[str, object], listed: int | None = None) -> dict[str, object]:
        """Make a request ask for log-probabilities, if the server gives any."""
        if not self.top_logprobs:
            return body
        count = listed or self.top_logprobs
        return body | ({"logprobs": count} if self.logprobs_as_count else {"logprobs": True, "top_logprobs": count})

    def continues(self, context: Context) -> TypeGuard[Chat]:
        """Tell whether text after this context is scored under the chat template, and not by an echo."""
        return self.continues_replies and isinstance(context, Chat)

    def continued_body(self, model: str, chat: Chat, ending: str) -> dict[str, object]:
        """Build vLLM's request for the log-probabilities of a chat whose reply opens with its cue and `ending`."""
        opening = chat.cue + ending
        messages = (*chat.messages, Message("assistant", opening)) if opening else chat.messages
        return self.body(model, Chat(messages), 1, temperature=1.0) | {
            self.limit: 1,
            "prompt_logprobs": 0,  # no alternatives, so each place lists the prompt's own token alone
            "continue_final_message": bool(opening),
            "add_generation_prompt": not opening,
        }


def turns_of(context: Context) -> list[tuple[str, str]]:
    """Give the role and text of each message that is sent. Raw text is one message."""
    if isinstance(context, str):
        return [("user", context)]
    *earlier, (role, last) = context.messages
    return [*earlier, (role, f"{last}\n{context.cue}" if context.cue else last)]  # few servers can continue a reply


def echo_body(model: str, texts: list[str]) -> dict[str, object]:
    """Build a completions request for the log-probabilities of the texts themselves."""
    return {"model": model, "prompt": texts, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 1.0}


def schema_format(schema: dict[str, object]) -> dict[str, object]:
    """Build the parameter that holds a reply to a JSON schema. OpenAI takes only one for an object."""
    if schema.get("type") != "object":
        return {}
    described = {"name": "reply", "schema": schema, "strict": _is_strict(schema)}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def _is_strict(part: object) -> bool:
    """Tell whether OpenAI takes a schema in strict mode, where an object requires all its keys and has no others."""
    if isinstance(part, dict):
        if part.get("type") == "object":
            optional = part.get("properties", {}).keys() - set(part.get("required", ()))
            if optional or part.get("additionalProperties") is not False:
                return False
        if not part.keys().isdisjoint(_NOT_IN_STRICT_MODE):
            return False
        part = list(part.values())
    return not isinstance(part, list) or all(map(_is_strict, part))
