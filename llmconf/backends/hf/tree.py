"""The fast path: requests form a prefix tree, and each node of it runs once.

Nodes are numbered depth first and cut into packs, each one row with no padding. A node attends to its
ancestors alone. Those outside its pack all lie on the path to the pack's first node, so that one path of
keys and values is all that is kept between packs, however many requests there are.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from llmconf.backends.hf.encoding import Encoded
from llmconf.backends.hf.forward import Network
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

Indices = NDArray[np.int64]
KeysAndValues = list[tuple[torch.Tensor, torch.Tensor]]


def longest_exact(config: Any) -> float:
    """The longest sequence that the tree scores exactly on this model: 0 if it cannot run there at all."""
    if config.model_type not in PACKABLE or config._attn_implementation not in ("sdpa", "eager"):
        return 0
    limit = getattr(config, "sliding_window", None) or math.inf
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # its frequencies change with the longest position in a pass
        limit = min(limit, rope["original_max_position_embeddings"])
    return limit


class PrefixTree:
    """Node j is an ancestor of node i, or i itself, when j <= i < ends[j]."""

    def __init__(self, requests: Sequence[Encoded]) -> None:
        self._children: list[dict[int, int]] = [{}]
        reads: list[tuple[int, int, int]] = []
        self.branches = 0
        for context, branches in requests:
            path = self._insert(0, context[: max((branch.kept for branch in branches), default=0)])
            for kept, tokens in branches:
                nodes = self._insert(path[kept], tokens[:-1])
                reads += [(node, token, self.branches) for node, token in zip(nodes, tokens, strict=False)]
                self.branches += 1
        numbers = self._number()
        ordered = np.array(sorted((numbers[node], *rest) for node, *rest in reads), dtype=np.int64)
        self.read_nodes, self.read_tokens, self.read_branches = ordered.reshape(-1, 3).T

    def _insert(self, node: int, tokens: list[int]) -> list[int]:
        path = [node]
        for token in tokens:
            node = self._children[node].setdefault(token, len(self._children))
            if node == len(self._children):
                self._children.append({})
            path.append(node)
        return path

    def _number(self) -> list[int]:
        size = len(self._children) - 1
        numbers, tokens, depths, ends = [0] * (size + 1), [0] * size, [0] * size, [size] * size
        pending = [(0, *child) for child in reversed(self._children[0].items())]
        path: list[int] = []
        for number in range(size):
            depth, tokens[number], node = pending.pop()
            for finished in path[depth:]:
                ends[finished] = number
            path[depth:] = [number]
            numbers[node], depths[number] = number, depth
            pending += [(depth + 1, *child) for child in reversed(self._children[node].items())]
        self.tokens, self.depths, self.ends = np.array([tokens, depths, ends], dtype=np.int64)
        return numbers

    def hidden(self, nodes: Indices, others: Indices, place: Callable[[Indices], Any] = np.asarray) -> Any:
        """For each of `nodes`, which of `others` it must not attend to. `place` can move the work to a device."""
        column = place(nodes)[:, None]
        return (place(others) > column) | (place(self.ends[others]) <= column)

    def trunk(self) -> list[int]:
        """The tokens from the root down the first branch, up to the first node where a score is read."""
        nodes = np.arange(self.read_nodes[0])
        return list(self.tokens[nodes[self.depths[nodes] == nodes]].tolist())


class _Path(NamedTuple):
    tokens: list[int]
    states: KeysAndValues


class TreeRunner:
    """Remembers the last few paths, so that a template or few-shot block also runs once across calls."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._pack_tokens = _PACK_TOKENS.get(network.device.type, _ACCELERATOR_PACK_TOKENS)
        self._recent: deque[_Path] = deque(maxlen=_RECENT_PATHS)

    def score(self, requests: Sequence[Encoded]) -> NDArray[np.float64]:
        """The log-likelihood of every branch, in order."""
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
        kept, remaining = np.arange(known), np.arange(known, len(tree.tokens))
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
                kept, states = kept[ancestors], self.select(states, ancestors)
        last_path = np.flatnonzero(tree.ends[kept] > kept[-1])[:_RECENT_PATH_TOKENS]
        self._recent.append(_Path(tree.tokens[kept[last_path]].tolist(), self.select(states, last_path)))
        return states

    def step(
        self, tokens: Indices, depths: Indices, hidden: Any, states: KeysAndValues, read: Indices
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
        chosen = self.network.tensor(nodes)
        return [(keys.index_select(2, chosen), values.index_select(2, chosen)) for keys, values in states]

    def _recall(self, trunk: list[int]) -> tuple[int, KeysAndValues]:
        best = max(self._recent, key=lambda path: shared_length(path.tokens, trunk), default=_Path([], []))
        known = shared_length(best.tokens, trunk)
        return known, [(keys[:, :, :known], values[:, :, :known]) for keys, values in best.states if known]
