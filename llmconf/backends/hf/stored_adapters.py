"""A PEFT adapter in a folder or on the hub, over the base model that it names."""

import warnings
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import torch

from llmconf.backends.hf.devices import Spread
from llmconf.backends.hf.sources import StoredModel
from llmconf.errors import BackendError

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_JOINER = "+"  # between the revisions of the adapter and of its base


def stored_source(name: str, revision: str | None) -> StoredModel:
    """Open the model of this name or folder or, where there is none, the adapter."""
    if _JOINER in (revision or ""):
        return StoredAdapter(name, revision)
    try:
        return StoredModel(name, revision)
    except BackendError:
        if not _has_file(name, revision, StoredAdapter.settings_file):
            raise
    return StoredAdapter(name, revision)


def _has_file(name: str, revision: str | None, file: str) -> bool:
    from transformers.utils.hub import cached_file

    try:
        return (
            cached_file(str(Path(name).expanduser()) if name.startswith("~") else name, file, revision=revision)
            is not None
        )
    except (OSError, ValueError):
        return False


class StoredAdapter(StoredModel):
    """An adapter, known by its own revision and that of its base model."""

    settings_file = "adapter_config.json"

    def __init__(self, name: str, revision: str | None) -> None:
        own, _, of_base = (revision or "").partition(_JOINER)
        super().__init__(name, own or None)
        if not (base := self._settings.get("base_model_name_or_path")):
            raise BackendError(
                f"{self.spec} is an adapter that names no base model. Set base_model_name_or_path in it."
            )
        self._base = StoredModel(base, of_base or self._settings.get("revision"))
        self._own_revision = self.revision
        self.revision = f"{self._own_revision}{_JOINER}{self._base.revision}"
        self.stored_dtype = self._base.stored_dtype

    def has_changed(self) -> bool:
        return self._base.has_changed() or (self._is_folder and self._files_revision != self._own_revision)

    @property
    def virtual_tokens(self) -> int:
        return int(self._settings.get("num_virtual_tokens") or 0)

    @cached_property
    def config(self) -> "PreTrainedConfig":
        return self._base.config

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """That which was saved with the adapter, since training may have added tokens, or else the base model's."""
        has_its_own = _has_file(self._name, self._options.get("revision"), "tokenizer_config.json")
        return super().tokenizer if has_its_own else self._base.tokenizer

    def model(self, dtype: torch.dtype, device: torch.device | Spread) -> "PreTrainedModel":
        base = self._base.model(dtype, device)
        with self._loading(), warnings.catch_warnings():
            from peft import PeftModel

            # PEFT only warns of these, and fills in what is missing at random.
            warnings.filterwarnings("error", ".*Found (missing|unexpected)")
            if len(self.tokenizer) > self.config.get_text_config().vocab_size:
                base.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
            adapted = PeftModel.from_pretrained(base, self._name, revision=self._options.get("revision"))
        return cast("PreTrainedModel", adapted)
