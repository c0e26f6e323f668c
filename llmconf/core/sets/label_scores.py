"""How badly a label fits a row of probabilities: LAC, APS, RAPS and SAPS. Higher is worse."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from llmconf.checks import one_of
from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.ranks import conformal_quantile
from llmconf.errors import InputError

LabelScoreName = Literal["lac", "aps", "raps", "saps"]
_DEFAULT_PENALTY = {"raps": 0.05, "saps": 0.2}
_PENALTIES = {"raps": (0.001, 0.01, 0.1, 0.2, 0.5), "saps": (0.02, 0.05, 0.1, 0.35, 0.5)}
_NARROW = 16  # NumPy is slow along short rows, so these are laid out column by column


@dataclass(frozen=True)
class LabelScore:
    """A score for a label with probability p and rank r, mass m ranked ahead of it, and a uniform draw u per row:

    lac   1 - p
    aps   m + u p
    raps  m + u p + penalty * max(r - free_ranks, 0)
    saps  u p if r = 1, else max(p) + penalty * (r - 2 + u)

    Equal probabilities rank in column order. `of_truth` and `within` are short cuts to `of_all`, and agree
    with it to the last bit, which ties between calibration and prediction depend on.

    >>> LabelScore("aps").of_all(np.array([[0.25, 0.5, 0.25]]), u=np.array([0.5]))
    array([[0.625, 0.25 , 0.875]])
    """

    name: str = "lac"
    penalty: float = 0.0
    free_ranks: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", one_of("score", self.name, LabelScoreName))
        if not 0 <= self.penalty < math.inf or self.free_ranks < 0:
            raise InputError(f"penalty and free_ranks must be 0 or more; got {self.penalty}, {self.free_ranks}.")

    @classmethod
    def named(cls, name: str, penalty: float | None = None, free_ranks: int | None = None) -> "LabelScore":
        """Make the score that a user's arguments ask for, with the defaults filled in."""
        name = one_of("score", name, LabelScoreName)
        score = cls(name, _DEFAULT_PENALTY.get(name, 0.0), 2 if name == "raps" else 0)
        if (penalty is not None and name not in _PENALTIES) or (free_ranks is not None and name != "raps"):
            raise InputError(f"penalty is for raps and saps, and free_ranks for raps; the score is {name}.")
        return replace(
            score,
            penalty=score.penalty if penalty is None else float(penalty),
            free_ranks=score.free_ranks if free_ranks is None else int(free_ranks),
        )

    @property
    def randomised(self) -> bool:
        """True if the score uses the uniform draw."""
        return self.name != "lac"

    def of_all(self, probs: Floats, u: Floats) -> Floats:
        """Score every label of every row."""
        if not self.randomised:
            return 1 - probs
        order = np.argsort(-probs, axis=1, kind="stable")
        scores = np.empty_like(probs)
        np.put_along_axis(scores, order, self._by_rank(np.take_along_axis(probs, order, axis=1), u), axis=1)
        return scores

    def of_truth(self, probs: Floats, truths: Ints, u: Floats) -> Floats:
        """Score each row's true label. A truth of -1 is in no column, and scores infinity."""
        true = probs.ravel()[np.arange(len(probs)) * probs.shape[1] + truths]
        if self.randomised:
            probs = _laid_out(probs)
            ahead = probs > true[:, None]
            if np.count_nonzero(tied := probs == true[:, None]) > len(probs):
                ahead |= tied & (np.arange(probs.shape[1]) < truths[:, None])
            mass = np.einsum("rc,rc->r", _summable(probs), ahead)
            scores = self._formula(_summable(true), _count(ahead) + 1, mass, _summable(probs.max(axis=1)), u)
        else:
            scores = 1 - true
        scores[truths < 0] = np.inf
        return scores

    def within(self, probs: Floats, thresholds: Floats, u: Floats) -> Bools:
        """Say which labels score at most their threshold. `thresholds` broadcasts against `probs`."""
        if not self.randomised or thresholds.shape[1] > 1:
            return self.of_all(probs, u) <= thresholds
        # Scores grow with the rank, so a set is the top few, and sorting values is far faster than indices.
        ranked = _descending(probs)
        sizes = _count(self._by_rank(ranked, u) <= thresholds)
        least = np.where(sizes > 0, ranked[np.arange(len(probs)), sizes - 1], np.inf)
        sets = _laid_out(probs) >= least[:, None]
        if len(tied := np.flatnonzero(_count(sets) > sizes)):
            of_tied = np.broadcast_to(thresholds, (len(probs), 1))[tied]
            sets[tied] = self.of_all(probs[tied], u[tied]) <= of_tied
        return sets

    def tuned(self, probs: Floats, truths: Ints, u: Floats, alpha: float) -> "LabelScore":
        """Choose the penalty that gives these rows the smallest sets. They must not go on to set the threshold."""

        def size(score: LabelScore) -> int:
            threshold = conformal_quantile(score.of_truth(probs, truths, u), alpha)
            return int((score.within(probs, np.array([[threshold]]), u) & (probs > 0)).sum())

        others = [replace(self, penalty=penalty) for penalty in _PENALTIES.get(self.name, ())]
        return min([self, *others], key=size) if others else self

    def _by_rank(self, ranked: Floats, u: Floats) -> Floats:
        probs = _summable(ranked)
        ranks = np.arange(1, ranked.shape[1] + 1)
        return self._formula(probs, ranks, _running_sum(probs) - probs, probs[:, :1], u[:, None])

    def _formula(self, probs: Floats, ranks: Ints, mass_ahead: Floats, top: Floats, u: Floats) -> Floats:
        if self.name == "saps":
            return np.where(ranks == 1, u * top, top + self.penalty * (ranks - 2 + u))
        scores = u * probs
        scores += mass_ahead
        if self.name == "raps":
            scores += self.penalty * np.maximum(ranks - self.free_ranks, 0)
        return scores


