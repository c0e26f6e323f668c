"""Tokenising texts that start alike, without tokenising their shared start again for each.

What follows a text can change only its last few tokens. So those are tokenised again with the continuation, and the
result is taken if the tokens at the joint are the same as in the text itself. Otherwise more of the text is used.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from llmconf.backends.requests import shared_length

# How many of a text's last tokens are tokenised again, and how many of those must then come out the same.
_OVERLAPS = ((4, 2), (32, 8))
_SHORTEST_SHARED = 48  # characters

Tokens = list[int]


class Branch(NamedTuple):
    """A continuation: `tokens` are scored after the first `kept` tokens of the context."""

    kept: int
    tokens: Tokens


class Splicer:
    """Gives the tokens that a tokenizer would give for each whole text. `spell` turns tokens back into text."""

    def __init__(
        self, tokenise: Callable[[Sequence[str]], list[Tokens]], spell: Callable[[Sequence[int]], str]
    ) -> None:
        self._tokenise = tokenise
        self._spell = spell

    def tokenise(self, texts: Sequence[str]) -> list[Tokens]:
        """Return the tokens of each text."""
        distinct = sorted(set(texts))
        groups = [list(group) for _, group in groupby(distinct, key=lambda text: text[:_SHORTEST_SHARED])]
        lone = [group[0] for group in groups if len(group) == 1]
        groups = [group for group in groups if len(group) > 1]
        starts = [_shared_words(group[0], group[-1]) for group in groups]
        found = self._tokenise([*starts, *lone])
        start_tokens = found[: len(starts)]
        tokens = dict(zip(lone, found[len(starts) :], strict=True))
        rests = [[text[len(start) :] for text in group] for start, group in zip(starts, groups, strict=True)]
        continued = self.continue_each(starts, start_tokens, rests)
        for group, shared, branches in zip(groups, start_tokens, continued, strict=True):
            tokens.update(zip(group, (shared[:kept] + rest for kept, rest in branches), strict=True))
        return [tokens[text] for text in texts]

    def continue_each(
        self, texts: Sequence[str], tokens: Sequence[Tokens], continuations: Sequence[Sequence[str]]
    ) -> list[list[Branch]]:
        """Return each continuation as it is tokenised after its text, from the first token that differs."""
        found: dict[int, list[Branch]] = {}
        for overlap, agreeing in _OVERLAPS:
            endings = {at: tuple(tokens[at][-overlap:]) for at in range(len(texts)) if at not in found}
            spelt = {ending: self._spell(ending) for ending in set(endings.values())}
            tails = {at: spelt[ending] for at, ending in endings.items() if texts[at].endswith(spelt[ending])}
            for at, (tail, branches) in self._after(tails, continuations).items():
                needed = len(tail) - min((branch.kept for branch in branches), default=0) + agreeing
                if needed <= len(tail) and tail[-needed:] == tokens[at][-needed:]:
                    offset = len(tokens[at]) - len(tail)
                    found[at] = [Branch(offset + kept, rest) for kept, rest in branches]
        whole = {at: text for at, text in enumerate(texts) if at not in found}
        found |= {at: branches for at, (_, branches) in self._after(whole, continuations).items()}
        return [found[at] for at in range(len(texts))]

    def _after(
        self, tails: dict[int, str], continuations: Sequence[Sequence[str]]
    ) -> dict[int, tuple[Tokens, list[Branch]]]:
        """Tokenise each tail alone and with its continuations. Rows that ask for letters often have the same."""
        asked = {at: (tail, tuple(continuations[at])) for at, tail in tails.items()}
        distinct = set(asked.values())
        joined = list({tail + text for tail, texts in distinct for text in ("", *texts)})
        tokens = dict(zip(joined, self._tokenise(joined), strict=True))
        results = {
            (tail, texts): (tokens[tail], [_branch(tokens[tail], tokens[tail + text]) for text in texts])
            for tail, texts in distinct
        }
        return {at: results[question] for at, question in asked.items()}


def _branch(tail: Tokens, joined: Tokens) -> Branch:
    kept = shared_length(tail, joined)
    return Branch(kept, joined[kept:])


def _shared_words(first: str, last: str) -> str:
    """Return what two texts open with, up to its last space: the word after that may go on differently."""
    shared = first[: shared_length(first, last)]
    return shared.rpartition(" ")[0].rstrip() or shared
