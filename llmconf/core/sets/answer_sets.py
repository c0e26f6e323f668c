"""Calibrated rules for sets of sampled answers. The loss is always that of the set that a user would get."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.partitions import Partition
from llmconf.core.ranks import describe_level, labels_needed, unreachable
from llmconf.core.risk.control import ParetoTest
from llmconf.core.risk.sequences import pareto_order
from llmconf.core.sets.stopping import (
    SET_SCORES,
    Abstaining,
    Draws,
    ExpectedVotes,
    FewDraws,
    Frequency,
    Rejecting,
    Sets,
    SetScoreName,
)
from llmconf.core.statements import Subject, sentence
from llmconf.core.stored import from_fields, to_fields
from llmconf.core.strata import MissBound, Stratum, certified_stratum, least_share
from llmconf.core.thresholds import Thresholds, warn_of_unavailable
from llmconf.errors import option, warn
from llmconf.storage.documents import Document

Family = Frequency | ExpectedVotes | FewDraws | Rejecting | Abstaining
_FAMILIES: dict[str, type[Family]] = {family.__name__: family for family in get_args(Family)}
_EVENT = "the set holds an acceptable answer"
_REMEDY = f"Draw more answers, or calibrate with {option('abstain')}, which escalates such questions."
_GRID = np.linspace(0, 1, 13)
_SIMILARITIES = (0.1, 0.3, 0.5, 0.7, 1.0)
_KEEP_THRESHOLDS = (0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1.0)


class AnswerRule(ABC):
    """A calibrated rule for when to stop drawing answers, and which to keep."""

    family: Family

    @property
    @abstractmethod
    def level(self) -> tuple[float, float | None]:
        """The rule's alpha and delta."""

    @property
    def alpha(self) -> float:
        return self.level[0]

    @property
    def delta(self) -> float | None:
        return self.level[1]

    @abstractmethod
    def settings_for(self, groups: ArrayLike | None, rows: int) -> Floats:
        """Give each row's threshold or setting. It is all infinite where nothing could be calibrated."""

    @abstractmethod
    def sets(self, draws: Draws, settings: Floats) -> Sets:
        """Give each prompt's set, under the settings from `settings_for`."""

    @abstractmethod
    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return the rule at another level. What is None stays."""

    @abstractmethod
    def guarantee(self, subject: Subject) -> str:
        """Word the guarantee for this subject."""

    @property
    @abstractmethod
    def availability(self) -> tuple[int, int] | None:
        """The number of rows with an acceptable answer in reach, and of all rows, if the promise is about the
        former."""

    @property
    @abstractmethod
    def strata(self) -> list[Stratum]:
        """The parts of the traffic that each have a guarantee."""

    @abstractmethod
    def to_dict(self) -> dict[str, object]:
        """Give the rule as JSON values. The level is for the owner to store."""

    def draws_needed(self, draws: Draws, settings: Floats) -> Ints:
        """Give the fewest draws with which each prompt could be done. It is done if it has that many."""
        return self.sets(self.family.soonest(draws), settings).draws

    @staticmethod
    def from_dict(document: Document) -> "AnswerRule":
        """Read back a rule of any family, at the document's level."""
        rule = document["rule"]
        alpha = document["alpha"]
        delta = document["delta"]
        family = from_fields(_FAMILIES[rule["family"]], rule["constants"])
        if isinstance(family, Frequency | FewDraws):
            thresholds = Thresholds.from_dict(document, alpha, delta)
            return NestedRule(family, replace(thresholds, among_available=True, remedy=_REMEDY))
        test = from_fields(ParetoTest, rule, alpha=alpha, delta=delta)
        return TestedRule(family, np.array(rule["settings"], dtype=np.float64), test)

    def _described(self) -> dict[str, object]:
        return {"family": type(self.family).__name__, "constants": asdict(self.family)}


