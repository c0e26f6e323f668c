"""A cross-encoder for natural language inference, as a backend, so that its calls are batched and cached."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from transformers import AutoModelForSequenceClassification

from llmconf.backends.hf.devices import choose_device
from llmconf.backends.hf.forward import Network
from llmconf.backends.hf.padded import batches
from llmconf.backends.hf.relative_attention import speed_up_deberta
from llmconf.backends.hf.sources import StoredModel
from llmconf.backends.protocol import Answers, Backend
from llmconf.backends.requests import Failure, Likelihoods, Request, RequestKind, Result, text_of
from llmconf.backends.usage import Usage
from llmconf.errors import InputError
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint
from llmconf.storage.forks import ProcessLock

_CHUNK_REQUESTS = 512

_Tokens = dict[str, list[int]]


class EntailmentBackend(RecomputedInCopies, Backend):
    """An NLI model. It answers `Likelihoods(premise, (hypothesis,))` with the log-probability of entailment.

    With a `window`, a premise of more than twice as many tokens is read in windows that overlap by a quarter, and
    the best one counts: these models are trained on short texts, and find support for anything in a long one.
    A pair that does not fit the model is a failure.
    """

    deterministic = True

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        device: str | None = None,
        window: int | None = None,
        *,
        cache: bool | PathLike | None = None,
        max_calls: int | None = None,
        dry_run: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(cache=cache, max_calls=max_calls, dry_run=dry_run, usage=usage)
        self._source = StoredModel(name, revision)
        choose_device(device)  # a wrong name fails now
        self._device_name = device
        self._window = window
        self._lock = ProcessLock()

    @property
    def fingerprint(self) -> Fingerprint:
        windows = {"window": self._window} if self._window else {}
        return {"model": self._source.spec, "revision": self._source.revision, "reads": "entailment", **windows}

    def supports(self, kind: RequestKind) -> bool:
        return kind == "likelihoods"

    def validate(self, requests: Sequence[Request]) -> None:
        self._source.require_unchanged()

    def compute(self, requests: Sequence[Request]) -> Iterator[Answers]:
        pairs = [request for request in requests if isinstance(request, Likelihoods)]
        if any(len(pair.continuations) != 1 for pair in pairs):
            raise InputError("An entailment request has one hypothesis.")
        pairs.sort(key=lambda pair: len(text_of(pair.context)) + len(pair.continuations[0]))
        for start in range(0, len(pairs), _CHUNK_REQUESTS):
            with self._lock, torch.inference_mode():
                answers = self._answer(pairs[start : start + _CHUNK_REQUESTS])
            yield answers

    def _answer(self, pairs: Sequence[Likelihoods]) -> dict[Request, Result]:
        windows = [(pair, window) for pair in pairs for window in self._windows(pair)]
        found: dict[Request, list[float]] = {pair: [] for pair in pairs}
        for batch in batches(self._network, windows, lambda window: len(window[1]["input_ids"])):
            inputs = self._source.tokenizer.pad([tokens for _, tokens in batch], return_tensors="pt")
            logits = self._network.model(**inputs.to(self._network.device)).logits
            logprobs = logits.log_softmax(-1)[:, self._entailment]
            for (pair, _), logprob in zip(batch, logprobs.tolist(), strict=True):
                found[pair].append(logprob)
        return {pair: [max(logprobs)] if logprobs else Failure("too_long") for pair, logprobs in found.items()}

    def _windows(self, pair: Likelihoods) -> list[_Tokens]:
        tokenizer = self._source.tokenizer
        whole = tokenizer(text_of(pair.context), pair.continuations[0], split_special_tokens=True, verbose=False)
        limit = min(self._source.config.max_position_embeddings, tokenizer.model_max_length)
        premise = [at for at, part in enumerate(whole.sequence_ids()) if part == 0]
        room = limit - (len(whole["input_ids"]) - len(premise))
        if len(premise) <= min(room, 2 * (self._window or room)):
            return [dict(whole)]
        if not self._window or room < (size := self._window):
            return []
        first = premise[0]
        end = premise[-1] + 1
        return [
            {name: ids[:first] + ids[start : start + size] + ids[end:] for name, ids in whole.items()}
            for start in (*range(first, end - size, size - size // 4), end - size)
        ]

    @cached_property
    def _entailment(self) -> int:
        labels = {name.lower(): index for index, name in (self._source.config.id2label or {}).items()}
        if "entailment" not in labels:
            raise InputError(f"{self._source.spec} is no NLI model: none of its labels is 'entailment'.")
        return int(labels["entailment"])

    @cached_property
    def _network(self) -> Network:
        model = self._source.load(AutoModelForSequenceClassification, torch.float32)
        network = Network(model, torch.float32, choose_device(self._device_name))
        speed_up_deberta(network.model)
        return network
