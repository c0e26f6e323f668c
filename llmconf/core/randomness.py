"""Uniform draws that depend on the seed and on a row's content, never on its place in a batch."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmconf.core.arrays import Bools, Floats, one_per_row
from llmconf.errors import InputError
from llmconf.storage.documents import digest

Hashes = NDArray[np.uint64]
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Cut(NamedTuple):
    """A threshold on a value, with one on a uniform draw for the values that equal it."""

    value: float
    u: float


def above(values: Floats, u: Floats, cuts: Floats) -> Bools:
    """Say which values are strictly above their cut, which is a row of (value, u). The draw decides a tie."""
    return np.asarray((values > cuts[:, 0]) | ((values == cuts[:, 0]) & (u > cuts[:, 1])))


def check_seed(seed: int) -> int:
    """Return the seed as an int, if it is a whole number that is not negative."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed must be a whole number, 0 or more; got {seed!r}.")
    return int(seed)


def hashes_of_digests(digests: Iterable[bytes]) -> Hashes:
    """Take the first eight bytes of each digest as a hash."""
    return np.frombuffer(b"".join(digest[:8] for digest in digests), dtype="<u8")


def hashes_of_ids(ids: ArrayLike | None, rows: int) -> Hashes:
    """Hash the text of each row's id. Without ids, every hash is 0."""
    if ids is None:
        return np.broadcast_to(np.uint64(0), rows)
    return hashes_of_digests(digest(str(name)) for name in one_per_row("ids", ids, rows).tolist())


def hashes_of_rows(rows: Floats) -> Hashes:
    """Hash the bits of each row of floats."""
    bits = rows.view(np.uint64)
    # Round numbers differ in their top bits alone, which a product would push out of the word.
    return np.asarray((bits ^ (bits >> np.uint64(32))) @ _column_keys(rows.shape[1]))


def uniforms(hashes: Hashes, seed: int) -> Floats:
    """Draw one number in [0, 1) for each hash. Stored calibrations rely on these exact values."""
    mixed = _mix(hashes ^ _mix(np.array([seed + 1], dtype=np.uint64) * _GOLDEN))
    return np.asarray((mixed >> np.uint64(11)).view(np.int64) * 2.0**-53, dtype=np.float64)


@lru_cache(maxsize=16)
def _column_keys(columns: int) -> Hashes:
    return _mix(np.arange(1, columns + 1, dtype=np.uint64) * _GOLDEN) | np.uint64(1)


def _mix(values: Hashes) -> Hashes:
    """The output function of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