@dataclass(frozen=True, eq=False)
class NestedRule(AnswerRule):
    """A rule for sets that grow with one threshold. A row's score is the least threshold that covers it, so the
    guarantee is that of `Thresholds`, and no row is spent on tuning."""

    family: Frequency | FewDraws
    thresholds: Thresholds

    @classmethod
    def calibrate(
        cls,
        family: Frequency | FewDraws,
        scores: Floats,
        alpha: float,
        delta: float | None = None,
        groups: Partition | None = None,
    ) -> Self:
        """Set the threshold from the family's `least_thresholds` for the labelled rows."""
        return cls(family, Thresholds(scores, alpha, delta, groups, among_available=True, remedy=_REMEDY).checked())

    @property
    def level(self) -> tuple[float, float | None]:
        return self.thresholds.alpha, self.thresholds.delta

    def settings_for(self, groups: ArrayLike | None, rows: int) -> Floats:
        return np.broadcast_to(self.thresholds.for_rows(groups, rows), (rows, 1))

    def sets(self, draws: Draws, settings: Floats) -> Sets:
        return self.family.sets(draws, settings[:, 0])

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        return replace(self, thresholds=self.thresholds.at(alpha, delta))

    def guarantee(self, subject: Subject) -> str:
        return self.thresholds.guarantee(_EVENT, subject)

    @property
    def availability(self) -> tuple[int, int]:
        return self.thresholds.available, len(self.thresholds.scores)

    @property
    def strata(self) -> list[Stratum]:
        return self.thresholds.strata

    def to_dict(self) -> dict[str, object]:
        return {
            "rule": {**self._described(), "thresholds": self.thresholds.table.tolist()},
            **self.thresholds.to_dict(),
        }


@dataclass(frozen=True, eq=False)
class TestedRule(AnswerRule):
    """A rule with several thresholds, set by Pareto testing: candidates are found and ordered on tuning rows, and
    tested in that order on the others. With probability 1 - delta, the chosen one misses at most alpha of the rows that
    it does not abstain on, if rows are independent draws from one distribution.

    A rule that cannot abstain is about the rows with an acceptable answer in reach, which a bound over all rows
    implies. Where no candidate passes it keeps every answer, and so misses none of those.
    """

    __test__ = False  # not for pytest

    family: Rejecting | Abstaining
    settings: Floats
    test: ParetoTest

    @classmethod
    def calibrate(
        cls,
        family: Rejecting | Abstaining,
        settings: Floats,
        tuning: Iterable[tuple[Draws, Bools]],
        testing: Iterable[tuple[Draws, Bools]],
        alpha: float,
        delta: float,
    ) -> Self:
        """Choose among the candidate `settings`, which must not depend on `testing`.

        The rows come in parts, each with its verdicts, so that only one part need be in memory.
        """
        rejecting = isinstance(family, Rejecting)
        if rejecting:
            settings = np.vstack([Rejecting.KEEP_ALL, settings])
        counts, costs = _figures(family, tuning, settings)
        if rejecting:  # the front is the same at every level, so the rest need not be tested or kept
            front = np.union1d([0], pareto_order(counts[:, 0].astype(np.float64), costs))
            settings, counts, costs = settings[front], counts[front], costs[front]
        test = ParetoTest(counts, costs, _figures(family, testing, settings)[0], alpha, delta, 0 if rejecting else None)
        return cls(family, settings, test)._checked()

    @property
    def level(self) -> tuple[float, float | None]:
        return self.test.alpha, self.test.delta

    def settings_for(self, groups: ArrayLike | None, rows: int) -> Floats:
        chosen = np.full(1, np.inf) if self._chosen is None else self.settings[self._chosen]
        return np.broadcast_to(chosen, (rows, len(chosen)))

    def sets(self, draws: Draws, settings: Floats) -> Sets:
        if self.test.chosen is not None:
            return self.family.sets(draws, self.settings[self.test.chosen])
        if isinstance(self.family, Abstaining):
            return self.family.sets(draws, np.array([-np.inf, 1.0]))
        return self.family.sets(draws, np.array(Rejecting.KEEP_ALL))

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        alpha = self.test.alpha if alpha is None else alpha
        delta = self.test.delta if delta is None else delta
        return replace(self, test=replace(self.test, alpha=alpha, delta=delta))._checked()

    def guarantee(self, subject: Subject) -> str:
        if self._chosen is None:
            return f"Every question is escalated, since the labels support no promise at {describe_level(*self.level)}."
        if self._abstains:
            subject = subject._replace(new=f"{subject.new} on which it does not abstain")
        n = self.availability[0] if self.availability else int(self.test.testing[:, 1].max())
        return sentence(_EVENT, subject, self.test.alpha, self.test.delta, n)

    @property
    def availability(self) -> tuple[int, int] | None:
        misses, n = self.test.testing[0].tolist()  # those of keeping every answer
        return None if self._abstains else (n - misses, n)

    @property
    def strata(self) -> list[Stratum]:
        certified = certified_stratum(None, int(self.test.testing[:, 1].max()), self.test.alpha, self.test.delta)
        if self.test.chosen is not None or (availability := self.availability) is None:
            return [certified]
        return [certified._replace(miss_bound=lambda error: MissBound(1 - least_share(*availability, error), error))]

    @property
    def _abstains(self) -> bool:
        return isinstance(self.family, Abstaining)

    @property
    def _chosen(self) -> int | None:
        """The candidate in use, or None where every row is escalated."""
        if self.test.chosen is None and self.availability and self.availability[1] >= labels_needed(*self.level):
            return 0
        return self.test.chosen

    def to_dict(self) -> dict[str, object]:
        test = to_fields(self.test, "tuning", "costs", "testing", "safest", "chosen")
        return {"rule": {**self._described(), "settings": self.settings.tolist(), **test}}

    def _checked(self) -> Self:
        if self.test.chosen is not None:
            return self
        if self._chosen is not None and self.availability:
            available, n = self.availability
            shortfall = unreachable(self.test.alpha, self.test.delta, n - available, n)
            if not available:
                raise shortfall
            warn_of_unavailable(shortfall, _REMEDY)
            return self
        needed = labels_needed(*self.level)
        warn(
            f"Nothing could be certified at {describe_level(*self.level)}, so every question will be escalated. "
            f"Besides the tuning rows, it takes {needed} rows that are answered rightly, and more if some are wrong."
        )
        return self


