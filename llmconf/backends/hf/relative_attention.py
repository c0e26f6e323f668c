"""DeBERTa-v3's attention without its repeated work (He et al. 2021, arXiv 2006.03654).

transformers projects all 512 relative positions in every layer of every pass, and scores each token against all
of them. Here they are projected once, and a pass uses those that its length can reach.
"""

from functools import partial
from typing import Any

import torch


def speed_up_deberta(model: Any) -> None:
    """Other models, and other kinds of DeBERTa, are left as they are."""
    config = model.config
    usual = config.model_type == "deberta-v2" and getattr(config, "share_att_key", False) and config.relative_attention
    if not usual or set(config.pos_att_type or ()) != {"c2p", "p2c"}:
        return
    encoder = model.base_model.encoder
    with torch.inference_mode():
        for layer in encoder.layer:
            attention = layer.attention.self
            embeddings = encoder.get_rel_embedding()[None, : 2 * attention.pos_ebd_size]
            positions = [
                _by_head(attention, project(embeddings)) for project in (attention.query_proj, attention.key_proj)
            ]
            attention.forward = partial(
                _attend, attention, *(each.transpose(-1, -2).contiguous() for each in positions)
            )


def _by_head(attention: Any, states: torch.Tensor) -> torch.Tensor:
    return torch.unflatten(states, -1, (attention.num_attention_heads, -1)).transpose(1, 2)


def _attend(
    attention: Any,
    position_queries: torch.Tensor,
    position_keys: torch.Tensor,
    states: torch.Tensor,
    mask: torch.Tensor,
    *unused: Any,
    relative_pos: torch.Tensor,
    **more_unused: Any,
) -> tuple[torch.Tensor, None]:
    projections = (attention.query_proj, attention.key_proj, attention.value_proj)
    query, key, value = (_by_head(attention, project(states)) for project in projections)
    span, length, scale = attention.pos_ebd_size, states.shape[1], (3 * query.shape[-1]) ** -0.5
    # No distance falls in a bucket beyond itself.
    low, high = max(span - length + 1, 0), min(span + length, 2 * span)
    shape = (*query.shape[:2], length, length)
    forth, back = ((span + sign * relative_pos).clamp(0, 2 * span - 1).sub(low).expand(shape) for sign in (1, -1))
    bias = (query @ (position_keys[..., low:high] * scale)).gather(-1, forth)
    bias += (key @ (position_queries[..., low:high] * scale)).gather(-1, back).transpose(-1, -2)
    bias += (mask[:, :, :1] == 0) * torch.finfo(bias.dtype).min  # the first token sees every real one
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
    return attended.transpose(1, 2).flatten(2), None
