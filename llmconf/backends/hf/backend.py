"""The transformers backend."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, get_args

import torch

from llmconf.backends.hf.devices import SPREAD, choose_device
from llmconf.backends.hf.engine import Engine
from llmconf.backends.hf.loaded import LoadedModel
from llmconf.backends.hf.sources import ModelSource
from llmconf.backends.hf.stored_adapters import stored_source
from llmconf.backends.options import DType
from llmconf.backends.protocol import Answers, Backend
from llmconf.backends.requests import Request, RequestKind, Sample
from llmconf.backends.usage import Usage
from llmconf.errors import InputError
from llmconf.storage.documents import Document
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

DTYPES = get_args(DType)
# Results are stored this often: an interruption loses seconds, and memory does not grow with the input.
_CHUNK_REQUESTS = {"cpu": 128}
_ACCELERATOR_CHUNK_REQUESTS = 1024


class TransformersBackend(Backend):
    """A causal or encoder-decoder model on a CPU, CUDA or MPS.

    `dtype` is the checkpoint's on CUDA and float32 elsewhere, since half precision makes a score depend on
    its batch. `chat=False` ignores the model's chat template. `max_length` replaces the context limit
    that the model states. `revision` is a commit, branch or tag on the hub. `device="auto"` spreads a
    model over all GPUs. A name or folder may also be that of a PEFT adapter.
    """

    deterministic = True

    def __init__(
        self,
        model: "str | PreTrainedModel",
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        *,
        dtype: DType | torch.dtype | None = None,
        device: str | None = None,
        revision: str | None = None,
        chat: bool = True,
        max_length: int | None = None,
        cache: bool | PathLike | None = None,
        max_calls: int | None = None,
        dry_run: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(cache=cache, max_calls=max_calls, dry_run=dry_run, usage=usage)
        source: ModelSource
        if isinstance(model, str):
            source = stored_source(model, revision)
        elif tokenizer is None:
            raise InputError("A loaded model needs its tokenizer.")
        else:
            source = LoadedModel(model, tokenizer)
        self._source = source
        if device == SPREAD and not source.is_own:
            raise InputError(f"A loaded model is not spread again. Load it with device_map={SPREAD!r}.")
        placed = choose_device(None if device == SPREAD else device or source.device)
        default_precision = source.stored_dtype if placed.type == "cuda" or source.is_fixed else "float32"
        precision = str(dtype or default_precision).removeprefix("torch.")
        if precision not in DTYPES:
            raise InputError(f"dtype must be one of {', '.join(DTYPES)}; got {precision!r}.")
        if source.is_fixed and (precision, placed) != (source.stored_dtype, source.device):
            raise InputError(
                f"{source.spec} is quantised or spread over devices, so it runs as it was loaded: in "
                f"{source.stored_dtype}, from {source.device}. Leave out dtype and device, or load it otherwise."
            )
        self._fingerprint = {"model": source.spec, "revision": source.revision, "dtype": precision, "chat": chat}
        self._engine = Engine(source, getattr(torch, precision), device or source.device, chat, max_length, self.usage)
        self._chunk = _CHUNK_REQUESTS.get(placed.type, _ACCELERATOR_CHUNK_REQUESTS)

    @property
    def fingerprint(self) -> Fingerprint:
        return dict(self._fingerprint)

    def require_calibrated(self, calibrated: Document) -> None:
        is_this = self._source.answers_to(calibrated.get("revision"))
        super().require_calibrated({**calibrated, "revision": self._source.revision} if is_this else calibrated)

    def supports(self, kind: RequestKind) -> bool:
        return True

    def validate(self, requests: Sequence[Request]) -> None:
        self._source.require_unchanged()
        if requests:
            self._source.require_a_language_model()
        distinct = list(dict.fromkeys(r.series if isinstance(r, Sample) else r for r in requests))
        for chunk in self._chunks(distinct):
            self._engine.require_fit(chunk)

    def compute(self, requests: Sequence[Request]) -> Iterator[Answers]:
        # Sorting brings requests with a shared prefix together.
        ordered = sorted(requests, key=lambda request: repr(request.context))
        yield from self._engine.score(self._chunks([request for request in ordered if not isinstance(request, Sample)]))
        yield from self._engine.sample([request for request in ordered if isinstance(request, Sample)])

    def cost(self, answers: Answers) -> Usage:
        return Usage(calls=len({r.series if isinstance(r, Sample) else r for r in answers}))

    def _chunks(self, requests: Sequence[Request]) -> list[Sequence[Request]]:
        return [requests[start : start + self._chunk] for start in range(0, len(requests), self._chunk)]
