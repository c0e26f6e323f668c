"""The prefix tree of some tokenised requests, with its nodes numbered depth first."""

from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llmconf.backends.hf.encoding import Encoded
from llmconf.backends.hf.splicing import Branch

Indices = NDArray[np.int64]
# A sequence of tokens is held as bytes, which sort and compare far faster than lists.
_TOKEN_TYPE = "I"
_TOKEN_BYTES = array(_TOKEN_TYPE).itemsize


class PrefixTree:
    """A tree with one node for each distinct prefix, and the nodes after which a token's score is read.

    Node j is an ancestor of node i, or i itself, when j <= i < ends[j].
    """

    def __init__(self, requests: Sequence[Encoded]) -> None:
        self.branches = sum(len(request.branches) for request in requests)
        by_sequence = _branches_by_sequence(requests)
        # In sorted order, each sequence adds the nodes that it does not share with the one before.
        added: list[bytes] = []
        depths: list[int] = []
        path: list[int] = []
        finished: list[int] = []
        ends: list[int] = []
        read_nodes: list[int] = []
        read_tokens: list[int] = []
        read_branches: list[int] = []
        previous = b""
        for sequence in sorted(by_sequence):
            shared = _shared_tokens(previous, sequence)
            length = len(sequence) // _TOKEN_BYTES
            first = len(depths)
            finished += path[shared:]
            ends += [first] * (len(path) - shared)
            path[shared:] = range(first, first + length - shared)
            depths += range(shared, length)
            added.append(sequence[shared * _TOKEN_BYTES :])
            for number, (kept, tokens) in by_sequence[sequence]:
                read_nodes += path[kept - 1 :]
                read_tokens += tokens
                read_branches += [number] * len(tokens)
            previous = sequence
        self.tokens = np.frombuffer(b"".join(added), dtype=_TOKEN_TYPE).astype(np.int64)
        self.depths = np.array(depths, dtype=np.int64)
        self.ends = np.full(len(depths), len(depths), dtype=np.int64)
        self.ends[finished] = ends
        reads = np.array([read_nodes, read_tokens, read_branches], dtype=np.int64)
        self.read_nodes, self.read_tokens, self.read_branches = reads[:, np.argsort(reads[0], kind="stable")]

    def hidden(self, nodes: Indices, others: Indices) -> NDArray[np.bool_]:
        """Flag, for each of `nodes`, the `others` that it must not attend to."""
        column = nodes[:, None]
        return (others > column) | (self.ends[others] <= column)

    def trunk(self) -> list[int]:
        """List the tokens from the root down the first branch, up to the first node where a score is read."""
        nodes = np.arange(self.read_nodes[0])
        return list(self.tokens[nodes[self.depths[nodes] == nodes]].tolist())


def _branches_by_sequence(requests: Sequence[Encoded]) -> dict[bytes, list[tuple[int, Branch]]]:
    """Group the branches, each with its number, by the tokens that the model is fed for them."""
    by_sequence = defaultdict(list)
    number = 0
    for context, branches in requests:
        opening = array(_TOKEN_TYPE, context).tobytes()
        for branch in branches:
            if branch.tokens:
                fed = opening[: branch.kept * _TOKEN_BYTES] + array(_TOKEN_TYPE, branch.tokens[:-1]).tobytes()
                by_sequence[fed].append((number, branch))
            number += 1
    return by_sequence


def _shared_tokens(first: bytes, second: bytes) -> int:
    """Count the tokens that two sequences open with in common. As numbers, they differ from their highest such bit."""
    length = min(len(first), len(second))
    difference = int.from_bytes(first[:length]) ^ int.from_bytes(second[:length])
    return (8 * length - difference.bit_length()) // (8 * _TOKEN_BYTES)
