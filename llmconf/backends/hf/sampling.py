"""Sampling as a growing tree: a prompt runs once, draws that agree so far run as one, and finished ones stop.

Each draw has its own random stream, so it does not depend on what else is in its batch.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from transformers.modeling_outputs import BaseModelOutput

from llmconf.backends.hf.attention import Sight
from llmconf.backends.hf.encoding import Encoded
from llmconf.backends.hf.forward import Network
from llmconf.backends.hf.padded import batches
from llmconf.backends.hf.prefix_tree import Indices, PrefixTree
from llmconf.backends.hf.splicing import Branch
from llmconf.backends.hf.tree import TreeRunner
from llmconf.backends.requests import Generation, Sample, before_stop, shared_length
from llmconf.errors import BackendError, option
from llmconf.storage.documents import digest

# The most draws, and the most tokens of prompts and replies, in one tree. Every new node attends over all of it.
_GROUP_LIMITS = {"cpu": (256, 6144)}
_ACCELERATOR_GROUP_LIMITS = (1024, 16384)


class Prompt(NamedTuple):
    """A tokenised prompt with the draws that are asked of it. `packed` says that the prefix tree is exact for it."""

    tokens: list[int]
    draws: Sequence[Sample]
    packed: bool


def groups(prompts: Iterable[Prompt], device: torch.device) -> Iterator[list[Prompt]]:
    """Join prompts into groups that fit one tree, and split those that have too many draws."""
    most_draws, most_tokens = _GROUP_LIMITS.get(device.type, _ACCELERATOR_GROUP_LIMITS)
    group: list[Prompt] = []
    for prompt in prompts:
        for start in range(0, len(prompt.draws), most_draws):
            part = prompt._replace(draws=prompt.draws[start : start + most_draws])
            joined = [*group, part]
            fits = sum(len(each.draws) for each in joined) <= most_draws and _size(joined) <= most_tokens
            if group and not (fits and part.packed and group[0].packed):
                yield group
                joined = [part]
            group = joined
    if group:
        yield group


def _size(group: Sequence[Prompt]) -> int:
    shared = sum(shared_length(first.tokens, second.tokens) for first, second in pairwise(group))
    return sum(len(prompt.tokens) + len(prompt.draws) * prompt.draws[0].max_tokens for prompt in group) - shared


def draw(
    runner: TreeRunner, group: Sequence[Prompt], decode: Callable[[list[int]], str], end_tokens: Collection[int]
) -> dict[Sample, Generation]:
    """Sample all the draws of a group, one token at a time."""
    decoder = _decoder(runner, group)
    live = [_Draw(request, node) for node, prompt in enumerate(group) for request in prompt.draws]
    finished = {}
    logprobs = decoder.logprobs
    while live:
        tokens = _choose(logprobs, live)
        chosen = runner.network.pick(logprobs, [each.node for each in live], tokens).tolist()
        if any(map(math.isnan, chosen)):
            raise BackendError(f"The model gave NaN scores. Set {option('dtype')} to float32.")
        children: dict[tuple[int, int], int] = {}
        for each, token, logprob in zip(live, tokens, chosen, strict=True):
            if generation := each.add(token, logprob, decode, end_tokens):
                finished[each.request] = generation
            else:
                each.node = children.setdefault((each.node, token), len(children))
        if live := [each for each in live if each.request not in finished]:
            logprobs = decoder.grow(*np.array(list(children)).T)
    return finished


def _decoder(runner: TreeRunner, group: Sequence[Prompt]) -> "_Packed | _Plain | _Uncached":
    if group[0].packed:
        return _Packed(runner, group)
    return _Uncached(runner.network, group[0]) if runner.network.rewrites_input else _Plain(runner.network, group[0])


class _Draw:
    def __init__(self, request: Sample, node: int) -> None:
        self.request = request
        self.node = node
        self.random = np.random.default_rng(int.from_bytes(digest([request.seed, request.context, request.number])))
        self._tokens: list[int] = []
        self._logprobs: list[float] = []

    def add(
        self, token: int, logprob: float, decode: Callable[[list[int]], str], end_tokens: Collection[int]
    ) -> Generation | None:
        """Add a token, and return the generation if that finishes it."""
        ended = token in end_tokens
        if not ended:
            self._tokens.append(token)
            self._logprobs.append(logprob)
        full = len(self._tokens) == self.request.max_tokens
        if not (ended or full or self.request.stop):
            return None
        written = decode(self._tokens)
        text = before_stop(written, self.request.stop)
        if not (ended or full or text != written):
            return None
        count = len(self._tokens)
        while text != written and count and decode(self._tokens[: count - 1]).startswith(text):
            count -= 1  # a token of the stop string alone
        by_token = None
        if self.request.schema:  # whose fields each get a probability
            by_token = [[len(decode(self._tokens[: at + 1])), self._logprobs[at]] for at in range(count)]
        truncated = full and text == written
        return Generation(text, math.fsum(self._logprobs[:count]), count, truncated, token_logprobs=by_token)


def _choose(logprobs: torch.Tensor, live: Sequence[_Draw]) -> list[int]:
    """Choose each draw's next token by the Gumbel-max trick, on blocks of the vocabulary and then within the block.

    It is exact, takes few random numbers and, unlike a search of the cumulative sum, is seldom tipped by the
    last digits, which differ between batches.
    """
    side = math.isqrt(logprobs.shape[1] - 1) + 1
    square = torch.nn.functional.pad(logprobs, (0, side * side - logprobs.shape[1]), value=-math.inf).view(
        -1, side, side
    )
    tokens = np.empty(len(live), dtype=np.int64)
    for temperature in {each.request.temperature for each in live}:
        rows = [row for row, each in enumerate(live) if each.request.temperature == temperature]
        nodes = torch.as_tensor([live[row].node for row in rows], device=logprobs.device)
        if not temperature:
            tokens[rows] = logprobs.argmax(-1)[nodes].cpu().numpy()
            continue
        scaled = square if temperature == 1 else square / temperature
        noise = np.array([live[row].random.gumbel(size=(2, side)) for row in rows], dtype=np.float32)
        for_blocks, within = torch.as_tensor(noise, device=logprobs.device).unbind(1)
        blocks = (scaled.logsumexp(-1)[nodes] + for_blocks).argmax(-1)
        tokens[rows] = (blocks * side + (scaled[nodes, blocks] + within).argmax(-1)).cpu().numpy()
    return list(tokens.tolist())


class _Packed:
    """All the prompts of a group in one prefix tree. `logprobs` starts with one row for each prompt."""

    def __init__(self, runner: TreeRunner, group: Sequence[Prompt]) -> None:
        tree = PrefixTree([Encoded(prompt.tokens, [Branch(len(prompt.tokens), [0])]) for prompt in group])
        rows: list[torch.Tensor] = []
        self._runner = runner
        self._states = runner.run(
            tree, lambda reads, found, which: rows.extend(found[at] for at in which), keep_all=True
        )
        by_prompt = np.argsort(tree.read_branches)
        tips = tree.read_nodes[by_prompt]
        self.logprobs = torch.stack([rows[at] for at in by_prompt])
        self._hidden = tree.hidden(tips, np.arange(len(tree.tokens)))
        self._depths = tree.depths[tips]
        self._key_depths = tree.depths

    def grow(self, parents: Indices, tokens: Indices) -> torch.Tensor:
        hidden = self._hidden[parents]
        self._depths = self._depths[parents] + 1
        needed = np.flatnonzero(~hidden.all(axis=0))
        if len(needed) < 0.8 * hidden.shape[1]:  # enough has died to pay for the copy
            hidden = hidden[:, needed]
            self._key_depths = self._key_depths[needed]
            self._states = self._runner.select(self._states, needed)
        self._hidden = np.hstack([hidden, ~np.eye(len(tokens), dtype=np.bool_)])
        self._key_depths = np.concatenate([self._key_depths, self._depths])
        network = self._runner.network
        flags = torch.as_tensor(self._hidden[None], device=network.device)
        sight = Sight(None, flags, network.tensor(self._depths[None]), network.tensor(self._key_depths[None]))
        logprobs, self._states = self._runner.step(tokens, sight, self._states, np.arange(len(tokens)))
        return logprobs


class _Plain:
    """One prompt on the model's own cache, with a row for each live node: exact on any architecture."""

    def __init__(self, network: Network, prompt: Prompt) -> None:
        self._network = network
        network.forget_lengths()
        model = network.model
        self._encoded = None
        tokens = prompt.tokens
        if model.config.is_encoder_decoder:
            self._encoded = model.get_encoder()(input_ids=self._network.tensor([tokens])).last_hidden_state
            tokens = [model.generation_config.decoder_start_token_id]
        self.logprobs, self._cache = self._network.run([len(tokens) - 1], **self._inputs([tokens]))
        if self._cache is None:
            raise BackendError(f"{type(model).__name__} keeps no cache that llmconf can sample from.")

    def grow(self, parents: Indices, tokens: Indices) -> torch.Tensor:
        self._cache.reorder_cache(self._network.tensor(parents))
        inputs = self._inputs(tokens[:, None])
        logprobs, self._cache = self._network.run(np.arange(len(tokens)), cache=self._cache, **inputs)
        return logprobs

    def _inputs(self, rows: ArrayLike) -> dict[str, object]:
        ids = self._network.tensor(rows)
        if self._encoded is None:
            return {"input_ids": ids, "use_cache": True}
        encoded = BaseModelOutput(self._encoded.expand(len(ids), -1, -1))
        return {"decoder_input_ids": ids, "encoder_outputs": encoded, "use_cache": True}


class _Uncached:
    """One prompt, run again from its start for each token: for an adapter that works on the whole input."""

    def __init__(self, network: Network, prompt: Prompt) -> None:
        self._network = network
        self._prompt = prompt.tokens
        self._drawn = np.zeros((1, 0), dtype=np.int64)
        self.logprobs = self._run()

    def grow(self, parents: Indices, tokens: Indices) -> torch.Tensor:
        self._drawn = np.column_stack([self._drawn[parents], tokens])
        return self._run()

    def _run(self) -> torch.Tensor:
        network = self._network
        rows = [[*self._prompt, *drawn] for drawn in self._drawn.tolist()]
        parts = []
        for batch in batches(network, rows, len):
            ids = network.tensor(batch)
            ends = np.arange(1, len(batch) + 1) * ids.shape[1] - 1
            parts.append(network.run(ends, input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)[0])
        return torch.cat(parts)
