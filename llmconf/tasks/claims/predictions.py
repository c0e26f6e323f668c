"""What a claim filter makes of one response."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from llmconf.checks import one_of
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.tasks.claims.layout import Unchecked
from llmconf.tasks.predictions import Prediction, Reason
from llmconf.text.markdown.blocks import parse
from llmconf.text.markdown.marking import HTML_MARKS, as_html, markable, with_marks

MarkedFormat = Literal["markdown", "html"]


class FilteredClaim(NamedTuple):
    """One claim of a response, and what became of it.

    Attributes:
        text: The words of the claim.
        span: Its place in the response, as (start, end).
        confidence: Its score, or None if it or a claim that it leans on could not be scored.
        kept: Whether it stays in the response.
        failure: Why it could not be scored, if so.
        passage: The part of its evidence that shares most with it, if any does.
        leans_on: The positions of the claims without which it cannot be kept, as when it refers to one by "it".
    """

    text: str
    span: tuple[int, int] | None
    confidence: float | None
    kept: bool
    failure: str | None
    passage: str | None = None
    leans_on: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class ClaimsPrediction(Prediction):
    """A response with its doubtful claims removed.

    Attributes:
        text: The response without the dropped claims.
        kept: The claims that stay. One without a text is given by its position from 0.
        dropped: The claims that were removed, in the same form.
        retention: The share of the claims that stay.
        unscored: The number of claims that could not be scored.
        response: The whole response, before filtering.
        claims: Each claim with its details, as a `FilteredClaim`.
        unchecked: The parts of `text` that are no claims, each as an `Unchecked`. It is None from a calibration of
            llmconf 0.1, whose text holds nothing but claims.
        escalate: Whether no claim is kept.
        reason: Why it escalates: "empty_set", "too_few_labels" or the way in which the model failed.
        unguaranteed_rewrite: A model's rewrite of the kept claims, if `CalibratedClaims.rewriting` asked for one. The
            model may have added claims.
    """

    id: object
    kept: list[str | int]
    dropped: list[str | int]
    text: str
    retention: float
    unscored: int
    response: str | None
    claims: list[FilteredClaim]
    escalate: bool
    reason: Reason | None
    calibration_id: str
    unguaranteed_rewrite: str | None = None
    unchecked: list[Unchecked] | None = None

    @property
    def answer(self) -> str:
        """The filtered text."""
        return self.text

    @property
    def candidates(self) -> list[str | int]:
        """The kept claims, as they are offered to whoever takes over."""
        return self.kept

    def marked(self, format: MarkedFormat = "markdown", *, marks: tuple[str, str] | None = None) -> str:
        """Give the whole response with the dropped claims marked, for a product that flags and does not delete.

        A dropped claim that has no place in the response's prose is added at the end.

        Args:
            format: Markdown, or HTML that is safe to put in a page: the response's own tags are shown as text.
            marks: What opens and closes a doubtful span in Markdown. Default: `<mark>` and `</mark>`.
        """
        format = one_of("format", format, MarkedFormat)
        if marks is not None and (format == "html" or len(marks) != 2):
            raise InputError("marks is a pair, such as ('~~', '~~'), and is for Markdown. HTML always has <mark>.")
        return _marked(self.response, self.text, self.claims, format, marks or HTML_MARKS)

    def to_dict(self) -> Row:
        row = Prediction.to_dict(self)
        claims = [claim._asdict() for claim in self.claims]
        if self.unchecked is not None:
            return row | {"claims": claims, "unchecked": [part._asdict() for part in self.unchecked]}
        del row["unchecked"]
        for claim in claims:
            del claim["passage"], claim["leans_on"]
        return row | {"claims": claims}

    def _repr_html_(self) -> str | None:
        """Show the marked response in a notebook. Claims without text leave it the plain form."""
        return self.marked("html") or None


def with_marked(line: Row, format: MarkedFormat) -> Row:
    """Add the field `marked` to what `ClaimsPrediction.to_dict` gave."""
    claims = [FilteredClaim(**claim) for claim in line["claims"]]
    return line | {"marked": _marked(line["response"], line["text"], claims, format, HTML_MARKS)}


def _marked(
    response: str | None, kept_text: str, claims: Sequence[FilteredClaim], format: MarkedFormat, marks: tuple[str, str]
) -> str:
    """The response with its dropped claims marked, followed by those that cannot be marked in it."""
    whole = response or kept_text
    dropped = [claim for claim in claims if not claim.kept]
    document = parse(whole)
    spans = markable(document, [claim.span for claim in dropped if claim.span and response])
    length = len(whole)
    for claim in dropped:
        if claim.text and claim.span not in spans:
            line = " ".join(claim.text.split())
            whole += f"\n\nDoubtful: {line}"
            spans.add((len(whole) - len(line), len(whole)))
    if len(whole) > length:
        document = parse(whole)
    if format == "html":
        return as_html(whole, document, sorted(spans))
    return with_marks(whole, document, sorted(spans), marks)
