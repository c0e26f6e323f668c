"""Taking spans out of a Markdown text, so that the rest stays as it was typed and is still well-formed."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from llmconf.text.markdown.blocks import LINE_BREAK, Block, Span, stripped
from llmconf.text.markdown.inline import Markup, markup_in, plain
from llmconf.text.markdown.leaning import led_to_by
from llmconf.text.markdown.pieces import outside, says_something, without_marker

_STARTS_A_BLOCK = re.compile(r"\d{1,9}(?=[.)](?:\s|\Z))|(?=[-+*](?:\s|\Z)|#{1,6}(?:\s|\Z)|>|```|~~~)")


class Edit(NamedTuple):
    """A span to take out, and the text to put in its place, if any."""

    start: int
    end: int
    text: str = ""


class Edited(NamedTuple):
    """An edited text, and the blocks without children that are left in it."""

    text: str
    leaves: list[Block]


def edit(text: str, document: Block, edits: Sequence[Edit]) -> Edited:
    """Apply edits, which are in order and do not overlap.

    A row, a heading or a block of code goes whole if an edit touches it. So does whatever is left with nothing to
    stand over or to follow: a heading, a table's header, a rule, or the code that a removed sentence led to.
    Numbers close up.

    >>> from llmconf.text.markdown.blocks import parse
    >>> text = "# A\\n\\n1. **One. Two.**\\n2. Three.\\n3. Four.\\n\\n# B\\n\\nFive."
    >>> edit(text, parse(text), [Edit(8, 14), Edit(25, 31), Edit(47, 52)]).text
    '# A\\n\\n1. **Two.**\\n2. Four.'
    """
    if not edits:
        return Edited(text, list(document.leaves()))
    return _Editor(text, document, edits).apply()


class _Editor:
    def __init__(self, text: str, document: Block, edits: Sequence[Edit]) -> None:
        self._text = text
        self._document = document
        self._edits = edits
        self._gone: set[Block] = set()
        self._rewritten: dict[Block, str] = {}
        self._numbers: dict[Block, int] = {}

    def apply(self) -> Edited:
        self._prune(self._document)
        if self._document in self._gone:
            return Edited("", [])
        text = self._text[: self._document.start] + self._written(self._document) + self._text[self._document.end :]
        first = next(block for block in self._document.children if block not in self._gone)
        if first is not self._document.children[0]:  # its own indentation, and not that of the block before
            text = self._text[self._line_start(first.start) : first.start] + text[self._document.start :]
        return Edited(
            text, [leaf for leaf in self._document.leaves() if self._gone.isdisjoint([leaf, *leaf.ancestors()])]
        )

    def _line_start(self, at: int) -> int:
        return max(self._text.rfind("\n", 0, at), self._text.rfind("\r", 0, at)) + 1

    def _touching(self, block: Block) -> Sequence[Edit]:
        first = bisect_right(self._edits, block.start, key=lambda each: each.end)
        return self._edits[first : bisect_left(self._edits, block.end, key=lambda each: each.start)]

    def _prune(self, block: Block) -> None:
        """Decide what goes, within this block and then of the block itself."""
        if not block.children:
            self._prune_leaf(block)
            return
        for child in block.children:
            self._prune(child)
        if self._gone.isdisjoint(block.children):
            self._renumber(block)
            return
        self._prune_headings(block.children)
        self._prune_rules(block.children)
        self._renumber(block)
        left = [child for child in block.children if child not in self._gone]
        lost_its_header = block.kind == "table" and block.children[0] in self._gone
        needless = ("table_header", "rule", "link_definition", *(("code", "formula") if block.kind == "item" else ()))
        if lost_its_header or all(child.kind in needless for child in left):
            self._gone.add(block)

    def _prune_leaf(self, block: Block) -> None:
        edits = self._touching(block)
        if not edits:
            return
        rewritten = _edit_paragraph(self._text, block, edits) if block.kind == "paragraph" else ""
        if says_something(without_marker(f"{rewritten} x")[:-1]):
            self._rewritten[block] = rewritten
        else:
            self._gone.add(block)
        lost_its_end = block.kind == "paragraph" and edits[-1].end >= block.end and not edits[-1].text
        following = led_to_by(plain(self._text[edits[-1].start : block.end]), block) if lost_its_end else None
        if following and following.kind in ("code", "formula"):
            self._gone.add(following)

    def _prune_headings(self, blocks: Sequence[Block]) -> None:
        """A heading goes if its section has lost something, and has nothing left."""
        for at in reversed(range(len(blocks))):
            if blocks[at].kind != "heading":
                continue
            section = []
            for block in map(blocks.__getitem__, range(at + 1, len(blocks))):
                if block.kind == "heading" and block.level <= blocks[at].level:
                    break
                if block.kind not in ("rule", "link_definition"):
                    section.append(block)
            bodies = [block for block in section if block.kind != "heading"]
            if bodies and self._gone.issuperset(bodies):
                self._gone.update([blocks[at], *section])

    def _prune_rules(self, blocks: Sequence[Block]) -> None:
        """A rule goes if it no longer has anything on one of its sides."""
        parts = [list(part) for _, part in groupby(blocks, key=lambda block: block.kind == "rule")]
        anything_before = False
        for at, part in enumerate(parts):
            if part[0].kind != "rule":
                anything_before = anything_before or not self._gone.issuperset(part)
            elif (at and not anything_before) or (at + 1 < len(parts) and self._gone.issuperset(parts[at + 1])):
                self._gone.update(part)

    def _renumber(self, block: Block) -> None:
        """Close up each run of rising numbers. A run of items may go on from one list to the next."""
        runs: dict[int, list[Block]] = {}
        for child in block.children:
            for numbered in child.children if child.kind == "list" else [child]:
                if numbered.number and block.kind != "list":
                    runs.setdefault(numbered.level, []).append(numbered)
        for run in runs.values():
            lost = 0
            previous = -1
            for numbered in run:
                assert numbered.number
                number = int(self._text[slice(*numbered.number)])
                if number <= previous:
                    lost = 0
                previous = number
                if numbered in self._gone:
                    lost += 1
                elif lost:
                    self._numbers[numbered] = number - lost

    def _written(self, block: Block) -> str:
        if block.children:
            left = [at for at, child in enumerate(block.children) if child not in self._gone]
            parts = [self._text[block.start : block.children[0].start], self._written(block.children[left[0]])]
            for before, at in pairwise(left):
                parts += [self._gap(block, before, at), self._written(block.children[at])]
            written = "".join([*parts, self._text[block.children[-1].end : block.end]])
        else:
            written = self._rewritten.get(block, self._text[block.start : block.end])
        if block.number and block in self._numbers:
            start, end = (at - block.start for at in block.number)
            return f"{written[:start]}{self._numbers[block]}{written[end:]}"
        return written

    def _gap(self, parent: Block, before: int, at: int) -> str:
        """What stood in front of a block. Blocks that have become neighbours get an empty line between them."""
        gap = self._text[parent.children[at - 1].end : parent.children[at].start]
        if before == at - 1 or parent.kind in ("list", "table") or len(LINE_BREAK.findall(gap)) > 1:
            return gap
        return gap.strip(" \t") + gap.lstrip(" \t")


def _edit_paragraph(text: str, block: Block, edits: Sequence[Edit]) -> str:
    """What is left of a paragraph. Emphasis that runs into a removed part is closed or opened at its edge."""
    markup = markup_in(text, block.start, block.end)
    edits = list(_widened(text, block, _with_their_markup(text, markup, edits)))
    removed = [(each.start, each.end) for each in edits]
    kept = [trimmed for part in outside((block.start, block.end), removed) if (trimmed := _trimmed(text, block, part))]
    parts = [Edit(start, end, text[start:end]) for start, end in kept]
    delimiters = [each for each in markup if each.partner]
    for each in delimiters:
        assert each.partner
        if each.partner[0] < each.start:
            continue
        earliest = bisect_right(kept, each.start, key=lambda span: span[1])
        between = range(earliest, bisect_left(kept, each.partner[1], key=lambda span: span[0]))
        if between and parts[between[0]].start > each.start:
            part = parts[between[0]]
            parts[between[0]] = _with_opener(part, text[each.start : each.end], text)
        if between and parts[between[-1]].end < each.partner[1]:
            part = parts[between[-1]]
            parts[between[-1]] = _with_closer(part, text[slice(*each.partner)], text)
    parts = sorted([*parts, *(each for each in edits if each.text)])
    written = [_escaped(first.text) if first.start > block.start else first.text for first in parts[:1]]
    line_starts = {start for start, _ in block.lines}
    for before, part in pairwise(parts):
        space = _space_between(text, block, before.end, part.start)
        moved_to_a_line_start = LINE_BREAK.search(space) and part.start not in line_starts
        written += [space, _escaped(part.text) if moved_to_a_line_start else part.text]
    return "".join(written)


def _with_their_markup(text: str, markup: Sequence[Markup], edits: Sequence[Edit]) -> list[Edit]:
    """Widen each removal over the emphasis that it empties, and over the citation marks that follow it."""
    starting_at = {each.start: each for each in markup}
    widened: list[Edit] = []
    for at, (start, end, own) in enumerate(edits):
        earliest = widened[-1].end if widened else 0
        latest = edits[at + 1].start if at + 1 < len(edits) else len(text)
        while not own and (following := starting_at.get(end + text.startswith(" ", end))) and following.end <= latest:
            opener = following.partner
            closes = opener and earliest <= opener[0] < following.start and opener[1] >= start
            if not (closes or following.is_citation):
                break
            start = min(start, opener[0]) if opener else start
            end = following.end
        widened.append(Edit(start, end, own))
    return widened


def _with_opener(part: Edit, opener: str, text: str) -> Edit:
    """Put an opener in front of a part's own words, within the openers that it already got."""
    at = part.text.index(text[part.start : part.end])
    return part._replace(text=part.text[:at] + opener + part.text[at:])


