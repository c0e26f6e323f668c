"""From a response to its claims, and from the kept claims back to a text."""

import re
from collections.abc import Sequence
from itertools import pairwise

from llmconf.backends import Backend, Chat, Generation, Message, Run, Sample
from llmconf.data.cells import text
from llmconf.tasks.asking import generate_for
from llmconf.tasks.claims.rows import Claim, Response
from llmconf.text.overlap import sentences
from llmconf.text.templates import Template
from llmconf.text.thinking import without_thinking

_BULLET = re.compile(r"^\s*(?:[-*\u2022]|\d{1,3}[.)])\s+(\S.*?)\s*$", re.MULTILINE)
_LIST_NUMBER = re.compile(r"\d{1,3}[.)]")
_TOKENS_PER_SENTENCE = 256
_SENTENCES_BEFORE = 4


def sentence_claims(response: str) -> list[Claim]:
    """A rule or a lone bullet says nothing, and an item's number belongs to the item.

    >>> [(claim.text, claim.span) for claim in sentence_claims("1. Dr. Lee left. She won.\\n---")]
    [('1. Dr. Lee left.', (0, 16)), ('She won.', (17, 25))]
    """
    spans: list[tuple[int, int]] = []
    end = 0
    for part in sentences(response):
        start = response.index(part, end)
        if spans and _LIST_NUMBER.fullmatch(response, *spans[-1]) and not response[end:start].strip(" \t"):
            start = spans.pop()[0]
        end = response.index(part, end) + len(part)
        if any(map(str.isalnum, response[start:end])):
            spans.append((start, end))
    return [Claim(response[start:end], (start, end)) for start, end in spans]


def split_into_atoms(backend: Backend, template: str, rows: Sequence[Response], run: Run) -> None:
    """Give each row its claims. The model takes a sentence at a time, so each claim has that sentence's place.

    A sentence whose reply is unusable stays as one claim that cannot be scored.
    """
    prompt = Template(template)
    asked = []
    sources = []
    for row in rows:
        row.claims = []
        parts = sentence_claims(row.response or "")
        for at, part in enumerate(parts):
            before = " ".join(earlier.text for earlier in parts[max(0, at - _SENTENCES_BEFORE) : at])
            values = {"question": row.text, "before": before, "sentence": part.text}
            chat = Chat((Message("user", prompt.render(values, row.place, with_cue=True)),))
            asked.append((row, Sample(chat, 0, max_tokens=_TOKENS_PER_SENTENCE, temperature=0.0)))
            sources.append((row.claims, part))
    for (claims, part), reply in zip(sources, generate_for(backend, asked, run.named("Splitting")), strict=True):
        claims += _atoms(part, reply)


def _atoms(sentence: Claim, reply: Generation) -> list[Claim]:
    found = dict.fromkeys(_BULLET.findall(without_thinking(reply.text)))
    failure = reply.failure or ("truncated" if reply.truncated else None if found else "unreadable")
    if failure:
        return [Claim(sentence.text, sentence.span, failure=failure)]
    return [Claim(atom, sentence.span) for atom in found]


def assemble(claims: Sequence[Claim], kept: Sequence[bool], response: str) -> str:
    """The kept claims and nothing else, with the line breaks that stood between them."""
    chosen = [claim for claim, keep in zip(claims, kept, strict=True) if keep and claim.text]
    parts = [claim.text for claim in chosen[:1]]
    for before, after in pairwise(chosen):
        between = response[before.span[1] : after.span[0]] if before.span and after.span else ""
        lines = text(f".{between}.")
        parts += ["\n\n" if "\n\n" in lines else "\n" if "\n" in lines else " ", after.text]
    return "".join(parts)
