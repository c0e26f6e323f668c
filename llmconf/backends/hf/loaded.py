"""A model that the user loaded, and how llmconf knows that it is still the same."""

import hashlib
from typing import TYPE_CHECKING

import torch

from llmconf.backends.hf import adapters
from llmconf.backends.hf.devices import Spread
from llmconf.backends.hf.placing import input_device, is_fixed, weight_bytes
from llmconf.backends.hf.sources import ModelSource
from llmconf.errors import InputError
from llmconf.storage.documents import digest

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_UPDATE_COUNTER = "_version"  # private to torch, and raised by every change of a tensor in place


class LoadedModel(ModelSource):
    """A model in memory, known by a hash of its weights: it may have been trained since it was loaded."""

    is_own = False

    def __init__(self, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase") -> None:
        from transformers import ProcessorMixin

        if model.get_output_embeddings() is None:
            raise InputError(f"{type(model).__name__} writes no text. Load the model with its language-model head.")
        if isinstance(tokenizer, ProcessorMixin):  # as a model that also takes images comes with
            tokenizer = tokenizer.tokenizer
        self._model = model
        self._tokenizer = tokenizer
        self.spec = f"loaded:{model.config.name_or_path or type(model).__name__}"
        self.stored_dtype = str(model.dtype).removeprefix("torch.")
        self.device = input_device(model)
        self.is_fixed = is_fixed(model)
        config = {key: value for key, value in model.config.to_diff_dict().items() if key != "transformers_version"}
        self._settings_digest = digest([config, tokenizer.get_vocab(), tokenizer.chat_template])
        self._weights_revision = self._hash_weights()
        state = adapters.adapter_state(model)
        self.revision = f"{self._weights_revision}+adapters-{state}" if state else self._weights_revision
        self._mark: tuple[int | str, str] | None = self._current_mark()

    @property
    def virtual_tokens(self) -> int:
        return adapters.virtual_tokens(self._model)

    def answers_to(self, revision: object) -> bool:
        """Files of 0.1.0 name the weights alone, which leaves no doubt where there is one adapter."""
        by_weights = revision == self._weights_revision and adapters.has_one_plain_adapter(self._model)
        return by_weights or super().answers_to(revision)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_mark": None if self.has_changed() else self._mark}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self._mark is not None:  # copied weights count their updates afresh
            self._mark = self._current_mark()

    def has_changed(self) -> bool:
        return self._current_mark() != self._mark

    def _current_mark(self) -> tuple[int | str, str]:
        return self._training_mark(), adapters.adapter_state(self._model)

    def _training_mark(self) -> int | str:
        """Return a value that training changes: torch's count of updates or, without that, the far slower hash."""
        weights = [weight for weight in self._model.parameters() if not weight.is_inference()]
        try:
            return sum(getattr(weight, _UPDATE_COUNTER) for weight in weights)
        except AttributeError:
            return self._hash_weights()

    def _hash_weights(self) -> str:
        total = hashlib.sha256(self._settings_digest)
        for part in weight_bytes(self._model):
            total.update(part)
        return f"weights-{total.hexdigest()[:32]}"

    @property
    def config(self) -> "PreTrainedConfig":
        return self._model.config

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        return self._tokenizer

    def model(self, dtype: torch.dtype, device: torch.device | Spread) -> "PreTrainedModel":
        return self._model