def _with_closer(part: Edit, closer: str, text: str) -> Edit:
    own = text[part.start : part.end]
    at = part.text.index(own) + len(own)
    return part._replace(text=part.text[:at] + closer + part.text[at:])


def _widened(text: str, block: Block, edits: Sequence[Edit]) -> Iterator[Edit]:
    """The edits within a paragraph, each with the bullet of a line that it empties."""
    ends = {end for _, end in block.lines}
    merged: list[Edit] = []
    for each in edits:
        start = max(each.start, block.start)
        end = min(each.end, block.end)
        own = each.text if each.end <= block.end else ""
        if merged and not (own or merged[-1].text) and not text[merged[-1].end : start].strip(" \t"):
            start = merged.pop().start
        merged.append(Edit(start, end, own))
    for each in merged:
        line_start, _ = block.lines[bisect_right(block.lines, each.start, key=lambda line: line[0]) - 1]
        only_a_marker = without_marker(f"{text[line_start : each.start]}x") == "x"
        yield each._replace(start=line_start) if only_a_marker and each.end in ends and not each.text else each


def _trimmed(text: str, block: Block, span: Span) -> Span | None:
    """A span without the space, and the markers of a quote, at its ends. None if that is all there is."""
    start, end = span
    lines = [stripped(text, max(start, left), min(end, right)) for left, right in block.lines_between(start, end)]
    lines = [(left, right) for left, right in lines if right > left]
    return (lines[0][0], lines[-1][1]) if lines else None


def _space_between(text: str, block: Block, end: int, start: int) -> str:
    """A line break if one stood between two places, or else a space if the text has spaces there."""
    at = bisect_left(block.lines, end, key=lambda line: line[1])
    if at + 1 < len(block.lines) and block.lines[at + 1][0] <= start:
        return text[block.lines[at][1] : block.lines[at + 1][0]]
    return " " if start > end and (text[end].isspace() or text[start - 1].isspace()) else ""


def _escaped(part: str) -> str:
    """Words that have come to open a line, and must not turn it into a list or a heading."""
    marker = _STARTS_A_BLOCK.match(part)
    return f"{part[: marker.end()]}\\{part[marker.end() :]}" if marker else part
