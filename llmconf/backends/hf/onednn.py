"""Matrix products through oneDNN. torch uses MKL for float32, which runs at half the speed on AMD processors."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from transformers.pytorch_utils import Conv1D

_USUAL_ROWS = 512
_ROUNDING = 1e-5


def use_onednn(model: torch.nn.Module, repack: bool = False) -> None:
    """Send a float32 model's linear layers through oneDNN. Where that does not work, the model is left as it is.

    `repack` replaces their weights by ones in oneDNN's own layout, which is faster and which nothing else can read.
    """
    if not onednn_works():
        return
    repack = repack and onednn_works(_private_layout)
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    for module in model.modules():
        if type(module) is torch.nn.Linear or type(module) is Conv1D:
            weight = module.weight.t() if type(module) is Conv1D else module.weight
            if repack and uses[id(module.weight)] == 1:
                weight = _private_layout(weight.detach().contiguous())
                module.weight = torch.nn.Parameter(module.weight.new_empty(0), requires_grad=False)
            module.forward = partial(_linear, weight=weight, bias=module.bias)  # type: ignore[method-assign]
    if repack:
        for module in model.modules():
            _fuse_gate(module)


def _fuse_gate(block: torch.nn.Module) -> None:
    """Have a gated feed-forward block apply its activation within the product, if a trial gives the same result."""
    parts = dict(block.named_children())
    if parts.keys() != {"gate_proj", "up_proj", "down_proj", "act_fn"}:
        return
    gate = parts["gate_proj"].forward
    if not isinstance(gate, partial):
        return

    def fused(inputs: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = parts["down_proj"](gate(inputs, then="swish").mul_(parts["up_proj"](inputs)))
        return result

    trial = torch.linspace(-3, 3, gate.keywords["weight"].shape[1], device="cpu", dtype=torch.float32)[None]
    with torch.inference_mode():
        expected = block(trial)
        if (fused(trial) - expected).abs().max() < _ROUNDING * expected.abs().max():
            block.forward = fused


def onednn_works(layout: Callable[[torch.Tensor], torch.Tensor] = torch.clone) -> bool:
    """Tell whether the processor suits oneDNN, and torch's private operators for it give the plain result."""
    mkldnn = torch.backends.mkldnn
    if not (mkldnn.is_available() and mkldnn.enabled and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return False
    weight = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    inputs, bias = weight - 2, weight.sum(1)
    try:
        found = _private_linear(inputs, layout(weight), bias)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.equal(found, torch.nn.functional.linear(inputs, weight, bias))


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, then: str = "none") -> torch.Tensor:
    if not inputs.numel():
        return inputs.new_empty(*inputs.shape[:-1], weight.shape[0])
    return _private_linear(inputs, weight, bias, then)


def _private_linear(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, then: str = "none"
) -> torch.Tensor:
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, then, [], "")
    return result


def _private_layout(weight: torch.Tensor) -> torch.Tensor:
    packed: torch.Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
    return packed
