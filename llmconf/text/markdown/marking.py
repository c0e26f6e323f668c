"""A Markdown text with some of its spans marked, as Markdown or as HTML."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from typing import TYPE_CHECKING

from llmconf.text.markdown.blocks import Block, Span, cells, new_parser, stripped
from llmconf.text.markdown.inline import markup_in
from llmconf.text.markdown.pieces import outside, united

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

HTML_MARKS = ("<mark>", "</mark>")
# These stand for the marks while a text is rendered. Beside punctuation, emphasis is read as it is beside a tag.
_STAND_INS = ("\u2e02", "\u2e03")
_PROSE = ("paragraph", "row")


def markable(document: Block, spans: Sequence[Span]) -> set[Span]:
    """Give the spans that lie in prose or a table's row. A mark within code would be taken as code."""
    leaves = list(document.leaves())
    prose = [(leaf.start, leaf.end) for leaf in leaves if leaf.kind in _PROSE]
    others = [(leaf.start, leaf.end) for leaf in leaves if leaf.kind not in _PROSE]
    return {span for span in spans if outside(span, prose) != [span] and outside(span, others) == [span]}


def with_marks(text: str, document: Block, spans: Sequence[Span], marks: tuple[str, str] = HTML_MARKS) -> str:
    """Put marks around spans. They close at the edge of a cell, a line or an emphasis, and open again after it.

    >>> from llmconf.text.markdown.blocks import parse
    >>> text = "**One. Two.** Three."
    >>> with_marks(text, parse(text), [(7, 20)], ("[", "]"))
    '**One. [Two.]** [Three.]'
    """
    joined = united(spans)
    parts = []
    done = 0
    for start, end in (part for leaf in document.leaves() for part in _stretches(text, leaf, joined)):
        parts += [text[done:start], marks[0], text[start:end], marks[1]]
        done = end
    return "".join([*parts, text[done:]])


def as_html(text: str, document: Block, spans: Sequence[Span]) -> str:
    """Render a text with `<mark>` around spans. Its own HTML stays text, and no image is loaded."""
    opener, closer = _STAND_INS
    while opener in text or closer in text:
        opener += _STAND_INS[0]
        closer += _STAND_INS[1]
    rendered: str = _renderer().render(with_marks(text, document, spans, (opener, closer)))
    return rendered.replace(opener, HTML_MARKS[0]).replace(closer, HTML_MARKS[1])


def _stretches(text: str, leaf: Block, spans: Sequence[Span]) -> Iterator[Span]:
    whole = (leaf.start, leaf.end)
    marked = outside(whole, outside(whole, spans))
    if not marked or leaf.kind not in _PROSE:
        return
    markup = markup_in(text, *whole)
    lines = cells(text, leaf) if leaf.kind == "row" else leaf.lines
    unbroken = [(each.start, each.end) for each in markup if not each.partner]
    edges = outside(whole, united([*lines, *unbroken]))
    touched = [(left, right) for left, right in unbroken if outside((left, right), marked) != [(left, right)]]
    for start, end in united([*marked, *touched]):
        for line in outside((start, end), edges):
            first = bisect_right(markup, line[0], key=lambda each: each.end)
            within = markup[first : bisect_left(markup, line[1], key=lambda each: each.start)]
            crossing = [
                (each.start, each.end) for each in within if each.partner and not line[0] <= each.partner[0] < line[1]
            ]
            for part in outside(line, crossing):
                left, right = stripped(text, *part)
                if right > left:
                    yield left, right - text.endswith("\\", left, right)  # a backslash there breaks the line


@cache
def _renderer() -> "MarkdownIt":
    parser = new_parser().disable("image")
    parser.options["breaks"] = True  # as chat programs show an answer
    parser.add_render_rule("formula", lambda _, tokens, at, *rest: f"<p>{escape(tokens[at].content)}</p>\n")
    return parser
