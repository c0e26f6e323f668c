"""One forward pass that applies the output layer only where a score is read."""

import copy
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from llmconf.backends.hf.onednn import use_onednn
from llmconf.errors import BackendError

# cuDNN's attention builds a plan for each new shape, and nearly every pass here has one.
_ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Network:
    """A private copy of a model's modules. It shares the weights unless they need another dtype or device,
    so that a model which the user loaded is neither changed nor duplicated."""

    def __init__(self, model: PreTrainedModel, dtype: torch.dtype, device: torch.device) -> None:
        shared: dict[int, torch.Tensor] = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        if (model.dtype, model.device) != (dtype, device):
            for weight in model.parameters():
                converted = weight.detach().to(
                    device, dtype if weight.is_floating_point() and model.dtype != dtype else None
                )
                shared[id(weight)] = torch.nn.Parameter(converted, requires_grad=False)
            shared.update({id(buffer): buffer.to(device) for buffer in model.buffers()})
        self.model = copy.deepcopy(model, shared).eval()
        self.dtype = dtype
        self.device = device
        if device.type == "cpu" and dtype == torch.float32:
            use_onednn(self.model)

    def tensor(self, values: ArrayLike) -> torch.Tensor:
        """Put whole numbers on the model's device."""
        return torch.as_tensor(np.asarray(values, dtype=np.int64), device=self.device)

    def run(self, positions: ArrayLike, **inputs: object) -> tuple[torch.Tensor, Any]:
        """Return the next token's log-probabilities after these positions of the flat batch, and the model's cache."""
        read = self.tensor(positions)

        def select(head: torch.nn.Module, arguments: tuple[torch.Tensor]) -> torch.Tensor:
            return arguments[0].flatten(0, 1)[read].unsqueeze(0)

        # A hook, unlike `logits_to_keep`, works on every architecture.
        kernels = sdpa_kernel(_ANY_SHAPE) if self.device.type == "cuda" else nullcontext()
        with self.model.get_output_embeddings().register_forward_pre_hook(select), kernels:
            output = self.model(**inputs)
        if output.logits.shape[:2] != (1, len(read)):
            raise BackendError(f"{type(self.model).__name__} has no output layer that llmconf can read.")
        return output.logits[0].float().log_softmax(-1), output.get("cache")

    def pick(self, logprobs: torch.Tensor, rows: ArrayLike, tokens: ArrayLike) -> NDArray[np.float64]:
        """Read one token's log-probability from each of these rows."""
        return np.asarray(logprobs[self.tensor(rows), self.tensor(tokens)].cpu().numpy(), dtype=np.float64)

    def mask(self, hidden: torch.Tensor) -> torch.Tensor:
        """Make an additive mask from (queries, keys) flags: some attention functions would add flags as numbers."""
        mask = torch.zeros(hidden.shape, dtype=self.dtype, device=self.device)
        return mask.masked_fill_(hidden, torch.finfo(self.dtype).min)[None, None]
