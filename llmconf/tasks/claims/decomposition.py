"""From a response to its claims."""

import re
from collections.abc import Sequence

from llmconf.backends import Backend, Chat, Generation, Message, Run, Sample
from llmconf.data.cells import text
from llmconf.errors import InputError, option
from llmconf.tasks.asking import generate_for
from llmconf.tasks.claims.rows import Claim, Response
from llmconf.tasks.claims.spec import ClaimsSpec, Splitting
from llmconf.text.markdown.blocks import COLONS, Block, Span, parse
from llmconf.text.markdown.inline import plain
from llmconf.text.markdown.pieces import pieces
from llmconf.text.overlap import sentences
from llmconf.text.templates import Template
from llmconf.text.thinking import without_thinking

_BULLET = re.compile(r"^\s*(?:[-*\u2022]|\d{1,3}[.)])\s+(\S.*?)\s*$", re.MULTILINE)
_LIST_NUMBER = re.compile(r"\d{1,3}[.)]")
_LANGUAGE = re.compile(r"([a-z]{2,3})(?:[-_][a-z0-9]+)*")
_TOKENS_PER_SENTENCE = 256
_SENTENCES_BEFORE = 4


def language_code(language: str) -> str:
    """Check a language's code, and give it without its region.

    >>> language_code("pt-BR")
    'pt'
    """
    code = _LANGUAGE.fullmatch(str(language).strip().lower())
    if not code:
        raise InputError(f"{option('language')} is a code such as en, de or zh; got {language!r}.")
    return code[1]


def sentence_claims(
    response: str, language: str = "en", splitting: Splitting = "markdown", document: Block | None = None
) -> list[Claim]:
    """Make a claim of each sentence and each row of a table. Headings and code are none.

    `document` is the parsed response, if the caller has it.

    >>> [(claim.text, claim.span) for claim in sentence_claims("# News\\n1. Dr. Lee left. She won.")]
    [('Dr. Lee left.', (10, 23)), ('She won.', (24, 32))]
    """
    spans = (
        _spans_by_line(response) if splitting == "lines" else pieces(response, document or parse(response), language)
    )
    return [Claim(response[start:end], (start, end)) for start, end in spans]


def sentence_spans_of(row: Response, language: str, splitting: Splitting) -> list[Span | None] | None:
    """Give the places of a row's claims if they are exactly its response's sentences, and else None."""
    found = sentence_claims(row.response or "", language, splitting, row.document)
    same = [text(claim.text) for claim in row.claims or ()] == [text(claim.text) for claim in found]
    return [claim.span for claim in found] if same else None


def _spans_by_line(response: str) -> list[Span]:
    """The sentences that stored labels and calibrations rest on. An item's number belongs to the item."""
    spans: list[Span] = []
    end = 0
    for part in sentences(response):
        start = response.index(part, end)
        if spans and _LIST_NUMBER.fullmatch(response, *spans[-1]) and not response[end:start].strip(" \t"):
            start = spans.pop()[0]
        end = response.index(part, end) + len(part)
        if any(map(str.isalnum, response[start:end])):
            spans.append((start, end))
    return spans


def split_into_atoms(backend: Backend, spec: ClaimsSpec, rows: Sequence[Response], run: Run) -> None:
    """Give each row its claims. The model takes a sentence at a time, so each claim has that sentence's place.

    A sentence whose reply is unusable stays as one claim that cannot be scored. A table's row and a lead-in to a
    list are not split, since they cannot be kept in part.
    """
    prompt = Template(spec.prompts["atoms"])
    asked = []
    sources = []
    for row in rows:
        row.claims = []
        table_rows = {(leaf.start, leaf.end) for leaf in row.document.leaves() if leaf.kind == "row"}
        parts = sentence_claims(row.response or "", spec.language, spec.splitting, row.document)
        for at, part in enumerate(parts):
            whole = spec.splitting == "markdown" and (part.span in table_rows or plain(part.text).endswith(COLONS))
            sources.append((row.claims, part, whole))
            if not whole:
                before = " ".join(earlier.text for earlier in parts[max(0, at - _SENTENCES_BEFORE) : at])
                values = {"question": row.text, "before": before, "sentence": part.text}
                chat = Chat((Message("user", prompt.render(values, row.place, with_cue=True)),))
                asked.append((row, Sample(chat, 0, max_tokens=_TOKENS_PER_SENTENCE, temperature=0.0)))
    replies = iter(generate_for(backend, asked, run.named("Splitting")))
    for claims, part, whole in sources:
        claims += [part] if whole else _atoms(part, next(replies))


def _atoms(sentence: Claim, reply: Generation) -> list[Claim]:
    found = dict.fromkeys(_BULLET.findall(without_thinking(reply.text)))
    failure = reply.failure or ("truncated" if reply.truncated else None if found else "unreadable")
    if failure:
        return [Claim(sentence.text, sentence.span, failure=failure)]
    return [Claim(atom, sentence.span) for atom in found]
