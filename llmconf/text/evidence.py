"""Evidence, cut into short passages in which a claim's terms can be looked up."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, pairwise
from math import log

from llmconf.text.terms import DENIALS, WITHOUT_CONTENT, is_denial, terms

# Any rough cut will do here. JSON is cut after a string or a nested value.
_SENTENCE_END = re.compile(
    r'[.!?\u0964\u061f](?<!\b[A-Z].)(?<!\b[A-Z][a-z].)["\u201d)]?\s+|[\u3002\uff01\uff1f\n]\s*|["}\]], (?=["{])'
)
_LONGEST_SENTENCE = 400
_LONGEST_PASSAGE = 400
_PASSAGES_TO_READ = 2
_CLAUSE_END = re.compile(r"[,;.!?{}\n\uff0c\u3002]| but ")
_DENIED_AHEAD = 4


class IndexedEvidence:
    """Some texts, indexed by their terms."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self._places = [(at, *span) for at, text in enumerate(texts) for span in _sentence_spans(text)]
        self._terms = [terms(texts[at][start:end]) for at, start, end in self._places]
        sentences_with = defaultdict(set)
        for number, own in enumerate(self._terms):
            for term in own:
                sentences_with[term].add(number)
        self.sentences_with: dict[str, set[int]] = dict(sentences_with)

    @cached_property
    def pairs(self) -> set[tuple[str, str]]:
        """The pairs of terms that stand side by side."""
        return set(chain.from_iterable(map(pairwise, self._terms)))

    @cached_property
    def triples(self) -> set[tuple[str, str, str]]:
        """The runs of three terms."""
        return set(chain.from_iterable(map(triples_in, self._terms)))

    @cached_property
    def denied(self) -> set[str]:
        """The terms that are negated somewhere, as in "no parking" and in `"parking": false`."""
        found: set[str] = set()
        for number in self.shared(filter(is_denial, self.sentences_with)):
            found |= denied_in(self.sentence(number))
        return found

    def sentence(self, number: int) -> str:
        """Give one of the sentences, which are numbered through all the texts."""
        at, start, end = self._places[number]
        return self.texts[at][start:end]

    def terms_of(self, number: int) -> list[str]:
        """Give the terms of one of the sentences."""
        return self._terms[number]

    def keeps_apart(self, first: str, second: str) -> bool:
        """Tell whether two terms both occur, but never in one sentence."""
        places = self.sentences_with
        return first in places and second in places and places[first].isdisjoint(places[second])

    def shared(self, wanted: Iterable[str]) -> Counter[int]:
        """Count how many of these terms each sentence has."""
        return Counter(chain.from_iterable(filter(None, map(self.sentences_with.get, wanted))))

    def passages(self, claim: str, most: int) -> list[str]:
        """Give the few short passages that share most with a claim, the best first. Rare terms count for more.

        Each after the first must have a term of the claim that those before it lack, or match as well as the first.

        >>> IndexedEvidence(["Lima is in Peru.", "Refunds take a week."]).passages("A refund takes 7 days.", 2)
        ['Refunds take a week.']
        """
        wanted = sorted((self.sentences_with.keys() & terms(claim)) - WITHOUT_CONTENT)
        matches: dict[int, float] = defaultdict(float)
        for term in wanted:
            worth = log(1 + len(self._places) / len(self.sentences_with[term]))
            for number in self.sentences_with[term]:
                matches[number] += worth
        ranked = sorted(sorted(matches), key=matches.__getitem__, reverse=True)
        found: list[str] = []
        taken: set[int] = set()
        missing = set(wanted)
        for number in ranked[: 10 * most]:
            if len(found) == most:
                break
            adds = not missing.isdisjoint(self._terms[number]) or matches[number] == matches[ranked[0]]
            if number not in taken and adds:
                first, last = self._widened(number, set(wanted))
                taken.update(range(first, last + 1))
                missing.difference_update(*self._terms[first : last + 1])
                at, start, _ = self._places[first]
                found.append(self.texts[at][start : self._places[last][2]].strip())
        return found

    def worth_reading(self, claim: str) -> list[str]:
        """Give what a model should read to check a claim: all of a short evidence, or else its best passages.

        Those of a single text are joined, since a claim may draw on both. Separate texts may disagree, and are read
        apart. If no term is shared, as between two languages, the start of the evidence is read.
        """
        if sum(map(len, self.texts)) <= _LONGEST_PASSAGE:
            return [" ".join(self.texts)] if self.texts else []
        starts = [text[:_LONGEST_PASSAGE] for text in self.texts[:_PASSAGES_TO_READ]]
        found = self.passages(claim, _PASSAGES_TO_READ) or starts
        return [" ".join(found)] if len(self.texts) == 1 else found

    def _widened(self, number: int, wanted: set[str]) -> tuple[int, int]:
        """A sentence with those of its neighbours that have more of a claim's terms, as far as they fit."""
        first = last = number
        missing = wanted.difference(self._terms[number])
        for neighbour in (number - 1, number + 1, number + 2):
            if not 0 <= neighbour < len(self._places) or missing.isdisjoint(self._terms[neighbour]):
                continue
            left = self._places[min(first, neighbour)]
            right = self._places[max(last, neighbour)]
            together = self.texts[left[0]][left[1] : right[2]].strip()
            if left[0] == right[0] and len(together) <= _LONGEST_PASSAGE and "\n\n" not in together:
                first = min(first, neighbour)
                last = max(last, neighbour)
                missing.difference_update(self._terms[neighbour])
        return first, last


def triples_in(own: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each run of three terms."""
    return zip(own, own[1:], own[2:], strict=False)


def denied_in(text: str) -> set[str]:
    """Give the terms that a text negates: the few after a denial, or those before one that ends its clause."""
    found: set[str] = set()
    for clause in _CLAUSE_END.split(text):
        own = terms(clause)
        for at, term in compress(enumerate(own), map(is_denial, own)):
            found.update(own[at + (term in DENIALS) : at + 1 + _DENIED_AHEAD] or own[-1 - _DENIED_AHEAD :])
    return found - WITHOUT_CONTENT


def _sentence_spans(text: str) -> list[tuple[int, int]]:
    spans = []
    for start, end in pairwise([0, *(stop.end() for stop in _SENTENCE_END.finditer(text)), len(text)]):
        while end - start > _LONGEST_SENTENCE:
            space = text.rfind(" ", start + _LONGEST_SENTENCE // 2, start + _LONGEST_SENTENCE)
            cut = space if space > 0 else start + _LONGEST_SENTENCE
            spans.append((start, cut))
            start = cut
        if end > start:
            spans.append((start, end))
    return spans
