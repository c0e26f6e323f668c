"""DeBERTa-v3's attention without its repeated work (He et al. 2021, arXiv 2006.03654).

transformers projects all 512 relative positions in every layer of every pass, and scores each token against all
of them. Here they are projected once, and a pass uses those that its length can reach.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch


def speed_up_deberta(model: Any) -> bool:
    """Replace the attention of a DeBERTa-v3 classifier, and tell whether that was done.

    It rests on the inner layout of transformers' model, so it is undone unless a trial pass gives the plain result.
    """
    config = model.config
    usual = config.model_type == "deberta-v2" and getattr(config, "share_att_key", False) and config.relative_attention
    if not usual or set(config.pos_att_type or ()) != {"c2p", "p2c"}:
        return False
    tokens = torch.arange(1, 17, device=model.device).view(2, 8)
    trial = {"input_ids": tokens, "attention_mask": (tokens < 14).long()}  # the second row is padded
    with torch.inference_mode(), ExitStack() as undo:
        expected = model(**trial).logits
        try:
            encoder = model.base_model.encoder
            for layer in encoder.layer:
                attention = layer.attention.self
                embeddings = encoder.get_rel_embedding()[None, : 2 * attention.pos_ebd_size]
                positions = [
                    _by_head(attention, project(embeddings)).transpose(-1, -2).contiguous()
                    for project in (attention.query_proj, attention.key_proj)
                ]
                undo.callback(setattr, attention, "forward", attention.forward)
                attention.forward = partial(_attend, attention, *positions)
            agrees = torch.allclose(model(**trial).logits, expected, atol=1e-3)
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            return False
        if agrees:
            undo.pop_all()
        return agrees


def _by_head(attention: Any, states: torch.Tensor) -> torch.Tensor:
    return torch.unflatten(states, -1, (attention.num_attention_heads, -1)).transpose(1, 2)


def _attend(
    attention: Any,
    position_queries: torch.Tensor,
    position_keys: torch.Tensor,
    states: torch.Tensor,
    mask: torch.Tensor,
    *unused: object,
    relative_pos: torch.Tensor,
    **more_unused: object,
) -> tuple[torch.Tensor, None]:
    projections = (attention.query_proj, attention.key_proj, attention.value_proj)
    query, key, value = (_by_head(attention, project(states)) for project in projections)
    span = attention.pos_ebd_size
    length = states.shape[1]
    scale = (3 * query.shape[-1]) ** -0.5
    # No distance falls in a bucket beyond itself.
    low = max(span - length + 1, 0)
    high = min(span + length, 2 * span)
    shape = (*query.shape[:2], length, length)
    forth, back = ((span + sign * relative_pos).clamp(0, 2 * span - 1).sub(low).expand(shape) for sign in (1, -1))
    bias = (query @ (position_keys[..., low:high] * scale)).gather(-1, forth)
    bias += (key @ (position_queries[..., low:high] * scale)).gather(-1, back).transpose(-1, -2)
    padding = mask[:, :, :1] == 0  # the first token sees every real one
    bias += torch.where(padding, torch.finfo(bias.dtype).min, 0.0)
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
    return attended.transpose(1, 2).flatten(2), None
