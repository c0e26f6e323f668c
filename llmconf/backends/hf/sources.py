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

from llmconf.errors import BackendError, FingerprintError
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.documents import digest

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_UPDATE_COUNTER = "_version"  # private to torch, and raised by every change of a tensor in place
# What transformers reads from a folder: configuration, tokenizer, chat template and weights.
_MODEL_FILES = (
    "*config.json", "tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt",
    "*.model", "chat_template.*", "*.safetensors", "pytorch_model*.bin",
)  # fmt: skip


class ModelSource(RecomputedInCopies, ABC):
    """The origin of a model's configuration, tokenizer and weights. `spec` and `revision` identify them."""

    spec: str
    revision: str
    stored_dtype: str
    device: torch.device | None = None

    @property
    @abstractmethod
    def config(self) -> "PreTrainedConfig":
        """The model's configuration."""

    @property
    @abstractmethod
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The model's tokenizer."""

    @abstractmethod
    def model(self, dtype: torch.dtype) -> "PreTrainedModel":
        """Return the model, loaded in this precision if it is not in memory yet."""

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

    def model(self, dtype: torch.dtype) -> "PreTrainedModel":
        from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

        kind = AutoModelForSeq2SeqLM if self.config.is_encoder_decoder else AutoModelForCausalLM
        return self.load(kind, dtype)

    def load(self, kind: Any, dtype: torch.dtype) -> "PreTrainedModel":
        """Load the weights with one of transformers' auto classes."""
        with self._loading(), _without_weight_bars():
            # By default transformers downloads compiled kernels from the hub, and runs them.
            model, report = kind.from_pretrained(
                self._name, dtype=dtype, output_loading_info=True, use_kernels=False, **self._options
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
            cause = str(error).strip().partition("\n")[0]
            raise BackendError(
                f"Cannot load {self.spec}: {cause}\nCheck that it is a model folder, or a name on the "
                "Hugging Face Hub that this machine can reach."
            ) from error


class LoadedModel(ModelSource):
    """A model in memory, known by a hash of its weights: it may have been trained since it was loaded."""

    def __init__(self, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase") -> None:
        self._model = model
        self._tokenizer = tokenizer
        self.spec = f"loaded:{model.config.name_or_path or type(model).__name__}"
        self.stored_dtype = str(model.dtype).removeprefix("torch.")
        self.device = model.device
        config = {key: value for key, value in model.config.to_diff_dict().items() if key != "transformers_version"}
        self._settings_digest = digest([config, tokenizer.get_vocab(), tokenizer.chat_template])
        self.revision = self._hash_weights()
        self._mark: int | str | None = self._current_mark()

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_mark": None if self.has_changed() else self._mark}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self._mark is not None:  # copied weights count their updates afresh
            self._mark = self._current_mark()

    def has_changed(self) -> bool:
        return self._current_mark() != self._mark

    def _current_mark(self) -> int | str:
        """Return a value that training changes: torch's count of updates or, without that, the far slower hash."""
        weights = [weight for weight in self._model.parameters() if not weight.is_inference()]
        try:
            return sum(getattr(weight, _UPDATE_COUNTER) for weight in weights)
        except AttributeError:
            return self._hash_weights()

    def _hash_weights(self) -> str:
        total = hashlib.sha256(self._settings_digest)
        for weight in self._model.parameters():
            total.update(weight.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        return f"weights-{total.hexdigest()[:32]}"

    @property
    def config(self) -> "PreTrainedConfig":
        return self._model.config

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        return self._tokenizer

    def model(self, dtype: torch.dtype) -> "PreTrainedModel":
        return self._model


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
