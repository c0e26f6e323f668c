"""The fast path: requests form a prefix tree, and each node of it runs once.

Nodes are numbered depth first and cut into packs, each one row with no padding. A node attends to its
ancestors alone. Those outside its pack all lie on the path to the pack's first node, so that one path of
keys and values is all that is kept between packs, however many requests there are.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache, PreTrainedConfig

from llmconf.backends.hf.encoding import Encoded
from llmconf.backends.hf.forward import Network
from llmconf.backends.hf.prefix_tree import Indices, PrefixTree
from llmconf.backends.requests import shared_length

# These place tokens by `position_ids` and mix them by masked attention alone. The tests run each one.
PACKABLE = frozenset({
    "cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral",
    "olmo", "olmo2", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2",
})  # fmt: skip

# Attention within a pack is quadratic, and matrix products need rows: a CPU does best on short packs.
_PACK_TOKENS = {"cpu": 256}
_ACCELERATOR_PACK_TOKENS = 2048
_RECENT_PATHS = 4
_RECENT_PATH_TOKENS = 1024

KeysAndValues = list[tuple[torch.Tensor, torch.Tensor]]


def longest_exact(config: PreTrainedConfig) -> float:
    """Return the longest sequence that the tree scores exactly on this model: 0 if it cannot run there at all."""
    attention = getattr(config, "_attn_implementation", None)  # private, so without it the plain path is taken
    if config.model_type not in PACKABLE or attention not in ("sdpa", "eager"):
        return 0
    limit = getattr(config, "sliding_window", None) or math.inf
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # its frequencies change with the longest position in a pass
        limit = min(limit, rope["original_max_position_embeddings"])
    return limit


class _Path(NamedTuple):
    tokens: list[int]
    states: KeysAndValues


class TreeRunner:
    """The runner of prefix trees. It keeps the last few paths, so that a template also runs once across calls."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._pack_tokens = _PACK_TOKENS.get(network.device.type, _ACCELERATOR_PACK_TOKENS)
        self._recent: deque[_Path] = deque(maxlen=_RECENT_PATHS)

    def score(self, requests: Sequence[Encoded]) -> NDArray[np.float64]:
        """Return the log-likelihood of every branch, in order."""
        tree = PrefixTree(requests)
        totals = np.zeros(tree.branches)

        def add(reads: slice, logprobs: torch.Tensor, rows: Indices) -> None:
            np.add.at(totals, tree.read_branches[reads], self.network.pick(logprobs, rows, tree.read_tokens[reads]))

        if len(tree.read_nodes):
            self.run(tree, add, keep_all=False)
        return totals

    def run(
        self, tree: PrefixTree, read: Callable[[slice, torch.Tensor, Indices], None], keep_all: bool
    ) -> KeysAndValues:
        """Give `read` each pack's reads, with log-probabilities and the row of them that each read takes.

        Returns the states of all nodes with `keep_all`, and else those of the last path.
        """
        known, states = self._recall(tree.trunk())
        kept = np.arange(known)
        remaining = np.arange(known, len(tree.tokens))
        for pack in np.array_split(remaining, math.ceil(len(remaining) / self._pack_tokens)):
            kept = np.concatenate([kept, pack])
            reads = slice(*np.searchsorted(tree.read_nodes, [pack[0], pack[-1] + 1]))
            positions, rows = np.unique(tree.read_nodes[reads] - pack[0], return_inverse=True)
            logprobs, states = self.step(
                tree.tokens[pack], tree.depths[pack], tree.hidden(pack, kept, self.network.tensor), states, positions
            )
            read(reads, logprobs, rows)
            if not keep_all:
                ancestors = np.flatnonzero(tree.ends[kept] > pack[-1])
                kept = kept[ancestors]
                states = self.select(states, ancestors)
        last_path = np.flatnonzero(tree.ends[kept] > kept[-1])[:_RECENT_PATH_TOKENS]
        self._recent.append(_Path(tree.tokens[kept[last_path]].tolist(), self.select(states, last_path)))
        return states

    def step(
        self,
        tokens: Indices,
        depths: Indices,
        hidden: torch.Tensor | NDArray[np.bool_],
        states: KeysAndValues,
        read: Indices,
    ) -> tuple[torch.Tensor, KeysAndValues]:
        """Run new nodes. `hidden` flags, for each, the old and new nodes that are not its ancestors."""
        logprobs, cache = self.network.run(
            read,
            input_ids=self.network.tensor(tokens[None]),
            position_ids=self.network.tensor(depths[None]),
            attention_mask=self.network.mask(torch.as_tensor(hidden, device=self.network.device)),
            cache=DynamicCache(states),
            use_cache=True,
        )
        return logprobs, [(keys, values) for keys, values, *_ in cache]

    def select(self, states: KeysAndValues, nodes: Indices) -> KeysAndValues:
        """Return the keys and values of these nodes alone."""
        chosen = self.network.tensor(nodes)
        return [(keys.index_select(2, chosen), values.index_select(2, chosen)) for keys, values in states]

    def _recall(self, trunk: list[int]) -> tuple[int, KeysAndValues]:
        best = max(self._recent, key=lambda path: shared_length(path.tokens, trunk), default=_Path([], []))
        known = shared_length(best.tokens, trunk)
        return known, [(keys[:, :, :known], values[:, :, :known]) for keys, values in best.states if known]
