"""From requests to token ids."""

import math
import re
from collections.abc import Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jinja2 import TemplateError

from llmconf.backends.requests import Chat, Labels, Request, RequestError, Sample, shared_length
from llmconf.data.conversations import Message

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Some chat templates print today's date, which would move the scores under an unchanged fingerprint.
_FIXED_DATE = "{% macro strftime_now(format) %}1 January 2025{% endmacro %}{{ '' }}"
_TAIL_CHARACTERS = 200
_ANCHOR_TOKENS = 8
_ADDED_TOKENS = 8  # a start or end token, and the space that some tokenizers put first


class Branch(NamedTuple):
    """A continuation: `tokens` are scored after the first `kept` tokens of the context."""

    kept: int
    tokens: list[int]


class Encoded(NamedTuple):
    """A request as tokens: its context, and the continuations to score."""

    context: list[int]
    branches: list[Branch]


def label_totals(encoded: Encoded, totals: Sequence[float]) -> list[float]:
    """Add each label's probability with a space before it and without, once where both are the same tokens."""
    return [
        totals[at]
        if encoded.branches[at] == encoded.branches[at + 1]
        else float(np.logaddexp(totals[at], totals[at + 1]))
        for at in range(0, len(totals), 2)
    ]


def _joined(tail: str, continuations: Sequence[str]) -> list[str]:
    return [tail, *(tail + text for text in continuations)]


class Encoder:
    """A tokenizer with its chat template, which turns requests into tokens and tokens into text."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", chat: bool, encoder_decoder: bool) -> None:
        self._tokenizer = tokenizer
        self._templated = chat and bool(tokenizer.chat_template)
        self._encoder_decoder = encoder_decoder
        self._anchor = self._ids(["a"])[0]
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
        # One call for all, which the tokenizer spreads over the cores.
        tails = [
            _joined(context[-_TAIL_CHARACTERS:], texts) for context, texts in zip(contexts, continuations, strict=True)
        ]
        found = iter(self._ids([*contexts, *chain.from_iterable(tails)]))
        whole = list(islice(found, len(contexts)))
        endings = (list(islice(found, len(texts))) for texts in tails)
        return list(map(self._in_context, contexts, whole, continuations, endings))

    def most_positions(self, request: Request) -> float:
        """Bound `length` without tokenising: an ASCII character is at most one token."""
        context, continuations = self._texts(request)
        if not all(map(str.isascii, [context, *continuations])):
            return math.inf
        drawn = request.max_tokens if isinstance(request, Sample) else 0
        return len(context) + max(map(len, continuations), default=0) + drawn + _ADDED_TOKENS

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
        encoded = self._tokenizer(list(texts), add_special_tokens=special, return_attention_mask=False, verbose=False)
        return list(encoded["input_ids"])

    def _in_context(
        self, context: str, ids: list[int], continuations: Sequence[str], endings: list[list[int]]
    ) -> Encoded:
        """Tokenise each continuation joined to its context, and score it from the first token that differs."""
        branches = self._branches(endings, ids)
        if branches is None:
            branches = self._branches(self._ids(_joined(context, continuations)), ids)
            assert branches is not None
        start = [] if ids[:1] == self._start else self._start
        if not start and any(branch.kept == 0 for branch in branches):
            start = self._empty_context
        return Encoded(start + ids, [Branch(len(start) + kept, tokens) for kept, tokens in branches])

    def _branches(self, endings: list[list[int]], ids: list[int]) -> list[Branch] | None:
        """Find the branches from the context's end, which alone can merge with them. None if that is too short."""
        tail_ids, *joined = endings
        shared = [shared_length(tail_ids, whole) for whole in joined]
        needed = len(tail_ids) - min(shared, default=0) + _ANCHOR_TOKENS
        if tail_ids[-needed:] != ids[-needed:]:
            return None
        offset = len(ids) - len(tail_ids)
        return [Branch(offset + kept, whole[kept:]) for kept, whole in zip(shared, joined, strict=True)]

    def _texts(self, request: Request) -> tuple[str, Sequence[str]]:
        context = request.context
        if isinstance(request, Labels):
            continuations = tuple(space + label for label in request.labels for space in ("", " "))
        else:
            continuations = ("",) if isinstance(request, Sample) else request.continuations
        if isinstance(context, Chat):
            try:
                context = self._render(context)
            except TemplateError as error:
                raise RequestError(f"the model's chat template refuses these messages: {error}", request) from error
            continuations = tuple(map(self._defuse, continuations))
        # A space belongs to the word after it.
        stripped = context if isinstance(request, Sample) else context.rstrip(" ")
        return stripped, [context[len(stripped) :] + text for text in continuations]

    def _defuse(self, text: str) -> str:
        """Break up control tokens with a zero-width space, so that the model reads them as text."""
        return self._control.sub(lambda match: f"{match.group()[0]}\u200b{match.group()[1:]}", text)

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
