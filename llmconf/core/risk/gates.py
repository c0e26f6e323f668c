"""Rules that bound the share of wrong answers among those given automatically. docs/escalation.md has the proofs."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, Floats, Ints, check_rate, check_scores, one_per_row
from llmconf.core.levels import Levelled
from llmconf.core.partitions import Partition, codes_of
from llmconf.core.randomness import Cut, check_seed
from llmconf.core.ranks import describe_level, labels_needed
from llmconf.core.risk.control import binomial_p
from llmconf.errors import InputError, option, warn

_FEWEST_TO_JUDGE_BY = 20
_MOST_GROWTH = 64


class Walk(NamedTuple):
    """What a rank walk certified. A row passes if its confidence is strictly above `threshold`, so no tie is
    ever split: every copy of a question, and every retry, gets one decision. `cut` is the row at which the walk ended."""

    cut: Cut
    threshold: float

    @property
    def shut(self) -> bool:
        return self.threshold == math.inf


SHUT = Walk(Cut(math.inf, 1.0), math.inf)


def first_test(n: int, alpha: float, delta: float) -> int:
    """Where the walk starts: 5 sqrt(n), lowered to the least count that allows as many errors.

    >>> first_test(200, 0.1, 0.1), first_test(30, 0.1, 0.1)
    (65, 22)
    """
    start = max(min(math.isqrt(25 * n), n), labels_needed(alpha, delta))
    allowed = int((binomial_p(np.arange(start), start, alpha) <= delta).sum()) - 1
    return bisect_left(range(start), True, allowed, key=lambda count: bool(binomial_p(allowed, count, alpha) <= delta))


def rank_walk(confidences: Floats, wrong: Bools, u: Floats, alpha: float, delta: float) -> Walk:
    """Test the N most confident rows for every N from `first_test`, and stop at the first failure."""
    n, start = len(confidences), first_test(len(confidences), alpha, delta)
    order = np.lexsort((-u, -confidences))
    passing = binomial_p(wrong[order].cumsum()[start - 1 :], np.arange(start, n + 1), alpha) <= delta
    last = start - 1 + int(np.logical_and.accumulate(passing).sum())
    if last < start:
        return SHUT
    if last == n:
        return Walk(Cut(-math.inf, 1.0), -math.inf)
    cut = Cut(float(confidences[order[last]]), float(u[order[last]]))
    # Only thresholds from the start of the walk onward are certified.
    return Walk(cut, cut.value if cut.value < confidences[order[start]] else math.inf)


def _certifies(confidences: Floats, walk: Walk, stricter: float, alpha: float, delta: float) -> bool:
    """Whether a walk also covers a threshold that is at least as strict."""
    start = first_test(len(confidences), alpha, delta)
    return stricter == walk.threshold or int((confidences > stricter).sum()) > start


def advice(confidences: Floats, wrong: Bools, alpha: float, delta: float, tries: int) -> str:
    """For a walk that failed: what would let one pass, without spending delta a second time on these labels."""
    n, needed = len(wrong), labels_needed(alpha, delta / tries)
    if n < needed:
        return f"{n} labelled rows are too few: {needed} are needed, so at least {needed - n} more."
    rates = wrong[np.argsort(-confidences, kind="stable")].cumsum() / np.arange(1, n + 1)
    for total in np.unique(np.geomspace(n + max(n / 10, 10), _MOST_GROWTH * n, 60).astype(int)).tolist():
        start = first_test(total, alpha, delta / tries)
        rate = rates[min(max(start * n // total, _FEWEST_TO_JUDGE_BY), n) - 1]
        if binomial_p(math.ceil(rate * start), start, alpha) <= delta / tries:
            enough = f"It would take about {float(f'{total:.2g}'):,.0f} rows like these."
            if tries > 1:
                return f"{enough} You may add to them and calibrate again, up to {tries} times in all."
            return (
                f"{enough} Label a new sample and calibrate on it alone: trying again with these rows would break "
                f"the bound. To try as that sample grows, say beforehand how often, with {option('tries')}."
            )
    return f"Even the most confident answers are {rate:.0%} wrong, so more labels will hardly help: raise alpha."


def check_tries(tries: int) -> int:
    if type(tries) is not int or tries < 1:
        raise InputError(f"tries must be a whole number, 1 or more; got {tries!r}.")
    return tries


@dataclass(frozen=True, eq=False)
class Gate(Levelled):
    """With probability 1 - delta, at most alpha of the rows that pass are wrong, within each group taken alone,
    assuming independent rows. A confidence of -inf is a row on which the model failed, which never passes.

    `tries` is how often a growing sample may be calibrated. Each try spends an equal share of delta.
    `resample` numbers those of the rows that are a sample of other traffic, for which the bound must hold too.
    """

    confidences: Floats
    wrong: Bools
    alpha: float
    delta: float
    seed: int = 0
    groups: Partition | None = None
    tries: int = 1
    resample: Ints | None = None

    @cached_property
    def walks(self) -> list[Walk]:
        u = np.random.default_rng([self.seed, 1]).random(len(self.wrong))
        level = check_rate("alpha", self.alpha), check_rate("delta", self.delta) / check_tries(self.tries)
        walks = []
        for rows in self._strata:
            samples = [rows] if self.resample is None else [rows, np.intersect1d(rows, self.resample)]
            of_samples = [rank_walk(self.confidences[own], self.wrong[own], u[own], *level) for own in samples]
            strictest = max(of_samples, key=lambda walk: walk.threshold)
            holds = all(
                _certifies(self.confidences[own], walk, strictest.threshold, *level)
                for own, walk in zip(samples, of_samples, strict=True)
            )
            walks.append(strictest if holds else SHUT)
        return walks

    @property
    def automated(self) -> float:
        """The share of its own rows that it passes."""
        pairs = zip(self._strata, self.walks, strict=True)
        passing = sum(int((self.confidences[rows] > walk.threshold).sum()) for rows, walk in pairs)
        return passing / max(len(self.wrong), 1)

    def checked(self) -> Self:
        names = [f" for group {name!r}" for name in self.groups.names] if self.groups else [""]
        for where, rows, walk in zip(names, self._strata, self.walks, strict=True):
            if walk.shut:
                if self.resample is not None:
                    where += " that also holds for shuffled options,"
                warn_of_shut(self.confidences[rows], self.wrong[rows], self.alpha, self.delta, self.tries, where)
        return self

    def strata_of(self, groups: ArrayLike | None, rows: int) -> Ints:
        """Each row's group, or -1 for an unseen one."""
        return codes_of(self.groups, groups, rows, labels_needed(self.alpha, self.delta), "everything is escalated")

    def select(self, confidences: Floats, strata: Ints) -> Bools:
        """Conformal selection within each group of a batch."""
        selected = np.zeros(len(confidences), dtype=np.bool_)
        for stratum, rows in enumerate(self._strata):
            own = (strata == stratum) & (confidences > -math.inf)
            selected[own] = select_batch(self.confidences[rows], ~self.wrong[rows], confidences[own], self.alpha)
        return selected

    @cached_property
    def _strata(self) -> list[Ints]:
        members = self.groups.members() if self.groups else [np.arange(len(self.wrong))]
        return [rows[self.confidences[rows] > -math.inf] for rows in members]

    def to_dict(self) -> dict[str, Any]:
        return {
            "rule": {"name": "rank_walk", "thresholds": [[*each.cut, each.threshold] for each in self.walks]},
            "scores": self.confidences.tolist(),
            "wrong": self.wrong.astype(int).tolist(),
            "groups": self.groups and self.groups.to_dict(),
            **stored_tries_and_resample(self.tries, self.resample),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        arrays = np.array(stored["scores"], dtype=np.float64), np.array(stored["wrong"], dtype=np.bool_)
        groups = Partition.from_dict(stored["groups"])
        loaded = cls(
            *arrays, stored["alpha"], stored["delta"], stored["seed"], groups, *read_tries_and_resample(stored)
        )
        thresholds = (map(float, each) for each in stored["rule"]["thresholds"])
        vars(loaded)["walks"] = [Walk(Cut(value, u), threshold) for value, u, threshold in thresholds]
        return loaded


def stored_tries_and_resample(tries: int, resample: Ints | None) -> dict[str, object]:
    """Each is stored only where it is used."""
    stored: dict[str, object] = {}
    if tries > 1:
        stored["tries"] = tries
    if resample is not None:
        stored["resample"] = resample.tolist()
    return stored


def read_tries_and_resample(stored: Mapping[str, Any]) -> tuple[int, Ints | None]:
    return stored.get("tries", 1), np.array(stored["resample"], dtype=np.int64) if "resample" in stored else None


def warn_of_shut(confidences: Floats, wrong: Bools, alpha: float, delta: float, tries: int, where: str) -> None:
    warn(
        f"Nothing could be certified{where} at {describe_level(alpha, delta)}, so everything is escalated. "
        + advice(confidences, wrong, alpha, delta, tries)
    )


def confidence_threshold(
    confidences: ArrayLike,
    correct: ArrayLike,
    alpha: float = 0.05,
    delta: float = 0.1,
    seed: int = 0,
    *,
    tries: int = 1,
) -> float:
    """Answer when the confidence is strictly above this. With probability 1 - delta, at most alpha of those answers
    are wrong, for independent rows. It is infinite, with a warning, where nothing can be certified.

    To call this again as the labels grow, say beforehand in `tries` how often in all: each call spends delta / tries.

    >>> confidence_threshold(range(100), np.arange(100) >= 30, alpha=0.1)
    26.0
    """
    values = check_scores(confidences)
    gate = Gate(values, ~_flags(correct, len(values)), alpha, delta, check_seed(seed), tries=tries)
    return gate.checked().walks[0].threshold


def select_batch(confidences: ArrayLike, correct: ArrayLike, new: ArrayLike, alpha: float = 0.05) -> Bools:
    """Which of a batch to answer, so that the expected wrong share among them is at most alpha, assuming that the
    batch and the labelled rows are exchangeable (Jin and Candes 2023, arXiv 2210.01408).

    Benjamini-Hochberg on p = (1 + the wrong labelled rows that are at least as confident) / (n + 1).

    >>> select_batch(range(99), np.arange(99) >= 30, [80, 10], alpha=0.1).tolist()
    [True, False]
    """
    values = check_scores(confidences)
    wrong = np.sort(values[~_flags(correct, len(values))])
    p_values = (1 + len(wrong) - np.searchsorted(wrong, check_scores(new))) / (len(values) + 1)
    ordered = np.sort(p_values)
    levels = check_rate("alpha", alpha) * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)
    return np.asarray(p_values <= ordered[ordered <= levels].max(initial=-1))


def _flags(correct: ArrayLike, rows: int) -> Bools:
    flags = one_per_row("correct", correct, rows)
    if not np.isin(flags, (0, 1)).all():
        raise InputError("correct must be true or false in every row.")
    return flags.astype(np.bool_)
