"""Means over outcomes: coverage for every task, and what else each is judged by."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import ClassVar, Self

import numpy as np

from llmconf.core import wilson_interval
from llmconf.data.columns import (
    column_of,
    floats_of,
    where,
)
from llmconf.data.tables import Row
from llmconf.tasks.evaluation.means import coverage_of, effective_n, flags_of, mean, mean_of, promised, weighted_mean
from llmconf.tasks.evaluation.outcomes import FieldOutcome, Outcome


@dataclass(frozen=True, repr=False)
class Figures:
    """The figures that every task has.

    Attributes:
        n: The number of labelled rows.
        coverage: The share of the rows on which the promise was kept. Rows that abstained are left out, and it is None
            if all did. Where the promise is about episodes, it is the share of those that are covered at every step.
            Where it is about one random row of each unit, every unit weighs the same.
        coverage_interval: A 95% confidence interval for the coverage, by Wilson's method.
        effective_n: The number of rows that the interval rests on, where those of one unit count as one.
        escalation_rate: The share of the rows that were escalated.
        failed: The number of rows on which the model failed.
    """

    # The title and format of each figure in a table, and those that are left out where they are None.
    _columns: ClassVar[dict[str, tuple[str, str]]]
    _optional: ClassVar[frozenset[str]] = frozenset()
    _coverage_title: ClassVar[str] = "coverage"
    size_name: ClassVar[str]  # what an outcome's size is
    price: ClassVar[str]  # the figure that a lower alpha makes worse

    n: int
    coverage: float | None
    coverage_interval: tuple[float, float] | None
    effective_n: float
    escalation_rate: float
    failed: int

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Self:
        """Work out the figures of some outcomes."""
        given = where(outcomes, ~flags_of(outcomes, "abstained"))
        promises = promised(given)
        coverage, effective = coverage_of(promises), effective_n(promises)
        return cls(
            n=len(outcomes),
            coverage=coverage,
            coverage_interval=None if coverage is None else wilson_interval(coverage * effective, effective),
            effective_n=effective,
            escalation_rate=int(flags_of(outcomes, "escalated").sum()) / len(outcomes),
            failed=int(flags_of(outcomes, "failed").sum()),
            **cls._task_figures(outcomes, given),
        )

    @staticmethod
    def _task_figures(outcomes: Sequence[Outcome], given: Sequence[Outcome]) -> Row:
        raise NotImplementedError

    def to_dict(self) -> Row:
        """The figures by name, without those that this task or rule lacks."""
        figures = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {name: value for name, value in figures.items() if value is not None or name not in self._optional}

    def cells(self) -> dict[str, str]:
        """The figures as a table shows them, by title."""
        interval = self.coverage_interval
        figures = self.to_dict()
        return {
            "n": f"{self.n:,}",
            self._coverage_title: _shown(self.coverage, ".1%"),
            "95% interval": f"{interval[0]:.1%} to {interval[1]:.1%}" if interval else "-",
            **{title: _shown(figures[name], form) for name, (title, form) in self._columns.items() if name in figures},
        }


@dataclass(frozen=True, repr=False)
class SetFigures(Figures):
    """The figures of sets of options or answers. One that the task or the method lacks is None.

    Attributes:
        mean_size: The mean number of members in a set.
        singleton_rate: The share of the rows whose set has exactly one member.
        error_among_singletons: The share of the rows that were not escalated whose answer is wrong.
        empty_rate: The share of the rows whose set is empty.
        accuracy: The share of the rows whose most likely answer is right.
        size_counts: The number of sets of each size.
        mean_draws: The mean number of replies that were drawn for a question.
        abstention_rate: The share of the rows on which the rule abstained.
        sentence_coverage: The share of the rows whose selected sentences are all acceptable.
        available_rate: The share of the rows for which some set could hold a right answer.
        coverage_where_available: The coverage of those rows alone.
    """

    _columns: ClassVar = {
        "mean_size": ("mean size", ".2f"),
        "escalation_rate": ("escalated", ".1%"),
        "error_among_singletons": ("wrong if not escalated", ".1%"),
        "mean_draws": ("mean draws", ".1f"),
        "abstention_rate": ("abstained", ".1%"),
        "sentence_coverage": ("sentences right", ".1%"),
        "available_rate": ("answer available", ".1%"),
        "coverage_where_available": ("coverage of those", ".1%"),
    }
    _optional = frozenset(
        {"mean_draws", "abstention_rate", "sentence_coverage", "available_rate", "coverage_where_available"}
    )
    size_name = "set size"
    price = "mean_size"

    mean_size: float | None
    singleton_rate: float
    error_among_singletons: float | None
    empty_rate: float
    accuracy: float
    size_counts: dict[int, int]
    mean_draws: float | None
    abstention_rate: float | None
    sentence_coverage: float | None
    available_rate: float | None
    coverage_where_available: float | None

    @staticmethod
    def _task_figures(outcomes: Sequence[Outcome], given: Sequence[Outcome]) -> Row:
        sizes = Counter(column_of(given, "size"))
        promises = promised(given)
        return {
            "mean_size": mean_of(given, "size"),
            "singleton_rate": sizes[1] / len(outcomes),
            "error_among_singletons": mean(~flags_of(outcomes, "covered")[~flags_of(outcomes, "escalated")]),
            "empty_rate": sizes[0] / len(outcomes),
            "accuracy": mean_of(outcomes, "top_is_right"),
            "size_counts": dict(sorted(sizes.items())),
            "mean_draws": mean_of(outcomes, "draws"),
            "abstention_rate": mean_of(outcomes, "abstained"),
            "sentence_coverage": mean_of(outcomes, "sentences_right"),
            "available_rate": mean_of(promises, "available"),
            "coverage_where_available": coverage_of(where(promises, flags_of(promises, "available"))),
        }


@dataclass(frozen=True, repr=False)
class ClaimFigures(Figures):
    """The figures of a claim filter. `failed` counts the responses with an unscored claim, or that were not written.

    Attributes:
        retention: The share of a response's claims that are kept, averaged over the responses.
        empty_rate: The share of the responses that keep no claim.
        false_share: The share of a response's kept claims that are false, averaged over the responses.
    """

    _columns: ClassVar = {
        "retention": ("claims kept", ".1%"),
        "empty_rate": ("left empty", ".1%"),
        "false_share": ("false of kept", ".1%"),
    }
    size_name = "share of claims kept"
    price = "retention"

    retention: float
    empty_rate: float
    false_share: float

    @staticmethod
    def _task_figures(outcomes: Sequence[Outcome], given: Sequence[Outcome]) -> Row:
        return {
            "retention": mean_of(outcomes, "size"),
            "empty_rate": mean(~flags_of(outcomes, "size")),
            "false_share": mean_of(outcomes, "false_share"),
        }


@dataclass(frozen=True, repr=False)
class ExtractionFigures(Figures):
    """The figures of an extraction. `failed` counts the rows that got no object.

    Attributes:
        retention: The share of an object's fields that are not doubtful, averaged over the objects.
        accuracy: The share of the objects that have no wrong field at all.
        error_among_automated: The share of the objects without a doubtful field that have a wrong one.
    """

    _columns: ClassVar = {
        "retention": ("fields vouched for", ".1%"),
        "escalation_rate": ("escalated", ".1%"),
        "accuracy": ("wholly right", ".1%"),
    }
    size_name = "share of fields vouched for"
    price = "retention"

    retention: float
    accuracy: float
    error_among_automated: float | None

    @staticmethod
    def _task_figures(outcomes: Sequence[Outcome], given: Sequence[Outcome]) -> Row:
        return {
            "retention": mean_of(outcomes, "size"),
            "accuracy": mean_of(outcomes, "top_is_right"),
            "error_among_automated": mean(~flags_of(outcomes, "top_is_right")[~flags_of(outcomes, "escalated")]),
        }


@dataclass(frozen=True)
class FieldFigures:
    """How one field of the extracted objects did.

    Attributes:
        n: The number of times that an object had the field.
        accuracy: The share of those times that it was right.
        vouched: The share of those times that it was not doubtful.
        error_among_vouched: How often it was wrong when it was not doubtful.
    """

    n: int
    accuracy: float
    vouched: float
    error_among_vouched: float | None

    @classmethod
    def by_pattern(cls, outcomes: Sequence[Outcome]) -> dict[str, Self]:
        """Work out the figures of each field, in the order in which the fields first appear."""
        found: dict[str, list[FieldOutcome]] = {}
        for each in chain.from_iterable(column_of(outcomes, "fields")):
            found.setdefault(each.pattern, []).append(each)
        return {
            pattern: cls(
                n=len(own),
                accuracy=sum(each.right for each in own) / len(own),
                vouched=sum(each.vouched for each in own) / len(own),
                error_among_vouched=mean(np.array([not each.right for each in own if each.vouched])),
            )
            for pattern, own in found.items()
        }

    def cells(self) -> dict[str, str]:
        """The figures as a table shows them, by title."""
        shares = {"right": self.accuracy, "vouched for": self.vouched, "wrong of those": self.error_among_vouched}
        return {"n": f"{self.n:,}"} | {title: _shown(share, ".1%") for title, share in shares.items()}


@dataclass(frozen=True, repr=False)
class EscalationFigures(Figures):
    """The figures of a gate.

    Coverage is the share of the automatic answers that are right. For a bound on the final answers, it is that of all
    rows, where an escalated one counts as right.

    Attributes:
        automated: The share of the rows that were answered automatically.
        error_among_automated: The share of those answers that are wrong.
        accuracy: The share of all rows that the model would get right, escalated or not.
        by_tier: The share of all rows that each tier of a cascade answers.
        mean_cost: The mean cost of a row, where the tiers have costs.
    """

    _columns: ClassVar = {
        "automated": ("automated", ".1%"),
        "error_among_automated": ("wrong of those", ".1%"),
        "mean_cost": ("mean cost", ".4g"),
    }
    _optional = frozenset({"mean_cost"})
    _coverage_title = "answers right"
    size_name = "candidates"
    price = "automated"

    automated: float
    error_among_automated: float | None
    accuracy: float
    by_tier: dict[int, float]
    mean_cost: float | None

    @staticmethod
    def _task_figures(outcomes: Sequence[Outcome], given: Sequence[Outcome]) -> Row:
        answered = where(given, ~flags_of(given, "escalated"))
        tiers = Counter(np.nan_to_num(floats_of(answered, "tier")).astype(int).tolist())
        return {
            "automated": len(answered) / len(outcomes),
            "error_among_automated": weighted_mean(1 - floats_of(answered, "covered"), answered),
            "accuracy": mean_of(outcomes, "top_is_right"),
            "by_tier": {tier: count / len(outcomes) for tier, count in sorted(tiers.items())},
            "mean_cost": mean_of(outcomes, "cost"),
        }


@dataclass(frozen=True, repr=False)
class IntervalFigures(Figures):
    """The figures of intervals.

    Attributes:
        mean_width: The mean width of an interval.
        median_width: The median width.
        infinite_rate: The share of the intervals that are infinite.
    """

    _columns: ClassVar = {"mean_width": ("mean width", ".4g"), "median_width": ("median width", ".4g")}
    size_name = "interval width"
    price = "mean_width"

    mean_width: float
    median_width: float
    infinite_rate: float

    @staticmethod
    def _task_figures(outcomes: Sequence[Outcome], given: Sequence[Outcome]) -> Row:
        widths = floats_of(outcomes, "size")
        return {
            "mean_width": mean(widths),
            "median_width": float(np.median(widths)),
            "infinite_rate": int((widths == math.inf).sum()) / len(widths),
        }


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
