"""Choosing the device that a model runs on."""

from typing import Final, Literal

import torch

from llmconf.errors import BackendError, InputError, option

# The name by which a model is spread over all GPUs, and over the main memory where they are too small.
Spread = Literal["auto"]
SPREAD: Final = "auto"


def choose_device(name: str | torch.device | None) -> torch.device:
    """Return the device of this name, or else the best one that this machine has."""
    try:
        return torch.empty(0, device=name or _best_device()).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot use the device {name!r}: {cause[:200]}") from error


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def out_of_memory(spec: str) -> BackendError:
    """Make the error for a model that does not fit its device, be that a GPU or the CPU."""
    return BackendError(
        f"{spec} ran out of memory. Take a smaller model, a shorter prompt or a smaller {option('dtype')}, or spread "
        f"the model over all devices with {SPREAD} as its {option('device')}."
    )
