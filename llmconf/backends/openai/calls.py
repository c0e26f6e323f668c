"""From requests to HTTP calls, and from their replies to results."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from llmconf.backends.openai import reading
from llmconf.backends.openai.decisions import decided, decision_body
from llmconf.backends.openai.dialect import LABEL_TOKENS, Dialect, echo_body, schema_format
from llmconf.backends.openai.errors import Rejected
from llmconf.backends.openai.prefixes import SharedPrefixes
from llmconf.backends.requests import (
    Chat,
    Context,
    DecisionRequest,
    Failure,
    Labels,
    Likelihoods,
    Request,
    Result,
    Sample,
    TooLongError,
    text_of,
)

if TYPE_CHECKING:
    from llmconf.backends.openai.wire import ApiReply

CHAT = "/chat/completions"
Call = tuple[Request, ...]  # one request, or consecutive draws of one prompt
_PADDING = " and so on" * 4


class Send(Protocol):
    """A function that makes one HTTP call on behalf of a request."""

    def __call__(self, path: str, body: Mapping[str, object], request: Request) -> "ApiReply": ...


@dataclass(frozen=True)
class Caller:
    """The calls to one model, in its server's dialect.

    settings         the user's parameters that change no score
    raw_logprobs     whether the server is known to report log-probabilities before the temperature
    holds_to_schema  whether a draw's schema is sent
    """

    model: str
    dialect: Dialect
    settings: Mapping[str, object]
    prefixes: SharedPrefixes
    raw_logprobs: bool
    holds_to_schema: bool

    def results(self, call: Call, send: Send) -> dict[Request, Result]:
        """Answer a call's requests. A server may leave out some draws."""
        first = call[0]
        try:
            if isinstance(first, Likelihoods):
                return {first: self._likelihoods(first, send)}
            if isinstance(first, DecisionRequest):
                return {first: self._decision(first, send)}
            return self._chat(call, send)
        except Rejected as error:
            if error.row_failure:
                return dict.fromkeys(call, Failure(error.row_failure))
            if error.too_long:
                raise TooLongError(f"the prompt is beyond the model's context. {error}", first) from None
            raise

    def _chat(self, call: Call, send: Send) -> dict[Request, Result]:
        """A model may think only on hard rows, so a request that its thoughts left no room for is asked again."""
        try:
            reply = self._chat_reply(call, send)
        except Rejected as error:
            if error.row_failure != "truncated" or not self.dialect.may_think:
                raise
            return {request: self._with_room_to_think(request, send) for request in call}
        choices = sorted(reply.choices, key=lambda choice: choice.index)
        counted = sum(len(choice.tokens) for choice in choices) == reply.counts.completion_tokens
        results: dict[Request, Result] = {}
        for request, choice in zip(call, choices, strict=False):
            if isinstance(request, Labels):
                results[request] = reading.label_logprobs(choice, request.labels, self.dialect.may_think)
                usable = not isinstance(results[request], Failure)
            else:
                assert isinstance(request, Sample)
                # Some servers report log-probabilities after temperature, which makes no difference at 0 and 1.
                raw = request.temperature in (0, 1) or self.raw_logprobs
                results[request] = reading.generation(choice, request, raw, counted)
                usable = False
            asks_again = self.dialect.may_think and not (self.dialect.reasons or usable)
            if asks_again and reading.spent_on_thoughts(choice, reply):
                results[request] = self._with_room_to_think(request, send)
        return results

    def _with_room_to_think(self, request: Request, send: Send) -> Result:
        if self.dialect.reasons:
            return Failure("truncated")
        try:
            return replace(self, dialect=replace(self.dialect, reasons=True))._chat((request,), send)[request]
        except Rejected as error:
            if not (error.too_long or error.about_parameters or error.row_failure):
                raise
            return Failure(error.row_failure or "truncated")  # the server allows no such limit

    def _chat_reply(self, call: Call, send: Send) -> "ApiReply":
        first = call[0]
        reply = send(CHAT, self._chat_body(call), first)
        if self._is_cut_by_ollama(reply, first, send):
            raise TooLongError("Ollama cut the prompt to its context. Raise OLLAMA_CONTEXT_LENGTH.", first)
        return reply

    def _chat_body(self, call: Call) -> dict[str, object]:
        first = call[0]
        if not isinstance(first, Sample):
            seed = Sample(first.context, 0).draw_seed
            return self.dialect.with_logprobs(self._body(first.context, LABEL_TOKENS, temperature=1.0, seed=seed))
        stop = [] if self.dialect.reasons else list(first.stop[:4])  # a stop string would end the thoughts as well
        body = self._body(
            first.context, first.max_tokens, temperature=first.temperature, seed=first.draw_seed, stop=stop
        )
        if len(call) > 1:
            body["n"] = len(call)
        if first.schema and self.holds_to_schema:
            body |= schema_format(json.loads(first.schema))
        return self.dialect.with_logprobs(body, listed=1)

    def _body(self, context: Context, max_tokens: int, **wanted: object) -> dict[str, object]:
        body = self.dialect.body(self.model, context, max_tokens, **wanted)
        if self.dialect.breakpoints:
            body |= self.prefixes.parameters(context)
        return body | dict(self.settings)

    def _is_cut_by_ollama(self, reply: "ApiReply", request: Request, send: Send) -> bool:
        """Ollama cuts a prompt in silence. One that was cut is charged the same when words are added to it."""
        read = reply.counts.prompt_tokens
        if reply.system_fingerprint != "fp_ollama" or not read:
            return False
        context = request.context
        if read < len(text_of(context).split()):
            return True
        if not reading.could_be_cut(read, text_of(context)):
            return False
        longer = context.followed_by(_PADDING) if isinstance(context, Chat) else context + _PADDING
        return send(CHAT, self._body(longer, 1), request).counts.prompt_tokens == read

    def _likelihoods(self, request: Likelihoods, send: Send) -> Result:
        context = request.context
        if self.dialect.continues(context):
            endings = ["", *request.continuations]
            bodies = [self.dialect.continued_body(self.model, context, text) | dict(self.settings) for text in endings]
            return reading.continued([send(CHAT, body, request) for body in bodies])
        text = text_of(context)
        body = echo_body(self.model, [text.rstrip(" "), *(text + ending for ending in request.continuations)])
        return reading.echoed(send("/completions", body, request), len(request.continuations))

    def _decision(self, request: DecisionRequest, send: Send) -> Result:
        from llmconf.backends.openai.wire import DecisionReply

        if len(request.labels) == 1:  # the endpoint takes two or more
            return [0.0]
        reply = send("/decisions", decision_body(self.model, request, self.settings), request)
        assert isinstance(reply, DecisionReply)
        return decided(reply.answers[0], request)
