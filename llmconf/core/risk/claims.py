"""Claim filtering (Mohri and Hashimoto 2024, arXiv 2402.10978), as conformal risk control.

Lowering a threshold admits claims one at a time, and raises each response's loss. The threshold is the confidence
of the claim at which the total loss of the calibration responses would first exceed a budget, and only claims
strictly above it are kept. With a loss of 0 or 1 that is the split conformal threshold.

Where claims lean on each other, or their running product counts, confidences are first turned into levels that do not
depend on the threshold. Calibration and prediction share that step, so the same claims go together in both.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.checks import one_of
from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.coverage import CoverageLaw
from llmconf.core.levels import Levelled
from llmconf.core.partitions import Partition, codes_of
from llmconf.core.randomness import Cut, above
from llmconf.core.ranks import ROUNDING, labels_needed, loss_allowed, misses_allowed
from llmconf.core.risk.p_values import hoeffding_bentkus_p
from llmconf.core.statements import Subject, percent, statement
from llmconf.core.stored import from_fields, to_fields
from llmconf.core.strata import MissBound, Stratum, stratum_name
from llmconf.core.thresholds import miss_bound_by, warn_of_too_few
from llmconf.errors import InputError, option
from llmconf.storage.documents import Document

PromiseName = Literal["none_false", "few_false", "false_share"]
_NOTHING_KEPT = "no claim is kept"
_KEEP_NONE = Cut(math.inf, 0.0)
_KEEP_ALL = Cut(-math.inf, 0.0)


@dataclass(frozen=True)
class Promise:
    """What a claim filter bounds. `max_false` is the number of false claims that a response may keep, unless their
    share is bounded."""

    name: str = "none_false"
    max_false: int = 0

    @classmethod
    def named(cls, name: str | None, max_false: int | None) -> Self:
        """Make the promise that a user's arguments ask for, with the defaults filled in."""
        if max_false is not None and (type(max_false) is not int or max_false < 0):
            raise InputError(f"max_false must be a whole number, 0 or more; got {max_false!r}.")
        if not name:
            name = "few_false" if max_false else "none_false"
        name = one_of("promise", name, PromiseName)
        if max_false and name != "few_false":
            raise InputError(f"{option('max_false')} is for the promise few_false, not for {name}.")
        if max_false is None:
            max_false = 1 if name == "few_false" else 0
        return cls(name, max_false)

    @property
    def on_share(self) -> bool:
        """True if the share of false claims is bounded, and not their number."""
        return self.name == "false_share"

    def budget(self, n: int, alpha: float, delta: float | None) -> float:
        """Give the most total loss that n responses may have. It is negative where they are too few."""
        if not self.on_share:
            return misses_allowed(n, alpha, delta)
        if delta is None:
            return loss_allowed(n, alpha)
        hundredths = range(100 * n + 1)
        first_to_fail = bisect_left(
            hundredths, True, key=lambda k: bool(hoeffding_bentkus_p(k / 100, n, alpha) > delta)
        )
        return (first_to_fail - 1) / 100

    def rises(self, confidences: Floats, owners: Ints, false: Bools) -> Floats:
        """Give what admitting each claim adds to the greatest loss that its response has had so far."""
        order = np.lexsort((false, -confidences, owners))
        owner = owners[order]
        wrong = false[order].cumsum()
        first = np.searchsorted(owner, owner)
        wrong -= (wrong - false[order])[first]
        position = np.arange(len(order)) - first
        loss = wrong / (position + 1) if self.on_share else wrong > self.max_false
        # Each response is lifted above the one before, so that one running maximum serves all.
        greatest = np.maximum.accumulate(loss + 2.0 * owner)
        rises = np.empty(len(order))
        rises[order] = np.where(position == 0, loss, np.diff(greatest, prepend=0.0))
        return rises

    def claim(self, rows: str, alpha: float, fault: str, where: str) -> str:
        """Word what is promised of `rows`. A `fault`, such as a "false claim", counts `where` this says."""
        if self.on_share:
            return f"the share of {fault}s {where} is at most {percent(alpha)} for {rows}"
        faults = f"at most {self.max_false} {fault}" if self.max_false else f"no {fault}"
        return f"at least {percent(1 - alpha)} of {rows} have {faults}{'s' if self.max_false > 1 else ''} {where}"


