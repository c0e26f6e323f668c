"""Running an encoder's layers on texts that are laid end to end, since a CPU pays for all padding."""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

# These add a token's position before their layers, which then know other tokens only through the attention mask.
_PACKABLE = {"bert", "roberta", "xlm-roberta"}
_TOKENS_PER_ROW = 64  # attention costs more in a longer row, and a shorter one is harder to fill


def can_pack(config: PreTrainedConfig) -> bool:
    return config.model_type in _PACKABLE and not (config.is_decoder or config.output_hidden_states)


def pack_texts(model: PreTrainedModel) -> None:
    """Have a model that `can_pack` skip its padding. Its results stay the same."""
    layers = model.get_submodule("encoder")
    layers.forward = partial(_through_layers, layers.forward)


def _through_layers(
    forward: Callable[..., BaseModelOutput],
    states: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    **settings: object,
) -> BaseModelOutput:
    if attention_mask is None or attention_mask.dtype != torch.bool or settings.get("output_hidden_states"):
        return forward(states, attention_mask=attention_mask, **settings)
    is_token = attention_mask[:, 0, 0]
    text_of_token, _ = is_token.nonzero(as_tuple=True)
    rows, columns = _places(is_token.sum(dim=1).tolist())
    shape = max(rows) + 1, max(columns) + 1
    places = torch.tensor(rows), torch.tensor(columns)
    packed = states.new_zeros(*shape, states.shape[-1])
    packed[places] = states[is_token]
    texts = torch.full(shape, -1)
    texts[places] = text_of_token
    output = forward(packed, attention_mask=texts[:, None, :, None] == texts[:, None, None, :], **settings)
    assert output.last_hidden_state is not None
    unpacked = torch.zeros_like(states)
    unpacked[is_token] = output.last_hidden_state[places]
    output["last_hidden_state"] = unpacked
    return output


def _places(lengths: Sequence[int]) -> tuple[list[int], list[int]]:
    """Give the row and the column of each token. From the longest text down, each goes to the row that is emptiest.

    >>> _places([1, 2])
    ([0, 0, 0], [2, 0, 1])
    """
    count = math.ceil(sum(lengths) / max(_TOKENS_PER_ROW, *lengths))
    ends = [(0, row) for row in range(count)]
    starts = {}
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        starts[text] = column, row = ends[0]
        heapq.heapreplace(ends, (column + lengths[text], row))
    rows: list[int] = []
    columns: list[int] = []
    for text, length in enumerate(lengths):
        column, row = starts[text]
        rows += [row] * length
        columns += range(column, column + length)
    return rows, columns
