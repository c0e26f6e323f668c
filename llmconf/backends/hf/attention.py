"""Attention over a pack of tree nodes, which stands in for a model's own while the pack runs.

The pack is cut into blocks of equal length. A block looks only at its own nodes and their ancestors, so the work grows
with the length of the pack and not with its square.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
from transformers import AttentionInterface, PreTrainedConfig

ATTENTION_SETTING = "_attn_implementation"  # private to transformers
_NAME = "llmconf_tree"
_MOST_KEYS_FOR_PRODUCTS = 1024  # on a CPU, plain products beat the fused kernel while the scores stay small

# For each layer, the keys and the values of some nodes, as (heads, nodes, width).
KeysAndValues = list[tuple[torch.Tensor, torch.Tensor]]


class Sight(NamedTuple):
    """What the nodes of a pack may look at.

    keys          (blocks, keys): positions among the old nodes and then the new; None for one block that takes them all
    hidden        (blocks, queries, keys): flags those that are not the query's ancestors
    query_depths  (blocks, queries)
    key_depths    (blocks, keys)
    """

    keys: torch.Tensor | None
    hidden: torch.Tensor
    query_depths: torch.Tensor
    key_depths: torch.Tensor


class _Pass:
    """One pass of a model over a pack. Its layers call `attend` in turn."""

    def __init__(self, sight: Sight, earlier: KeysAndValues) -> None:
        self._sight = sight
        self._earlier = earlier
        self._masks: dict[tuple[int | None, torch.device], torch.Tensor] = {}
        self.states: KeysAndValues = []

    def attend(
        self, module: torch.nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **settings: object
    ) -> torch.Tensor:
        keys, values = map(self._by_block, self._keep(key[0], value[0]))
        window = settings.pop("sliding_window", None)
        assert window is None or isinstance(window, int)
        mask = self._mask(window, query)
        blocks, size, _ = mask.shape
        nodes = query.shape[2]
        queries = query[0].transpose(0, 1)
        if nodes < blocks * size:
            queries = torch.nn.functional.pad(queries, (0, 0, 0, 0, 0, blocks * size - nodes))
        queries = queries.unflatten(0, (blocks, size))
        is_plain = settings.get("softcap") is None and settings.get("s_aux") is None
        scale = settings.get("scaling") or query.shape[-1] ** -0.5
        if is_plain and query.is_cpu and query.dtype == torch.float32 and mask.shape[-1] <= _MOST_KEYS_FOR_PRODUCTS:
            assert isinstance(scale, int | float)
            attended = _by_products(queries, keys, values, mask, scale)
        else:  # capped scores and attention sinks are left to the model's own function
            own = (
                AttentionInterface()["sdpa"]
                if is_plain
                else sys.modules[type(module).__module__].eager_attention_forward
            )
            attended, _ = own(
                module, queries.transpose(1, 2), keys.transpose(0, 1), values.transpose(0, 1), mask[:, None], **settings
            )
        return torch.flatten(attended, 0, 1)[None, :nodes]

    def _keep(self, keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if self._earlier:
            earlier_keys, earlier_values = self._earlier[len(self.states)]
            keys = torch.cat([earlier_keys, keys], dim=1)
            values = torch.cat([earlier_values, values], dim=1)
        self.states.append((keys.contiguous(), values.contiguous()))
        return self.states[-1]

    def _by_block(self, states: torch.Tensor) -> torch.Tensor:
        """Return the keys or values that each block looks at, as (heads, blocks, keys, width)."""
        if (chosen := self._sight.keys) is None:
            return states[:, None]
        return torch.unflatten(states.index_select(1, chosen.flatten().to(states.device)), 1, chosen.shape)

    def _mask(self, window: int | None, query: torch.Tensor) -> torch.Tensor:
        """Return the additive mask for a layer that looks `window` tokens back, or all the way."""
        if (window, query.device) not in self._masks:
            _, hidden, query_depths, key_depths = self._sight
            if window is not None:
                hidden = hidden | (key_depths[:, None] <= query_depths[..., None] - window)
            mask = hidden.to(query.device, query.dtype).mul_(torch.finfo(query.dtype).min)
            self._masks[window, query.device] = mask
        return self._masks[window, query.device]


def _by_products(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    """Attend, with the query heads that share their keys stacked as further rows of one product."""
    blocks, size, heads, _ = queries.shape
    key_heads = keys.shape[0]
    stacked = queries.unflatten(2, (key_heads, -1)).permute(2, 0, 1, 3, 4).flatten(2, 3)
    scores = stacked @ keys.mT
    by_query = scores.unflatten(2, (size, -1))
    torch.add(mask[:, :, None], by_query, alpha=scale, out=by_query)
    attended = torch.softmax(scores, -1, out=scores) @ values
    return torch.unflatten(attended, 2, (size, -1)).permute(1, 2, 0, 3, 4).reshape(blocks, size, heads, -1)


_current: ContextVar[_Pass] = ContextVar("pass")


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    **settings: object,
) -> tuple[torch.Tensor, None]:
    return _current.get().attend(module, query, key, value, **settings), None


AttentionInterface.register(_NAME, _attend)


@contextmanager
def attending(configs: Sequence[PreTrainedConfig], sight: Sight, earlier: KeysAndValues) -> Iterator[KeysAndValues]:
    """Have the model with these configurations attend by `sight`. Yields the states that its pass fills in."""
    usual = [getattr(config, ATTENTION_SETTING) for config in configs]
    token = _current.set(_Pass(sight, earlier))
    try:
        for config in configs:
            setattr(config, ATTENTION_SETTING, _NAME)
        yield _current.get().states
    finally:
        _current.reset(token)
        for config, name in zip(configs, usual, strict=True):
            setattr(config, ATTENTION_SETTING, name)