@dataclass(frozen=True, eq=False)
class Leaning:
    """Which claims need which others, by their positions among all claims.

    claims    those that lean on another, in rising order, each once for every claim that it needs
    needs     the earlier claim of the same response that each of them needs
    lead_ins  the claims that only introduce others, as "The steps are:" does, in rising order
    """

    claims: Ints
    needs: Ints
    lead_ins: Ints

    def under_their_needs(self, levels: Floats) -> Floats:
        """Lower each claim to the lowest of the claims that it needs, directly or through others."""
        lowered = levels.tolist()
        for claim, needed in zip(self.claims.tolist(), self.needs.tolist(), strict=True):
            lowered[claim] = min(lowered[claim], lowered[needed])
        return np.array(lowered, dtype=np.float64)

    def without_lone_lead_ins(self, levels: Floats) -> Floats:
        """Lower each lead-in to the highest of the claims that need it, so that it never stands over nothing."""
        followers: dict[int, list[int]] = {lead_in: [] for lead_in in self.lead_ins.tolist()}
        for claim, needed in zip(self.claims.tolist(), self.needs.tolist(), strict=True):
            if needed in followers:
                followers[needed].append(claim)
        lowered = levels.copy()
        for lead_in, claims in reversed(followers.items()):
            lowered[lead_in] = lowered[claims].max()
        return lowered


def running_products(log_odds: Floats, ranking: Floats, owners: Ints) -> Floats:
    """Give the log of the chance that a claim is true together with all that rank above it in its response.

    Each response is summed apart, so that it has the same last bits in any batch. Of equals, the earlier ranks first.

    >>> np.exp(running_products(np.zeros(3), np.array([1.0, 2.0, 0.0]), np.array([0, 0, 1]))).tolist()
    [0.25, 0.5, 0.5]
    """
    order = np.lexsort((-ranking, owners))
    log_chances = (-np.logaddexp(0, -log_odds[order])).tolist()
    starts = np.flatnonzero(np.diff(owners, prepend=-1)).tolist()
    sums: list[float] = []
    for start, stop in pairwise([*starts, len(order)]):
        sums += accumulate(log_chances[start:stop])
    products = np.empty(len(order))
    products[order] = sums
    return products


@dataclass(frozen=True, eq=False)
class Claims:
    """The scored claims of some responses. `scores` is claims by scorers, and `owners`, which never falls, has each
    claim's response. `u` has a uniform draw for each response, which breaks ties between responses."""

    scores: Floats
    owners: Ints
    u: Floats
    leaning: Leaning | None = None

    def features(self) -> Floats:
        """Give each score, then each score's mean over the response: false claims come in company."""
        counts = np.bincount(self.owners)[self.owners]
        means = [np.bincount(self.owners, column)[self.owners] / counts for column in self.scores.T]
        return np.column_stack([self.scores, *means])

    def confidences(self, weights: Sequence[float]) -> Floats:
        """Give each claim's weighted score. It is summed in one order, so it has the same last bits in any batch."""
        columns = (self.scores if len(weights) == self.scores.shape[1] else self.features()).T
        return sum(
            (weight * column for weight, column in zip(weights, columns, strict=True)), np.zeros(len(self.owners))
        )


def equal_weights(scores: Floats) -> list[float]:
    """Give the weights of the mean z-score, which needs no labels. A scorer that never varies gets none."""
    spreads = np.where(np.ptp(scores, axis=0) > 0, scores.std(axis=0), 0) if len(scores) else np.ones(scores.shape[1])
    return [1 / (spread * len(spreads)) if spread else 0.0 for spread in spreads.tolist()]


