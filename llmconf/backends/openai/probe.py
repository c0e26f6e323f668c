"""Finding out what a server supports by asking it. Some refuse a parameter, and others ignore it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from llmconf.backends.openai.decisions import decision_body
from llmconf.backends.openai.dialect import LABEL_TOKENS, Dialect, echo_body, schema_format
from llmconf.backends.openai.errors import Rejected, Unavailable
from llmconf.backends.openai.prefixes import marked
from llmconf.backends.openai.reading import echoed, thinks
from llmconf.backends.openai.wire import ApiReply
from llmconf.backends.requests import Chat, DecisionRequest
from llmconf.data.conversations import Message

_QUESTION = "Reply with the letter of the correct option.\n\nQuestion: What is 2 + 2?\nA. 3\nB. 4\nAnswer:"
_OPEN_QUESTION = "Write ten unrelated words, chosen at random."
_OPTIONAL_RETRIES = 3
_CHAT = Chat((Message("user", _QUESTION),))
_WHITE_SPACE = "\n\n\n\n"  # as a stop string, which Anthropic refuses
# Open servers cut or bend the distribution as the model's own settings say, and let it think, unless told not to.
_FOR_OPEN_SERVERS = {
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "chat_template_kwargs": {"enable_thinking": False},
}
# Else it drops parameters in silence, changes provider at will, and cuts the middle out of a long prompt.
_FOR_OPENROUTER = {
    "provider": {"require_parameters": True},
    "plugins": [{"id": "context-compression", "enabled": False}],
}
_LEAST_NEEDED_FIRST = (
    "chat_template_kwargs",
    "repetition_penalty",
    "min_p",
    "top_k",
    "seed",
    "top_p",
    "stop",
    "temperature",
)


class Post(Protocol):
    """A function that makes one call, with at most so many retries."""

    def __call__(self, path: str, body: Mapping[str, object], retries: int | None = None) -> ApiReply: ...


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
        dialect = replace(dialect, reasons=dialect.reasons or thinks(reply), may_think=True)
        for candidate in self._ways_to_ask_for_logprobs(dialect):
            if with_logprobs := self._reply_with_logprobs(candidate):
                dialect, reply = self._with_temperature(candidate), with_logprobs
                break
        # Only now is the provider one of those that give log-probabilities.
        if reply.provider and "provider" in dialect.always and "provider" not in self.extra_body:
            pinned = {"require_parameters": True, "only": [reply.provider]}
            dialect = replace(dialect, always=dialect.always | {"provider": pinned})
        dialect = replace(
            dialect,
            breakpoints=self._takes_breakpoints(dialect, reply),
            continues_replies=self._continues_replies(dialect, reply),
        )
        behind_a_proxy = {"deployment": reply.deployment} if reply.deployment else {}
        return {"revision": reply.model or self.model, **behind_a_proxy, "dialect": dialect.to_dict()}

    def decision_model(self) -> str | None:
        """Find the model that the decisions endpoint reports, or None if there is no such endpoint for this one."""
        request = DecisionRequest(_CHAT, ("A", "B"), ("3", "4"), self.model)
        try:
            return self.post("/decisions", decision_body(self.model, request, {})).model or self.model
        except Rejected:
            return None

    def draws_per_call(self, dialect: Dialect) -> int:
        """Find how many draws one call gives. Servers may ignore n, cap it, or repeat one draw under a seed."""
        for n in (8, 2):
            reply = self._try("/chat/completions", self._body(dialect, _OPEN_QUESTION) | {"n": n})
            if reply is not None:
                distinct = {choice.message.text for choice in reply.choices}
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

    def _negotiate(self) -> tuple[Dialect, ApiReply]:
        always: dict[str, object] = {"top_p": 1}
        if self.host == "openrouter.ai":
            always |= _FOR_OPENROUTER
        elif not self._serves_openais_models:
            always |= _FOR_OPEN_SERVERS
        dialect = Dialect(always=always | dict(self.extra_body))
        first_error = None
        while True:
            try:
                return dialect, self.post("/chat/completions", self._body(dialect, _QUESTION, stop=[_WHITE_SPACE]))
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
        if dropped == "top_k" and dialect.always["top_k"] == 0:  # SGLang's way to turn it off is -1
            return replace(dialect, always=dialect.always | {"top_k": -1})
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
        if not dialect.reasons:
            yield from (replace(dialect, top_logprobs=listed, logprobs_as_count=True) for listed in (20, 5))

    def _reply_with_logprobs(self, dialect: Dialect) -> ApiReply | None:
        reply = self._accepted(dialect.with_logprobs(self._body(dialect, _QUESTION)))
        if reply is None or thinks(reply) or not (logprobs := reply.choices[0].logprobs):
            return None
        # A server that wants a count takes `true` for 1, and so lists a single token.
        tokens = reply.choices[0].tokens if dialect.logprobs_as_count else logprobs.content or []
        return reply if any(token.top_logprobs for token in tokens) else None

    def _with_temperature(self, dialect: Dialect) -> Dialect:
        """A model that refused a temperature while it reasoned may take one now that it does not."""
        if "temperature" in dialect.parameters or dialect.always.get("reasoning_effort") != "none":
            return dialect
        tempered = replace(dialect, parameters=["temperature", *dialect.parameters])
        return tempered if self._accepted(self._body(tempered, _QUESTION) | {"temperature": 0.5}) else dialect

    def _takes_breakpoints(self, dialect: Dialect, reply: ApiReply) -> bool:
        """Other models would accept them and gain nothing, so only OpenAI's are asked, be it through a gateway."""
        counts_writes = reply.counts.prompt_tokens_details.cache_write_tokens is not None
        through_a_gateway = counts_writes and "gpt-" in (reply.deployment or reply.model or "")
        if not (self._serves_openais_models or through_a_gateway):
            return False
        return self._accepted(self._body(dialect, _QUESTION) | marked(_QUESTION, [0])) is not None

    def _continues_replies(self, dialect: Dialect, reply: ApiReply) -> bool:
        if "prompt_logprobs" not in reply.model_fields_set:  # vLLM has the field in every reply
            return False
        scored = self._try("/chat/completions", dialect.continued_body(self.model, _CHAT, "B"))
        return bool(scored and scored.prompt_logprobs)

    @property
    def _serves_openais_models(self) -> bool:
        return self.host.endswith((".openai.com", ".azure.com"))

    def _accepted(self, body: Mapping[str, object]) -> ApiReply | None:
        """An outage must not pass for a lack of support, so `Unavailable` ends the probe."""
        try:
            return self.post("/chat/completions", body)
        except Rejected:
            return None

    def _body(self, dialect: Dialect, prompt: str, **wanted: object) -> dict[str, object]:
        return dialect.body(self.model, prompt, LABEL_TOKENS, temperature=1.0, seed=0, **wanted)

    def _try(self, path: str, body: Mapping[str, object]) -> ApiReply | None:
        """Ask for a feature that a run can do without. Servers answer some that they lack with status 500."""
        try:
            return self.post(path, body, retries=_OPTIONAL_RETRIES)
        except (Rejected, Unavailable):
            return None
