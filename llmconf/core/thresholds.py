"""Thresholds from calibration scores: one in all, or one per group, per class or per both (Mondrian)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, check_rate, check_scores
from llmconf.core.coverage import CoverageLaw
from llmconf.core.levels import Levelled
from llmconf.core.partitions import Partition, codes_of, few
from llmconf.core.ranks import describe_level, labels_needed, order_statistic, rank, unreachable
from llmconf.core.statements import Subject, percent, sentence
from llmconf.core.strata import MissBound, Stratum, least_share, stratum_name
from llmconf.errors import InputError, OutOfReachWarning, UnreachableLevelError, option, warn

NOTHING_RULED_OUT = "nothing is ruled out"


@dataclass(frozen=True, eq=False)
class Thresholds(Levelled):
    """Bounds P(a new row's score > its threshold) by alpha within each stratum, assuming that the new row and
    the stratum's calibration rows are exchangeable. With `delta`, and independent rows, each stratum's miss
    rate is at most alpha with probability 1 - delta.

    A score of +inf is a row that no set can cover. A stratum with too few rows gets an infinite threshold.

    With `among_available`, the guarantee is about the rows whose truth is available: those with a finite score. The
    rank is still taken among all rows, which is stricter, but stops at the last finite score. No level is then
    refused while any truth is available, so a bound on their share does not depend on having got a calibration.
    """

    scores: Floats
    alpha: float
    delta: float | None = None
    groups: Partition | None = None
    classes: Partition | None = None
    among_available: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", check_rate("alpha", self.alpha))
        if self.delta is not None:
            object.__setattr__(self, "delta", check_rate("delta", self.delta))
        self.scores.setflags(write=False)

    @cached_property
    def table(self) -> Floats:
        """Groups by classes. A side that is not divided has length 1."""
        values = [order_statistic(part, law.rank) for part, law in zip(self._strata, self._laws, strict=True)]
        table = np.array(values).reshape(self._shape)
        table.setflags(write=False)
        return table

    def checked(self, consequence: str = NOTHING_RULED_OUT) -> Self:
        """Refuse a level that is out of reach, and warn of strata that have too few rows."""
        needed = labels_needed(self.alpha, self.delta)
        blocked = [
            self._unreachable(index)
            for index, part in enumerate(self._strata)
            if len(part) >= needed and _finite_count(part) < rank(len(part), self.alpha, self.delta)
        ]
        if blocked:
            worst = max(blocked, key=lambda error: error.best_alpha or 1.0)
            if not (self.among_available and self.available):
                raise worst
            warn_of_unavailable(worst)
        trivial = np.flatnonzero(self.table.ravel() == math.inf).tolist()
        sizes = {self._describe(index): self._laws[index].n for index in trivial}
        warn_of_too_few(sizes, self.alpha, self.delta, consequence)
        return self

    def for_rows(self, groups: ArrayLike | None, rows: int, weights: ArrayLike | None = None) -> Floats:
        """Thresholds that broadcast against (rows, classes). An unseen group gets infinity and a warning."""
        if weights is not None:
            self._new_weights(weights, rows)
        if self.groups is None and groups is None:
            return self.table
        return np.vstack([self.table, np.full(self._shape[1], math.inf)]).take(self.group_codes(groups, rows), axis=0)

    def group_codes(self, groups: ArrayLike | None, rows: int) -> Ints:
        return codes_of(self.groups, groups, rows, labels_needed(self.alpha, self.delta), NOTHING_RULED_OUT)

    def p_values(self, scores: Floats, groups: ArrayLike | None, weights: ArrayLike | None, u: Floats | None) -> Floats:
        """For rows by classes, the share of the stratum, the row itself included, that scores as badly. With a draw
        `u` for each row, ties count by that share."""
        codes, own, classes = (
            self.group_codes(groups, len(scores)),
            self._new_weights(weights, len(scores)),
            self._shape[1],
        )
        p_values = np.ones(scores.shape)
        for stratum, (known, cumulative) in enumerate(self._sorted):
            rows, columns = (
                codes == stratum // classes,
                [stratum % classes] if self.classes else np.arange(scores.shape[1]),
            )
            cells, weight = np.ix_(rows, columns), own[rows, None]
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
        return self.groups is not None or self.classes is not None

    def guarantee(self, event: str, row: str = "row") -> str:
        return self.statement(event, Subject.of(row))

    def statement(self, event: str, row: Subject) -> str:
        """One sentence. `event` is what happens to a covered row, as in "the set holds the true class"."""
        n = self.available if self.among_available else len(self.scores)
        return sentence(event, row, self.alpha, self.delta, n, self.scope)

    @property
    def scope(self) -> str:
        sides = [name for name, side in (("group", self.groups), ("true class", self.classes)) if side]
        return f", within each {' and '.join(sides)}" if sides else ""

    @property
    def available(self) -> int:
        """How many of the rows have a truth that some set can hold."""
        return _finite_count(self.scores)

    @property
    def strata(self) -> list[Stratum]:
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
        """For each stratum, the rows that its guarantee rests on, and the rank of its threshold among them."""
        laws = {size: CoverageLaw.of(size, self.alpha, self.delta) for size in set(map(len, self._strata))}
        whole = [laws[len(part)] for part in self._strata]
        if not self.among_available:
            return whole
        needed = labels_needed(self.alpha, self.delta)
        return [
            CoverageLaw(available, min(law.rank, available) if available >= needed else available + 1)
            for available, law in zip(map(_finite_count, self._strata), whole, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "scores": self.scores.tolist(),
            "groups": self.groups and self.groups.to_dict(),
            "classes": self.classes and self.classes.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], alpha: float, delta: float | None) -> Self:
        groups, classes = (Partition.from_dict(stored[side]) for side in ("groups", "classes"))
        return cls(check_scores([float(score) for score in stored["scores"]]), alpha, delta, groups, classes)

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
        return stratum_name(
            self.groups.names[group] if self.groups else None, self.classes.names[label] if self.classes else None
        )

    def _unreachable(self, stratum: int) -> UnreachableLevelError:
        scores, where = self._strata[stratum], f" for {self._describe(stratum)}" if self.divided else ""
        return unreachable(self.alpha, self.delta, int((scores == math.inf).sum()), len(scores), where)


def miss_bound_by(law: CoverageLaw, alpha: float, error: float) -> MissBound:
    """A calibration that was lucky is still held to no less than alpha."""
    return MissBound(max(alpha, 1 - law.quantile(error)), error)


def _finite_count(scores: Floats) -> int:
    return int(np.count_nonzero(scores < math.inf))


def warn_of_unavailable(shortfall: UnreachableLevelError) -> None:
    consequence = (
        "So the sets are as large as can help, and the guarantee is about the other rows alone. Retrieve or draw "
        f"more candidates or, for sampled answers, escalate such questions with {option('abstain')}."
    )
    warn(OutOfReachWarning(f"Over all rows, {shortfall} {consequence}", shortfall.best_alpha))


def available_share(available: int, n: int, delta: float | None) -> str:
    """The sentence that goes beside a guarantee about the rows whose truth is available."""
    error = 0.05 if delta is None else delta
    least = math.floor(1000 * least_share(available, n, error)) / 1000
    counted = f"{available:,} of {n:,} here"
    return f"With {percent(1 - error)} confidence, those are at least {percent(least)} of all ({counted})."


def warn_of_too_few(sizes: Mapping[str, int], alpha: float, delta: float | None, consequence: str) -> None:
    """`sizes` has the rows of each stratum by its description, which is empty where there is only one."""
    needed, level = labels_needed(alpha, delta), describe_level(alpha, delta)
    if sizes.get("", needed) < needed:
        warn(f"{sizes['']} labelled rows are too few for {level}: {needed} are needed. So {consequence}.")
    elif short := [f"{name} has {size}" for name, size in sizes.items() if size < needed]:
        warn(f"{needed} labelled rows each are needed for {level}, and {few(short)}. There, {consequence}.")
