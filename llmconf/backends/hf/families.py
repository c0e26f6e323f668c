"""Which models the prefix tree is exact for, and up to what length."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# These place tokens by `position_ids` and mix them by attention alone. The tests run each one.
PACKABLE = frozenset({
    "cohere", "cohere2", "gemma", "gemma2", "gemma3_text", "gemma4_text", "gpt2", "gpt_neox", "gpt_oss", "granite",
    "llama", "ministral", "ministral3", "mistral", "mixtral", "olmo", "olmo2", "olmo3", "phi", "phi3", "qwen2", "qwen3",
    "qwen3_moe", "qwen3_vl_text", "smollm3", "stablelm", "starcoder2",
})  # fmt: skip
# Models that also take images, and hand plain text to one of the above as it is.
WRAPPERS = frozenset({"gemma3", "gemma4", "mistral3", "qwen3_vl"})


def is_packable(config: "PreTrainedConfig") -> bool:
    """Tell whether the prefix tree can run this model at all."""
    text = config.get_text_config()
    looks_ahead = getattr(text, "use_bidirectional_attention", None) in (True, "all")
    return text.model_type in PACKABLE and (text is config or config.model_type in WRAPPERS) and not looks_ahead


def longest_in_company(config: "PreTrainedConfig") -> float:
    """Return the longest sequence that can share a pass with others and keep its scores.

    Two kinds of rotary positions change their frequencies with the longest sequence of a pass, beyond some length.
    """
    limits = [math.inf]
    for rope in _rotary_settings(config):
        if rope.get("rope_type") == "longrope":
            limits.append(int(str(rope["original_max_position_embeddings"])))
        elif rope.get("rope_type") == "dynamic":
            limits.append(config.get_text_config().max_position_embeddings)
    return min(limits)


def remembers_lengths(config: "PreTrainedConfig") -> bool:
    """Tell whether the model keeps the frequencies of a long pass until it has had a short one."""
    return any(rope.get("rope_type") == "dynamic" for rope in _rotary_settings(config))


def _rotary_settings(config: "PreTrainedConfig") -> Iterator[Mapping[str, object]]:
    """Yield the settings of the whole model, or those of each kind of layer."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    yield rope
    yield from (part for part in rope.values() if isinstance(part, Mapping))
