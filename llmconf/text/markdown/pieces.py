"""The sentences and table rows of a Markdown text, which are what can be checked."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from llmconf.text.markdown.blocks import COLONS, Block, Span, stripped
from llmconf.text.markdown.inline import markup_in, plain

_STOPS = ".!?:;\u2026\u3002\uff01\uff1f\uff1a\u0964\u061f"
_CLOSERS = "\"')]\u201d\u2019\u300d\u300f\uff09"
# What a person or a model starts a line with, for a list that Markdown does not know as one.
_MARKER = re.compile(r"(?:[\u2022\u25e6\u25aa\u00b7\u2013*+-]|\(?(?:\d{1,3}|[a-zA-Z])[.)])[ \t]+(?=\S)")
_BARE_LABEL = re.compile(
    r"\W*(?:(?:step|schritt|paso|passo|étape|stap) )?\d{1,3}[.)]\W*", re.IGNORECASE
)  # "3." or "Step 3."
_BESIDE_A_YEAR = re.compile(r"[\[(]\d{4}[a-z]?[\])]|(?<=\d{4}[\])] )[a-z]")  # "Moss et al. [2004] measured it."
_LABELLED_LINE = re.compile(r"[^.:]{1,40}:")
_SHORTEST_WRAPPED_LINE = 50
_WORD = re.compile(r"[^\W_]")


def pieces(text: str, document: Block, language: str = "en") -> list[Span]:
    """Give the place of each sentence and each table row. A list's markers belong to neither.

    >>> from llmconf.text.markdown.blocks import parse
    >>> text = "# Cities\\n1. **Paris is big.** [1] Call `a.B()` now."
    >>> [text[start:end] for start, end in pieces(text, parse(text))]
    ['**Paris is big.** [1]', 'Call `a.B()` now.']
    """
    found: list[Span] = []
    for block in document.leaves():
        if block.kind == "paragraph":
            found += _sentences(text, block, language)
        elif block.kind == "row":
            found.append((block.start, block.end))
    return [(start, end) for start, end in found if says_something(text[start:end])]


def says_something(part: str) -> bool:
    """Tell whether a text has a letter or a digit beside its markup."""
    return part[:1].isalpha() or bool(_WORD.search(plain(part)))


def without_marker(line: str) -> str:
    """Return a line without the bullet or number that opens it."""
    marker = _MARKER.match(line)
    return line[marker.end() :] if marker else line


def outside(span: Span, others: Sequence[Span]) -> list[Span]:
    """Give the parts of a span that none of the others covers. They are in order, and do not overlap."""
    done, last = span
    parts = []
    for at in range(bisect_right(others, done, key=lambda other: other[1]), len(others)):
        start, end = others[at]
        if start >= last:
            break
        if start > done:
            parts.append((done, start))
        done = end
    return [*parts, (done, last)] if done < last else parts


def united(spans: Iterable[Span]) -> list[Span]:
    """Put spans in order, and join those that overlap."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _sentences(text: str, block: Block, language: str) -> Iterator[Span]:
    from sentencex import segment

    masked, openers = _masked(text, block)
    for start, end in _unwrapped(masked, block):
        if marker := _MARKER.match(masked, start, end):
            start = marker.end()
        starts = [start]
        at = start
        for part in segment(language, masked[start:end])[:-1]:
            at = masked.index(part, at) + len(part)
            following, _ = stripped(masked, at, min(at + 200, end))
            while following in openers:
                following = openers[following]
            within_a_name = masked[following - 1] in ".!?" and masked[following - 1 : following + 1].isascii()
            only_a_label = _BARE_LABEL.fullmatch(masked, starts[-1], following)
            at_a_year = _BESIDE_A_YEAR.match(masked, following)
            if starts[-1] < following < end and not (within_a_name or only_a_label or at_a_year):
                starts.append(following)
        for first, after in pairwise([*starts, end]):
            _, line_end = block.lines[bisect_left(block.lines, (block.start + after,)) - 1]
            yield stripped(text, block.start + first, min(line_end, block.start + after))


def _masked(text: str, block: Block) -> tuple[str, dict[int, int]]:
    """A paragraph with blanks for its delimiters and citations, and letters for what no sentence may end within.

    With it comes the start of each opening delimiter, by its end. Both count from the start of the paragraph.
    """
    masked = list(text[block.start : block.end])
    for (_, end), (start, _) in pairwise(block.lines):
        masked[end - block.start : start - block.start] = " " * (start - end)
    openers = {}
    for each in markup_in(text, block.start, block.end):
        start = each.start - block.start
        end = each.end - block.start
        masked[start:end] = "X".ljust(end - start, "x") if each.shown.strip() else " " * (end - start)
        if each.partner and each.partner[0] > each.start:
            openers[end] = start
    return "".join(masked), openers


def _unwrapped(masked: str, block: Block) -> list[Span]:
    """The lines of a paragraph, joined where one was broken in the middle of a sentence."""
    lines = [(start - block.start, end - block.start) for start, end in block.lines]
    joined = lines[:1]
    for before, (start, end) in pairwise(lines):
        within_markup = masked[start - 1] != " "
        if within_markup or _runs_on(masked[slice(*before)].strip(), masked[start:end].strip()):
            joined[-1] = (joined[-1][0], end)
        else:
            joined.append((start, end))
    return joined


def _runs_on(line: str, following: str) -> bool:
    if not following:  # a citation mark alone
        return True
    if _MARKER.match(following) or line.endswith(COLONS):
        return False
    if line.rstrip(_CLOSERS).endswith(tuple(_STOPS)):
        return following[0].islower() and not _LABELLED_LINE.match(following)
    if _LABELLED_LINE.match(following):
        return False
    return following[0].islower() or line.endswith(",") or len(line) >= _SHORTEST_WRAPPED_LINE
