"""Random splits that keep correlated rows together."""

from collections.abc import Hashable, Sequence

import numpy as np


def shuffled_units(units: Sequence[Hashable], seed: int) -> list[list[int]]:
    """The row numbers of each unit. The units, and the rows within each, are in random order.

    So any slice of the list is a random part of the data, and a unit's first row is a random one.
    """
    random = np.random.default_rng(seed)
    members: dict[Hashable, list[int]] = {}
    for row in random.permutation(len(units)).tolist():
        members.setdefault(units[row], []).append(row)
    # Shuffled again, because a large unit tends to be met first.
    grouped = list(members.values())
    return [grouped[index] for index in random.permutation(len(grouped))]
