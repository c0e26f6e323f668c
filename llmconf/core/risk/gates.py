"""The gate, which bounds the share of wrong answers among those given automatically."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, Floats, Ints, check_rate, check_scores
from llmconf.core.levels import Levelled
from llmconf.core.partitions import Partition, codes_of, rows_by_code
from llmconf.core.randomness import Cut, check_seed
from llmconf.core.ranks import describe_level, labels_needed
from llmconf.core.risk.advice import warn_of_shut, warn_of_shut_pool
from llmconf.core.risk.batches import check_correct, select_batch
from llmconf.core.risk.walks import SHUT, Bound, Walk, certifies, final_walk, first_test, from_the_top, rank_walk
from llmconf.core.stored import from_fields, to_fields
from llmconf.core.strata import Stratum, certified_stratum
from llmconf.errors import InputError
from llmconf.storage.documents import Document


def check_tries(tries: int) -> int:
    """Return the number of tries, if it is a whole number from 1."""
    if type(tries) is not int or tries < 1:
        raise InputError(f"tries must be a whole number, 1 or more; got {tries!r}.")
    return tries


@dataclass(frozen=True, eq=False)
class Gate(Levelled):
    """A threshold on confidence for each group, above which a row is answered automatically.

    With probability 1 - delta, at most alpha of the rows that pass are wrong, within each group taken alone,
    assuming independent rows. A confidence of -inf is a row on which the model failed, which never passes.

    `tries` is how often a growing sample may be calibrated. Each try spends an equal share of delta.
    `resample` numbers those of the rows that are a sample of other traffic, for which the bound must hold too.
    With the `bound` "final", it is at most alpha of all rows that pass and are wrong.

    For a pool that is labelled from the top, `labelled` says which rows have a label. The others are `wrong`, which
    can only stop the walk earlier. `start` is the count at which the walk starts, if it was planned.

    `top_tie` is the highest confidence that the model can give, where many rows have just that. It must be known
    without these rows. No threshold can split such a tie, so the walk starts no earlier than at its end.
    """

    confidences: Floats
    wrong: Bools
    alpha: float
    delta: float
    seed: int = 0
    groups: Partition | None = None
    tries: int = 1
    resample: Ints | None = None
    bound: Bound = "automatic"
    labelled: Bools | None = None
    start: int | None = None
    top_tie: float | None = None

    @cached_property
    def walks(self) -> list[Walk]:
        """The walk of each group."""
        alpha = check_rate("alpha", self.alpha)
        delta = check_rate("delta", self.delta) / check_tries(self.tries)
        return [self._walk(rows, self._tie_draws, alpha, delta) for rows in self._strata]

    @property
    def order(self) -> Ints:
        """The rows that could pass, in the order in which a walk meets them."""
        order = from_the_top(self.confidences, self._tie_draws)
        return order[self.confidences[order] > -math.inf]

    @cached_property
    def _tie_draws(self) -> Floats:
        return np.random.default_rng([self.seed, 1]).random(len(self.wrong))

    def _walk(self, rows: Ints, u: Floats, alpha: float, delta: float) -> Walk:
        """The stricter of the walks on these rows and on their resample, if both certify it."""
        samples = [rows] if self.resample is None else [rows, np.intersect1d(rows, self.resample)]
        trials = [(self.confidences[sample], self.wrong[sample], u[sample]) for sample in samples]
        if self.bound == "final":
            return max((final_walk(*trial, alpha, delta) for trial in trials), key=lambda walk: walk.threshold)
        walks = [rank_walk(*trial, alpha, delta, self._start(trial[0], alpha, delta)) for trial in trials]
        strictest = max(walks, key=lambda walk: walk.threshold)
        for sample, walk in zip(samples, walks, strict=True):
            if not certifies(self.confidences[sample], walk, strictest.threshold, alpha, delta):
                return SHUT
        return strictest

    def _start(self, confidences: Floats, alpha: float, delta: float) -> int | None:
        if self.top_tie is None:
            return self.start
        usual = self.start or first_test(len(confidences), alpha, delta)
        return max(usual, int((confidences >= self.top_tie).sum()) - 1)

    @property
    def automated(self) -> float:
        """The share of the calibration rows that pass."""
        pairs = zip(self._strata, self.walks, strict=True)
        passing = sum(int((self.confidences[rows] > walk.threshold).sum()) for rows, walk in pairs)
        return passing / max(len(self.wrong), 1)

    @property
    def strata(self) -> list[Stratum]:
        """One for each group. No rows stand behind a part that answers nothing."""
        groups = self.groups.names if self.groups else [None]
        return [
            certified_stratum(group, 0 if walk.shut else len(rows), self.alpha, self.delta)
            for group, rows, walk in zip(groups, self._strata, self.walks, strict=True)
        ]

    def checked(self) -> Self:
        """Warn, once, of the groups for which nothing could be certified."""
        if self.labelled is not None:
            if self.walks[0].shut:
                hopeful = replace(self, wrong=self.wrong & self.labelled)
                wrong = self.wrong[self.labelled]
                warn_of_shut_pool(wrong, len(self.order), self.alpha, self.delta, not hopeful.walks[0].shut)
            return self
        if shut := [at for at, walk in enumerate(self.walks) if walk.shut]:
            shut.sort(key=lambda at: -len(self._strata[at]))
            names = [repr(self.groups.names[at]) for at in shut] if self.groups else []
            rows = self._strata[shut[0]]
            condition = "" if self.resample is None else " that also holds for shuffled options,"
            warn_of_shut(self.confidences[rows], self.wrong[rows], self.alpha, self.delta, self.tries, condition, names)
        return self

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return the gate at another level, from the stored scores. What is not given stays."""
        if self.labelled is not None and (alpha not in (None, self.alpha) or delta not in (None, self.delta)):
            raise InputError(
                f"This gate has only the labels that {describe_level(self.alpha, self.delta)} needed, so it serves no "
                "other level. Label new traffic for the alpha and delta that you want, or calibrate on a random sample."
            )
        return super().at(alpha, delta)

    def strata_of(self, groups: ArrayLike | None, rows: int) -> Ints:
        """Give the code of each row's group, or -1 for an unseen one."""
        return codes_of(self.groups, groups, rows, labels_needed(self.alpha, self.delta), "everything is escalated")

    def select(self, confidences: Floats, strata: Ints) -> Bools:
        """Select rows of a batch by `select_batch`, within each group."""
        selected = np.zeros(len(confidences), dtype=np.bool_)
        for stratum, new in rows_by_code(np.where(confidences > -math.inf, strata, -1)).items():
            if stratum < 0:
                continue
            rows = self._strata[stratum]
            selected[new] = select_batch(self.confidences[rows], ~self.wrong[rows], confidences[new], self.alpha)
        return selected

    @cached_property
    def _strata(self) -> list[Ints]:
        """The rows of each group that its bound is about."""
        members = self.groups.members() if self.groups else [np.arange(len(self.wrong))]
        if self.bound == "final":
            return list(members)
        return [rows[self.confidences[rows] > -math.inf] for rows in members]

    def to_dict(self) -> dict[str, object]:
        """Give the thresholds and the calibration rows as JSON values. The level and seed are for the owner to
        store."""
        return {
            "rule": {"name": "rank_walk", "thresholds": [[*each.cut, each.threshold] for each in self.walks]},
            "scores": self.confidences.tolist(),
            "wrong": self.wrong.astype(int).tolist(),
            **to_fields(self, "groups"),
            **stored_tries_and_resample(self.tries, self.resample),
            **({} if self.bound == "automatic" else {"bound": self.bound}),
            **({} if self.top_tie is None else {"top_tie": self.top_tie}),
            **({} if self.labelled is None else {"labelled": self.labelled.astype(int).tolist(), "start": self.start}),
        }

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back a gate, which keeps its stored thresholds."""
        loaded = from_fields(cls, stored, confidences=np.array(stored["scores"], dtype=np.float64))
        thresholds = (map(float, each) for each in stored["rule"]["thresholds"])
        vars(loaded)["walks"] = [Walk(Cut(value, u), threshold) for value, u, threshold in thresholds]
        return loaded


def stored_tries_and_resample(tries: int, resample: Ints | None) -> dict[str, object]:
    """Give `tries` and `resample` as JSON values, each only where it is used."""
    stored: dict[str, object] = {}
    if tries > 1:
        stored["tries"] = tries
    if resample is not None:
        stored["resample"] = resample.tolist()
    return stored


def confidence_threshold(
    confidences: ArrayLike,
    correct: ArrayLike,
    alpha: float = 0.05,
    delta: float = 0.1,
    seed: int = 0,
    *,
    tries: int = 1,
) -> float:
    """Give the confidence strictly above which to answer, so that at most `alpha` of those answers are wrong.

    The labelled rows must be independent draws from the traffic. Where they cannot show that any threshold is safe, it
    is infinite, with a warning.

    Args:
        confidences: How sure the model was of its answer to each labelled row.
        correct: Whether each of those answers was right.
        delta: The chance that an unlucky sample of labels breaks the promise.
        seed: The seed of the method's random draws.
        tries: How often in all you may call this as the labels grow. Fix it beforehand: each call spends delta / tries.

    >>> confidence_threshold(range(100), np.arange(100) >= 30, alpha=0.1)
    26.0
    """
    values = check_scores(confidences)
    gate = Gate(values, ~check_correct(correct, len(values)), alpha, delta, check_seed(seed), tries=tries)
    return gate.checked().walks[0].threshold
