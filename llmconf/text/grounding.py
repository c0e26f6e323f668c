"""How well a claim is grounded in its evidence, by words alone."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import filterfalse, groupby, pairwise, starmap
from math import fsum, log1p, tanh
from operator import mul
from statistics import fmean
from typing import NamedTuple, Self

from llmconf.storage.documents import Document
from llmconf.text.evidence import IndexedEvidence, denied_in, triples_in
from llmconf.text.markdown.blocks import COLONS
from llmconf.text.markdown.leaning import ClaimReading
from llmconf.text.terms import TALK, WITHOUT_CONTENT, is_denial, names, terms

_NUMBERED_PART = re.compile(r"\b(passage|source|document|step)s? \d+(?:(?:,|,? and| &) \d+)*", re.IGNORECASE)
_CLOSE_MATCH = 0.6
_NEARBY = range(-2, 2)


class Signs(NamedTuple):
    """What speaks for or against a claim. Shares are of its content terms, and counts are log(1 + count).

    A term is absent if neither the evidence nor the question has it. The best sentence is the one of the evidence
    that has most of the claim's content terms.
    """

    absent_share: float
    absent: float
    absent_run: float  # the most in a row
    newly_absent: float  # those that no earlier claim has
    absent_numbers: float
    absent_names: float
    only_asked: float  # terms that only the question has
    pairs_found: float  # the share of neighbouring terms that are neighbours in the evidence
    triples_found: float
    pairs_missed: float
    outside_best: float  # terms that the best sentence lacks
    numbers_elsewhere: float  # numbers and names that the evidence has, but not in the best sentence
    strangers: float  # neighbouring content terms that share no sentence
    denied_by_evidence: float  # terms that the evidence negates and the claim does not
    denied_by_claim: float
    reversed: float  # a close match, where only one of the two has a negation
    other_subject: float  # nothing that the claim refers to is near the best sentence
    length: float
    talk_share: float  # words about the answer and its sources, such as "based on the passage"
    lead_in: float
    position: float
    first: float
    absent_share_around: float = 0.0  # in the claims before and after: false claims come in company
    absent_share_overall: float = 0.0
    absent_overall: float = 0.0
    pairs_found_overall: float = 0.0


class Grounding(NamedTuple):
    """A claim's signs, and a hash of each of its terms: alone, and with whether the evidence lacks or denies it."""

    signs: Signs
    terms: tuple[int, ...]


