"""The result of a check as Markdown, for a pull request."""

import re
from collections.abc import Sequence
from typing import Literal

from llmconf.terminal import printable

CheckStatus = Literal["pass", "fail", "cannot_tell"]
_MARKS: dict[CheckStatus, str] = {"pass": "\u2705", "fail": "\u274c", "cannot_tell": "\u2754"}
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!]")
# A code host makes links of @names, #numbers, addresses and :emoji:, whatever is escaped. A zero-width space stops it.
_LINK_STARTS = re.compile(r"[@#:](?=\S)|www(?=\.)", re.IGNORECASE)


def markdown_summary(
    status: CheckStatus, headline: str, paragraphs: Sequence[str], table: tuple[Sequence[str], Sequence[Sequence[str]]]
) -> str:
    """Lay out a heading, some paragraphs and a table. Whatever they say stays plain text."""
    header, rows = table
    alignment = "|:--|" + "--:|" * (len(header) - 1)
    lines = [_line(header), alignment, *map(_line, rows)]
    return "\n\n".join([f"### {_MARKS[status]} {_plain(headline)}", *map(_plain, paragraphs), "\n".join(lines)]) + "\n"


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_plain, cells)) + " |"


def _plain(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).replace("\n", " "))
    return _LINK_STARTS.sub(r"\g<0>&#8203;", escaped)
