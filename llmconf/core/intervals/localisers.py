"""A quantile of some scores among the rows near a point."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from llmconf.checks import one_of
from llmconf.core.arrays import Floats
from llmconf.core.ranks import quantile_rank
from llmconf.errors import InputError

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# Of distance / bandwidth, each with the share of the distance to the 40th neighbour that is its default bandwidth.
_KERNELS: dict[str, tuple[Callable[[Floats], Floats], float]] = {
    "gaussian": (lambda distances: np.exp(-0.5 * np.minimum(distances, 8.0) ** 2), 1 / 2),
    "exponential": (lambda distances: np.exp(-np.minimum(distances, 32.0)), 1 / 3),
    "uniform": (lambda distances: np.where(distances <= 1, 1 + 1e-14, 1e-14), 1.0),
}
LocaliserName = Literal["knn", "gaussian", "exponential", "uniform"]
_NEIGHBOURS = 40
_BLOCK_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Localiser:
    """A weighting of some points by how near they are. Distances are between features divided by their `spreads`. For
    knn, `bandwidth` is the number of neighbours. Far from every point, a kernel weighs all alike."""

    name: LocaliserName
    bandwidth: float
    spreads: Floats
    points: Floats

    @classmethod
    def around(cls, features: Floats, name: LocaliserName, bandwidth: float | None) -> Self:
        """Make a localiser whose points are these rows."""
        name = one_of("localiser", name, LocaliserName)
        least = 1 if name == "knn" else 1e-300
        if bandwidth is not None and not least <= bandwidth < np.inf:
            raise InputError(f"bandwidth must be above 0, and for knn a number of neighbours; got {bandwidth!r}.")
        spreads = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), 1.0)
        made = cls(name, bandwidth or _NEIGHBOURS, spreads, features / spreads)
        if bandwidth is not None or name == "knn":
            return made
        reach = made._tree.query(made.points, [min(_NEIGHBOURS + 1, len(features))])[0]
        return cls(name, max(float(np.median(reach)), 1e-9) * _KERNELS[name][1], spreads, made.points)

    def quantiles(self, features: Floats, scores: Floats, level: float) -> Floats:
        """Give the quantile of each column of `scores` near each row of `features`. `scores` has a row for each
        point."""
        parts = self._by_neighbours if self.name == "knn" else self._by_kernel
        return np.concatenate([np.empty((0, scores.shape[1])), *parts(features / self.spreads, scores, level)]).T

    def _by_neighbours(self, places: Floats, scores: Floats, level: float) -> Iterator[Floats]:
        count = min(int(self.bandwidth), len(self.points))
        at = min(quantile_rank(count, level), count) - 1
        step = max(1, 8 * _BLOCK_CELLS // (count * scores.shape[1]))
        for start in range(0, len(places), step):
            near = self._tree.query(places[start : start + step], count, workers=-1)[1].reshape(-1, count)
            yield np.partition(scores.T[:, near], at, axis=2)[:, :, at].T

    def _by_kernel(self, places: Floats, scores: Floats, level: float) -> Iterator[Floats]:
        from scipy.spatial.distance import cdist

        orders = np.argsort(scores, axis=0).T
        step = max(1, _BLOCK_CELLS // len(self.points))
        for start in range(0, len(places), step):
            weights = _KERNELS[self.name][0](cdist(places[start : start + step], self.points) / self.bandwidth)
            found = []
            for column, order in zip(scores.T, orders, strict=True):
                running = weights.take(order, axis=1).cumsum(axis=1)
                found.append(column[order[(running >= level * running[:, -1:]).argmax(axis=1)]])
            yield np.column_stack(found)

    @cached_property
    def _tree(self) -> "KDTree":
        from scipy.spatial import KDTree

        return KDTree(self.points)
