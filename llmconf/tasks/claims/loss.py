"""A response's loss is that it keeps too many false claims, or their share among those it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmconf.core.risk.claims import Promise
from llmconf.data.cells import listed, structure
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.claims.rows import Response, read_responses
from llmconf.tasks.loss import LoggedLoss, Loss


class GivenClaims(NamedTuple):
    """The text of each claim of a response, and whether it was kept."""

    texts: Sequence[str]
    kept: Sequence[bool]


def false_kept(row: Response, kept: Sequence[bool]) -> list[str | int]:
    """The kept claims that are not labelled true, by their texts or else their positions."""
    return [claim.text or at for at, claim in enumerate(row.claims or ()) if not claim.label and kept[at]]


@dataclass(frozen=True)
class ClaimsLoss(Loss[Response, GivenClaims]):
    truth_field = "claims"
    logged_field = "claims"
    lookalikes = ("claims",)
    drift_signal = "share of claims kept"

    promise: Promise

    def of(self, rows: Sequence[Response], given: Sequence[GivenClaims]) -> list[float]:
        counts = [(len(false_kept(row, own.kept)), sum(own.kept)) for row, own in zip(rows, given, strict=True)]
        if self.promise.on_share:
            return [false / max(kept, 1) for false, kept in counts]
        return [float(false > self.promise.max_false) for false, _ in counts]

    def given_in(self, logged: Row, place: str) -> GivenClaims:
        claims = listed(logged["claims"], f"{place}: claims")
        if not all(isinstance(claim, dict) and {"text", "kept"} <= claim.keys() for claim in claims):
            raise InputError(f"{place}: each logged claim needs its text, and whether it was kept.")
        return GivenClaims([claim["text"] for claim in claims], [bool(claim["kept"]) for claim in claims])

    def of_log(self, table: Table, given: Sequence[GivenClaims], answer_format: str | None) -> list[LoggedLoss]:
        rows = read_responses(table)
        for row, own in zip(rows, given, strict=True):
            texts = [claim.text for claim in row.claims or ()]
            if len(texts) != len(own.texts) or any(text not in ("", own.texts[at]) for at, text in enumerate(texts)):
                raise InputError(f"{row.place}: its claims are not those of the logged prediction, in their order.")
        return list(map(LoggedLoss, self.of(rows, given)))

    def has_truth(self, row: Row) -> bool:
        claims = structure(row.get("claims"))
        if not isinstance(claims, list):
            return False
        return not claims or any(isinstance(claim, dict) and claim.get("label") is not None for claim in claims)

    def drift_of(self, logged: Row) -> float:
        return float(logged["retention"])
