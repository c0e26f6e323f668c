"""One forward pass that applies the output layer only where a score is read."""

import copy
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.pytorch_utils import Conv1D

from llmconf.errors import BackendError

# cuDNN's attention builds a plan for each new shape, and nearly every pass here has one.
_ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Network:
    """A private copy of a model's modules. It shares the weights unless they need another dtype or device,
    so that a model which the user loaded is neither changed nor duplicated."""

    def __init__(self, model: Any, dtype: torch.dtype, device: torch.device) -> None:
        shared: dict[int, Any] = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        if (model.dtype, model.device) != (dtype, device):
            for weight in model.parameters():
                converted = weight.detach().to(
                    device, dtype if weight.is_floating_point() and model.dtype != dtype else None
                )
                shared[id(weight)] = torch.nn.Parameter(converted, requires_grad=False)
            shared.update({id(buffer): buffer.to(device) for buffer in model.buffers()})
        self.model = copy.deepcopy(model, shared).eval()
        self.dtype, self.device = dtype, device
        if device.type == "cpu" and dtype == torch.float32 and _has_onednn():
            _use_onednn(self.model)

    def tensor(self, values: ArrayLike) -> torch.Tensor:
        return torch.as_tensor(np.asarray(values, dtype=np.int64), device=self.device)

    def run(self, positions: ArrayLike, **inputs: Any) -> tuple[torch.Tensor, Any]:
        """The log-probabilities of the next token after these positions of the flat batch, and the model's cache."""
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
        return np.asarray(logprobs[self.tensor(rows), self.tensor(tokens)].cpu().numpy(), dtype=np.float64)

    def mask(self, hidden: torch.Tensor) -> torch.Tensor:
        """From (queries, keys) flags. Additive, since some attention functions add flags as if they were numbers."""
        mask = torch.zeros(hidden.shape, dtype=self.dtype, device=self.device)
        return mask.masked_fill_(hidden, torch.finfo(self.dtype).min)[None, None]


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _use_onednn(model: Any) -> None:
    """torch multiplies float32 matrices with MKL, which runs at half of oneDNN's speed on AMD processors."""
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.forward = partial(_linear, weight=module.weight, bias=module.bias)  # type: ignore[method-assign]
        elif type(module) is Conv1D:
            module.forward = partial(_linear, weight=module.weight.t(), bias=module.bias)  # type: ignore[method-assign]


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if not torch.backends.mkldnn.enabled or not inputs.numel():
        return torch.nn.functional.linear(inputs, weight, bias)
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result
