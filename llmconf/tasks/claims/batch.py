"""Scored claims as arrays. Calibration and prediction both go through here."""

from collections.abc import Sequence

import numpy as np

from llmconf.core.arrays import Bools
from llmconf.core.risk.claims import Claims
from llmconf.tasks.claims.adapter import why_unscored
from llmconf.tasks.claims.rows import Claim, Response
from llmconf.tasks.row_draws import RowDraws


def claims_of(rows: Sequence[Response], names: Sequence[str], draws: RowDraws) -> tuple[Claims, list[Claim]]:
    """The claims that have every score. The others are never kept, and so can do no harm."""
    found = [(at, claim) for at, row in enumerate(rows) for claim in row.claims or () if not why_unscored(claim, names)]
    scores = np.array([[claim.scores[name] for _, claim in found] for name in names], dtype=np.float64).T
    u = draws.of_rows(rows)
    return Claims(scores, np.array([at for at, _ in found], dtype=np.int64), u), [claim for _, claim in found]


def false_among(claims: Sequence[Claim]) -> Bools:
    """An unknown label is never taken as true."""
    return np.array([not claim.label for claim in claims], dtype=np.bool_)
