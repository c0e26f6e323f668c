"""Matrix products through oneDNN. torch uses MKL for float32, which runs at half the speed on AMD processors."""

from functools import partial

import torch
from transformers.pytorch_utils import Conv1D


def use_onednn(model: torch.nn.Module) -> None:
    """Send a float32 model's linear layers through oneDNN. Where that does not work, the model is left as it is."""
    if not onednn_works():
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.forward = partial(_linear, weight=module.weight, bias=module.bias)  # type: ignore[method-assign]
        elif type(module) is Conv1D:
            module.forward = partial(_linear, weight=module.weight.t(), bias=module.bias)  # type: ignore[method-assign]


def onednn_works() -> bool:
    """Tell whether the processor suits oneDNN, and torch's private operator for it gives the plain result."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return False
    weight = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    trial = (weight - 2, weight, weight.sum(1))
    try:
        return torch.equal(_private_linear(*trial), torch.nn.functional.linear(*trial))
    except (AttributeError, RuntimeError, TypeError):
        return False


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if not torch.backends.mkldnn.enabled or not inputs.numel():
        return torch.nn.functional.linear(inputs, weight, bias)
    return _private_linear(inputs, weight, bias)


def _private_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result
