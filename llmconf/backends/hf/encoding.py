"""From requests to token ids."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jinja2 import TemplateError

from llmconf.backends.hf.splicing import Branch, Splicer
from llmconf.backends.requests import Chat, Labels, Likelihoods, Request, RequestError, Sample
from llmconf.data.conversations import Message

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Some chat templates print today's date, which would move the scores under an unchanged fingerprint.
_FIXED_DATE = "{% macro strftime_now(format) %}1 January 2025{% endmacro %}{{ '' }}"
_ADDED_TOKENS = 8  # a start or end token, and the space that some tokenizers put first


class Encoded(NamedTuple):
    """A request as tokens: its context, and the continuations to score."""

    context: list[int]
    branches: list[Branch]


def label_totals(encoded: Encoded, totals: Sequence[float]) -> list[float]:
    """Add each label's probability with a space before it and without, once where both are the same tokens."""
    branches = encoded.branches
    return [
        totals[at] if branches[at] == branches[at + 1] else _log_of_sum(totals[at], totals[at + 1])
        for at in range(0, len(totals), 2)
    ]


def _log_of_sum(first: float, second: float) -> float:
    if first == second:  # also where both are impossible
        return first + math.log(2)
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))


def _to_score(request: Request) -> Sequence[str]:
    if isinstance(request, Labels):
        return [space + label for label in request.labels for space in ("", " ")]
    return request.continuations if isinstance(request, Likelihoods) else ("",)


def _broken_up(control: re.Match[str]) -> str:
    return f"{control.group()[0]}\u200b{control.group()[1:]}"


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


class Encoder:
    """A tokenizer with its chat template, which turns requests into tokens and tokens into text."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", chat: bool, encoder_decoder: bool) -> None:
        self._tokenizer = tokenizer
        self._templated = chat and bool(tokenizer.chat_template)
        self._encoder_decoder = encoder_decoder
        self._anchor = self._ids(["a"])[0]
        self._splicer = Splicer(self._ids, self._spelling)
        self._frames: dict[tuple[str, ...], int] = {}
        bos = tokenizer.bos_token_id
        self._start = [bos] if tokenizer("a")["input_ids"][0] == bos else []
        self._empty_context = [tokenizer.eos_token_id if bos is None else bos]
        control = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content.startswith("<"))
        ]
        self._control = re.compile("|".join(map(re.escape, control)) or "(?!)")

    def encode(self, requests: Sequence[Request]) -> list[Encoded]:
        """Tokenise requests. A sample has one empty branch, and each label has two: see `label_totals`."""
        contexts, continuations = zip(*map(self._texts, requests), strict=True)
        if self._encoder_decoder:
            return [
                Encoded(ids, [Branch(0, tokens) for tokens in self._ids([text.lstrip(" ") for text in texts])])
                for ids, texts in zip(self._ids(contexts, special=True), continuations, strict=True)
            ]
        whole = self._splicer.tokenise(contexts)
        return list(map(self._with_a_start, whole, self._splicer.continue_each(contexts, whole, continuations)))

    def may_exceed(self, request: Request, limit: float) -> bool:
        """Tell, without tokenising, whether a request could be too long: a byte is at most one token."""
        context = request.context
        texts = (context,) if isinstance(context, str) else (*(text for _, text in context.messages), context.cue)
        frame = 0 if isinstance(context, str) else self._frame(request, context)
        reply = request.max_tokens if isinstance(request, Sample) else max(map(_bytes, _to_score(request)), default=0)
        return sum(map(_bytes, texts)) + frame + reply + _ADDED_TOKENS > limit

    def _frame(self, request: Request, chat: Chat) -> int:
        """Count the bytes that the chat template puts around messages with these roles."""
        roles = tuple(message.role for message in chat.messages)
        if roles not in self._frames:
            self._frames[roles] = _bytes(self._rendered(request, Chat(tuple(Message(role, "a") for role in roles))))
        return self._frames[roles]

    def decode(self, tokens: list[int]) -> str:
        """Return the text of drawn tokens."""
        # After another token, so that a tokenizer which drops a leading space keeps this one.
        anchor = [] if self._encoder_decoder else self._anchor
        text = self._tokenizer.decode(anchor + tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return str(text).removeprefix("a") if anchor else str(text)

    def length(self, request: Request, encoded: Encoded) -> int:
        """Count the most positions that the model needs for this request."""
        drawn = request.max_tokens if isinstance(request, Sample) else 0
        if self._encoder_decoder:
            return max([len(encoded.context), *(len(branch.tokens) + drawn for branch in encoded.branches)])
        return max((branch.kept + len(branch.tokens) + drawn - 1 for branch in encoded.branches), default=0)

    def _ids(self, texts: Sequence[str], special: bool = False) -> list[list[int]]:
        if not texts:
            return []
        # The tokenizer's own call also works out each token's offsets, which takes a third of its time.
        inner = getattr(self._tokenizer, "backend_tokenizer", None)
        if inner is not None and inner.truncation is None and inner.padding is None:
            return [encoding.ids for encoding in inner.encode_batch_fast(texts, add_special_tokens=special)]
        encoded = self._tokenizer(list(texts), add_special_tokens=special, return_attention_mask=False, verbose=False)
        return list(encoded["input_ids"])

    def _spelling(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def _with_a_start(self, ids: list[int], branches: list[Branch]) -> Encoded:
        """Put the start token in front where the tokenizer wants one, or where nothing else would go first."""
        start = [] if ids[:1] == self._start else self._start
        if not start and any(branch.kept == 0 for branch in branches):
            start = self._empty_context
        if not start:
            return Encoded(ids, branches)
        return Encoded(start + ids, [Branch(len(start) + kept, tokens) for kept, tokens in branches])

    def _rendered(self, request: Request, chat: Chat) -> str:
        try:
            return self._render(chat)
        except TemplateError as error:
            raise RequestError(f"the model's chat template refuses these messages: {error}", request) from error

    def _texts(self, request: Request) -> tuple[str, Sequence[str]]:
        context = request.context
        continuations = _to_score(request)
        if isinstance(context, Chat):
            context = self._rendered(request, context)
            continuations = tuple(map(self._defuse, continuations))
        # A space belongs to the word after it.
        stripped = context if isinstance(request, Sample) else context.rstrip(" ")
        return stripped, [context[len(stripped) :] + text for text in continuations]

    def _defuse(self, text: str) -> str:
        """Break up control tokens with a zero-width space, so that the model reads them as text."""
        return self._control.sub(_broken_up, text)

    def _render(self, chat: Chat) -> str:
        messages = [Message(role, self._defuse(content)) for role, content in chat.messages]
        if not self._templated:
            return Chat(tuple(messages), self._defuse(chat.cue)).as_plain_text()
        try:
            text = self._apply_template(messages)
        except TemplateError:
            if messages[0].role != "system" or len(messages) < 2:
                raise
            # Some models have no system role.
            first = Message(messages[1].role, f"{messages[0].content}\n\n{messages[1].content}")
            text = self._apply_template([first, *messages[2:]])
        return text + self._defuse(chat.cue)

    def _apply_template(self, messages: Sequence[Message]) -> str:
        return str(
            self._tokenizer.apply_chat_template(
                [message._asdict() for message in messages],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                chat_template=_FIXED_DATE + self._tokenizer.get_chat_template(),
            )
        )
