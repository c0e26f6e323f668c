"""The markup within a paragraph, by position: the parser gives none for it."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from llmconf.text.markdown.blocks import Span

_SOURCE = r"(?:source|doc|document|passage|ref|reference|context|chunk|citation|cite|quelle|fuente|来源|文档)s?"
_NUMBERS = r"\d{1,3}(?: ?(?:[,;&\u2013-]|,? ?and) ?(?:[a-z]+ ?)?\d{1,3})*"  # [2004] is a year, to be checked
CITATION = (
    rf"(?i:\[\[?\^?{_NUMBERS}\]\]?(?:\([^()\s]*\))?|\[\^[\w-]{{1,30}}\]:?|\[[sd]\d{{1,3}}\]"
    rf"|\[{_SOURCE}(?:[ _#-]{{0,2}}\d|:)[^\]\n]{{0,120}}\](?:\([^()\s]*\))?"
    r"|\[[^\]\n]{1,100}\.(?:pdf|docx?|md|txt|html?)\b[^\]\n]{0,20}\](?!\()"
    rf"|\((?:see )?{_SOURCE}(?: ?#?{_NUMBERS}|:[^()\n]{{1,120}})\)"
    rf"|\u3010\d[^\u3011\n]{{0,80}}\u3011|(?<=[.,;:)])<sup>\[?{_NUMBERS}\]?</sup>|(?<=[^\d\s][.,;])[\u00b9\u00b2\u00b3\u2070-\u2079]+)"
)
_MARKUP = re.compile(
    r"(?=[\\`$\[(!<*_~h\u3010\u00b9\u00b2\u00b3\u2070-\u2079])(?:"
    r"(?P<formula>\\\(.{1,500}?\\\)|\$\$.{1,500}?\$\$|\$(?=\S)[^$\n]{0,300}[^\s$]\$(?!\d))"
    r"|\\(?P<escaped>[!-/:-@\[-`{-~])"
    r"|(?<!`)(?P<ticks>`+)(?!`)(?P<code>.{1,2000}?)(?<!`)(?P=ticks)(?!`)"
    rf"|(?P<citation>{CITATION})"
    r"|!?\[(?P<label>(?:[^\[\]]|\[[^\[\]]*\]){0,500})\]\((?:[^()\n]|\([^()\n]*\)){0,2000}\)"
    r"|<(?P<autolink>[a-z]+:[^\s<>]+)>|(?P<address>https?://[^\s<>*]*[^\s<>*.,;:!?)\]_\u3002])"
    r"|(?P<tag></?(?P<name>a|b|i|u|s|p|br|em|strong|span|div|mark|small|sub|sup|code|details|summary|ul|ol|li"
    r"|table|thead|tbody|tr|td|th|h[1-6])(?: [^<>]*)?/?>)"
    r"|(?P<emphasis>\*{1,3}|_{1,3}|~~))",
    re.DOTALL,
)
_SPACE_BEFORE_A_STOP = re.compile(r" *\0[\0 ,]*(?=[.,;:!?\u3002\uff0c]|\Z)")
_ENTITY = re.compile(r"&#?\w+;")
_SIGNS = re.compile(r"[\\`\[(<*_~&\u3010\u00b9\u00b2\u00b3\u2070-\u2079]")


class Markup(NamedTuple):
    """A stretch of markup, and the words that a reader sees in its place.

    A delimiter of emphasis, or a tag, has the place of its `partner`. No sentence ends within any other.
    """

    start: int
    end: int
    shown: str
    is_citation: bool = False
    is_link: bool = False
    partner: Span | None = None


def markup_in(text: str, start: int, end: int) -> list[Markup]:
    """List the markup between two places, in order. A delimiter without a partner is text.

    >>> [(each.start, each.shown, each.partner) for each in markup_in("**a** * `b`", 0, 11)]
    [(0, '', (3, 5)), (3, '', (0, 2)), (8, 'b', None)]
    """
    found = []
    unclosed: dict[str, list[Span]] = {}
    for match in _MARKUP.finditer(text, start, end):
        if not (match["emphasis"] or match["tag"]):
            found.append(Markup(*match.span(), _shown(match), bool(match["citation"]), match["label"] is not None))
            continue
        for name, span, opens, closes in _delimiters(text, match, unclosed):
            if closes and unclosed.get(name):
                opener = unclosed[name].pop()
                found += [Markup(*opener, "", partner=span), Markup(*span, "", partner=opener)]
            elif opens:
                unclosed.setdefault(name, []).append(span)
            elif match["tag"]:
                found.append(Markup(*span, " "))
    found += [Markup(*span, " ") for name, spans in unclosed.items() if name.isalnum() for span in spans]
    return sorted(found)


def _delimiters(
    text: str, match: re.Match[str], unclosed: dict[str, list[Span]]
) -> Iterator[tuple[str, Span, bool, bool]]:
    """Yield the name and place of each delimiter in a run, and whether it can open and close."""
    start, end = match.span()
    if match["tag"]:
        closes = match[0].startswith("</")
        yield match["name"], (start, end), not closes, closes
        return
    run = match[0]
    before = text[start - 1 : start] or " "
    after = text[end : end + 1] or " "
    if before.isalnum() and after.isalnum() and (run[0] == "_" or (before + after).isascii()):  # a_b, 2*3
        return
    opens = not after.isspace()
    closes = not before.isspace()
    if len(run) == 3 and closes and not unclosed.get(run) and unclosed.get(run[0]):  # the end of **a *b***
        yield run[0], (start, start + 1), False, True
        yield run[:2], (start + 1, end), False, True
    else:
        yield run, (start, end), opens, closes


def _shown(match: re.Match[str]) -> str:
    if match["label"] is not None:
        return plain(match["label"])
    return next(filter(None, match.group("formula", "escaped", "code", "autolink", "address")), "")


def plain(text: str) -> str:
    """Return the words that a reader sees, on one line, without markup and citation marks.

    >>> plain("**Warning:** see [the `terms`](https://example.com), 5-7 days [1][2].")
    'Warning: see the terms, 5-7 days.'
    """
    if not _SIGNS.search(text):
        return " ".join(text.split())
    parts = []
    done = 0
    for each in markup_in(text, 0, len(text)):
        parts += [text[done : each.start], "\0" if each.is_citation else each.shown]
        done = each.end
    joined = _SPACE_BEFORE_A_STOP.sub("", " ".join("".join([*parts, text[done:]]).split()))
    return " ".join(_ENTITY.sub(lambda entity: html.unescape(entity[0]), joined).replace("\0", " ").split())
