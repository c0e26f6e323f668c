"""Telling the rows that a calibration used from a fresh sample of traffic, which asks many of the same questions."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress, repeat
from operator import countOf

import numpy as np
from numpy.typing import NDArray

from llmconf.data.examples import SHORT_HASH_BYTES
from llmconf.data.json_columns import digests

_FALSE_ALARM = 0.001
_FEWEST_DISTINCT = 5
_FEWEST_WHERE_NONE_REPEAT = 4


def data_hash(row_hashes: Sequence[str]) -> str | None:
    """A hash of the rows in any order. None where they are so alike that a fresh sample could have the same one."""
    numbers = _in_order(row_hashes)
    if len(numbers) - _repeats_in(numbers) < min(_FEWEST_DISTINCT, len(numbers)):
        return None
    padded = numbers.astype(">u8").view(np.uint8).reshape(-1, 8)
    ordered = padded[:, :SHORT_HASH_BYTES].tobytes().hex(",", SHORT_HASH_BYTES)
    return digests(['["' + ordered.replace(",", '","') + '"]'])[0].hex()[:16]


def count_repeats(row_hashes: Sequence[str]) -> int:
    """How many of the rows ask what an earlier one does."""
    return _repeats_in(_in_order(row_hashes))


def _in_order(row_hashes: Sequence[str]) -> NDArray[np.uint64]:
    """The hashes as numbers, which are sorted in a tenth of the time."""
    given = np.frombuffer(bytes.fromhex("".join(row_hashes)), dtype=np.uint8)
    padded = np.zeros((len(row_hashes), 8), dtype=np.uint8)
    padded[:, :SHORT_HASH_BYTES] = given.reshape(-1, SHORT_HASH_BYTES)
    return np.sort(padded.view(">u8").ravel().astype(np.uint64))


def _repeats_in(ordered: NDArray[np.uint64]) -> int:
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def count_overlap(used: Counter[str], new: Counter[str]) -> int:
    """How many of the new rows were used, or 0 if they share no more than two samples of one traffic would.

    Take the questions that occur exactly twice among all n + m rows. In two samples of one traffic, however it
    repeats, the two stand on different sides with probability 2nm / ((n + m)(n + m - 1)). Rows that are used twice
    always do.

    >>> count_overlap(Counter("abcdefghijkl"), Counter("abcdefghijkl")), count_overlap(Counter("aabc"), Counter("abdd"))
    (12, 0)
    """
    shared = shared_counts(used, new)
    across = shared[1, 1]
    if not across:
        return 0
    from scipy.special import bdtrc

    twice_on_one_side = countOf(used.values(), 2) + countOf(new.values(), 2)
    pairs = across + twice_on_one_side - sum(counts.count(2) * questions for counts, questions in shared.items())
    n, m = used.total(), new.total()
    by_chance = bdtrc(across - 1, pairs, 2 * n * m / ((n + m) * (n + m - 1)))
    none_repeat = len(used) == n and len(new) == m
    if by_chance < _FALSE_ALARM or (none_repeat and across >= _FEWEST_WHERE_NONE_REPEAT):
        return in_both(shared)
    return 0


def shared_counts(used: Counter[str], new: Counter[str]) -> Counter[tuple[int, int]]:
    """Of the questions on both sides, how many stand so often among the used rows and so often among the new."""
    return Counter(compress(zip(map(used.get, new, repeat(0)), new.values(), strict=True), map(used.__contains__, new)))


def in_both(shared: Counter[tuple[int, int]]) -> int:
    """The number of new rows that have a used one of their own."""
    return sum(min(counts) * questions for counts, questions in shared.items())
