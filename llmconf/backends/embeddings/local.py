"""An embedding model on this machine, through sentence-transformers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from threadpoolctl import ThreadpoolController

from llmconf.backends.embeddings.embedder import Embedder, Vectors
from llmconf.backends.hf.devices import choose_device
from llmconf.backends.hf.sources import StoredModel, _without_weight_bars
from llmconf.backends.requests import Request
from llmconf.backends.settings import check_count
from llmconf.backends.usage import Usage
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint
from llmconf.storage.forks import ProcessLock

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

_TEXTS_PER_CHUNK = 512
_TEXTS_PER_BATCH = 64
_FEWEST_TEXTS_PER_BATCH = 4
_BATCHES_BY_LENGTH = 4
# The code of these never reads a linear layer's weight itself, so the weights can be put in a faster layout.
_CALL_THEIR_LAYERS = {"bert", "distilbert", "mpnet", "roberta", "xlm-roberta"}
_BLAS_LIMIT = ProcessLock()  # the limit is the whole process's, so two threads would restore each other's


class _StoredEncoder(StoredModel):
    _provider = "embed"

    @cached_property
    def _files_revision(self) -> str:
        """The hash of the folder and of those inside it that hold the pooling and any further layers."""
        modules = sorted(path.parent for path in Path(self._name).glob("[0-9]*_*/config.json"))
        whole = StoredModel(self._name, None).revision
        return "-".join([whole, *(StoredModel(str(module), None).revision[-8:] for module in modules)])

    def encoder(self, device: torch.device) -> "SentenceTransformer":
        from sentence_transformers import SentenceTransformer

        with self._loading(), _without_weight_bars():
            # By default transformers downloads compiled kernels from the hub, and runs them.
            settings = {"use_kernels": False}
            return SentenceTransformer(self._name, device=str(device), model_kwargs=settings, **self._options).float()


class LocalEmbedder(RecomputedInCopies, Embedder):
    """A sentence-transformers model from the hub or a folder. It reads a text up to the model's length limit.

    max_length  a lower limit in tokens, in place of the model's own
    """

    def __init__(
        self,
        name: str,
        *,
        revision: str | None = None,
        device: str | None = None,
        max_length: int | None = None,
        cache: bool | PathLike | None = None,
        max_calls: int | None = None,
        dry_run: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(cache=cache, max_calls=max_calls, dry_run=dry_run, usage=usage)
        self._max_length = None if max_length is None else check_count("max_length", max_length)
        self._source = _StoredEncoder(name, revision)
        choose_device(device)  # a wrong name fails now
        self._device_name = device
        self._lock = ProcessLock()

    @property
    def fingerprint(self) -> Fingerprint:
        limit = {"max_length": self._max_length} if self._max_length else {}
        return {"model": self._source.spec, "revision": self._source.revision, **limit}

    def validate(self, requests: Sequence[Request]) -> None:
        super().validate(requests)
        self._source.require_unchanged()

    def vectors_of(self, texts: Sequence[str]) -> Iterator[Mapping[str, Vectors]]:
        by_length = sorted(texts, key=len)  # so that a batch has little padding
        for start in range(0, len(by_length), _TEXTS_PER_CHUNK):
            chunk = by_length[start : start + _TEXTS_PER_CHUNK]
            with self._lock:
                vectors = self._encoder.encode(chunk, batch_size=self._batch_size(len(chunk)), show_progress_bar=False)
            yield dict(zip(chunk, vectors, strict=True))

    def between_batches(self, rows: int) -> AbstractContextManager[None]:
        """After a product, NumPy's threads spin on the cores for longer than the model takes for a small batch."""
        return _one_blas_thread() if rows <= _TEXTS_PER_BATCH else nullcontext()

    def _batch_size(self, texts: int) -> int:
        """A CPU pays for all padding, so unless the model skips that, even a few texts are split by length."""
        from llmconf.backends.embeddings.packing import can_pack

        if self._encoder.device.type != "cpu" or can_pack(self._source.config):
            return _TEXTS_PER_BATCH
        return min(max(texts // _BATCHES_BY_LENGTH, _FEWEST_TEXTS_PER_BATCH), _TEXTS_PER_BATCH)

    @cached_property
    def _encoder(self) -> "SentenceTransformer":
        from llmconf.backends.embeddings.packing import can_pack, pack_texts  # which imports transformers
        from llmconf.backends.hf.onednn import use_onednn

        device = choose_device(self._device_name)
        encoder = self._source.encoder(device)
        if self._max_length:
            encoder.max_seq_length = min(self._max_length, encoder.max_seq_length or self._max_length)
        if device.type == "cpu":
            use_onednn(encoder, repack=self._source.config.model_type in _CALL_THEIR_LAYERS)
            if can_pack(self._source.config) and encoder.transformers_model is not None:
                pack_texts(encoder.transformers_model)
        return encoder


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    with _BLAS_LIMIT, _blas_libraries().limit(limits=1):
        yield


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
