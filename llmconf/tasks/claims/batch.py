"""Scored claims as arrays. Calibration and prediction both go through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from llmconf.core.arrays import Bools
from llmconf.core.risk.claims import Claims, Leaning
from llmconf.tasks.claims.adapter import why_unscored
from llmconf.tasks.claims.rows import Claim, Response
from llmconf.tasks.claims.spec import GROUNDING
from llmconf.tasks.row_draws import RowDraws
from llmconf.text.grounding import GroundingWeights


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

    def claims_of(self, rows: Sequence[Response]) -> tuple[Claims, list[Claim]]:
        """Give the claims that could be kept. The others never are, and so can do no harm."""
        found: list[Claim] = []
        owners: list[int] = []
        links: list[tuple[int, int]] = []
        lead_ins: list[int] = []
        for owner, row in enumerate(rows):
            claims = row.claims or []
            positions = {at: position for position, at in enumerate(self._eligible(claims), len(found))}
            for at, position in positions.items():
                found.append(claims[at])
                owners.append(owner)
                links += [(position, positions[needed]) for needed in self._needs(claims[at])]
                if self._introduces(claims[at]):
                    lead_ins.append(position)
        leaning = None
        if links:
            leaners, needs = np.array(links, dtype=np.int64).T
            leaning = Leaning(leaners, needs, np.array(sorted(lead_ins), dtype=np.int64))
        scores = np.array([list(self._scores(name, found)) for name in self.names], dtype=np.float64).T
        return Claims(scores, np.array(owners, dtype=np.int64), self.draws.of_rows(rows), leaning), found

    def _eligible(self, claims: Sequence[Claim]) -> list[int]:
        """The positions of the scored claims that need no unscored one, each after those that it needs."""
        eligible: dict[int, None] = {}
        for at in sorted(range(len(claims)), key=lambda at: (claims[at].span or (0, 0)) if self.leaning else (0, 0)):
            if not why_unscored(claims[at], self.names) and all(each in eligible for each in self._needs(claims[at])):
                eligible[at] = None
        needed: set[int] = set()
        for at in reversed(list(eligible)):
            if self._introduces(claims[at]) and at not in needed:
                del eligible[at]
            else:
                needed.update(self._needs(claims[at]))
        return list(eligible)

    def _needs(self, claim: Claim) -> Sequence[int]:
        return claim.reading.leans_on if self.leaning and claim.reading else ()

    def _introduces(self, claim: Claim) -> bool:
        return bool(self.leaning and claim.reading and claim.reading.introduces)

    def _scores(self, name: str, claims: Sequence[Claim]) -> Iterator[float | None]:
        for claim in claims:
            if name == GROUNDING and self.grounding and claim.grounding:
                yield self.grounding.log_odds(claim.grounding)
            else:
                yield claim.scores[name]


def false_among(claims: Sequence[Claim]) -> Bools:
    """An unknown label is never taken as true."""
    return np.array([not claim.label for claim in claims], dtype=np.bool_)