def rejecting_grid(tuning: Iterable[Draws], set_scores: Sequence[SetScoreName]) -> Floats:
    """List candidate settings, spread over what the tuning rows show. Without likelihoods, only counting is left."""
    quality, first = map(np.concatenate, zip(*((part.quality, part.first) for part in tuning), strict=True))
    qualities = quality[quality > 0]
    least_qualities = np.union1d([0], np.quantile(qualities, _GRID[1:-3])) if len(qualities) else [0.0]
    stops: list[tuple[int, float]] = []
    for name in set_scores:
        kind = SET_SCORES.index(name)
        if name == "count":
            stops += [(kind, count + 1) for count in range(quality.shape[1])]
        elif len(qualities):
            scores = Rejecting().set_scores(quality, first, kind)
            stops += [(kind, enough) for enough in np.unique(np.quantile(scores, np.linspace(0, 1, 25)))]
    grid = [(*rejection, *stop) for *rejection, stop in product(_SIMILARITIES, least_qualities, stops)]
    return np.array(grid, dtype=np.float64).reshape(-1, 4)


def abstaining_grid(family: Abstaining, tuning: Iterable[Draws]) -> Floats:
    """List candidate settings, spread over the best scores of the tuning rows."""
    best = np.concatenate([family.frequency.scores(part)[1].min(axis=1) for part in tuning])
    limits = np.quantile(best[best < np.inf], np.linspace(0.1, 1, 19)) if (best < np.inf).any() else [1.0]
    return np.unique([(limit, max(limit, keep)) for limit in limits for keep in _KEEP_THRESHOLDS], axis=0)


def _figures(
    family: Rejecting | Abstaining, parts: Iterable[tuple[Draws, Bools]], settings: Floats
) -> tuple[Ints, Floats]:
    """Give the family's counts for each setting over all the parts, and its mean cost."""
    counts = np.zeros((len(settings), 2), dtype=np.int64)
    costs = np.zeros(len(settings))
    rows = 0
    for draws, correct in parts:
        own_counts, own_costs = family.figures(draws, correct, settings)
        counts += own_counts
        costs += own_costs
        rows += len(correct)
    return counts, costs / max(rows, 1)
