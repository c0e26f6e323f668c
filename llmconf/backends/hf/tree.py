"""The fast path: requests form a prefix tree, and each node of it runs once.

Nodes are numbered depth first and cut into packs, each one row with no padding. A node attends to its
ancestors alone. Those outside its pack all lie on the path to the pack's first node, so that one path of
keys and values is all that is kept between packs, however many requests there are.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from llmconf.backends.hf.attention import KeysAndValues, Sight, attending
from llmconf.backends.hf.forward import Network
from llmconf.backends.hf.prefix_tree import Indices, PrefixTree
from llmconf.backends.requests import shared_length
from llmconf.errors import BackendError

# Matrix products need rows, and a CPU needs their results to stay in its cache: so many numbers, or the shortest pack.
_CPU_PACK_NUMBERS = 2**18
_SHORTEST_PACK = 512
_LONGEST_PACK = 4096
_MOST_MASK_ENTRIES = 2**26
_SHORTEST_BLOCK = {"cpu": 32}
_ACCELERATOR_SHORTEST_BLOCK = 128
_KEYS_PER_QUERY = 4  # each block copies its ancestors' states, so a block below a long path must be long too
_ALIGNED_KEYS = 8  # a GPU's attention takes a mask as it is only if its rows start at multiples of this
_RECENT_PATHS = 4
_RECENT_PATH_TOKENS = 1024


class _Path(NamedTuple):
    tokens: list[int]
    states: KeysAndValues


class TreeRunner:
    """The runner of prefix trees. It keeps the last few paths, so that a template also runs once across calls."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._pack_tokens = _LONGEST_PACK
        if network.device.type == "cpu":
            fitting = _CPU_PACK_NUMBERS // getattr(network.model.config.get_text_config(), "hidden_size", 1)
            self._pack_tokens = min(max(fitting, _SHORTEST_PACK), _LONGEST_PACK)
        self._shortest_block = _SHORTEST_BLOCK.get(network.device.type, _ACCELERATOR_SHORTEST_BLOCK)
        self._recent: deque[_Path] = deque(maxlen=_RECENT_PATHS)

    def score(self, tree: PrefixTree) -> NDArray[np.float64]:
        """Return the log-likelihood of every branch, in order. The host waits for the device only at the end."""
        if not len(tree.read_nodes):
            return np.zeros(tree.branches)
        picked = []

        def pick(reads: slice, logprobs: torch.Tensor, rows: Indices) -> None:
            picked.append(self.network.pick(logprobs, rows, tree.read_tokens[reads]))

        self.run(tree, pick, keep_all=False)
        return np.bincount(tree.read_branches, torch.cat(picked).cpu().numpy(), tree.branches).astype(np.float64)

    def run(
        self, tree: PrefixTree, read: Callable[[slice, torch.Tensor, Indices], None], keep_all: bool
    ) -> KeysAndValues:
        """Give `read` each pack's reads, with log-probabilities and the row of them that each read takes.

        Returns the states of all nodes with `keep_all`, and else those of the last path.
        """
        self.network.forget_lengths()
        known, states = self._recall(tree.trunk())
        kept = np.arange(known)
        for pack in self._packs(tree, known):
            kept = np.concatenate([kept, pack])
            reads = slice(*np.searchsorted(tree.read_nodes, [pack[0], pack[-1] + 1]))
            positions, rows = np.unique(tree.read_nodes[reads] - pack[0], return_inverse=True)
            logprobs, states = self.step(tree.tokens[pack], self._sight(tree, pack, kept), states, positions)
            read(reads, logprobs, rows)
            if not keep_all:
                ancestors = np.flatnonzero(tree.ends[kept] > pack[-1])
                kept = kept[ancestors]
                states = self.select(states, ancestors)
        last_path = np.flatnonzero(tree.ends[kept] > kept[-1])[:_RECENT_PATH_TOKENS]
        self._recent.append(_Path(tree.tokens[kept[last_path]].tolist(), self.select(states, last_path)))
        return states

    def _packs(self, tree: PrefixTree, first: int) -> Iterator[Indices]:
        """Cut the nodes from `first` on into packs of about equal length."""
        nodes = len(tree.tokens)
        longest = min(self._pack_tokens, max(_MOST_MASK_ENTRIES // (int(tree.depths.max()) + 1), self._shortest_block))
        length = _rounded_up((nodes - first) / math.ceil((nodes - first) / longest), self._shortest_block)
        return (np.arange(start, min(start + length, nodes)) for start in range(first, nodes, length))

    def _sight(self, tree: PrefixTree, pack: Indices, kept: Indices) -> Sight:
        """Cut a pack into blocks, and find the nodes among `kept` that each of them needs."""
        shortest = max(self._shortest_block, int(tree.depths[pack].max()) // _KEYS_PER_QUERY)
        blocks = max(len(pack) // shortest, 1)
        size = math.ceil(len(pack) / blocks)
        queries = np.minimum(pack[0] + np.arange(blocks * size), pack[-1]).reshape(blocks, size)
        unneeded = (kept > queries[:, -1:]) | (tree.ends[kept] <= queries[:, :1])
        width = _rounded_up(len(kept) - int(unneeded.sum(axis=1).min()), _ALIGNED_KEYS)
        # A block that needs fewer is filled up with others, which are hidden from all of its nodes.
        keys = np.argsort(unneeded, axis=1, kind="stable")[:, :width]
        nodes = kept[keys]
        place = self.network.tensor
        column = place(queries[..., None])
        hidden = (place(nodes[:, None]) > column) | (place(tree.ends[nodes][:, None]) <= column)
        return Sight(place(keys), hidden, place(tree.depths[queries]), place(tree.depths[nodes]))

    def step(
        self, tokens: Indices, sight: Sight, earlier: KeysAndValues, read: Indices
    ) -> tuple[torch.Tensor, KeysAndValues]:
        """Run new nodes. Returns the log-probabilities after those that are `read`, and the old and new states."""
        with attending(self.network.text_configs, sight, earlier) as states:
            logprobs, _ = self.network.run(
                read,
                input_ids=self.network.tensor(tokens[None]),
                position_ids=sight.query_depths.flatten()[None, : len(tokens)],
                use_cache=False,
            )
        if not states:
            raise BackendError(f"{type(self.network.model).__name__} does not let llmconf replace its attention.")
        return logprobs, states

    def select(self, states: KeysAndValues, nodes: Indices) -> KeysAndValues:
        """Return the keys and values of these nodes alone."""
        chosen = self.network.tensor(nodes)
        return [
            (keys.index_select(1, chosen.to(keys.device)), values.index_select(1, chosen.to(keys.device)))
            for keys, values in states
        ]

    def _recall(self, trunk: list[int]) -> tuple[int, KeysAndValues]:
        best = max(self._recent, key=lambda path: shared_length(path.tokens, trunk), default=_Path([], []))
        known = shared_length(best.tokens, trunk)
        return known, [(keys[:, :known], values[:, :known]) for keys, values in best.states if known]


def _rounded_up(count: float, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
