"""A cross-encoder for natural language inference, as a backend, so that its calls are batched and cached."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from llmconf.backends.hf.backend import choose_device
from llmconf.backends.hf.forward import Network
from llmconf.backends.hf.padded import batches
from llmconf.backends.hf.sources import Stored
from llmconf.backends.protocol import Answers, Backend
from llmconf.backends.requests import Likelihoods, Request, RequestError, text_of
from llmconf.errors import InputError


class EntailmentBackend(Backend):
    """Answers `Likelihoods(premise, (hypothesis,))` with the log-probability that the hypothesis follows."""

    def __init__(self, name: str, revision: str | None = None, device: str | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self._source, self._device = Stored(name, revision), choose_device(device)
        self._lock = threading.Lock()

    @property
    def fingerprint(self) -> dict[str, Any]:
        return {"model": self._source.spec, "revision": self._source.revision, "reads": "entailment"}

    def supports(self, kind: str) -> bool:
        return kind == "likelihoods"

    def validate(self, requests: Sequence[Request]) -> None:
        for request, tokens in self._tokens(requests).items():
            limit = self._source.config.max_position_embeddings
            if (length := len(tokens["input_ids"])) > limit:
                raise RequestError(
                    f"two texts have {length:,} tokens, and {self._source.spec} takes {limit:,}.", request
                )

    def compute(self, requests: Sequence[Request]) -> Iterator[Answers]:
        tokens = self._tokens(requests)
        for batch in batches(self._network, list(requests), lambda request: len(tokens[request]["input_ids"])):
            with self._lock, torch.inference_mode():
                inputs = self._source.tokenizer.pad([tokens[request] for request in batch], return_tensors="pt")
                logprobs = self._network.model(**inputs.to(self._device)).logits.log_softmax(-1)[:, self._entailment]
            yield {request: [value] for request, value in zip(batch, logprobs.tolist(), strict=True)}

    def _tokens(self, requests: Sequence[Request]) -> dict[Request, Any]:
        pairs = [request for request in requests if isinstance(request, Likelihoods)]
        if any(len(pair.continuations) != 1 for pair in pairs):
            raise InputError("An entailment request has one hypothesis.")
        with self._lock:
            return {
                pair: self._source.tokenizer(
                    text_of(pair.context), pair.continuations[0], split_special_tokens=True, verbose=False
                )
                for pair in pairs
            }

    @cached_property
    def _entailment(self) -> int:
        labels = {name.lower(): index for index, name in self._source.config.id2label.items()}
        if "entailment" not in labels:
            raise InputError(f"{self._source.spec} is no NLI model: none of its labels is 'entailment'.")
        return int(labels["entailment"])

    @cached_property
    def _network(self) -> Network:
        return Network(
            self._source.load(AutoModelForSequenceClassification, torch.float32), torch.float32, self._device
        )
