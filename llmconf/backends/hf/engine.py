"""Sends each request down the fastest path that is exact for it, one thread at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import torch

from llmconf.backends.hf.devices import choose_device
from llmconf.backends.hf.encoding import Encoded, Encoder, label_totals
from llmconf.backends.hf.sources import ModelSource
from llmconf.backends.protocol import Answers
from llmconf.backends.requests import Labels, Request, Result, Sample
from llmconf.backends.usage import Usage
from llmconf.errors import BackendError, option
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.forks import ProcessLock

if TYPE_CHECKING:
    from llmconf.backends.hf.tree import TreeRunner


class Engine(RecomputedInCopies):
    """The runner of one local model. It loads the tokenizer and weights on first use, so a cached run loads neither."""

    def __init__(
        self,
        source: ModelSource,
        dtype: torch.dtype,
        device: str | torch.device | None,
        chat: bool,
        max_length: int | None,
        usage: Usage,
    ) -> None:
        self._source = source
        self._dtype = dtype
        self._device_name = device
        self._chat = chat
        self._max_length = max_length
        self._usage = usage
        self._lock = ProcessLock()

    @cached_property
    def limit(self) -> float:
        """The most positions that the model takes."""
        config = self._source.config.get_text_config()
        stated = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)
        return self._max_length or stated or self._source.tokenizer.model_max_length or math.inf

    def too_long(self, requests: Sequence[Request]) -> list[tuple[Request, int]]:
        """List the requests that do not fit, with their lengths."""
        with self._lock:
            long = [request for request in requests if self._encoder.most_positions(request) > self.limit]
            lengths = map(self._encoder.length, long, self._encoder.encode(long) if long else ())
            return [(request, length) for request, length in zip(long, lengths, strict=True) if length > self.limit]

    def score(self, requests: Sequence[Request]) -> Answers:
        """Answer requests for likelihoods and labels."""
        from llmconf.backends.hf import padded

        answers: dict[Request, Result] = {}
        with self._running():
            encoded = dict(zip(requests, self._encoder.encode(requests), strict=True))
            for packed in (True, False):
                part = {
                    request: tokens for request, tokens in encoded.items() if self._is_packed(request, tokens) == packed
                }
                batch = list(part.values())
                scores = self._tree.score(batch) if packed else padded.score(self._tree.network, batch)
                totals = iter(scores.tolist())
                for request, tokens in part.items():
                    found = list(islice(totals, len(tokens.branches)))
                    answers[request] = label_totals(tokens, found) if isinstance(request, Labels) else found
        self._usage.add(Usage(input_tokens=sum(len(tokens.context) for tokens in encoded.values())))
        return answers

    def sample(self, requests: Sequence[Sample]) -> Iterator[Answers]:
        """Yield the draws of each group of prompts as it is finished."""
        if not requests:
            return
        from llmconf.backends.hf import sampling

        by_series: dict[Sample, list[Sample]] = {}
        for request in requests:
            by_series.setdefault(request.series, []).append(request)

        def prompts() -> Iterator[sampling.Prompt]:
            for series, draws in by_series.items():
                with self._running():
                    (encoded,) = self._encoder.encode([series])
                    packed = self._is_packed(series, encoded)
                yield sampling.Prompt(encoded.context, draws, packed)

        for group in sampling.groups(prompts(), self._device):
            with self._running():
                answers = sampling.draw(self._tree, group, self._encoder.decode, self._end_tokens)
            written = sum(generation.tokens or 0 for generation in answers.values())
            self._usage.add(Usage(input_tokens=sum(len(prompt.tokens) for prompt in group), output_tokens=written))
            yield dict(answers.items())

    def _is_packed(self, request: Request, encoded: Encoded) -> bool:
        return self._encoder.length(request, encoded) <= self._longest_packed

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with self._lock:
                _ = self._tree  # weights that were made in inference mode could not be trained afterwards
                with torch.inference_mode():
                    yield
        except torch.OutOfMemoryError as error:
            raise BackendError(
                f"{self._source.spec} ran out of memory on {self._device}. Take a smaller model, a "
                f"shorter prompt or a smaller {option('dtype')}."
            ) from error

    @cached_property
    def _device(self) -> torch.device:
        return choose_device(self._device_name)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._source.tokenizer, self._chat, self._source.config.is_encoder_decoder)

    @cached_property
    def _tree(self) -> "TreeRunner":
        from llmconf.backends.hf.forward import Network
        from llmconf.backends.hf.tree import TreeRunner

        return TreeRunner(Network(self._source.model(self._dtype), self._dtype, self._device))

    @cached_property
    def _longest_packed(self) -> float:
        from llmconf.backends.hf.tree import longest_exact

        return longest_exact(self._tree.network.model.config)

    @cached_property
    def _end_tokens(self) -> set[int]:
        stated = self._tree.network.model.generation_config.eos_token_id
        return {*(stated if isinstance(stated, list) else [stated]), self._source.tokenizer.eos_token_id} - {None}
