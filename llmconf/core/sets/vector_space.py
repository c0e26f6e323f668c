"""Embeddings as a classifier sees them: centred, at unit length, and drawn towards their unlabelled neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from llmconf.core.arrays import Floats, Ints
from llmconf.core.sets.packed import at_precision, pack, unpack
from llmconf.storage.documents import Document

Real = TypeVar("Real", np.float32, np.float64)
_NEIGHBOURS = 10
# Among fewer unlabelled rows, a row's neighbours are mostly of other labels, and do more harm than good.
_FEWEST_UNLABELLED = 200
_FEWEST_PER_LABEL = 15
_ROWS_AT_A_TIME = 512


@dataclass(frozen=True, eq=False)
class Space:
    """A map of embeddings that needs no label. `unlabelled` holds centred rows, and may be empty.

    Taking the centre out makes models alike: some give all texts a cosine above 0.7, and others near 0.
    """

    centre: Floats
    unlabelled: Floats

    @classmethod
    def of(cls, unlabelled: Floats, others: Floats, labels: int) -> Self:
        """Make the space of these unlabelled rows, for so many labels. `others` only move its centre."""
        centre = at_precision(np.vstack([unlabelled, others]).mean(axis=0), "float32")
        are_enough = len(unlabelled) >= max(_FEWEST_UNLABELLED, _FEWEST_PER_LABEL * labels)
        kept = unlabelled if are_enough else unlabelled[:0]
        return cls(centre, at_precision(unit(kept - centre), "float16"))

    def centred(self, vectors: Floats) -> Floats:
        """Take the centre out of each row, and bring it to unit length."""
        return unit(vectors - self.centre)

    def smoothed(self, vectors: Floats) -> Floats:
        """Centre each row, and add the mean of its nearest unlabelled rows."""
        points = self.centred(vectors)
        return self._with_neighbours(points, skip=0) if len(self.unlabelled) else points

    @cached_property
    def smoothed_unlabelled(self) -> Floats:
        """The unlabelled rows themselves, smoothed. None is its own neighbour."""
        return self._with_neighbours(self.unlabelled, skip=1)

    @cached_property
    def _singles(self) -> NDArray[np.float32]:
        """The unlabelled rows in single precision, which halves the time of a search."""
        return self.unlabelled.astype(np.float32)

    def _with_neighbours(self, points: Floats, skip: int) -> Floats:
        smoothed = points.copy()
        for part in parts(len(points)):
            neighbours = nearest(points[part].astype(np.float32), self._singles, _NEIGHBOURS + skip)[:, skip:]
            smoothed[part] += self.unlabelled[neighbours].mean(axis=1)
        return unit(smoothed)

    def to_dict(self) -> dict[str, object]:
        """Give the fields as JSON values."""
        return {"centre": pack(self.centre, "float32"), "unlabelled": pack(self.unlabelled, "float16")}

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back what `to_dict` wrote."""
        return cls(unpack(stored["centre"]), unpack(stored["unlabelled"]))


def unit(vectors: Floats) -> Floats:
    """Bring each row to unit length. A row of zeros stays as it is."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def kernel(points: NDArray[Real], others: NDArray[Real], sharpness: float) -> NDArray[Real]:
    """Give exp(sharpness * (cosine - 1)) for every pair of unit vectors, which is a Gaussian kernel.

    >>> kernel(np.eye(2), np.eye(2), 2.0).round(3).tolist()
    [[1.0, 0.135], [0.135, 1.0]]
    """
    values = points @ others.T
    values -= 1
    values *= sharpness
    np.exp(values, out=values)
    return values


def nearest(points: NDArray[Real], others: NDArray[Real], count: int) -> Ints:
    """Give for each point the positions of the `count` others with the highest cosine, from the nearest."""
    cosines = points @ others.T
    count = min(count, len(others))
    best = np.argpartition(cosines, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(cosines, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1)


def parts(rows: int) -> Iterator[slice]:
    """Divide rows into parts whose products with all stored rows fit in memory."""
    return (slice(start, start + _ROWS_AT_A_TIME) for start in range(0, rows, _ROWS_AT_A_TIME))
