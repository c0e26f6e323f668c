"""Thresholds from calibration scores: one in all, or one per group, per class or per both (Mondrian)."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, check_rate
from llmconf.core.coverage import CoverageLaw
from llmconf.core.levels import Levelled
from llmconf.core.partitions import Partition, codes_of, few, rows_by_code
from llmconf.core.ranks import describe_level, is_unreachable, labels_needed, order_statistic, rank, unreachable
from llmconf.core.statements import Subject, percent, sentence
from llmconf.core.stored import from_fields, to_fields
from llmconf.core.strata import MissBound, Stratum, least_share, stratum_name
from llmconf.errors import InputError, OutOfReachWarning, UnreachableLevelError, warn
from llmconf.storage.documents import Document

NOTHING_RULED_OUT = "no answer is ruled out"
_RETRIEVE_MORE = "Retrieve more candidates."


@dataclass(frozen=True, eq=False)
class Thresholds(Levelled):
    """A threshold for each stratum, with the scores that set it.

    It bounds P(a new row's score > its threshold) by alpha within each stratum, assuming that the new row and
    the stratum's calibration rows are exchangeable. With `delta`, and independent rows, each stratum's miss
    rate is at most alpha with probability 1 - delta.

    A score of +inf is a row that no set can cover. A stratum with too few rows gets an infinite threshold.

    With `among_available`, the guarantee is about the rows whose truth is available: those with a finite score. The
    rank is still taken among all rows, which is stricter, but stops at the last finite score. No level is then
    refused while any truth is available, so a bound on their share does not depend on having got a calibration.
    `remedy` ends the warning that too many truths are unavailable.
    """

    scores: Floats
    alpha: float
    delta: float | None = None
    groups: Partition | None = None
    classes: Partition | None = None
    among_available: bool = field(default=False, kw_only=True)
    remedy: str = field(default=_RETRIEVE_MORE, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", check_rate("alpha", self.alpha))
        if self.delta is not None:
            object.__setattr__(self, "delta", check_rate("delta", self.delta))
        self.scores.setflags(write=False)

    @cached_property
    def table(self) -> Floats:
        """The thresholds, as groups by classes. A side that is not divided has length 1."""
        values = list(map(order_statistic, self._strata, self._ranks))
        table = np.array(values).reshape(self._shape)
        table.setflags(write=False)
        return table

    def checked(self, consequence: str = NOTHING_RULED_OUT) -> Self:
        """Refuse a level that is out of reach, and warn of strata that have too few rows."""
        if self.scores.max(initial=-math.inf) == math.inf:
            self._check_reach()
        if trivial := (self.table.ravel() == math.inf).nonzero()[0].tolist():
            sizes = {self._describe(index): self._sizes[index] for index in trivial}
            warn_of_too_few(sizes, self.alpha, self.delta, consequence)
        return self

    def _check_reach(self) -> None:
        refusals = []
        for index, scores in enumerate(self._strata):
            hopeless = len(scores) - _finite_count(scores)
            if is_unreachable(self.alpha, self.delta, hopeless, len(scores)):
                where = f" for {self._describe(index)}" if self.divided else ""
                refusals.append(unreachable(self.alpha, self.delta, hopeless, len(scores), where))
        if refusals:
            worst = max(refusals, key=lambda error: error.best_alpha or 1.0)
            if not (self.among_available and self.available):
                raise worst
            warn_of_unavailable(worst, self.remedy)

    def for_rows(self, groups: ArrayLike | None, rows: int, weights: ArrayLike | None = None) -> Floats:
        """Give thresholds that broadcast against (rows, classes). An unseen group gets infinity and a warning."""
        if weights is not None:
            self._new_weights(weights, rows)
        if self.groups is None and groups is None:
            return self.table
        return self._table_and_unseen.take(self.group_codes(groups, rows), axis=0)

    @cached_property
    def _table_and_unseen(self) -> Floats:
        return np.vstack([self.table, np.full(self._shape[1], math.inf)])

    def _strata_of(self, codes: Ints) -> Iterator[tuple[int, int, Ints]]:
        """Yield each stratum that new rows of these groups meet, with its class and those rows."""
        classes = self._shape[1]
        for group, rows in rows_by_code(codes).items():
            if group >= 0:
                yield from ((group * classes + label, label, rows) for label in range(classes))

    def group_codes(self, groups: ArrayLike | None, rows: int) -> Ints:
        """Give the code of each new row's group, or -1 and a warning for an unseen one."""
        return codes_of(self.groups, groups, rows, labels_needed(self.alpha, self.delta), NOTHING_RULED_OUT)

    def p_values(self, scores: Floats, groups: ArrayLike | None, weights: ArrayLike | None, u: Floats | None) -> Floats:
        """Give, for rows by classes, the share of the stratum that scores as badly, the row itself included. With a
        draw `u` for each row, ties count by that share."""
        codes = self.group_codes(groups, len(scores))
        new_weights = self._new_weights(weights, len(scores))
        p_values = np.ones(scores.shape)
        for stratum, label, rows in self._strata_of(codes):
            known, cumulative = self._sorted[stratum]
            cells = np.ix_(rows, np.array([label]) if self.classes else np.arange(scores.shape[1]))
            weight = new_weights[rows, None]
            as_bad = cumulative[-1] + weight - cumulative[np.searchsorted(known, scores[cells])]
            if u is not None:
                worse = cumulative[-1] - cumulative[np.searchsorted(known, scores[cells], side="right")]
                as_bad = worse + u[rows, None] * (as_bad - worse)
            p_values[cells] = as_bad / np.maximum(cumulative[-1] + weight, 1e-300)
        return p_values

    def _new_weights(self, weights: ArrayLike | None, rows: int) -> Floats:
        if weights is not None:
            raise InputError("weights were given, but this calibration was not made with weights.")
        return np.ones(rows)

    def _weights_of(self, rows: Ints) -> Floats:
        return np.ones(len(rows))

    @cached_property
    def _sorted(self) -> list[tuple[Floats, Floats]]:
        """Each stratum's scores in order, and the weight before each and after the last."""
        orders = [rows[np.argsort(self.scores[rows])] for rows in self._members]
        return [(self.scores[order], np.append(0.0, self._weights_of(order).cumsum())) for order in orders]

    @property
    def divided(self) -> bool:
        """True if each group or class has a threshold of its own."""
        return self.groups is not None or self.classes is not None

    def guarantee(self, event: str, row: str | Subject = "row") -> str:
        """Word the guarantee. `event` is what happens to a covered row, as in "the set holds the true class"."""
        n = self.available if self.among_available else len(self.scores)
        return sentence(event, row, self.alpha, self.delta, n, self.scope)

    @property
    def scope(self) -> str:
        """The words that say within which strata the guarantee holds, or none if there is only one."""
        sides = [name for name, side in (("group", self.groups), ("true class", self.classes)) if side]
        return f", within each {' and '.join(sides)}" if sides else ""

    @property
    def available(self) -> int:
        """The number of rows whose truth some set can hold."""
        return _finite_count(self.scores)

    @property
    def strata(self) -> list[Stratum]:
        """The strata, by group and then by class."""
        strata = []
        for index, law in enumerate(self._laws):
            group, truth = divmod(index, self._shape[1])
            strata.append(
                Stratum(
                    name=self._describe(index),
                    group=self.groups.names[group] if self.groups else None,
                    truth=truth if self.classes else None,
                    size=law.n,
                    law=law,
                    miss_bound=partial(self._miss_bound, index),
                )
            )
        return strata

    def _miss_bound(self, stratum: int, error: float) -> MissBound:
        law = self._laws[stratum]
        if not self.among_available:
            return miss_bound_by(law, self.alpha, error)
        available = least_share(law.n, len(self._strata[stratum]), error / 2)
        return MissBound(max(self.alpha, 1 - available * law.quantile(error / 2)), error)

    @cached_property
    def _laws(self) -> list[CoverageLaw]:
        return list(map(CoverageLaw, self._sizes, self._ranks))

    @cached_property
    def _sizes(self) -> list[int]:
        """For each stratum, the number of rows that its guarantee rests on."""
        return list(map(_finite_count if self.among_available else len, self._strata))

    @cached_property
    def _ranks(self) -> list[int]:
        """For each stratum, the rank of its threshold among those rows."""
        by_size = {size: rank(size, self.alpha, self.delta) for size in set(map(len, self._strata))}
        among_all = [by_size[len(part)] for part in self._strata]
        if not self.among_available:
            return among_all
        needed = labels_needed(self.alpha, self.delta)
        return [min(k, size) if size >= needed else size + 1 for k, size in zip(among_all, self._sizes, strict=True)]

    def to_dict(self) -> dict[str, object]:
        """Give the scores and their strata as JSON values. The level is for the owner to store."""
        return to_fields(self, "scores", "groups", "classes")

    @classmethod
    def from_dict(cls, stored: Document, alpha: float, delta: float | None) -> Self:
        """Read back what `to_dict` wrote, at this level."""
        return from_fields(cls, stored, alpha=alpha, delta=delta)

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.groups.names) if self.groups else 1, len(self.classes.names) if self.classes else 1

    @cached_property
    def _strata(self) -> list[Floats]:
        return self._partition.divide(self.scores) if self._partition else [self.scores]

    @cached_property
    def _members(self) -> list[Ints]:
        return self._partition.members() if self._partition else [np.arange(len(self.scores))]

    @cached_property
    def _partition(self) -> Partition | None:
        if not (self.groups and self.classes):
            return self.groups or self.classes
        groups, classes = self._shape
        return Partition(("",) * (groups * classes), self.groups.codes.astype(np.int64) * classes + self.classes.codes)

    def _describe(self, stratum: int) -> str:
        group, label = divmod(stratum, self._shape[1])
        group_name = self.groups.names[group] if self.groups else None
        class_name = self.classes.names[label] if self.classes else None
        return stratum_name(group_name, class_name)


