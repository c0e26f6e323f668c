"""Where a response's claims stand in its Markdown, and the text that is left when some are dropped."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Self

from llmconf.data.cells import text
from llmconf.tasks.claims.rows import Claim, Response
from llmconf.text.markdown.blocks import Block, Span, stripped
from llmconf.text.markdown.editing import Edit, edit
from llmconf.text.markdown.inline import markup_in, plain
from llmconf.text.markdown.leaning import ClaimReading, read_claims
from llmconf.text.markdown.pieces import outside, says_something, united, without_marker

UncheckedKind = Literal["heading", "table_header", "code", "formula", "link", "citation", "text"]
_STRUCTURE: dict[str, UncheckedKind] = {
    "heading": "heading",
    "table_header": "table_header",
    "code": "code",
    "formula": "formula",
    "link_definition": "link",
}


class Unchecked(NamedTuple):
    """A part of the filtered text that is no claim, and so was not checked. `span` is its place in the response.

    Of a link, only the address is unchecked. The kind `text` is prose that supplied claims leave out.
    """

    kind: UncheckedKind
    text: str
    span: tuple[int, int]


class FilteredText(NamedTuple):
    text: str
    unchecked: list[Unchecked]


@dataclass(frozen=True)
class ResponseLayout:
    """A parsed response. Its `places` do not overlap, and `members` has the positions of the claims at each."""

    response: str
    document: Block
    claims: Sequence[Claim]
    places: list[Span]
    members: list[list[int]]

    @classmethod
    def of(cls, row: Response) -> Self | None:
        """Lay out a row, or give None unless it has a response in which every claim has a place."""
        if (spans := _spans_of(row)) is None:
            return None
        places = united(spans)
        starts = [start for start, _ in places]
        members: list[list[int]] = [[] for _ in places]
        for at, (start, _) in enumerate(spans):
            members[bisect_right(starts, start) - 1].append(at)
        return cls(row.response or "", row.document, row.claims or [], places, members)

    def readings(self, language: str, question: str) -> list[ClaimReading]:
        """Read each claim in its place. One that leans on a place leans on every claim that was made of it."""
        found = {}
        at_places = read_claims(self.response, self.document, self.places, language, question)
        for place, members, reading in zip(self.places, self.members, at_places, strict=True):
            leans_on = [at for other in reading.leans_on for at in self.members[other]]
            wordings = self._wordings(place)
            for at in members:
                if self.claims[at].text in wordings:
                    found[at] = ClaimReading(reading.words, reading.referent, leans_on, reading.introduces)
                else:
                    found[at] = ClaimReading(plain(self.claims[at].text), leans_on=leans_on)
        return [found[at] for at in range(len(self.claims))]

    @property
    def is_all_claims(self) -> bool:
        """Whether the response says nothing but its claims, in their own words."""
        pairs = zip(map(self._wordings, self.places), self.members, strict=True)
        rest = outside((0, len(self.response)), self.places)
        verbatim = all(self.claims[at].text in wordings for wordings, members in pairs for at in members)
        return verbatim and not any(says_something(self.response[start:end]) for start, end in rest)

    def filtered(self, kept: Sequence[bool]) -> FilteredText:
        """Take out the dropped claims. Where a sentence loses only some of its claims, the others replace it."""
        if kept and not any(kept):
            return FilteredText("", [])
        edits = []
        untouched = []
        for place, members in zip(self.places, self.members, strict=True):
            if all(kept[at] for at in members):
                untouched.append(place)
            else:
                edits.append(Edit(*place, " ".join(self.claims[at].text for at in members if kept[at])))
        edited = edit(self.response, self.document, edits)
        parts = [part for leaf in edited.leaves for part in self._unchecked_in(leaf, untouched)]
        return FilteredText(edited.text, sorted(parts, key=lambda part: part.span))

    def _wordings(self, place: Span) -> tuple[str, ...]:
        """The texts of a claim that is word for word what stands at a place."""
        written = self.response[slice(*place)]
        return "", written, text(written)

    def _unchecked_in(self, leaf: Block, untouched: Sequence[Span]) -> Iterator[Unchecked]:
        whole = (leaf.start, leaf.end)
        unclaimed = outside(whole, self.places)
        with_words = [part for part in unclaimed if says_something(without_marker(self.response[slice(*part)]))]
        if leaf.kind in _STRUCTURE:
            if with_words or unclaimed == [whole]:
                yield self._part(_STRUCTURE[leaf.kind], whole)
            return
        yield from (self._part("text", stripped(self.response, *part)) for part in with_words)
        for each in markup_in(self.response, *whole):
            span = (each.start, each.end)
            is_left = outside(span, untouched) == outside(span, self.places)
            if (each.is_citation or each.is_link) and is_left:
                yield self._part("citation" if each.is_citation else "link", span)

    def _part(self, kind: UncheckedKind, span: Span) -> Unchecked:
        return Unchecked(kind, self.response[slice(*span)], span)


def has_places(row: Response) -> bool:
    """Tell whether a row has a response in which every claim has a place."""
    return _spans_of(row) is not None


def _spans_of(row: Response) -> list[Span] | None:
    if not (response := row.response):
        return None
    claims = row.claims or []
    spans = [stripped(response, *claim.span) for claim in claims if claim.span and claim.span[1] <= len(response)]
    return None if len(spans) < len(claims) or any(start == end for start, end in spans) else spans


def read_in_place(row: Response, language: str) -> list[ClaimReading]:
    """Read a row's claims as they stand in its response, or each by itself if they came without a place there."""
    if not row.has_loose_claims and (layout := ResponseLayout.of(row)):
        return layout.readings(language, row.text)
    return [ClaimReading(plain(without_marker(claim.text)) or claim.text) for claim in row.claims or ()]


def joined(claims: Sequence[Claim], kept: Sequence[bool], response: str) -> str:
    """Give the kept claims and nothing else, with the line breaks that stood between them."""
    chosen = [claim for claim, keep in zip(claims, kept, strict=True) if keep and claim.text]
    if not response:
        return " ".join([claim.text for claim in chosen])
    parts = [claim.text for claim in chosen[:1]]
    for before, after in pairwise(chosen):
        between = response[before.span[1] : after.span[0]] if before.span and after.span else ""
        breaks = min(between.count("\n"), 2)
        parts += ["\n" * breaks or " ", after.text]
    return "".join(parts)
