"""Long answers and their claims."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter

from llmconf.data import limits
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, column_name, excerpt, is_missing, listed, number, structure, text, truth_value
from llmconf.data.examples import COMMON_FIELDS, Example, passages, read_examples
from llmconf.data.recorded import UNNAMED, is_record
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.documents import digest
from llmconf.text.grounding import Grounding
from llmconf.text.markdown.blocks import Block, parse
from llmconf.text.markdown.leaning import ClaimReading

FIELDS = COMMON_FIELDS | {"response", "claims", "reference", "aliases", "failure"}
_STORED_FIELDS = ("text", "span", "label", "labelled_by", "evidence", "scores", "failure")
_CLAIM_FIELDS = frozenset({*_STORED_FIELDS, "score"})
UNKNOWN = ("?", "unknown", "unsure", "null", "none")


@dataclass(slots=True)
class Claim:
    """`span` is its place in the response, or that of the sentence it came from. `evidence` is None where none was
    given, and a score is None where its scorer failed. `failure` says why a claim cannot be scored.
    `is_loose` says that it was supplied without a span, and so stands by itself even if its words were found.
    `scores` may be the very map that the user gave, and so is replaced and never changed.

    `reading`, `grounding` and `passage` are worked out from the texts whenever they are needed, and never stored.
    """

    text: str
    span: tuple[int, int] | None = None
    label: bool | None = None
    labelled_by: str | None = None
    evidence: tuple[str, ...] | None = None
    scores: Mapping[str, float | None] = field(default_factory=dict)
    failure: str | None = None
    is_loose: bool = False
    reading: ClaimReading | None = None
    grounding: Grounding | None = None
    passage: str | None = None

    @property
    def statement(self) -> str:
        """The claim without its markup and after what it refers to, once it has been read."""
        return self.reading.statement if self.reading else self.text

    def to_row(self) -> Row:
        fields = ((name, getattr(self, name)) for name in _STORED_FIELDS if name != "span" or not self.is_loose)
        return {name: value for name, value in fields if name == "label" or value not in (None, {})}


@dataclass
class Response(Example):
    """`response` is as it was typed, since spans count its characters. It and `claims` are None until they are
    made. `references` are for a judge alone. `failure` says why no response could be generated."""

    response: str | None
    claims: list[Claim] | None
    references: tuple[str, ...]
    failure: str | None
    from_record: bool

    @cached_property
    def document(self) -> Block:
        """The response as Markdown. Ask for it only once there is a response."""
        return parse(self.response or "")

    def identity(self) -> bytes:
        """Equal for responses to one question, which are correlated."""
        if super().has_content:
            return super().identity()
        if texts := text(self.response) or [claim.text for claim in self.claims or () if claim.text]:
            return digest(texts)
        return digest([[claim.scores for claim in self.claims or ()], category(self.id)])

    @property
    def has_content(self) -> bool:
        return bool(super().has_content or self.response or any(claim.text for claim in self.claims or ()))

    @property
    def has_loose_claims(self) -> bool:
        return any(map(attrgetter("is_loose"), self.claims or ()))

    def to_row(self) -> Row:
        claims = None if self.claims is None else [claim.to_row() for claim in self.claims]
        own = self.row_with(claims=claims, reference=list(self.references) or None, failure=self.failure)
        return self.columns | own | ({} if self.response is None else {"response": self.response})


def claims_in(rows: Iterable[Response]) -> list[Claim]:
    """List the claims of all the rows, in order."""
    return list(chain.from_iterable(row.claims or () for row in rows))


def carries_scores(row: Row) -> bool:
    claims = structure(row.get("claims"))
    return isinstance(claims, list | tuple) and any(
        isinstance(claim, Mapping)
        and any(column_name(name) in ("scores", "score") and value is not None for name, value in claim.items())
        for claim in claims
    )


def read_responses(table: Table, variables: Collection[str] = ()) -> list[Response]:
    if table.rows and not any(map(table.has, ("question", "messages", "response", "claims"))):
        raise table.missing_column("question", " (nor response, nor claims)")
    with_responses = any(not is_missing(row.get("response")) for row in table.rows)

    def read(row: Row, common: Row) -> Response:
        typed = row.get("response")
        response = text(typed)
        if response and isinstance(typed, str):
            response = typed
        claims = None if is_missing(row.get("claims")) else listed(row["claims"], "claims")
        limits.check(len(claims or ()), limits.CLAIMS, "claims")
        from_record = is_record(row)
        return Response(
            **common,
            # In a table, an empty response and a missing one look alike.
            response=response if response or (claims is None and (typed == "" or with_responses)) else None,
            claims=None if claims is None else _claims(claims, response, trust_spans=from_record),
            references=passages(row.get("reference")) or passages(row.get("answer")),
            failure=text(row.get("failure" if from_record else FAILURE)) or None,
            from_record=from_record,
        )

    return read_examples(table, FIELDS, variables, read)


def read_label(value: object, field: str = "label") -> bool | None:
    if value is None or type(value) is bool:
        return value
    return None if is_missing(value) or str(value).strip().lower() in UNKNOWN else truth_value(value, field)


def _claims(cells: Sequence[object], response: str, trust_spans: bool) -> list[Claim]:
    """Read claims, and find each in the response if it is there word for word.

    A span that misses the claim's words, as one in bytes does, would have other words removed in their place.
    """
    claims: list[Claim] = []
    try:
        for cell in cells:
            claims.append(_claim(cell))
    except InputError as error:
        raise InputError(f"claim {len(claims) + 1}: {error}") from error
    done = 0
    for claim in claims if response else ():
        if claim.text and not (claim.span and (trust_spans or claim.text in response[slice(*claim.span)])):
            start = response.find(claim.text, done)
            start = response.find(claim.text, 0, done + len(claim.text)) if start < 0 else start
            if start >= 0:
                claim.span = (start, start + len(claim.text))
        done = claim.span[1] if claim.span else done
    return claims


def _claim(cell: object) -> Claim:
    given = cell if type(cell) is dict and cell.keys() <= _CLAIM_FIELDS else _fields_of(cell)
    words = text(given.get("text"))
    scores = given.get("scores")
    if scores is None:
        scores = given.get("score")
        if not words and scores is None:
            raise InputError(f"it needs a text or scores; found {excerpt(cell)}.")
    span = _span(given["span"]) if "span" in given else None
    return Claim(
        words,
        span,
        read_label(given.get("label")),
        text(given["labelled_by"]) or None if "labelled_by" in given else None,
        None if given.get("evidence") is None else passages(given["evidence"]),
        _scores(scores),
        text(given["failure"]) or None if "failure" in given else None,
        span is None,
    )


def _fields_of(cell: object) -> Row:
    return {column_name(name): value for name, value in cell.items()} if isinstance(cell, Mapping) else {"text": cell}


def _scores(cell: object) -> Mapping[str, float | None]:
    if cell is None:
        return {}
    if type(cell) is not dict:
        return _scores(dict(cell) if isinstance(cell, Mapping) else {UNNAMED: cell})
    for name, value in cell.items():
        if not (type(value) is float and math.isfinite(value) and type(name) is str):
            return {str(name): _score(name, value) for name, value in cell.items()}
    return cell


def _score(name: str, value: object) -> float | None:
    """None where the scorer failed, which a table writes as NaN."""
    try:
        return number(value, "")
    except InputError:
        if is_missing(value) or str(value).strip().lower() == "nan":
            return None
        raise InputError(f"the score {name!r} must be a finite number, or null; found {excerpt(value)}.") from None


def _span(cell: object) -> tuple[int, int] | None:
    if cell is None:
        return None
    ends = listed(cell, "span")
    if list(map(type, ends)) != [int, int] or not 0 <= ends[0] <= ends[1]:
        raise InputError(f"span must be [start, end], in characters of the response; found {excerpt(cell)}.")
    return ends[0], ends[1]
