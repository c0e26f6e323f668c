"""Splits that keep correlated rows together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Ints, finite
from llmconf.core.randomness import check_seed
from llmconf.errors import InputError


def one_of_each_shuffled(units: Ints, seed: int) -> Ints:
    """The number of one random row of each unit, with the units in random order. Units are coded from 0.

    So any slice of it is a random part of the data.
    """
    random = np.random.default_rng(seed)
    order = random.permutation(len(units))
    first_met = np.full(len(units), len(units))
    np.minimum.at(first_met, units[order], np.arange(len(units)))
    rows = order[np.sort(first_met[first_met < len(units)])]
    # Shuffled again, because a large unit tends to be met first.
    return np.asarray(rows[random.permutation(len(rows))])


def split_by_unit(
    units: ArrayLike | None,
    shares: Sequence[float] = (0.5, 0.25, 0.25),
    *,
    duplicates: ArrayLike | None = None,
    seed: int = 0,
) -> list[Ints]:
    """Split rows at random without dividing a unit, such as a machine, a patient or a day.

    Args:
        units: Each row's unit, or None to split by `duplicates` alone.
        shares: Each part's share of the units.
        duplicates: An array or a DataFrame whose equal rows stay together too.
        seed: The seed of the random split.

    Returns:
        An array of row numbers for each part.

    >>> [part.tolist() for part in split_by_unit(["a", "a", "b", "c"], [0.5, 0.5], duplicates=[1, 2, 2, 3])]
    [[0, 1, 2], [3]]
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = [_codes(name, given) for name, given in (("units", units), ("duplicates", duplicates)) if given is not None]
    if len({len(codes) for codes in links}) != 1:
        raise InputError("Give units or duplicates, or both with one entry for each row.")
    rows = len(links[0])
    graph = coo_array((np.ones(rows), (links[0], rows + links[-1])), shape=(2 * rows, 2 * rows))
    _, joined = np.unique(connected_components(graph, directed=False)[1][links[0]], return_inverse=True)
    ranks = np.random.default_rng(check_seed(seed)).permutation(joined.max(initial=-1) + 1)
    return _cut(ranks[joined], shares)


def one_per_unit(units: ArrayLike, seed: int = 0) -> Ints:
    """Pick one random row from each unit, and return the row numbers in order.

    Rows of one unit resemble each other more than they resemble a new unit's rows, so calibrate on only these.

    Args:
        units: Each row's unit, such as its machine, patient or day.
        seed: The seed of the random picks.

    >>> len(one_per_unit(["a", "a", "b"]))
    2
    """
    codes = _codes("units", units)
    order = np.random.default_rng(check_seed(seed)).permutation(len(codes))
    return np.sort(order[np.unique(codes[order], return_index=True)[1]])


def split_by_time(times: ArrayLike, shares: Sequence[float] = (0.5, 0.25, 0.25), *, gap: int = 0) -> list[Ints]:
    """Split rows in the order of time, with the earliest part first.

    Args:
        times: Each row's time: numbers, dates, or texts such as 2026-03-01.
        shares: Each part's share of the distinct times.
        gap: How many times to leave out at the start of each later part, where labels or features overlap in time.

    Returns:
        An array of row numbers for each part.

    >>> [part.tolist() for part in split_by_time([3, 1, 2, 2, 4], [0.5, 0.5])]
    [[1, 2, 3], [0, 4]]
    """
    import pandas

    given = pandas.Index(times)
    if given.inferred_type == "string":
        try:
            given = pandas.to_datetime(given, format="ISO8601", utc=True)
        except ValueError:
            raise InputError("times as text must be like 2026-03-01. Convert others with pandas.to_datetime.") from None
    codes = _codes("times", given)
    parts = _cut(codes, shares)
    return parts[:1] + [part[codes[part] >= codes[part].min() + gap] for part in parts[1:]]


def _codes(name: str, values: ArrayLike) -> Ints:
    """The rank of each row's value among the distinct ones."""
    import pandas

    if np.ndim(values) == 2:
        values = pandas.util.hash_pandas_object(pandas.DataFrame(values), index=False)
    codes = np.asarray(pandas.factorize(pandas.Series(values), sort=True)[0], dtype=np.int64)
    if (codes < 0).any():
        raise InputError(f"{name}[{codes.argmin()}] is missing.")
    return codes


def _cut(codes: Ints, shares: Sequence[float]) -> list[Ints]:
    sizes = finite("shares", shares, 1)
    if not (sizes > 0).all() or abs(sizes.sum() - 1) > 1e-6:
        raise InputError(f"shares must be above 0 and add up to 1; got {list(shares)}.")
    distinct = codes.max(initial=-1) + 1
    owners = np.searchsorted((sizes.cumsum() * distinct).round(), codes, side="right")
    parts = [np.flatnonzero(owners == at) for at in range(len(sizes))]
    if not all(map(len, parts)):
        raise InputError(f"{distinct} distinct units or times are too few for the shares {list(shares)}.")
    return parts
