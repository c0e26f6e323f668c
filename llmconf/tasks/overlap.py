"""Telling the rows that a calibration used from a fresh sample of traffic, which asks many of the same questions."""

from collections import Counter
from collections.abc import Sequence

from llmconf.storage.documents import digest

_FALSE_ALARM = 0.001
_FEWEST_DISTINCT = 5
_FEWEST_WHERE_NONE_REPEAT = 4


def data_hash(row_hashes: Sequence[str]) -> str | None:
    """A hash of the rows in any order. None where they are so alike that a fresh sample could have the same one."""
    varied = len(set(row_hashes)) >= min(_FEWEST_DISTINCT, len(row_hashes))
    return digest(sorted(row_hashes)).hex()[:16] if varied else None


def count_overlap(used: Counter[str], new: Counter[str]) -> int:
    """How many of the new rows were used, or 0 if they share no more than two samples of one traffic would.

    Take the questions that occur exactly twice among all n + m rows. In two samples of one traffic, however it
    repeats, the two stand on different sides with probability 2nm / ((n + m)(n + m - 1)). Rows that are used twice
    always do.

    >>> count_overlap(Counter("abcdefghijkl"), Counter("abcdefghijkl")), count_overlap(Counter("aabc"), Counter("abdd"))
    (12, 0)
    """
    from scipy.special import bdtrc

    across = sum(count == 1 and used[name] == 1 for name, count in new.items())
    if not across:
        return 0
    pairs = sum(count == 2 for count in (used + new).values())
    n, m = used.total(), new.total()
    by_chance = bdtrc(across - 1, pairs, 2 * n * m / ((n + m) * (n + m - 1)))
    none_repeat = len(used) == n and len(new) == m
    if by_chance < _FALSE_ALARM or (none_repeat and across >= _FEWEST_WHERE_NONE_REPEAT):
        return (used & new).total()
    return 0
