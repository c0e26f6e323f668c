"""Scored claims as arrays. Calibration and prediction both go through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llmconf.core.arrays import Bools, Ints
from llmconf.core.risk.claims import Claims, Leaning
from llmconf.tasks.claims.rows import Claim, Response, claims_in
from llmconf.tasks.claims.spec import GROUNDING
from llmconf.tasks.row_draws import RowDraws
from llmconf.text.grounding import GroundingWeights
from llmconf.text.markdown.leaning import ClaimReading

_BY_ITSELF = ClaimReading("")


class ClaimBatch(NamedTuple):
    """The claims of some rows that could be kept. The others never are, and so can do no harm.

    `scored` has them as objects, and `positions` has the place of each among all the claims of the rows.
    """

    claims: Claims
    scored: list[Claim]
    positions: Ints


@dataclass(frozen=True)
class ClaimBatcher:
    """Turns completed rows into arrays.

    names      the scorers, in the order of the columns
    grounding  the weights by which the scorer of that name is worked out, as log-odds; None takes the rows' own score
    leaning    whether a claim goes with those that it leans on
    """

    names: Sequence[str]
    draws: RowDraws
    grounding: GroundingWeights | None
    leaning: bool

    def claims_of(self, rows: Sequence[Response]) -> ClaimBatch:
        claims = claims_in(rows)
        sizes = [len(row.claims or ()) for row in rows]
        owners = np.repeat(np.arange(len(rows)), sizes)
        scores = np.array([self._scores(name, claims) for name in self.names], dtype=np.float64)
        is_scored = np.asarray(~np.isnan(scores).any(axis=0))
        leaning = None
        if self.leaning and any(claim.span or claim.reading for claim in claims):
            positions, leaning = _in_reading_order(rows, is_scored.tolist())
        else:
            positions = np.flatnonzero(is_scored)
        batch = Claims(scores.take(positions, axis=1).T, owners[positions], self.draws.of_rows(rows), leaning)
        return ClaimBatch(batch, [claims[at] for at in positions.tolist()], positions)

    def _scores(self, name: str, claims: Sequence[Claim]) -> list[float | None]:
        scores = [claim.scores.get(name) for claim in claims]
        if name == GROUNDING and self.grounding:
            for at, claim in enumerate(claims):
                if claim.grounding and scores[at] is not None:
                    scores[at] = self.grounding.log_odds(claim.grounding)
        return scores


def _in_reading_order(rows: Sequence[Response], is_scored: Sequence[bool]) -> tuple[Ints, Leaning | None]:
    """Give the positions of the claims that could be kept, and how those lean on each other."""
    positions: list[int] = []
    links: list[tuple[int, int]] = []
    lead_ins: list[int] = []
    first = 0
    for row in rows:
        claims = row.claims or []
        eligible = _eligible(claims, is_scored[first : first + len(claims)])
        places = {at: place for place, at in enumerate(eligible, len(positions))}
        for at, place in places.items():
            positions.append(first + at)
            if (reading := claims[at].reading) and reading.leans_on:
                links += [(place, places[needed]) for needed in reading.leans_on]
            if reading and reading.introduces:
                lead_ins.append(place)
        first += len(claims)
    if not links:
        return np.array(positions, dtype=np.int64), None
    leaners, needs = np.array(links, dtype=np.int64).T
    return np.array(positions, dtype=np.int64), Leaning(leaners, needs, np.array(lead_ins, dtype=np.int64))


def _eligible(claims: Sequence[Claim], is_scored: Sequence[bool]) -> list[int]:
    """The positions of the scored claims that need no unscored one, each after those that it needs."""
    spans = [claim.span or (0, 0) for claim in claims]
    readings = [claim.reading or _BY_ITSELF for claim in claims]
    eligible: dict[int, None] = {}
    for at in sorted(range(len(claims)), key=spans.__getitem__):
        if is_scored[at] and all(map(eligible.__contains__, readings[at].leans_on)):
            eligible[at] = None
    needed: set[int] = set()
    for at in reversed(list(eligible)):
        if readings[at].introduces and at not in needed:
            del eligible[at]
        else:
            needed.update(readings[at].leans_on)
    return list(eligible)


def false_among(claims: Sequence[Claim]) -> Bools:
    """An unknown label is never taken as true."""
    return np.array([not claim.label for claim in claims], dtype=np.bool_)
