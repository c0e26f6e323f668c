"""Finding out what a server supports by asking it. Some refuse a parameter, and others ignore it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from llmconf.backends.openai.dialect import LABEL_TOKENS, Dialect, echo_body, schema_format
from llmconf.backends.openai.errors import Rejected, Unavailable
from llmconf.backends.openai.reading import echoed, thinks
from llmconf.backends.openai.wire import Reply

_QUESTION = "Reply with the letter of the correct option.\n\nQuestion: What is 2 + 2?\nA. 3\nB. 4\nAnswer:"
_OPEN_QUESTION = "Write ten unrelated words, chosen at random."
_OPTIONAL_RETRIES = 3
# Open servers cut the tail of the distribution, and let some models think, unless told not to.
_FOR_OPEN_SERVERS = {"top_k": 0, "min_p": 0, "chat_template_kwargs": {"enable_thinking": False}}
_LEAST_NEEDED_FIRST = ("chat_template_kwargs", "min_p", "top_k", "seed", "top_p", "stop", "temperature")


class Post(Protocol):
    """A function that makes one call, with at most so many retries."""

    def __call__(self, path: str, body: Mapping[str, object], retries: int | None = None) -> Reply: ...


@dataclass(frozen=True)
class Probe:
    """The small calls that find out what one model on one server supports."""

    post: Post
    model: str
    host: str
    extra_body: Mapping[str, object]

    def dialect(self) -> dict[str, object]:
        """Find the dialect, and the model that the server reports."""
        dialect, reply = self._negotiate()
        if reply.provider and "provider" in dialect.always and "provider" not in self.extra_body:
            pinned = {"require_parameters": True, "only": [reply.provider]}
            dialect = replace(dialect, always=dialect.always | {"provider": pinned})
        dialect = replace(dialect, reasons=dialect.reasons or thinks(reply))
        with_logprobs = next(filter(self._gives_logprobs, self._ways_to_ask_for_logprobs(dialect)), dialect)
        return {"revision": reply.model or self.model, "dialect": with_logprobs.to_dict()}

    def draws_per_call(self, dialect: Dialect) -> int:
        """Find how many draws one call gives. Servers may ignore n, cap it, or repeat one draw under a seed."""
        for n in (8, 2):
            reply = self._try("/chat/completions", self._body(dialect, _OPEN_QUESTION) | {"n": n})
            if reply is not None:
                distinct = {choice.message.content for choice in reply.choices}
                return n if len(reply.choices) == n and len(distinct) > 1 else 1
        return 1

    def enforces_schemas(self, dialect: Dialect) -> bool:
        """Tell whether the server takes a JSON schema for its reply."""
        schema: dict[str, object] = {
            "type": "object",
            "properties": {"letter": {"type": "string"}},
            "required": ["letter"],
        }
        asked = self._body(dialect, f"{_QUESTION} Use JSON.") | schema_format(schema | {"additionalProperties": False})
        return self._try("/chat/completions", asked) is not None

    def echoes(self) -> bool:
        """Tell whether the server gives the log-probabilities of a prompt's tokens."""
        reply = self._try("/completions", echo_body(self.model, ["Two and two make", "Two and two make four"]))
        return reply is not None and isinstance(echoed(reply, 1), list)

    def _negotiate(self) -> tuple[Dialect, Reply]:
        always: dict[str, object] = {"top_p": 1}
        if self.host == "openrouter.ai":  # else it drops parameters in silence, and changes provider at will
            always["provider"] = {"require_parameters": True}
        elif not self.host.endswith((".openai.com", ".azure.com")):
            always |= _FOR_OPEN_SERVERS
        dialect = Dialect(always=always | dict(self.extra_body))
        first_error = None
        while True:
            try:
                return dialect, self.post("/chat/completions", self._body(dialect, _QUESTION, stop=["<|never|>"]))
            except Rejected as error:
                first_error = first_error or error
                if not error.about_parameters:
                    raise
                if (plainer := self._without_the_blamed(dialect, error)) is None:
                    raise (error if error.parameter else first_error) from None
                dialect = plainer

    def _without_the_blamed(self, dialect: Dialect, error: Rejected) -> Dialect | None:
        sent = [name for name in _LEAST_NEEDED_FIRST if name in (*dialect.always, *dialect.parameters)]
        droppable = [name for name in sent if name not in self.extra_body]
        if error.parameter in droppable:
            blamed = [error.parameter]
        else:
            blamed = [name for name in droppable if error.mentions(rf"\b{name}\b")]
        if not blamed and (error.mentions(r"max_\w*tokens") or not droppable):
            if dialect.limit == "max_tokens":  # tried first, because Ollama ignores the newer name
                return replace(dialect, limit="max_completion_tokens")
            return None if dialect.reasons or not error.mentions("tokens") else replace(dialect, reasons=True)
        if not blamed and error.mentions(r"model.{0,80}not (found|exist)|(valid|unknown) model"):
            return None
        dropped = (blamed or droppable)[0]
        return replace(
            dialect,
            parameters=[name for name in dialect.parameters if name != dropped],
            always={name: value for name, value in dialect.always.items() if name != dropped},
        )

    def _ways_to_ask_for_logprobs(self, dialect: Dialect) -> Iterator[Dialect]:
        if not dialect.reasons:
            yield from (replace(dialect, top_logprobs=listed) for listed in (20, 5))
        if "reasoning_effort" not in self.extra_body:  # newer models give them only when they do not reason
            always = dialect.always | {"reasoning_effort": "none"}
            yield from (replace(dialect, top_logprobs=listed, always=always, reasons=False) for listed in (20, 5))

    def _gives_logprobs(self, dialect: Dialect) -> bool:
        try:  # an outage must not pass for a lack of support, so `Unavailable` ends the probe
            reply = self.post("/chat/completions", dialect.with_logprobs(self._body(dialect, _QUESTION)))
        except Rejected:
            return False
        return not thinks(reply) and any(token.top_logprobs for token in reply.choices[0].tokens)

    def _body(self, dialect: Dialect, prompt: str, **wanted: object) -> dict[str, object]:
        return dialect.body(self.model, prompt, LABEL_TOKENS, temperature=1.0, seed=0, **wanted)

    def _try(self, path: str, body: Mapping[str, object]) -> Reply | None:
        """Ask for a feature that a run can do without. Servers answer some that they lack with status 500."""
        try:
            return self.post(path, body, retries=_OPTIONAL_RETRIES)
        except (Rejected, Unavailable):
            return None
