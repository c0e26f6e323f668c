"""The object to vouch for, and the evidence for each of its fields. No label takes part."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from pydantic import JsonValue

from llmconf.data.cells import excerpt
from llmconf.storage.documents import to_json
from llmconf.tasks.extraction.calls import calls_in
from llmconf.tasks.extraction.comparing import Alignment, Comparison, Node
from llmconf.tasks.extraction.grounding import IndexedDocument
from llmconf.tasks.extraction.paths import COMPLETE, replaced
from llmconf.tasks.extraction.rows import FormRow, ObjectDraw
from llmconf.tasks.extraction.scalars import loosely
from llmconf.tasks.extraction.schemas import Schema
from llmconf.tasks.extraction.spec import ExtractionSpec
from llmconf.text.json_replies import written_json

UNREADABLE = "unreadable"  # the failure of a reply that is no JSON, or breaks the schema
_UNKNOWN = 0.5  # a signal from 0 to 1 that says nothing


class Evidence(NamedTuple):
    """What speaks for one field. Fields of one `kind` share a learnt weight, and `signals` are from 0 to 1."""

    path: str
    pattern: str
    kind: str
    signals: dict[str, float]


@dataclass(frozen=True)
class Extracted:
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


class Consensus:
    """Makes one object of a row's draws, or takes the row's own, and weighs each field against the draws."""

    def __init__(self, spec: ExtractionSpec, schema: Schema, comparison: Comparison) -> None:
        self._spec = spec
        self._schema = schema
        self._comparison = comparison

    def of(self, form: FormRow) -> Extracted:
        if form.proposes_no_call:
            return Extracted(failure="no_call")
        candidates = self._candidates(form.draws)
        if self._spec.origin != "draws":
            chosen = self._candidate(form.offered)
        else:
            chosen = self._most_agreed(candidates, form.place) if candidates else None
        value = chosen and self._schema.built(chosen.written, chosen.tree.value)
        if chosen is None or value is None:
            reasons = [draw.failure for draw in form.draws if draw.failure and self._spec.origin == "draws"]
            return Extracted(failure=reasons[0] if reasons else UNREADABLE)
        aligned = {each: self._comparison.align(chosen.tree, each.tree, form.place) for each in candidates}
        differing = [each for each, found in aligned.items() if found.differences]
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

    def _candidate(self, reply: JsonValue) -> _Candidate | None:
        written = self._written(reply)
        accepted = None if written is None else self._schema.accepted(written)
        return None if accepted is None else _Candidate(written, self._comparison.tree(accepted))

    def _candidates(self, draws: Sequence[ObjectDraw]) -> list[_Candidate]:
        """The distinct replies that fit, the most frequent first."""
        by_reply: dict[str, _Candidate | None] = {}
        for draw in draws:
            if (reply := to_json(draw.reply)) not in by_reply:
                by_reply[reply] = self._candidate(draw.reply)
            if (candidate := by_reply[reply]) and not draw.failure:
                candidate.draws.append(draw)
        fitting = [each for each in by_reply.values() if each and each.draws]
        return sorted(fitting, key=lambda each: -len(each.draws))

    def _most_agreed(self, candidates: Sequence[_Candidate], place: str) -> _Candidate:
        """The draw that differs least from the others, with each field that they outvote put right."""
        if 2 * len(candidates[0].draws) > sum(len(each.draws) for each in candidates):
            return candidates[0]
        aligned = {
            ours: {theirs: self._comparison.align(ours.tree, theirs.tree, place) for theirs in candidates}
            for ours in candidates
        }

        def distance(ours: _Candidate) -> float:
            """By the share of fields, or an object that leaves out a list would be close to every other."""
            shares = (
                len(theirs.draws) * len(found.differences) / (ours.field_count + len(found.missing))
                for theirs, found in aligned[ours].items()
            )
            return math.fsum(shares)

        central = min(candidates, key=distance)
        if self._schema.changes_values:  # its values are then not those that were written
            return central
        voted = central.tree.value
        for node in central.tree.fields():
            if node.kind in ("scalar", "null"):
                rival, votes = _strongest_rival(node.name, aligned[central])
                if rival and votes > _support(node.name, aligned[central]):
                    voted = replaced(voted, node.steps, rival.value)
        return (voted is not central.tree.value and self._candidate(voted)) or central

    def _evidence(self, tree: Node, aligned: dict[_Candidate, Alignment], source: IndexedDocument) -> list[Evidence]:
        fields = []
        for node in tree.fields():
            names_a_tool = self._spec.calls and node.pattern == "name"  # which no message spells out
            grounded = None if names_a_tool else source.holds(node)
            signals = self._agreement(node.name, aligned) | {
                "near_agreement": self._share(sum(len(c.draws) for c in aligned if _is_near(node, aligned[c]))),
                "grounded": _UNKNOWN if grounded is None else grounded,
            }
            fields.append(Evidence(node.name, node.pattern or COMPLETE, f"{node.kind} {node.pattern}", signals))
        fields += self._absent(tree, aligned, {each.path for each in fields})
        if fields:
            mean = fmean(each.signals["agreement"] for each in fields)
            for each in fields:
                each.signals["object_agreement"] = mean
        return fields

    def _absent(self, tree: Node, aligned: dict[_Candidate, Alignment], listed: set[str]) -> list[Evidence]:
        """Where no schema lists the keys: those that only other draws have, and one field for all the rest."""
        nodes = list(tree.walk())
        if not any(node.kind == "object" and node.shape.open for node in nodes):
            return []
        missing = {path: node for found in aligned.values() for path, node in found.missing.items()}
        kinds = {path: (node.pattern, f"null {node.pattern}") for path, node in missing.items()}
        if COMPLETE not in listed:
            # An object with fewer keys than most is the likelier to lack one.
            kinds[COMPLETE] = COMPLETE, f"keys {len({node.pattern for node in nodes})}"
        fields = []
        for path, (pattern, kind) in kinds.items():
            signals = self._agreement(path, aligned)
            signals |= {"near_agreement": signals["agreement"], "grounded": _UNKNOWN}
            fields.append(Evidence(path, pattern, kind, signals))
        return fields

    def _agreement(self, path: str, aligned: dict[_Candidate, Alignment]) -> dict[str, float]:
        agreeing = [(each, found) for each, found in aligned.items() if _agrees(path, found)]
        probabilities = [
            _probability(draw, found.others.get(path), each.field_count)
            for each, found in agreeing
            for draw in each.draws
            if draw.logprobs is not None
        ]
        confidences = [d.confidence for each, _ in agreeing for d in each.draws if d.confidence is not None]
        return {
            "agreement": self._share(sum(len(each.draws) for each, _ in agreeing)),
            "rival": _strongest_rival(path, aligned)[1] / max(self._spec.max_samples, 1),
            "token_probability": fmean(probabilities) if probabilities else _UNKNOWN,
            "own_confidence": _squashed(fmean(confidences)) if confidences else _UNKNOWN,
        }

    def _share(self, agreeing: int) -> float:
        """A draw that failed, or that a row lacks, does not agree."""
        return agreeing / self._spec.max_samples if self._spec.max_samples else _UNKNOWN


def _squashed(confidence: float) -> float:
    """Any number as one from 0 to 1, in the same order. Probabilities get the middle half of that range."""
    return 0.5 + math.atan(2 * confidence - 1) / math.pi


def _agrees(path: str, found: Alignment) -> bool:
    return path not in found.wrong and path not in found.missing


def _support(path: str, aligned: dict[_Candidate, Alignment]) -> int:
    return sum(len(each.draws) for each, found in aligned.items() if _agrees(path, found))


def _strongest_rival(path: str, aligned: dict[_Candidate, Alignment]) -> tuple[Node | None, int]:
    """The other value that most draws have for this field, and how many have it."""
    votes = Counter[Hashable]()
    nodes: dict[Hashable, Node] = {}
    for each, found in aligned.items():
        if not _agrees(path, found) and (other := found.others.get(path) or found.missing.get(path)):
            votes[other.key] += len(each.draws)
            nodes.setdefault(other.key, other)
    if not votes:
        return None, 0
    key, count = votes.most_common(1)[0]
    return nodes[key], count


def _is_near(node: Node, found: Alignment) -> bool:
    if node.name not in found.wrong:
        return True
    other = found.others.get(node.name)
    return other is not None and isinstance(node.key, str) and loosely(node.key) == loosely(other.key)


def _probability(draw: ObjectDraw, node: Node | None, field_count: int) -> float:
    """How likely a draw found this field. If only its whole reply is known, each field gets an equal part of that."""
    if isinstance(draw.logprobs, dict):
        logprob = draw.logprobs.get(node.name) if node else None
        return _UNKNOWN if logprob is None else math.exp(logprob)
    return math.exp((draw.logprobs or 0.0) / field_count)
