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

# Claims, each with a passage that supports it and one that does not. They show which class means support.
_PROBES = (
    ("The shop opens at nine.", "The shop opens at nine every morning.", "The shop never opens before noon."),
    ("Anna has a dog.", "Anna has a dog and two cats.", "The river is long and slow."),
    ("The parcel was late.", "The parcel came three days late.", "The parcel came on time."),
    ("Tea is grown in India.", "Tea is grown in India and in Kenya.", "The meeting was held on Monday."),
)
_LEAST_PROBED_GAP = 0.3

_Tokens = dict[str, list[int]]


class EntailmentBackend(RecomputedInCopies, Backend):
    """An NLI model. It answers `Likelihoods(premise, (hypothesis,))` with the log-probability of entailment.

    Any classifier of pairs will do, such as a fact checker with two classes. If none is named entailment, a few plain
    examples show which one means that.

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
            logprobs = self._logprobs([tokens for _, tokens in batch])[:, self._entailment]
            for (pair, _), logprob in zip(batch, logprobs.tolist(), strict=True):
                found[pair].append(logprob)
        return {pair: [max(logprobs)] if logprobs else Failure("too_long") for pair, logprobs in found.items()}

    def _logprobs(self, batch: Sequence[_Tokens]) -> torch.Tensor:
        """The log-probability of each class. A lone output is the log-odds of one class against the other."""
        inputs = self._source.tokenizer.pad(list(batch), return_tensors="pt")
        logits: torch.Tensor = self._network.model(**inputs.to(self._network.device)).logits
        if logits.shape[1] == 1:
            logits = torch.cat([logits, torch.zeros_like(logits)], dim=1)
        return logits.log_softmax(-1)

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
        if "entailment" in labels:
            return int(labels["entailment"])
        pairs = [dict(self._source.tokenizer(passage, claim)) for claim, *passages in _PROBES for passage in passages]
        chances = self._logprobs(pairs).exp()
        gaps = (chances[::2] - chances[1::2]).mean(dim=0)
        if gaps.max() < _LEAST_PROBED_GAP:
            raise InputError(
                f"{self._source.spec} is no NLI model or fact checker: none of its labels ({', '.join(labels)}) is "
                "'entailment', or tells supported claims from others."
            )
        return int(gaps.argmax())

    @cached_property
    def _network(self) -> Network:
        model = self._source.load(AutoModelForSequenceClassification, torch.float32)
        network = Network(model, torch.float32, choose_device(self._device_name))
        speed_up_deberta(network.model)
        return network
