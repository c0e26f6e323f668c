"""Draws that place a new row among the calibration rows that it ties with."""

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats
from llmconf.core.randomness import hashes_of_ids, uniforms


def tie_draws(rows: int, ids: ArrayLike | None, seed: int) -> Floats:
    """Make one independent uniform draw for each row. They are new at every call, unless `ids` fix them.

    A draw from a row's values, or from its place in the batch, would be shared by equal rows that come one at a time.
    """
    if ids is None:
        return np.random.default_rng().random(rows)
    return uniforms(hashes_of_ids(ids, rows), seed + 1)
