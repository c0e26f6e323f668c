"""Where a model comes from, and which revision of it that is. Nothing is loaded until it is needed."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from llmconf.backends.hf.devices import SPREAD, Spread, out_of_memory
from llmconf.errors import BackendError, FingerprintError, is_out_of_memory
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.documents import digest

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

# What transformers reads from a folder: configuration, tokenizer, chat template and weights.
_MODEL_FILES = (
    "*config.json", "tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt",
    "*.model", "chat_template.*", "*.safetensors", "pytorch_model*.bin", "adapter_model.bin",
)  # fmt: skip


class ModelSource(RecomputedInCopies, ABC):
    """The origin of a model's configuration, tokenizer and weights. `spec` and `revision` identify them."""

    spec: str
    revision: str
    stored_dtype: str
    device: torch.device | None = None
    is_own: bool  # whether llmconf loads the model, and so may change it
    is_fixed = False  # whether it is in memory in a form that allows no other precision or device

    @property
    @abstractmethod
    def config(self) -> "PreTrainedConfig":
        """The model's configuration."""

    @property
    @abstractmethod
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The model's tokenizer."""

    @abstractmethod
    def model(self, dtype: torch.dtype, device: torch.device | Spread) -> "PreTrainedModel":
        """Return the model. If it is not in memory yet, it is loaded in this precision, and for this device."""

    @property
    def virtual_tokens(self) -> int:
        """The number of learnt tokens that an adapter puts in front of every input."""
        return 0

    def answers_to(self, revision: object) -> bool:
        """Tell whether a stored revision names this very model."""
        return revision == self.revision

    @abstractmethod
    def has_changed(self) -> bool:
        """Tell whether the weights are no longer those of `revision`."""

    def require_unchanged(self) -> None:
        """Refuse to score with weights that are no longer those of `revision`."""
        if self.has_changed():
            raise FingerprintError(
                f"The weights or the active adapters of {self.spec} have changed since it was given to llmconf, so "
                "its fingerprint field 'revision' no longer holds. Build the task anew, and calibrate again."
            )

    def require_a_language_model(self) -> None:
        """Refuse an encoder such as BERT, which reads a text but cannot continue one."""
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

        config = self.config
        decodes = config.is_encoder_decoder or getattr(config, "is_decoder", False)
        if config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not decodes:
            raise BackendError(
                f"{self.spec} is an encoder, and writes no text. To classify by its embeddings, write "
                f"embed:{self.spec.partition(':')[2]} and give a label list."
            )


class StoredModel(ModelSource):
    """A hub name, known by its commit, or a folder, known by a hash of its files."""

    is_own = True
    _provider = "hf"
    settings_file = "config.json"

    def __init__(self, name: str, revision: str | None) -> None:
        folder = Path(name).expanduser()
        self._options: dict[str, Any] = {"trust_remote_code": False}
        self._name = str(folder.resolve()) if folder.is_dir() else name
        self.spec = f"{self._provider}:{self._name}"
        self._is_folder = folder.is_dir()
        with self._loading():
            if self._is_folder:
                self.revision = self._files_revision
            else:
                from huggingface_hub import hf_hub_download

                folder = Path(hf_hub_download(name, self.settings_file, revision=revision)).parent
                self.revision = self._options["revision"] = folder.name
            self._settings = json.loads((folder / self.settings_file).read_bytes())
        stated = self._settings.get("text_config", {}) | {key: value for key, value in self._settings.items() if value}
        self.stored_dtype = stated.get("dtype") or stated.get("torch_dtype") or "float32"

    def has_changed(self) -> bool:
        return self._is_folder and self._files_revision != self.revision

    @cached_property
    def _files_revision(self) -> str:
        """The hash of the folder. A copy loads the files again, so it also hashes them again."""
        return _folder_hash(Path(self._name))

    @cached_property
    def config(self) -> "PreTrainedConfig":
        from transformers import AutoConfig

        with self._loading():
            config: PreTrainedConfig = AutoConfig.from_pretrained(self._name, **self._options)
        return config

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        from transformers import AutoTokenizer

        with self._loading():
            return AutoTokenizer.from_pretrained(self._name, **self._options)

    def model(self, dtype: torch.dtype, device: torch.device | Spread) -> "PreTrainedModel":
        import transformers

        config = self.config
        kind: object = transformers.AutoModelForCausalLM
        if config.is_encoder_decoder:
            kind = transformers.AutoModelForSeq2SeqLM
        elif type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and config.get_text_config() is not config:
            kind = transformers.AutoModelForImageTextToText
        is_placed_as_loaded = device == SPREAD or "quantization_config" in self._settings
        return self.load(kind, dtype, **({"device_map": device} if is_placed_as_loaded else {}))

    def load(self, kind: Any, dtype: torch.dtype, **placing: object) -> "PreTrainedModel":
        """Load the weights with one of transformers' auto classes."""
        with self._loading(), _without_weight_bars():
            # By default transformers downloads compiled kernels from the hub, and runs them.
            model, report = kind.from_pretrained(
                self._name, dtype=dtype, output_loading_info=True, use_kernels=False, **placing, **self._options
            )
        if report["missing_keys"]:  # transformers fills them at random, differently in every process
            raise BackendError(
                f"{self.spec} is not a whole model of this kind: it has no {min(report['missing_keys'])}."
            )
        loaded: PreTrainedModel = model
        return loaded

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the hub client, transformers and safetensors share no narrower base
            if is_out_of_memory(error):
                raise out_of_memory(self.spec) from error
            cause = str(error).strip().partition("\n")[0]
            if isinstance(error, ImportError):
                raise BackendError(f"Cannot load {self.spec}, which needs another library: {cause}") from error
            raise BackendError(
                f"Cannot load {self.spec}: {cause}\nCheck that it is a model folder, or a name on the "
                "Hugging Face Hub that this machine can reach."
            ) from error


@contextmanager
def _without_weight_bars() -> Iterator[None]:
    """Hide transformers' bar, which would cross llmconf's and fill logs. A download keeps its bar."""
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