def miss_bound_by(law: CoverageLaw, alpha: float, error: float) -> MissBound:
    """Bound the miss rate by the law of the coverage. A lucky calibration is still held to no less than alpha."""
    return MissBound(max(alpha, 1 - law.quantile(error)), error)


def _finite_count(scores: Floats) -> int:
    return int(np.count_nonzero(scores < math.inf))


def warn_of_unavailable(shortfall: UnreachableLevelError, remedy: str) -> None:
    """Warn that the level holds only among the rows whose truth is available."""
    consequence = "So the sets are made as large as is useful, and the guarantee covers only the other rows."
    warn(OutOfReachWarning(f"Over all rows, {shortfall} {consequence} {remedy}", shortfall.best_alpha))


def available_share(available: int, n: int, delta: float | None) -> str:
    """Word the sentence that goes beside a guarantee about the rows whose truth is available."""
    error = 0.05 if delta is None else delta
    least = math.floor(1000 * least_share(available, n, error)) / 1000
    counted = f"{available:,} of {n:,} here"
    return (
        f"With {percent(1 - error)} confidence, such cases are at least {percent(least)} of all ({counted}). "
        "Nothing is promised for the others."
    )


def warn_of_too_few(sizes: Mapping[str, int], alpha: float, delta: float | None, consequence: str) -> None:
    """Warn of the strata that have too few rows. `sizes` has each by its name, which is empty if there is only one."""
    needed = labels_needed(alpha, delta)
    level = describe_level(alpha, delta)
    if sizes.get("", needed) < needed:
        warn(f"{sizes['']} labelled rows are too few for {level}: {needed} are needed. So {consequence}.")
    elif short := [f"{name} has {size}" for name, size in sizes.items() if size < needed]:
        warn(f"{needed} labelled rows each are needed for {level}, but {few(short)}. There, {consequence}.")
