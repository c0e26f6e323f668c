"""The blocks of a Markdown text, each with its place in the characters of that text."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token

Span = tuple[int, int]
Kind = Literal[
    "document", "quote", "list", "item", "table",  # these hold other blocks
    "paragraph", "row", "table_header", "heading", "code", "formula", "link_definition", "rule",
]  # fmt: skip

LINE_BREAK = re.compile(r"\r\n?|\n")
_KINDS: dict[str, Kind] = {
    "blockquote_open": "quote",
    "bullet_list_open": "list",
    "ordered_list_open": "list",
    "list_item_open": "item",
    "table_open": "table",
    "thead_open": "table_header",
    "tr_open": "row",
    "paragraph_open": "paragraph",
    "heading_open": "heading",
    "fence": "code",
    "code_block": "code",
    "formula": "formula",
    "definition": "link_definition",
    "hr": "rule",
}
_CONTAINERS = ("quote", "list", "item", "table")
_FORMULA_ENDS = {"$$": "$$", "\\[": "\\]"}
_HEADING_NUMBER = re.compile(r"[#*_ \t]*(\d{1,3})[.)](?=[ *_])")
_BOLD_TITLE = re.compile(r"(\*\*|__)(?:(?!\1)[^\n]){0,79}[^\s.!?*_\u3002\uff01\uff1f]\1[:\uff1a]?")
# A bold line such as "Answer: 500 mg" or "The dose is 500 mg" is the point of an answer, and no title.
_STATES_SOMETHING = re.compile(
    r"\W*(?:(?:\w+ )?(?i:answer|result|total|verdict|conclusion): *\w|(?i:yes|no),"
    r"|(?![\d. ]*(?i:wh|how|here|there))(?!.*:\W*\Z).*\w (?:is|are|was|were) \w)"
)
_MOST_WORDS_OF_A_TITLE = 8
_BELOW_ALL_HEADINGS = 7
# Models indent sentences without meaning code, which would let them pass unchecked.
_PROSE = re.compile(r"(?=.*\w \w+ \w+ \w)[^={}<>\\`_#]+[.!?][\s*)\"]*", re.DOTALL)
_ENDS_A_SENTENCE = re.compile(r"[.!\u3002\uff01][*_\")]*(?: ?\[\^?\d+\])*\Z")
_BAR = re.compile(r"(?<!\\)\|")
COLONS = (":", "\uff1a")


@dataclass(eq=False, slots=True)
class Block:
    """A block, from its first character, which may be its marker, to its last.

    lines   the text of each line of a paragraph, heading or row, without the markers of the blocks around it
    level   that of a heading, from 1
    number  the digits of a numbered item or heading
    """

    kind: Kind
    start: int
    end: int
    parent: "Block | None" = field(default=None, repr=False)
    children: list["Block"] = field(default_factory=list)
    lines: list[Span] = field(default_factory=list)
    level: int = 0
    number: Span | None = None

    def leaves(self) -> Iterator["Block"]:
        """Yield the blocks within it that hold no others, in order."""
        for child in self.children:
            if child.children:
                yield from child.leaves()
            else:
                yield child

    def lines_between(self, start: int, end: int) -> list[Span]:
        """Give those of its lines that reach in between two places."""
        first = bisect_right(self.lines, start, key=itemgetter(1))
        return self.lines[first : bisect_left(self.lines, end, key=itemgetter(0))]

    def ancestors(self) -> Iterator["Block"]:
        """Yield the blocks around it, from the nearest."""
        around = self.parent
        while around:
            yield around
            around = around.parent


def parse(text: str) -> Block:
    """Parse CommonMark with tables and formulas. HTML is taken as prose, and a short bold line as a heading.

    >>> [(block.kind, block.start, block.end) for block in parse("# A\\n\\n> 1. b\\n>\\n>    $$x$$").leaves()]
    [('heading', 0, 3), ('paragraph', 10, 11), ('formula', 19, 24)]
    """
    placer = _Placer(text)
    document = Block("document", 0, len(text))
    current = document
    leaf_level = None
    for token in _block_parser().parse(text.removeprefix("\ufeff")):
        if leaf_level is not None and token.level > leaf_level:
            continue
        leaf_level = None
        if token.nesting < 0 and token.type.replace("_close", "_open") in _KINDS:
            if _KINDS[token.type.replace("_close", "_open")] in _CONTAINERS and current.parent:
                placer.close(current)
                current = current.parent
        elif token.type in _KINDS:
            block = placer.open(token, current)
            current.children += _without_false_heading(text, block)
            if block.kind in _CONTAINERS:
                current = block
            else:
                leaf_level = token.level
    if document.children:
        document.start = document.children[0].start
        document.end = document.children[-1].end
    _promote_bold_titles(text, document.children)
    return document


def cells(text: str, row: Block) -> list[Span]:
    """Give the place of each cell of a table's row or header."""
    start, end = row.lines[0]
    bars = [bar.start() for bar in _BAR.finditer(text, start, end)]
    edges = list(bars)  # a row may leave out its first bar and its last
    if start not in bars:
        edges.insert(0, start - 1)
    if end - 1 not in bars:
        edges.append(end)
    return [stripped(text, before + 1, after) for before, after in pairwise(edges)]


def stripped(text: str, start: int, end: int) -> Span:
    """Narrow a span to leave out the white space at its ends."""
    if 0 <= start < end <= len(text) and not (text[start].isspace() or text[end - 1].isspace()):
        return start, end
    part = text[start:end]
    first = start + len(part) - len(part.lstrip())
    return first, first + len(part.strip())


