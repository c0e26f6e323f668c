"""The parameters that one server takes, and the requests made of them."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from llmconf.backends.requests import Context

REASONING_TOKENS = 8192  # what a reasoning model may spend before its answer
LABEL_TOKENS = 16  # under four, some models give an error or no log-probabilities


@dataclass(frozen=True)
class Dialect:
    """Part of the fingerprint, so a calibration keeps asking in the same way. What is not set is not sent.

    parameters    those of temperature, seed and stop that the server takes
    always        what goes with every request, such as top_k 0
    top_logprobs  how many it lists for a token; None if it gives no log-probabilities
    """

    limit: str = "max_tokens"
    parameters: list[str] = field(default_factory=lambda: ["temperature", "seed", "stop"])
    always: dict[str, Any] = field(default_factory=dict)
    top_logprobs: int | None = None
    reasons: bool = False

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored)

    def body(self, model: str, context: Context, max_tokens: int, **wanted: Any) -> dict[str, Any]:
        """Raw text goes as one user message."""
        turns: list[tuple[str, str]] = [("user", context)] if isinstance(context, str) else list(context.messages)
        if not isinstance(context, str) and context.cue:  # few servers can continue a reply
            turns[-1] = (turns[-1][0], f"{turns[-1][1]}\n{context.cue}")
        return {
            "model": model,
            "messages": [{"role": role, "content": content} for role, content in turns],
            self.limit: max_tokens + REASONING_TOKENS * self.reasons,
            **{name: value for name, value in wanted.items() if name in self.parameters and value != []},
            **self.always,
        }

    def with_logprobs(self, body: dict[str, Any], listed: int | None = None) -> dict[str, Any]:
        return {**body, "logprobs": True, "top_logprobs": listed or self.top_logprobs} if self.top_logprobs else body


def echo_body(model: str, texts: list[str]) -> dict[str, Any]:
    return {"model": model, "prompt": texts, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 1.0}


def schema_format(schema: dict[str, Any]) -> dict[str, Any]:
    # OpenAI refuses strict mode for a schema that allows further properties.
    strict = schema.get("additionalProperties") is False
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": strict}}
    }
