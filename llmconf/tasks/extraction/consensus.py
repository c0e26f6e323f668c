"""The object to vouch for, and the evidence for each of its fields. No label takes part."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from operator import itemgetter
from statistics import fmean
from sys import intern
from typing import NamedTuple

from pydantic import JsonValue

from llmconf.data.cells import excerpt
from llmconf.tasks.extraction.calls import calls_in
from llmconf.tasks.extraction.comparing import Alignment, Comparison, Node
from llmconf.tasks.extraction.grounding import IndexedDocument
from llmconf.tasks.extraction.paths import COMPLETE, all_replaced
from llmconf.tasks.extraction.rows import FormRow, ObjectDraw
from llmconf.tasks.extraction.scalars import loosely
from llmconf.tasks.extraction.schemas import Schema
from llmconf.tasks.extraction.spec import ExtractionSpec
from llmconf.text.json_replies import exact_key, written_json

UNREADABLE = "unreadable"  # the failure of a reply that is no JSON, or breaks the schema
_UNKNOWN = 0.5  # a signal from 0 to 1 that says nothing
_MOST_CENTRES = 50  # the candidates that are each compared with all others, to find the most central


class Signals(NamedTuple):
    """What speaks for or against one field, each from 0 to 1. A calibration stores a weight under each name."""

    agreement: float
    near_agreement: float
    rival: float
    object_agreement: float
    grounded: float
    token_probability: float
    own_confidence: float


class Evidence(NamedTuple):
    """The signals of one field. Fields of one `kind` share a learnt weight."""

    path: str
    pattern: str
    kind: str
    signals: Signals


class _Votes(NamedTuple):
    """The signals that the draws give one field."""

    agreement: float
    near_agreement: float
    rival: float
    token_probability: float
    own_confidence: float


class Extracted(NamedTuple):
    """An object with its fields, or the `failure` for which there is none.

    value      what the user gets, and `tree` the same as it is compared
    agreement  the share of the draws that agree with all of it
    others     the objects of the other draws, the most frequent first
    """

    value: object = None
    tree: Node | None = None
    fields: Sequence[Evidence] = ()
    agreement: float = 0.0
    others: Sequence[JsonValue] = ()
    failure: str | None = None


@dataclass(eq=False)
class _Candidate:
    """An object that fits the schema, and the draws that gave it."""

    written: JsonValue
    tree: Node
    draws: list[ObjectDraw] = field(default_factory=list)

    @cached_property
    def field_count(self) -> int:
        return len(self.tree.fields())


_Aligned = dict[_Candidate, Alignment]  # how one object compares with each candidate


class Consensus:
    """Makes one object of a row's draws, or takes the row's own, and weighs each field against the draws."""

    def __init__(self, spec: ExtractionSpec, schema: Schema, comparison: Comparison) -> None:
        self._spec = spec
        self._most_draws = spec.max_samples
        self._schema = schema
        self._comparison = comparison

    def of(self, form: FormRow) -> Extracted:
        if form.proposes_no_call:
            return Extracted(failure="no_call")
        candidates = self._candidates(form.draws)
        if self._spec.origin != "draws":
            chosen = self._candidate(form.offered, candidates[0] if candidates else None)
        else:
            chosen = self._most_agreed(candidates, form.place) if candidates else None
        value = chosen and self._schema.built(chosen.written, chosen.tree.value)
        if chosen is None or value is None:
            reasons = [draw.failure for draw in form.draws if draw.failure and self._spec.origin == "draws"]
            return Extracted(failure=reasons[0] if reasons else UNREADABLE)
        by_field = any(isinstance(draw.logprobs, dict) for draw in form.draws)
        aligned = {each: self._comparison.align(chosen.tree, each.tree, form.place, by_field) for each in candidates}
        differing = [each for each, found in aligned.items() if found.wrong or found.missing]
        agreeing = sum(len(each.draws) for each in candidates) - sum(len(each.draws) for each in differing)
        return Extracted(
            value,
            chosen.tree,
            self._evidence(chosen.tree, aligned, IndexedDocument(form.document)),
            self._share(agreeing),
            [each.tree.value for each in differing],
        )

    def fault_in(self, form: FormRow) -> str:
        """Say what is wrong with the first reply of a row that is unreadable."""
        replies = [draw.reply for draw in form.draws] if self._spec.origin == "draws" else [form.offered]
        reply = next(iter(replies), None)
        if (written := self._written(reply)) is None:
            return f"{excerpt(reply)} is no {'tool call' if self._spec.calls else 'JSON object'}"
        return self._schema.fault_in(written)

    def _written(self, reply: JsonValue) -> JsonValue:
        if isinstance(reply, str):
            found = written_json(reply)
            reply = found and found.value
        return calls_in(reply) if self._spec.calls else reply

    def _candidate(self, reply: JsonValue, like: _Candidate | None) -> _Candidate | None:
        """`like` is another of the row, whose nodes are shared where the two are the same."""
        written = self._written(reply)
        if like and written == like.written and exact_key(written) == exact_key(like.written):
            return _Candidate(written, like.tree)  # a schema is slow to check
        accepted = None if written is None else self._schema.accepted(written)
        if accepted is None:
            return None
        return _Candidate(written, self._comparison.tree(accepted, like.tree if like else None))

    def _candidates(self, draws: Sequence[ObjectDraw]) -> list[_Candidate]:
        """The distinct replies that fit, the most frequent first."""
        by_reply: dict[Hashable, _Candidate | None] = {}
        first = None
        for draw in draws:
            reply = exact_key(draw.reply)
            if reply not in by_reply:
                by_reply[reply] = self._candidate(draw.reply, first)
                first = first or by_reply[reply]
            if (candidate := by_reply[reply]) and not draw.failure:
                candidate.draws.append(draw)
        fitting = [each for each in by_reply.values() if each and each.draws]
        return sorted(fitting, key=lambda each: -len(each.draws))

    def _most_agreed(self, candidates: Sequence[_Candidate], place: str) -> _Candidate:
        """The draw that differs least from the others, with each field that they outvote put right."""
        if 2 * len(candidates[0].draws) > sum(len(each.draws) for each in candidates):
            return candidates[0]
        central, aligned = min(self._centres(candidates, place), key=lambda each: _distance(*each))
        if self._schema.changes_values:  # its values are then not those that were written
            return central
        disputed = _disputed(aligned)
        outvoted = {}
        for node in central.tree.fields():
            if node.kind in ("scalar", "null") and node.name in disputed:
                rival, votes = _strongest_rival(node.name, aligned)
                if rival and votes > _support(node.name, aligned):
                    outvoted[node.steps] = rival.value
        if not outvoted:
            return central
        return self._candidate(all_replaced(central.tree.value, outvoted), central) or central

    def _centres(self, candidates: Sequence[_Candidate], place: str) -> Iterator[tuple[_Candidate, _Aligned]]:
        for ours in candidates[:_MOST_CENTRES]:
            yield ours, {theirs: self._comparison.align(ours.tree, theirs.tree, place) for theirs in candidates}

    def _evidence(self, tree: Node, aligned: _Aligned, source: IndexedDocument) -> list[Evidence]:
        nodes = tree.walk()
        fields = [node for node in nodes if node.is_field]
        places = [(node.name, node.pattern or COMPLETE, f"{node.kind} {node.pattern}") for node in fields]
        # No message spells out the name of a tool.
        grounded = [None if self._spec.calls and node.pattern == "name" else source.holds(node) for node in fields]
        places += _absent(nodes, aligned, is_complete_listed=tree.is_field)
        votes = self._votes_on([path for path, _, _ in places], fields, aligned)
        mean = math.fsum([each.agreement for each in votes]) / len(votes)
        evidence = []
        for (path, pattern, kind), own, found in zip_longest(places, votes, grounded):
            agreement, near_agreement, rival, probability, confidence = own
            in_document = _UNKNOWN if found is None else found
            signals = Signals(agreement, near_agreement, rival, mean, in_document, probability, confidence)
            evidence.append(Evidence(path, pattern, intern(kind), signals))
        return evidence

    def _votes_on(self, paths: Sequence[str], fields: Sequence[Node], aligned: _Aligned) -> list[_Votes]:
        """`fields` are the nodes of the first paths. The others are absent from the object."""
        if any(found.is_thorough for found in aligned.values()):  # each field has a probability of its own
            return [self._votes(path, node, aligned) for path, node in zip_longest(paths, fields)]
        disputed = _disputed(aligned)
        unanimous = self._votes("", None, aligned)  # no field has this path, so no draw disputes it
        pairs = zip_longest(paths, fields)
        return [self._votes(path, node, aligned) if path in disputed else unanimous for path, node in pairs]

    def _votes(self, path: str, node: Node | None, aligned: _Aligned) -> _Votes:
        agreeing = near = 0
        probabilities = []
        confidences = []
        for candidate, found in aligned.items():
            if _agrees(path, found):
                agreeing += len(candidate.draws)
                for draw in candidate.draws:
                    if draw.logprobs is not None:
                        probabilities.append(_probability(draw, found.others.get(path), candidate.field_count))
                    if draw.confidence is not None:
                        confidences.append(draw.confidence)
            elif node and _is_near(node, found.others.get(path)):
                near += len(candidate.draws)
        return _Votes(
            self._share(agreeing),
            self._share(agreeing + near),
            _strongest_rival(path, aligned)[1] / max(self._most_draws, 1),
            fmean(probabilities) if probabilities else _UNKNOWN,
            _squashed(fmean(confidences)) if confidences else _UNKNOWN,
        )

    def _share(self, agreeing: int) -> float:
        """A draw that failed, or that a row lacks, does not agree."""
        return agreeing / self._most_draws if self._most_draws else _UNKNOWN


def _distance(ours: _Candidate, aligned: _Aligned) -> float:
    """By the share of fields, or an object that leaves out a list would be close to every other."""
    shares = (
        len(theirs.draws) * len(found.differences) / (ours.field_count + len(found.missing))
        for theirs, found in aligned.items()
    )
    return math.fsum(shares)


def _disputed(aligned: _Aligned) -> set[str]:
    return set().union(*[found.differences for found in aligned.values()])


def _absent(nodes: Sequence[Node], aligned: _Aligned, is_complete_listed: bool) -> list[tuple[str, str, str]]:
    """Where no schema lists the keys: the path, pattern and kind of those that only other draws have, and of one field
    for all the rest."""
    if not any(node.kind == "object" and node.shape.open for node in nodes):
        return []
    missing = {path: node.pattern for found in aligned.values() for path, node in found.missing.items()}
    places = [(path, pattern, f"null {pattern}") for path, pattern in missing.items()]
    if not is_complete_listed:
        # An object with fewer keys than most is the likelier to lack one.
        places.append((COMPLETE, COMPLETE, f"keys {len({node.pattern for node in nodes})}"))
    return places


def _squashed(confidence: float) -> float:
    """Any number as one from 0 to 1, in the same order. Probabilities get the middle half of that range."""
    return 0.5 + math.atan(2 * confidence - 1) / math.pi


def _agrees(path: str, found: Alignment) -> bool:
    return path not in found.wrong and path not in found.missing


def _support(path: str, aligned: _Aligned) -> int:
    return sum(len(each.draws) for each, found in aligned.items() if _agrees(path, found))


def _strongest_rival(path: str, aligned: _Aligned) -> tuple[Node | None, int]:
    """The other value that most draws have for this field, and how many have it."""
    rivals: dict[Hashable, tuple[Node, int]] = {}
    for each, found in aligned.items():
        if not _agrees(path, found) and (other := found.others.get(path) or found.missing.get(path)):
            first, votes = rivals.get(other.key, (other, 0))
            rivals[other.key] = first, votes + len(each.draws)
    return max(rivals.values(), key=itemgetter(1)) if rivals else (None, 0)


def _is_near(node: Node, other: Node | None) -> bool:
    return other is not None and isinstance(node.key, str) and loosely(node.key) == loosely(other.key)


def _probability(draw: ObjectDraw, node: Node | None, field_count: int) -> float:
    """How likely a draw found this field. If only its whole reply is known, each field gets an equal part of that."""
    if isinstance(draw.logprobs, dict):
        logprob = draw.logprobs.get(node.name) if node else None
        return _UNKNOWN if logprob is None else math.exp(logprob)
    return math.exp((draw.logprobs or 0.0) / field_count)
