"""Where a model comes from, and which revision of it that is. Nothing is loaded until it is needed."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from llmconf.errors import BackendError, FingerprintError
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.documents import digest

# What transformers reads from a folder: configuration, tokenizer, chat template and weights.
_MODEL_FILES = (
    "*config.json", "tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt",
    "*.model", "chat_template.*", "*.safetensors", "pytorch_model*.bin",
)  # fmt: skip


class Source(RecomputedInCopies, ABC):
    spec: str
    revision: str
    stored_dtype: str
    device: torch.device | None = None

    @property
    @abstractmethod
    def config(self) -> Any: ...

    @property
    @abstractmethod
    def tokenizer(self) -> Any: ...

    @abstractmethod
    def model(self, dtype: torch.dtype) -> Any: ...

    @abstractmethod
    def has_changed(self) -> bool:
        """Tell whether the weights are no longer those of `revision`."""

    def require_unchanged(self) -> None:
        """Refuse to score with weights that are no longer those of `revision`."""
        if self.has_changed():
            raise FingerprintError(
                f"The weights of {self.spec} have changed since it was given to llmconf, so its fingerprint "
                "field 'revision' no longer holds. Build the task anew, and calibrate again."
            )


class Stored(Source):
    """A hub name, known by its commit, or a folder, known by a hash of its files."""

    def __init__(self, name: str, revision: str | None) -> None:
        folder = Path(name).expanduser()
        self._options: dict[str, Any] = {"trust_remote_code": False}
        self._name = str(folder.resolve()) if folder.is_dir() else name
        self.spec = f"hf:{self._name}"
        self._is_folder = folder.is_dir()
        with self._loading():
            if self._is_folder:
                self.revision = self._files_revision
            else:
                from huggingface_hub import hf_hub_download

                folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
                self.revision = self._options["revision"] = folder.name
            config = json.loads((folder / "config.json").read_bytes())
        self.stored_dtype = config.get("dtype") or config.get("torch_dtype") or "float32"

    def has_changed(self) -> bool:
        return self._is_folder and self._files_revision != self.revision

    @cached_property
    def _files_revision(self) -> str:
        """The hash of the folder. A copy loads the files again, so it also hashes them again."""
        return _folder_hash(Path(self._name))

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        with self._loading():
            return AutoConfig.from_pretrained(self._name, **self._options)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with self._loading():
            return AutoTokenizer.from_pretrained(self._name, **self._options)

    def model(self, dtype: torch.dtype) -> Any:
        from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

        kind: Any = AutoModelForSeq2SeqLM if self.config.is_encoder_decoder else AutoModelForCausalLM
        return self.load(kind, dtype)

    def load(self, kind: Any, dtype: torch.dtype) -> Any:
        with self._loading(), _without_weight_bars():
            # By default transformers downloads compiled kernels from the hub, and runs them.
            model, report = kind.from_pretrained(
                self._name, dtype=dtype, output_loading_info=True, use_kernels=False, **self._options
            )
        if report["missing_keys"]:  # transformers fills them at random, differently in every process
            raise BackendError(
                f"{self.spec} is not a whole model of this kind: it has no {min(report['missing_keys'])}."
            )
        return model

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the hub client, transformers and safetensors share no narrower base
            cause = str(error).strip().partition("\n")[0]
            raise BackendError(
                f"Cannot load {self.spec}: {cause}\nCheck that it is a model folder, or a name on the "
                "Hugging Face Hub that this machine can reach."
            ) from error


class Loaded(Source):
    """A model in memory, known by a hash of its weights: it may have been trained since it was loaded."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer
        self.spec = f"loaded:{model.config.name_or_path or type(model).__name__}"
        self.stored_dtype = str(model.dtype).removeprefix("torch.")
        self.device = model.device
        config = {key: value for key, value in model.config.to_diff_dict().items() if key != "transformers_version"}
        total = hashlib.sha256(digest([config, tokenizer.get_vocab(), tokenizer.chat_template]))
        for weight in model.parameters():
            total.update(weight.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        self.revision = f"weights-{total.hexdigest()[:32]}"
        self._updates: int | None = self._count_updates()

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_updates": None if self.has_changed() else self._updates}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self._updates is not None:  # copied weights count their updates afresh
            self._updates = self._count_updates()

    def has_changed(self) -> bool:
        return self._count_updates() != self._updates

    def _count_updates(self) -> int:
        return sum(weight._version for weight in self._model.parameters() if not weight.is_inference())

    @property
    def config(self) -> Any:
        return self._model.config

    @property
    def tokenizer(self) -> Any:
        return self._tokenizer

    def model(self, dtype: torch.dtype) -> Any:
        return self._model


@contextmanager
def _without_weight_bars() -> Iterator[None]:
    """transformers' bar would cross llmconf's, and fill logs. A download keeps its own."""
    from transformers.utils import logging

    previous = logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)


def _folder_hash(folder: Path) -> str:
    hashes = {}
    for path in {path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()}:
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return f"files-{digest(hashes).hex()}"
