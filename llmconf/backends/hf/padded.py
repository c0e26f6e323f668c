"""The plain path, exact on any architecture: whole sequences, padded on the right, similar lengths together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.modeling_outputs import BaseModelOutput

from llmconf.backends.hf.encoding import Encoded
from llmconf.backends.hf.families import longest_in_company
from llmconf.backends.hf.forward import Network

_BATCH_TOKENS = {"cpu": 1024}
_ACCELERATOR_BATCH_TOKENS = 8192

Element = TypeVar("Element")


class _Fed(NamedTuple):
    """What a decoder is fed. Branches that differ in their last token alone, as letters do, share a row."""

    source: int
    tokens: tuple[int, ...]


# For each row: the position after which a token is scored, that token, and the branch that it adds to.
_Reads = dict[_Fed, list[tuple[int, int, int]]]


def score(network: Network, requests: Sequence[Encoded]) -> NDArray[np.float64]:
    """Return the log-likelihood of every branch, in order."""
    return (_encoder_decoder if network.model.config.is_encoder_decoder else _causal)(network, requests)


def _causal(network: Network, requests: Sequence[Encoded]) -> NDArray[np.float64]:
    reads, totals = _plan(requests, lambda source, kept: _Fed(0, tuple(requests[source].context[:kept])))
    longest = longest_in_company(network.model.config) - network.virtual_tokens
    short = [row for row in reads if len(row.tokens) <= longest]
    alone = ([row] for row in reads if len(row.tokens) > longest)
    for rows in chain(batches(network, short, lambda row: len(row.tokens)), alone):
        network.forget_lengths()
        ids, mask = _pad(network, [row.tokens for row in rows])
        _add(totals, network, [reads[row] for row in rows], ids.shape[1], input_ids=ids, attention_mask=mask)
    return totals


def _encoder_decoder(network: Network, requests: Sequence[Encoded]) -> NDArray[np.float64]:
    """Score on an encoder-decoder model, which encodes each context once."""
    start = network.model.generation_config.decoder_start_token_id
    reads, totals = _plan(requests, lambda source, kept: _Fed(source, (start,)))
    for sources in batches(network, list(range(len(requests))), lambda source: len(requests[source].context)):
        ids, mask = _pad(network, [requests[source].context for source in sources])
        states = network.model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
        waiting = [row for row in reads if row.source in sources]
        for rows in batches(network, waiting, lambda row: len(row.tokens) + len(requests[row.source].context)):
            decoder_ids, _ = _pad(network, [row.tokens for row in rows])
            owners = network.tensor([sources.index(row.source) for row in rows])
            _add(
                totals,
                network,
                [reads[row] for row in rows],
                decoder_ids.shape[1],
                encoder_outputs=BaseModelOutput(states[owners]),
                attention_mask=mask[owners],
                decoder_input_ids=decoder_ids,
            )
    return totals


def _plan(requests: Sequence[Encoded], opening: Callable[[int, int], _Fed]) -> tuple[_Reads, NDArray[np.float64]]:
    reads: _Reads = defaultdict(list)
    branches = [(source, branch) for source, request in enumerate(requests) for branch in request.branches]
    for number, (source, (kept, tokens)) in enumerate(branches):
        if tokens:
            opened = opening(source, kept)
            row = _Fed(opened.source, (*opened.tokens, *tokens[:-1]))
            reads[row] += [(at, token, number) for at, token in enumerate(tokens, len(opened.tokens) - 1)]
    return reads, np.zeros(len(branches))


def batches(network: Network, items: list[Element], length: Callable[[Element], int]) -> Iterator[list[Element]]:
    """Cut items into batches of similar length, longest first, that fit the device's budget of tokens."""
    budget = _BATCH_TOKENS.get(network.device.type, _ACCELERATOR_BATCH_TOKENS)
    items = sorted(items, key=length, reverse=True)
    while items:
        size = max(1, budget // length(items[0]))
        yield items[:size]
        items = items[size:]


def _pad(network: Network, rows: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
    width = max(map(len, rows))
    ids = network.tensor([[*row, *[0] * (width - len(row))] for row in rows])
    return ids, network.tensor([np.arange(width) < len(row) for row in rows])


def _add(
    totals: NDArray[np.float64],
    network: Network,
    reads: Sequence[list[tuple[int, int, int]]],
    width: int,
    **inputs: object,
) -> None:
    flat = [(row * width + at, token, branch) for row, found in enumerate(reads) for at, token, branch in found]
    positions, tokens, branches = np.array(flat).T
    distinct, rows = np.unique(positions, return_inverse=True)
    logprobs, _ = network.run(distinct, use_cache=False, **inputs)
    np.add.at(totals, branches, network.pick(logprobs, rows, tokens).cpu().numpy())
