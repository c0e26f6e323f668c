"""One forward pass that applies the output layer only where a score is read."""

from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedConfig, PreTrainedModel

from llmconf.backends.hf import adapters
from llmconf.backends.hf.families import is_packable, remembers_lengths
from llmconf.backends.hf.onednn import use_onednn
from llmconf.backends.hf.placing import is_fixed, private_copy
from llmconf.errors import BackendError

# cuDNN's attention builds a plan for each new shape, and nearly every pass here has one.
_ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Network:
    """A model, ready to run. One that is not llmconf's `own` is copied first, so that the user's is never changed."""

    def __init__(self, model: PreTrainedModel, dtype: torch.dtype, device: torch.device, own: bool = False) -> None:
        fixed = is_fixed(model)
        if own:
            self.model = (model if fixed else model.to(device)).eval()
        else:
            self.model = private_copy(model, dtype, device).eval()
        self.device = device
        self.rewrites_input = adapters.rewrites_input(model)
        self.virtual_tokens = adapters.virtual_tokens(model)
        self._remembers_lengths = remembers_lengths(model.config)
        if device.type == "cpu" and dtype == torch.float32 and not fixed:
            # The families of the tree only call their linear layers. Others may read the weights, as adapters do.
            use_onednn(self.model, repack=own and is_packable(model.config) and not adapters.has_adapters(model))

    @cached_property
    def text_configs(self) -> list[PreTrainedConfig]:
        """The configurations from which the layers of the language model take their kind of attention."""
        kind = type(self.model.config.get_text_config())
        found = (vars(module).get("config") for module in self.model.modules())
        return list({id(config): config for config in found if isinstance(config, kind)}.values())

    def tensor(self, values: ArrayLike) -> torch.Tensor:
        """Put whole numbers on the model's device, without waiting for the work that a GPU still has to do."""
        on_host = torch.from_numpy(np.ascontiguousarray(values, dtype=np.int64))
        return on_host.to(self.device, non_blocking=self.device.type == "cuda")

    def run(self, positions: ArrayLike, **inputs: object) -> tuple[torch.Tensor, Any]:
        """Return the next token's log-probabilities after these positions of the flat batch, and the model's cache."""
        read = self.tensor(positions)
        ids = inputs.get("decoder_input_ids", inputs.get("input_ids"))
        assert isinstance(ids, torch.Tensor)

        def select(head: torch.nn.Module, arguments: tuple[torch.Tensor]) -> torch.Tensor:
            states = arguments[0][:, -ids.shape[1] :]  # without an adapter's virtual tokens
            return states.flatten(0, 1)[read.to(states.device)].unsqueeze(0)

        # A hook, unlike `logits_to_keep`, works on every architecture.
        kernels = sdpa_kernel(_ANY_SHAPE) if self.device.type == "cuda" else nullcontext()
        with self.model.get_output_embeddings().register_forward_pre_hook(select), kernels:
            output = self.model(**inputs)
        if output.logits.shape[:2] != (1, len(read)):
            raise BackendError(f"{type(self.model).__name__} has no output layer that llmconf can read.")
        logits = output.logits[0].to(self.device, torch.float32)
        return torch.log_softmax(logits, -1, out=logits), output.get("cache")

    def pick(self, logprobs: torch.Tensor, rows: ArrayLike, tokens: ArrayLike) -> torch.Tensor:
        """Read one token's log-probability from each of these rows."""
        return logprobs[self.tensor(rows), self.tensor(tokens)]

    def forget_lengths(self) -> None:
        """Make the next pass independent of those before it, on a model that remembers its longest one."""
        if self._remembers_lengths:
            self.run([0], input_ids=self.tensor([[0]]), use_cache=False)
