"""The prefix tree of some tokenised requests, with its nodes numbered depth first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmconf.backends.hf.encoding import Encoded

Indices = NDArray[np.int64]


class PrefixTree:
    """A tree with one node for each distinct prefix, and the nodes after which a token's score is read.

    Node j is an ancestor of node i, or i itself, when j <= i < ends[j].
    """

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
        numbers = [0] * (size + 1)
        tokens = [0] * size
        depths = [0] * size
        ends = [size] * size
        pending = [(0, *child) for child in reversed(self._children[0].items())]
        path: list[int] = []
        for number in range(size):
            depth, tokens[number], node = pending.pop()
            for finished in path[depth:]:
                ends[finished] = number
            path[depth:] = [number]
            numbers[node] = number
            depths[number] = depth
            pending += [(depth + 1, *child) for child in reversed(self._children[node].items())]
        self.tokens, self.depths, self.ends = np.array([tokens, depths, ends], dtype=np.int64)
        return numbers

    def hidden(self, nodes: Indices, others: Indices, place: Callable[[Indices], Any] = np.asarray) -> Any:
        """Flag, for each of `nodes`, the `others` that it must not attend to. `place` can move the work to a device."""
        column = place(nodes)[:, None]
        return (place(others) > column) | (place(self.ends[others]) <= column)

    def trunk(self) -> list[int]:
        """List the tokens from the root down the first branch, up to the first node where a score is read."""
        nodes = np.arange(self.read_nodes[0])
        return list(self.tokens[nodes[self.depths[nodes] == nodes]].tolist())
