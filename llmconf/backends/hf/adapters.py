"""Models that were fine-tuned with PEFT: which adapters are switched on, and what they do to the input."""

import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from llmconf.storage.documents import digest

if TYPE_CHECKING:
    from peft import PeftConfig
    from torch.nn import Module

# These change what each layer does to a token, wherever the token stands and whatever came before it.
_TOKEN_BY_TOKEN = frozenset({"LORA", "ADALORA", "IA3", "LOHA", "LOKR", "OFT", "BOFT", "VERA", "LN_TUNING"})
# What a layer's result depends on beside its weights. Switching adapters changes these alone.
_SWITCHES = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")


def _configs(model: "Module") -> Mapping[str, "PeftConfig"]:
    return getattr(model, "peft_config", None) or {}


def has_adapters(model: "Module") -> bool:
    """Tell whether PEFT has added anything to a model, switched on or not."""
    return bool(_configs(model))


def has_one_plain_adapter(model: "Module") -> bool:
    """Tell whether the weights alone say what a model does: its one adapter is on, and works token by token."""
    is_off = any(getattr(layer, "disable_adapters", False) is True for layer in _adapted_layers(model))
    return len(_configs(model)) == 1 and not is_off and not rewrites_input(model)


def adapter_state(model: "Module") -> str:
    """Return a hash of the adapters' switches, or nothing for a model without adapters."""
    if not has_adapters(model):
        return ""
    layers = [[getattr(layer, name, None) for name in _SWITCHES] for layer in _adapted_layers(model)]
    return digest([list(_configs(model)), _active_prompt(model), layers]).hex()[:16]


def _adapted_layers(model: "Module") -> Iterator["Module"]:
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import AuxiliaryTrainingWrapper

    return (layer for layer in model.modules() if isinstance(layer, BaseTunerLayer | AuxiliaryTrainingWrapper))


def _active_prompt(model: "Module") -> str | None:
    """Name the adapter whose learnt prompt goes in front of the input, if there is one and it is switched on."""
    peft = sys.modules.get("peft")
    if peft is None or not isinstance(model, peft.PeftModel) or not model.active_peft_config.is_prompt_learning:
        return None
    return str(model.active_adapter) if model.has_active_enabled_adapter else None


def virtual_tokens(model: "Module") -> int:
    """Count the learnt tokens that go in front of every input."""
    name = _active_prompt(model)
    return 0 if name is None else int(getattr(_configs(model)[name], "num_virtual_tokens", 0))


def rewrites_input(model: "Module") -> bool:
    """Tell whether an adapter works on the whole input, so that neither a tree nor a cache of its start can be used."""
    return any(
        config.peft_type not in _TOKEN_BY_TOKEN or getattr(config, "alora_invocation_tokens", None)
        for config in _configs(model).values()
    )