@dataclass(frozen=True, eq=False)
class ClaimRule(Levelled):
    """A threshold on the confidence of claims. It bounds the expected loss of a new response by alpha, assuming that it
    and the calibration responses of its group are exchangeable. With `delta` and independent responses, the bound holds
    with probability 1 - delta.

    `weights` must come from other responses than `claims`. Without them, scores are put on one scale by the
    calibration claims *together with* those of the new response, which treats all alike and so is exactly
    valid, though only on average.

    With an `intercept`, it and the weighted scores add up to the log-odds of a claim's being true. The threshold may
    then be set on the running `product` of a response's probabilities, from its surest claim down. Their log-odds
    are first multiplied by `sharpness`; the higher that is, the more the least sure claim decides alone.
    """

    claims: Claims
    false: Bools
    weights: Sequence[float] | None
    promise: Promise
    alpha: float
    delta: float | None = None
    groups: Partition | None = None
    intercept: float | None = None
    product: bool = False
    sharpness: float = 1.0

    def checked(self) -> Self:
        """Refuse a delta that the scaling cannot support, and warn of groups that have too few responses."""
        if self.weights is None and self.delta is not None:
            raise InputError(
                f"This calibration cannot be given a delta afterwards: calibrate again, with {option('delta')}."
            )
        names = [f"group {name!r}" for name in self.groups.names] if self.groups else [""]
        warn_of_too_few(dict(zip(names, self._sizes, strict=True)), self.alpha, self.delta, _NOTHING_KEPT)
        return self

    def guarantee(self, row: str | Subject, fault: str = "false claim", where: str = "after filtering") -> str:
        """Word the guarantee for a new `row`."""
        scope = ", within each group" if self.groups else ""
        claim = self.promise.claim(Subject.of(row).new, self.alpha, fault, where)
        sentence = statement(claim, row, self.delta, len(self.claims.u), scope)
        if self.promise.on_share:
            return f"{sentence} The share is taken for each row and then averaged, and is 0% if nothing is kept."
        return sentence

    @property
    def strata(self) -> list[Stratum]:
        """The stratum of each group."""
        strata = []
        for at, group in enumerate(self.groups.names if self.groups else [None]):
            size = self._sizes[at]
            law = None if self.promise.on_share else CoverageLaw.of(size, self.alpha, self.delta)
            bound = partial(miss_bound_by, law, self.alpha) if law else partial(self._share_bound, at)
            strata.append(Stratum(stratum_name(group), group, None, size, law, bound))
        return strata

    def _share_bound(self, stratum: int, error: float) -> MissBound:
        """The least mean share that the stratum's budget would have certified at this error."""
        budget = self._budgets[stratum]
        size = self._sizes[stratum]
        levels = np.linspace(self.alpha, 1 - 1e-9, 1000).tolist()

        def holds(level: float) -> bool:
            return budget < 0 or bool(hoeffding_bentkus_p(budget, size, level) <= error)

        return MissBound(levels[min(bisect_left(levels, True, key=holds), len(levels) - 1)], error)

    def strata_of(self, groups: ArrayLike | None, responses: int) -> Ints:
        """Give the code of each response's group, or -1 where that has too few labels or none."""
        codes = codes_of(self.groups, groups, responses, self._labels_needed, _NOTHING_KEPT)
        return np.where(self._size_table[codes] >= self._labels_needed, codes, -1)

    def filter(self, new: Claims, strata: Ints) -> tuple[Floats, Bools]:
        """Give each claim's confidence, and whether it is kept. With an intercept, a confidence is a probability."""
        if self.weights is not None:
            confidences = new.confidences(self.weights)
            levels = self._levels(new, confidences)
            cuts = self._cut_table[strata]
        else:
            confidences = np.empty(len(new.owners))
            cuts = np.tile(_KEEP_NONE, (len(strata), 1))
            starts = np.searchsorted(new.owners, np.arange(len(strata) + 1)).tolist()
            for response, stratum in enumerate(strata.tolist()):
                rows = slice(starts[response], starts[response + 1])
                weights = equal_weights(np.asfortranarray(np.concatenate([self.claims.scores, new.scores[rows]])))
                confidences[rows] = Claims(new.scores[rows], new.owners[rows], new.u).confidences(weights)
                if stratum >= 0:
                    cuts[response] = self._cut(self._levels(self.claims, self.claims.confidences(weights)), stratum)
            levels = self._levels(new, confidences)
        if self.intercept is not None:
            confidences = np.exp(-np.logaddexp(0, -confidences - self.intercept))
        return confidences, above(levels, new.u[new.owners], cuts[new.owners])

    def _levels(self, claims: Claims, confidences: Floats) -> Floats:
        """What the threshold is set on."""
        levels = claims.leaning.under_their_needs(confidences) if claims.leaning else confidences
        if self.product:
            log_odds = self.sharpness * (confidences + (self.intercept or 0.0))
            levels = running_products(log_odds, levels, claims.owners)
        return claims.leaning.without_lone_lead_ins(levels) if claims.leaning else levels

    @cached_property
    def _sizes(self) -> list[int]:
        return list(map(len, self.groups.members())) if self.groups else [len(self.claims.u)]

    @cached_property
    def _labels_needed(self) -> int:
        return labels_needed(self.alpha, self.delta)

    @cached_property
    def _size_table(self) -> Ints:
        """The size of each stratum, and last that of an unseen one."""
        return np.array([*self._sizes, 0])

    @cached_property
    def _cut_table(self) -> Floats:
        """The cut of each stratum, and last that of one with too few labels."""
        return np.array([*self._cuts, _KEEP_NONE])

    @cached_property
    def _budgets(self) -> list[float]:
        by_size = {size: self.promise.budget(size, self.alpha, self.delta) + ROUNDING for size in set(self._sizes)}
        return [by_size[size] for size in self._sizes]

    @cached_property
    def _claims_of(self) -> list[Ints]:
        """For each stratum, the claims that can raise a loss."""
        harmful = np.flatnonzero(self.false | self.promise.on_share)
        if not self.groups:
            return [harmful]
        return Partition(self.groups.names, self.groups.codes[self.claims.owners[harmful]]).divide(harmful)

    @cached_property
    def _cuts(self) -> list[Cut]:
        confidences = self.claims.confidences(self.weights or equal_weights(self.claims.scores))
        levels = self._levels(self.claims, confidences)
        return [self._cut(levels, stratum) for stratum in range(len(self._sizes))]

    def _cut(self, levels: Floats, stratum: int) -> Cut:
        if self._budgets[stratum] < 0:
            return _KEEP_NONE
        rows = self._claims_of[stratum]
        values = levels[rows]
        owners = self.claims.owners[rows]
        rises = self.promise.rises(values, owners, self.false[rows])
        rising = rises > 0
        values, owners, rises = values[rising], owners[rising], rises[rising]
        u = self.claims.u[owners]
        order = np.lexsort((-u, -values))
        within = int(np.searchsorted(rises[order].cumsum(), self._budgets[stratum], side="right"))
        return Cut(float(values[order[within]]), float(u[order[within]])) if within < len(order) else _KEEP_ALL

    def to_dict(self) -> dict[str, object]:
        """Give the rule and its calibration claims as JSON values."""
        thresholds = None if self.weights is None else [list(cut) for cut in self._cuts]
        rule: dict[str, object] = {"promise": asdict(self.promise), "weights": self.weights, "thresholds": thresholds}
        # What is unused is left out, so that a file without it keeps its id.
        if self.intercept is not None:
            rule |= to_fields(self, "intercept", "product", "sharpness")
        if self.claims.leaning:
            rule["leaning"] = to_fields(self.claims.leaning)
        return {
            "alpha": self.alpha,
            "delta": self.delta,
            "rule": rule,
            "scores": self.claims.scores.T.tolist(),
            "false": self.false.astype(int).tolist(),
            "responses": self.claims.owners.tolist(),
            "tie_breaks": self.claims.u.tolist(),
            **to_fields(self, "groups"),
        }

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """Read back what `to_dict` wrote."""
        rule = stored["rule"]
        claims = Claims(
            scores=np.array(stored["scores"], dtype=np.float64).T,
            owners=np.array(stored["responses"], dtype=np.int64),
            u=np.array(stored["tie_breaks"], dtype=np.float64),
            leaning=from_fields(Leaning, rule["leaning"]) if "leaning" in rule else None,
        )
        return from_fields(cls, {**stored, **rule}, claims=claims, promise=Promise(**rule["promise"]))
