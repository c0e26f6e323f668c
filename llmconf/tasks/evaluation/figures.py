"""Means over outcomes: coverage for every task, and what else each is judged by."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Self

from llmconf.core import wilson_interval
from llmconf.data.tables import Row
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
        given = [outcome for outcome in outcomes if not outcome.abstained]
        promises = promised(given)
        coverage, effective = _coverage(promises), _effective_n(promises)
        return cls(
            n=len(outcomes),
            coverage=coverage,
            coverage_interval=None if coverage is None else wilson_interval(coverage * effective, effective),
            effective_n=effective,
            escalation_rate=sum(outcome.escalated for outcome in outcomes) / len(outcomes),
            failed=sum(outcome.failed for outcome in outcomes),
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
        sizes = Counter(outcome.size for outcome in given)
        return {
            "mean_size": _mean(outcome.size for outcome in given),
            "singleton_rate": sizes[1] / len(outcomes),
            "error_among_singletons": _mean(not outcome.covered for outcome in outcomes if not outcome.escalated),
            "empty_rate": sizes[0] / len(outcomes),
            "accuracy": _mean(outcome.top_is_right for outcome in outcomes),
            "size_counts": dict(sorted(sizes.items())),
            "mean_draws": _mean(outcome.draws for outcome in outcomes),
            "abstention_rate": _mean(outcome.abstained for outcome in outcomes),
            "sentence_coverage": _mean(outcome.sentences_right for outcome in outcomes),
            "available_rate": _mean(outcome.available for outcome in promised(given)),
            "coverage_where_available": _coverage([outcome for outcome in promised(given) if outcome.available]),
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
            "retention": _mean(outcome.size for outcome in outcomes),
            "empty_rate": _mean(not outcome.size for outcome in outcomes),
            "false_share": _mean(outcome.false_share for outcome in outcomes),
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
            "retention": _mean(outcome.size for outcome in outcomes),
            "accuracy": _mean(outcome.top_is_right for outcome in outcomes),
            "error_among_automated": _mean(not outcome.top_is_right for outcome in outcomes if not outcome.escalated),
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
        for outcome in outcomes:
            for each in outcome.fields:
                found.setdefault(each.pattern, []).append(each)
        return {
            pattern: cls(
                n=len(own),
                accuracy=sum(each.right for each in own) / len(own),
                vouched=sum(each.vouched for each in own) / len(own),
                error_among_vouched=_mean(not each.right for each in own if each.vouched),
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
        answered = [outcome for outcome in given if not outcome.escalated]
        tiers = Counter(outcome.tier or 0 for outcome in answered)
        return {
            "automated": len(answered) / len(outcomes),
            "error_among_automated": _coverage([each._replace(covered=1 - each.covered) for each in answered]),
            "accuracy": _mean(outcome.top_is_right for outcome in outcomes),
            "by_tier": {tier: count / len(outcomes) for tier, count in sorted(tiers.items())},
            "mean_cost": _mean(outcome.cost for outcome in outcomes),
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
        widths = [outcome.size for outcome in outcomes]
        return {
            "mean_width": _mean(widths),
            "median_width": statistics.median(widths),
            "infinite_rate": widths.count(math.inf) / len(widths),
        }


def promised(outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
    """One outcome for each thing that the promise is about: a row, or an episode's worst step."""
    if not outcomes or outcomes[0].episode is None:
        return outcomes
    # Of an episode's steps the last one stays: a miss, and best one whose truth was not available.
    ordered = sorted(outcomes, key=lambda step: (-step.covered, step.available is False))
    return list({step.episode: step._replace(weight=1.0) for step in ordered}.values())


def _coverage(outcomes: Sequence[Outcome]) -> float | None:
    if not outcomes:
        return None
    return sum(outcome.weight * outcome.covered for outcome in outcomes) / sum(outcome.weight for outcome in outcomes)


def _effective_n(outcomes: Sequence[Outcome]) -> float:
    weights: dict[Hashable, float] = {}
    for outcome in outcomes:
        weights[outcome.unit] = weights.get(outcome.unit, 0.0) + outcome.weight
    return sum(weights.values()) ** 2 / (sum(weight**2 for weight in weights.values()) or 1)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
