"""A model's weights as people have them: plain, quantised, or spread over devices and disk."""

import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def is_fixed(model: "PreTrainedModel") -> bool:
    """Tell whether a model's weights must stay as and where they are, since they are quantised or spread."""
    is_quantised = getattr(model, "is_quantized", False) or any(map(_is_special, model.parameters()))
    return is_quantised or any(_hook_of(module) for module in model.modules())


def _is_special(weight: torch.Tensor) -> bool:
    return type(weight) is not torch.nn.Parameter


def _hook_of(module: torch.nn.Module) -> object:
    """Return the hook by which accelerate moves a module's inputs to its device."""
    return vars(module).get("_hf_hook")


def _put_aside(module: torch.nn.Module) -> Mapping[str, torch.Tensor] | None:
    """Return the weights of a module that are fetched from memory or disk only while it runs."""
    return getattr(_hook_of(module), "weights_map", None)


def _is_rotary(buffer: str) -> bool:
    """Tell whether a buffer of this name has the frequencies of positions, which a model writes to as it runs."""
    return "inv_freq" in buffer


def input_device(model: "PreTrainedModel") -> torch.device:
    """Return the device on which a model takes its tokens."""
    embeddings = model.get_input_embeddings()
    running = getattr(_hook_of(embeddings), "execution_device", None)
    return next(embeddings.parameters()).device if running is None else torch.device(running)


def private_copy(model: "PreTrainedModel", dtype: torch.dtype, device: torch.device) -> "PreTrainedModel":
    """Copy a model's modules. The copy shares the weights, unless they need another dtype or device."""
    shared: dict[int, object] = {id(weight): weight for weight in model.parameters()}
    shared |= {id(buffer): buffer for name, buffer in model.named_buffers() if not _is_rotary(name)}
    if is_fixed(model):
        shared |= {id(weights): weights for weights in map(_put_aside, model.modules()) if weights is not None}
    elif (model.dtype, model.device) != (dtype, device):
        for weight in model.parameters():
            precision = dtype if weight.is_floating_point() and model.dtype != dtype else None
            shared[id(weight)] = torch.nn.Parameter(weight.detach().to(device, precision), requires_grad=False)
        shared |= {id(buffer): buffer.to(device, copy=True) for buffer in model.buffers()}
    return copy.deepcopy(model, shared)


def weight_bytes(model: "PreTrainedModel") -> Iterator[memoryview]:
    """Yield the bytes of all that a model has learnt, a tensor at a time."""
    is_quantised = getattr(model, "is_quantized", False)  # then weights may be kept as buffers
    seen: set[int] = set()
    for module in model.modules():
        learnt = dict[str, torch.Tensor](module.named_parameters(recurse=False))
        if is_quantised:
            learnt |= {name: buffer for name, buffer in module.named_buffers(recurse=False) if not _is_rotary(name)}
        new = [name for name, tensor in learnt.items() if id(tensor) not in seen]
        seen.update(map(id, learnt.values()))
        for name in new:
            for part in _plain_parts(_as_saved(module, name, learnt[name])):
                yield part.detach().cpu().reshape(-1).view(torch.uint8).numpy().data


def _as_saved(module: torch.nn.Module, name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Return a module's tensor as a file would hold it. A quantised one may have been rearranged when it first ran."""
    if tensor.is_meta and (put_aside := _put_aside(module)) is not None:
        return put_aside[name]
    saved: torch.Tensor = module.state_dict().get(name, tensor) if _is_special(tensor) else tensor
    return saved


def _plain_parts(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if not hasattr(tensor, "__tensor_flatten__"):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        yield from _plain_parts(getattr(tensor, name))
