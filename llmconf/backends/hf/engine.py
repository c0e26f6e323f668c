"""Sends each request down the fastest path that is exact for it, one thread at a time."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import torch

from llmconf.backends.hf.devices import SPREAD, choose_device, out_of_memory
from llmconf.backends.hf.encoding import Encoded, Encoder, label_totals
from llmconf.backends.hf.families import is_packable, longest_in_company
from llmconf.backends.hf.placing import input_device, is_fixed
from llmconf.backends.hf.prefix_tree import PrefixTree
from llmconf.backends.hf.sources import ModelSource
from llmconf.backends.protocol import Answers
from llmconf.backends.requests import Labels, Request, Result, Sample, TooLongError
from llmconf.backends.usage import Usage
from llmconf.errors import BackendError, LlmconfError, is_out_of_memory
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.forks import ProcessLock

if TYPE_CHECKING:
    from llmconf.backends.hf.tree import TreeRunner

_RUNS_BESIDE_THE_HOST = ("cuda", "mps", "xpu")


class _Prepared(NamedTuple):
    """Some requests after the host's work on them: those in the `tree`, and those that take the plain path."""

    packed: dict[Request, Encoded]
    tree: PrefixTree
    plain: dict[Request, Encoded]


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
        self._model_lock = ProcessLock()
        self._tokenizer_lock = ProcessLock()

    @cached_property
    def limit(self) -> float:
        """The most positions that the model takes."""
        config = self._source.config.get_text_config()
        stated = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)
        positions = self._max_length or stated or self._source.tokenizer.model_max_length or math.inf
        return positions - self._source.virtual_tokens

    def require_fit(self, requests: Sequence[Request]) -> None:
        """Refuse a request that is too long, without the model. Only those that could be are tokenised."""
        with self._tokenizer_lock, self._explaining():
            long = [request for request in requests if self._encoder.may_exceed(request, self.limit)]
        self._encode(long)

    def score(self, chunks: Sequence[Sequence[Request]]) -> Iterator[Answers]:
        """Answer requests for likelihoods and labels. The next chunk is prepared while a GPU runs this one."""
        if not chunks:
            return
        with self._running():
            longest = self._longest_packed
        if self._tree.network.device.type not in _RUNS_BESIDE_THE_HOST:
            yield from (self._score(self._prepare(chunk, longest)) for chunk in chunks)
            return
        prepared = self._prepare(chunks[0], longest)
        with ThreadPoolExecutor(1) as host:
            for chunk in chunks[1:]:
                following = host.submit(self._prepare, chunk, longest)
                yield self._score(prepared)
                prepared = following.result()
        yield self._score(prepared)

    def _prepare(self, requests: Sequence[Request], longest_packed: float) -> _Prepared:
        packed: dict[Request, Encoded] = {}
        plain: dict[Request, Encoded] = {}
        for request, (encoded, length) in zip(requests, self._encode(requests), strict=True):
            (packed if length <= longest_packed else plain)[request] = encoded
        return _Prepared(packed, PrefixTree(list(packed.values())), plain)

    def _encode(self, requests: Sequence[Request]) -> list[tuple[Encoded, int]]:
        """Return each request as tokens, with the positions that it needs."""
        if not requests:
            return []
        with self._tokenizer_lock, self._explaining():
            encoded = self._encoder.encode(requests)
        lengths = list(map(self._encoder.length, requests, encoded))
        for request, length in zip(requests, lengths, strict=True):
            if length > self.limit:
                reply = f" with a reply of {request.max_tokens:,}" if isinstance(request, Sample) else ""
                raise TooLongError(
                    f"the prompt has {length:,} tokens{reply}, and {self._source.spec} takes {self.limit:,}. Shorten "
                    "the text, use fewer examples, or take a model with a longer context.",
                    request,
                )
        return list(zip(encoded, lengths, strict=True))

    def _score(self, prepared: _Prepared) -> Answers:
        from llmconf.backends.hf import padded

        with self._running():
            scores = self._tree.score(prepared.tree).tolist()
            if prepared.plain:
                scores += padded.score(self._tree.network, list(prepared.plain.values())).tolist()
        encoded = prepared.packed | prepared.plain
        answers: dict[Request, Result] = {}
        totals = iter(scores)
        for request, tokens in encoded.items():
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

        with self._running():
            longest = self._longest_packed

        def prompts() -> Iterator[sampling.Prompt]:
            for series, draws in by_series.items():
                ((encoded, length),) = self._encode([series])
                yield sampling.Prompt(encoded.context, draws, packed=length <= longest)

        for group in sampling.groups(prompts(), self._tree.network.device):
            with self._running(), self._tokenizer_lock:
                answers = sampling.draw(self._tree, group, self._encoder.decode, self._end_tokens)
            written = sum(generation.tokens or 0 for generation in answers.values())
            self._usage.add(Usage(input_tokens=sum(len(prompt.tokens) for prompt in group), output_tokens=written))
            yield dict(answers.items())

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self._model_lock, self._explaining():
            _ = self._tree  # weights that were made in inference mode could not be trained afterwards
            with torch.inference_mode():
                yield

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn what goes wrong inside a model or its tokenizer into a message."""
        try:
            yield
        except LlmconfError:
            raise
        except (AttributeError, ImportError, LookupError, MemoryError, RuntimeError, TypeError, ValueError) as error:
            if is_out_of_memory(error):
                raise out_of_memory(self._source.spec) from error
            cause = str(error).strip().partition("\n")[0]
            raise BackendError(
                f"{self._source.spec} cannot be run here ({type(error).__name__}: {cause}). You can serve it with an "
                "OpenAI-compatible server, and use openai:NAME."
            ) from error

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._source.tokenizer, self._chat, self._source.config.is_encoder_decoder)

    @cached_property
    def _tree(self) -> "TreeRunner":
        from llmconf.backends.hf.forward import Network
        from llmconf.backends.hf.tree import TreeRunner

        is_spread = self._device_name == SPREAD
        model = self._source.model(self._dtype, SPREAD if is_spread else choose_device(self._device_name))
        device = input_device(model) if is_spread or is_fixed(model) else choose_device(self._device_name)
        return TreeRunner(Network(model, self._dtype, device, self._source.is_own))

    @cached_property
    def _longest_packed(self) -> float:
        """The longest sequence that the tree scores exactly: -1 if it cannot run this model at all."""
        from llmconf.backends.hf.attention import ATTENTION_SETTING

        network = self._tree.network
        config = network.model.config
        fits = is_packable(config) and hasattr(config, ATTENTION_SETTING) and not network.rewrites_input
        return longest_in_company(config) if fits else -1

    @cached_property
    def _end_tokens(self) -> set[int]:
        stated = self._tree.network.model.generation_config.eos_token_id
        return {*(stated if isinstance(stated, list) else [stated]), self._source.tokenizer.eos_token_id} - {None}