class _Placer:
    """Turns the parser's line numbers into characters, by reading past the markers that open each line."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._may_quote = ">" in text
        breaks = list(LINE_BREAK.finditer(text))
        self._starts = [int(text.startswith("\ufeff")), *(each.end() for each in breaks)]
        self._ends = [*(each.start() for each in breaks), len(text)]
        self._after_markers: dict[int, int] = {}
        self._line_ranges: dict[Block, range] = {}

    def open(self, token: "Token", parent: Block) -> Block:
        assert token.map
        is_indented_prose = token.type == "code_block" and _PROSE.fullmatch(token.content)
        kind = "paragraph" if is_indented_prose else _KINDS[token.type]
        numbers = range(token.map[0], min(token.map[1], len(self._starts)))
        if kind == "table_header":
            numbers = range(numbers.start, numbers.start + 2)  # with the line of dashes
        if kind in _CONTAINERS:
            start, _ = self._lines(numbers[:1], parent)[0]
            block = Block(kind, start, start, parent)
            if kind in ("item", "quote"):
                block.end = self._after_markers[numbers.start] = start + len(token.info) + 1
            if kind == "item" and token.info:
                block.number = (start, start + len(token.info))
            self._line_ranges[block] = numbers
            return block
        block = self._leaf(kind, numbers, parent)
        if kind == "heading":
            block.level = int(token.tag[1])
            block.number = _heading_number(self._text, block)
        return block

    def close(self, block: Block) -> None:
        numbers = self._line_ranges.pop(block)
        if not block.children:  # the parser gives up on very deep nesting, and no text may go unseen
            rest = self._leaf("paragraph", numbers, block)
            if rest.end > rest.start:
                block.children.append(rest)
        if block.children:
            block.end = block.children[-1].end
        if block.kind == "quote":  # its last lines may be bare markers
            block.end = max(block.end, self._leaf("paragraph", numbers[-1:], block.parent or block).end)

    def _leaf(self, kind: Kind, numbers: range, parent: Block) -> Block:
        every = self._lines(numbers, parent)
        lines = [(start, end) for start, end in every if end > start] or every[:1]
        return Block(kind, lines[0][0], lines[-1][1], parent, lines=lines)

    def _lines(self, numbers: range, parent: Block) -> list[Span]:
        depth = sum(block.kind == "quote" for block in (parent, *parent.ancestors())) if self._may_quote else 0
        quotes = _quote_markers(depth)
        lines = []
        for number in numbers:
            start = self._after_markers.get(number)
            if start is None:
                markers = quotes.match(self._text, self._starts[number], self._ends[number])
                start = markers.end() if markers else self._starts[number]
            lines.append(stripped(self._text, start, self._ends[number]))
        return lines


@cache
def _quote_markers(depth: int) -> re.Pattern[str]:
    return re.compile(rf"(?:[ \t]*>){{0,{depth}}}")


def _heading_number(text: str, heading: Block) -> Span | None:
    number = _HEADING_NUMBER.match(text, heading.start, heading.end)
    return number.span(1) if number else None


def _without_false_heading(text: str, block: Block) -> list[Block]:
    """Sentences right over a line of dashes are a heading to CommonMark. Their writer meant a paragraph and a rule."""
    if block.kind != "heading" or len(block.lines) < 2:
        return [block]
    *lines, dashes = block.lines
    if not (text.startswith("---", dashes[0]) and _ENDS_A_SENTENCE.search(text, *lines[-1])):
        return [block]
    return [
        Block("paragraph", block.start, lines[-1][1], block.parent, lines=lines),
        Block("rule", *dashes, block.parent, lines=[dashes]),
    ]


def _promote_bold_titles(text: str, blocks: list[Block]) -> None:
    """Make a heading of each short bold line that stands over something. After a colon, it is the answer itself."""
    for at, block in enumerate(blocks[:-1]):
        if block.kind != "paragraph" or not _BOLD_TITLE.fullmatch(text, block.start, block.end):
            continue
        if _STATES_SOMETHING.match(text[block.start : block.end]):
            continue
        announced = at > 0 and text.endswith(COLONS, 0, blocks[at - 1].end)
        short = len(text[block.start : block.end].split()) <= _MOST_WORDS_OF_A_TITLE
        number = _heading_number(text, block)
        if short and (not announced or number or blocks[at + 1].kind != "paragraph"):
            block.kind = "heading"
            block.level = _BELOW_ALL_HEADINGS
            block.number = number


def new_parser() -> "MarkdownIt":
    """Make a parser for the Markdown that chat models write. It takes HTML as text."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.block.ruler.before("fence", "formula", _formula, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    return parser


@cache
def _block_parser() -> "MarkdownIt":
    parser = new_parser().disable(["inline", "text_join"])
    parser.options["inline_definitions"] = True
    return parser


def _formula(state: "StateBlock", first: int, last: int, only_testing: bool) -> bool:
    """The parser's rule for lines that hold only a formula, between `$$` and `$$` or `\\[` and `\\]`."""
    opening = state.bMarks[first] + state.tShift[first]
    closer = _FORMULA_ENDS.get(state.src[opening : opening + 2])
    if not closer:
        return False
    for number in range(first, last):
        start = opening + 2 if number == first else state.bMarks[number] + state.tShift[number]
        _, closed, after = state.src[start : state.eMarks[number]].partition(closer)
        if after.strip(" \t.,") or state.isEmpty(number) or state.sCount[number] < state.blkIndent:
            return False
        if closed:
            if not only_testing:
                token = state.push("formula", "math", 0)
                token.map = [first, number + 1]
                token.content = state.getLines(first, number + 1, state.blkIndent, False)
                state.line = number + 1
            return True
    return False
