"""The transformers backend."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from llmconf.backends.hf.encoding import Encoded, Encoder
from llmconf.backends.hf.sources import Loaded, Source, Stored
from llmconf.backends.protocol import Backend, Request, RequestError
from llmconf.errors import BackendError, InputError, option

DTYPES = ("float32", "bfloat16", "float16")
# Results are stored this often: an interruption loses seconds, and memory does not grow with the input.
_CHUNK_REQUESTS = {"cpu": 64}
_ACCELERATOR_CHUNK_REQUESTS = 512

Scorer = Callable[[Sequence[Encoded]], NDArray[np.float64]]


class TransformersBackend(Backend):
    """A causal or encoder-decoder model on a CPU, CUDA or MPS.

    `dtype` is the checkpoint's on CUDA and float32 elsewhere, since half precision makes a score depend on
    its batch. `chat=False` ignores the model's chat template. `max_length` replaces the context limit
    that the model states.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        dtype: str | torch.dtype | None = None,
        device: str | None = None,
        revision: str | None = None,
        chat: bool = True,
        max_length: int | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        source = Stored(model, revision) if isinstance(model, str) else Loaded(model, tokenizer)
        self._source: Source = source
        placed = _device(device or source.device)
        precision = str(dtype or (source.stored_dtype if placed.type == "cuda" else "float32"))
        precision = precision.removeprefix("torch.")
        if precision not in DTYPES:
            raise InputError(f"dtype must be one of {', '.join(DTYPES)}; got {precision!r}.")
        self._fingerprint = {"model": source.spec, "revision": source.revision, "dtype": precision, "chat": chat}
        self._engine = _Engine(source, getattr(torch, precision), placed, chat, max_length)
        self._chunk = _CHUNK_REQUESTS.get(placed.type, _ACCELERATOR_CHUNK_REQUESTS)

    @property
    def fingerprint(self) -> dict[str, Any]:
        return dict(self._fingerprint)

    def validate(self, requests: Sequence[Request]) -> None:
        self._source.require_unchanged()
        for chunk in self._chunks(requests):
            for request, length in zip(chunk, self._engine.lengths(chunk), strict=True):
                if length > self._engine.limit:
                    raise RequestError(
                        f"the prompt has {length:,} tokens, and {self._fingerprint['model']} takes "
                        f"{self._engine.limit:,}. Shorten the text, use fewer examples, or take a model "
                        "with a longer context.",
                        request,
                    )

    def compute(self, requests: Sequence[Request]) -> Iterator[dict[Request, list[float]]]:
        self._engine.load()  # now, so that a download's progress bar does not cross ours
        # Sorting brings requests with a shared prefix into one chunk.
        chunks = self._chunks(sorted(requests, key=repr))
        return (dict(zip(chunk, self._engine.score(chunk), strict=True)) for chunk in chunks)

    def _chunks(self, requests: Sequence[Request]) -> Iterator[Sequence[Request]]:
        return (requests[start : start + self._chunk] for start in range(0, len(requests), self._chunk))


class _Engine:
    """Loads the tokenizer and the weights on first use, so a run that the cache answers loads neither."""

    def __init__(
        self, source: Source, dtype: torch.dtype, device: torch.device, chat: bool, max_length: int | None
    ) -> None:
        self._source, self._dtype, self._device = source, dtype, device
        self._chat, self._max_length = chat, max_length
        self._lock = threading.Lock()

    @cached_property
    def limit(self) -> float:
        config = self._source.config.get_text_config()
        stated = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)
        return self._max_length or stated or self._source.tokenizer.model_max_length or math.inf

    def lengths(self, requests: Sequence[Request]) -> list[int]:
        with self._lock:
            return list(map(self._encoder.length, self._encoder.encode(requests)))

    def load(self) -> tuple[Scorer, float, Scorer]:
        with self._lock:
            return self._scorers

    def score(self, requests: Sequence[Request]) -> list[list[float]]:
        fast, longest, plain = self.load()
        with self._lock:
            encoded = self._encoder.encode(requests)
            scorers = [fast if self._encoder.length(request) <= longest else plain for request in encoded]
            totals = {}
            for scorer in set(scorers):
                chosen = [request for request, own in zip(encoded, scorers, strict=True) if own is scorer]
                totals[scorer] = iter(self._run(scorer, chosen))
        return [
            list(islice(totals[scorer], len(request.branches)))
            for request, scorer in zip(encoded, scorers, strict=True)
        ]

    def _run(self, scorer: Scorer, requests: Sequence[Encoded]) -> list[float]:
        try:
            with torch.inference_mode():
                return list(scorer(requests).tolist())
        except torch.OutOfMemoryError as error:
            raise BackendError(
                f"{self._source.spec} ran out of memory on {self._device}. Take a smaller model, a "
                f"shorter prompt or a smaller {option('dtype')}."
            ) from error

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._source.tokenizer, self._chat, self._source.config.is_encoder_decoder)

    @cached_property
    def _scorers(self) -> tuple[Scorer, float, Scorer]:
        """The tree, the longest request that it may take, and the scorer for all others."""
        from llmconf.backends.hf import forward, padded, tree

        network = forward.Network(self._source.model(self._dtype), self._dtype, self._device)
        config = network.model.config
        plain = padded.score_encoder_decoder if config.is_encoder_decoder else padded.score_causal
        return tree.TreeScorer(network), tree.longest_exact(config), partial(plain, network)


def _device(name: str | torch.device | None) -> torch.device:
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name or best).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot use the device {name!r}: {cause[:200]}") from error