@dataclass(frozen=True)
class GroundingWeights:
    """A logistic model of a claim's being true. `signs` go by name, and `terms` by hash, so it holds no text."""

    intercept: float
    signs: Mapping[str, float]
    terms: Mapping[int, float] = field(default_factory=dict)

    def log_odds(self, grounding: Grounding) -> float:
        """Score a claim. The sum is exact, so it does not depend on the order of a set."""
        by_signs = map(mul, self._of_signs, grounding.signs)
        return fsum([self.intercept, *by_signs, *filter(None, map(self.terms.get, grounding.terms))])

    @cached_property
    def _of_signs(self) -> list[float]:
        return [self.signs.get(name, 0.0) for name in Signs._fields]

    def chance(self, grounding: Grounding) -> float:
        """Give the probability that a claim is true."""
        return (1 + tanh(self.log_odds(grounding) / 2)) / 2

    def corrected(self, scale: float, signs: Mapping[str, float], terms: Mapping[int, float]) -> "GroundingWeights":
        """Scale the weights of the signs, add these to them, and take these for the terms."""
        added = {name: scale * self.signs.get(name, 0.0) + weight for name, weight in signs.items()}
        return GroundingWeights(scale * self.intercept, added, {term: round(terms[term], 5) for term in terms})

    def to_dict(self) -> dict[str, object]:
        """Give the weights as JSON values."""
        return {"intercept": self.intercept, "signs": dict(self.signs), "terms": list(map(list, self.terms.items()))}

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back what `to_dict` wrote."""
        return cls(stored["intercept"], stored["signs"], dict(stored["terms"]))


# Round figures after a fit to RAGTruth, Factcheck-GPT and country_profiles, with each sign held to its plain meaning.
FIXED_WEIGHTS = GroundingWeights(
    2.4,
    {
        "absent_share": -0.7,
        "absent": -0.3,
        "absent_run": -0.2,
        "newly_absent": -0.1,
        "absent_numbers": -2.0,
        "absent_names": -0.9,
        "only_asked": -0.2,
        "pairs_found": 0.6,
        "triples_found": 0.5,
        "outside_best": -0.5,
        "numbers_elsewhere": -0.2,
        "strangers": -0.1,
        "denied_by_evidence": -0.9,
        "denied_by_claim": -0.3,
        "reversed": -0.8,
        "other_subject": -0.3,
        "length": 0.9,
        "talk_share": 1.7,
        "lead_in": 0.9,
        "absent_share_around": -0.6,
        "absent_share_overall": -0.4,
        "absent_overall": -0.3,
    },
)


def ground(
    readings: Sequence[ClaimReading], evidence: Sequence[IndexedEvidence], question: str = ""
) -> list[Grounding]:
    """Measure the claims of one answer, each against its evidence.

    >>> claims = [ClaimReading("A refund takes 7 days."), ClaimReading("A refund takes 30 days.")]
    >>> right, wrong = map(FIXED_WEIGHTS.log_odds, ground(claims, [IndexedEvidence(["Refunds take 7 days."])] * 2))
    >>> right > wrong
    True
    """
    if not readings:
        return []
    asked = set(terms(question))
    earlier: set[str] = set()
    found = []
    for at, (reading, own) in enumerate(zip(readings, evidence, strict=True)):
        found.append(_measure(reading, own, asked, earlier, at / max(len(readings) - 1, 1)))
    shares = [each.signs.absent_share for each in found]
    padded = [shares[0], *shares, shares[-1]]
    overall = {
        "absent_share_overall": fmean(shares),
        "absent_overall": fmean(each.signs.absent for each in found),
        "pairs_found_overall": fmean(each.signs.pairs_found for each in found),
    }
    return [
        Grounding(signs._replace(absent_share_around=(before + after) / 2, **overall), hashes)
        for (signs, hashes), before, after in zip(found, padded, padded[2:], strict=False)
    ]


def _measure(
    reading: ClaimReading, evidence: IndexedEvidence, asked: set[str], earlier: set[str], position: float
) -> Grounding:
    """Measure one claim, and add its absent terms to `earlier`."""
    words = _NUMBERED_PART.sub(r"\1", reading.words)
    every = terms(words)
    ordered = [term for term in every if term not in WITHOUT_CONTENT]
    content = set(ordered)
    places = evidence.sentences_with
    unfound = content.difference(places)
    absent = unfound - asked
    numbers = {term for term in content if term[0].isdigit()}
    named = names(words) & content
    talk = sum(map(TALK.__contains__, every))

    shared = evidence.shared(content)
    best = max(sorted(shared), key=shared.__getitem__, default=None)
    in_best = set() if best is None else set(evidence.terms_of(best))
    denies = any(map(is_denial, every))
    denied = denied_in(words) if denies else set()
    is_close = bool(content) and len(content & in_best) >= _CLOSE_MATCH * len(content)
    subject = set(terms(reading.referent)) - WITHOUT_CONTENT - content
    near = set() if best is None else {best + step for step in _NEARBY}

    pairs = list(pairwise(every))
    missed = list(filterfalse(evidence.pairs.__contains__, pairs))
    triples = list(triples_in(every))
    triples_found = sum(map(evidence.triples.__contains__, triples))
    unreadable = 0.0 if talk else 1.0  # "No." has no content, and is not thereby grounded
    signs = Signs(
        absent_share=len(absent) / len(content) if content else unreadable,
        absent=log1p(len(absent)),
        absent_run=log1p(
            max((len(list(run)) for gone, run in groupby(ordered, absent.__contains__) if gone), default=0)
        ),
        newly_absent=log1p(len(absent - earlier)),
        absent_numbers=log1p(len(unfound & numbers)),
        absent_names=log1p(len(unfound & named)),
        only_asked=log1p(len(unfound & asked)),
        pairs_found=1 - len(missed) / len(pairs) if pairs else float(not absent),
        triples_found=triples_found / len(triples) if triples else float(not missed),
        pairs_missed=log1p(len(missed) - sum(map(content.isdisjoint, missed))),
        outside_best=log1p(len(content - in_best - asked)),
        numbers_elsewhere=log1p(len((numbers | named) - unfound - in_best)),
        strangers=log1p(sum(starmap(evidence.keeps_apart, pairwise(ordered)))),
        denied_by_evidence=log1p(len((content & evidence.denied) - denied - asked)),
        denied_by_claim=log1p(len(denied - evidence.denied)),
        reversed=float(is_close and denies != any(map(is_denial, in_best))),
        other_subject=float(bool(subject) and near.isdisjoint(evidence.shared(subject))),
        length=log1p(len(content)),
        talk_share=talk / max(len(every), 1),
        lead_in=float(words.endswith(COLONS)),
        position=position,
        first=float(position == 0),
    )
    earlier |= absent
    lacking = [f"-{term}" for term in every if term not in places]
    marked = [*every, *lacking, *(f"!{term}" for term in content & evidence.denied)]
    return Grounding(signs, tuple(sorted(set(map(_hash_of, marked)))))


@lru_cache(maxsize=2**16)
def _hash_of(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace"))