class SharedTies(LabelScore):
    """A score under which equal probabilities all score as the first of them, so the order of columns decides
    nothing.

    >>> SharedTies("aps").of_all(np.array([[0.25, 0.5, 0.25]]), u=np.array([0.5]))
    array([[0.625, 0.25 , 0.625]])
    """

    def of_truth(self, probs: Floats, truths: Ints, u: Floats) -> Floats:
        """Score each row's true label, with no short cut."""
        return np.where(truths < 0, np.inf, self.of_all(probs, u)[np.arange(len(probs)), truths])

    def within(self, probs: Floats, thresholds: Floats, u: Floats) -> Bools:
        """Say which labels score at most their threshold, with no short cut."""
        return self.of_all(probs, u) <= thresholds

    def _by_rank(self, ranked: Floats, u: Floats) -> Floats:
        opens_a_tie = np.diff(ranked, axis=1, prepend=np.inf) < 0
        first = np.maximum.accumulate(np.where(opens_a_tie, np.arange(ranked.shape[1]), 0), axis=1)
        return np.take_along_axis(super()._by_rank(ranked, u), first, axis=1)


def _summable(probs: Floats) -> Floats:
    """Rounded to multiples of 2 ** -51, whose sums are exact, and so the same in any order."""
    rounded = probs + 2.0
    rounded -= 2.0
    return rounded


def _laid_out(rows: Floats) -> Floats:
    return np.asfortranarray(rows) if rows.shape[1] <= _NARROW else rows


def _descending(probs: Floats) -> Floats:
    return _laid_out(np.sort(probs, axis=1)[:, ::-1])


def _running_sum(rows: Floats) -> Floats:
    if rows.shape[1] > _NARROW:
        return rows.cumsum(axis=1)
    sums = rows.copy(order="F")
    for column in range(1, sums.shape[1]):
        sums[:, column] += sums[:, column - 1]
    return sums


def _count(flags: Bools) -> Ints:
    return np.asarray(flags.sum(axis=1, dtype=np.int32), dtype=np.int64)
