"""What a gate can expect from each of several budgets, before their labels are spent."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from llmconf.core.risk.planning import Goal, Outlook, SimulatedGates
from llmconf.data.cells import is_missing
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.escalation.budget.draw import label_columns
from llmconf.tasks.escalation.budget.drawing import RESERVED_PER_LABEL, pilot_size
from llmconf.tasks.escalation.budget.scoring import tier_without_a_sample
from llmconf.tasks.escalation.fit import EscalationMethod, TieredRows, outputs_of, trials_of
from llmconf.tasks.escalation.proposals import carry_proposals
from llmconf.tasks.escalation.rows import Case
from llmconf.tasks.escalation.tiers.rating import check_tolerance
from llmconf.tasks.escalation.tuning import is_taught
from llmconf.tasks.splits import split
from llmconf.terminal import Tabular

_MOST_TO_SCORE = 500  # unlabelled rows, where a model has to run on them
_SMALL_PILOT = 100


@dataclass(frozen=True)
class Expectation:
    """What one way of spending a budget can be expected to give.

    Attributes:
        automation: The mean share of the traffic that the gate answers, where one that stays shut counts as 0.
        low: The share that one gate in ten falls below.
        high: The share that one gate in ten exceeds.
        chance_of_none: The chance that the gate answers nothing.
        labels: The mean number of labels that are asked for.
        rows: The number of rows that the model runs on to set the threshold.
    """

    automation: float
    low: float
    high: float
    chance_of_none: float
    labels: int
    rows: int

    @classmethod
    def of(cls, gates: SimulatedGates, labels: float) -> Self:
        """Sum up simulated gates that take so many labels."""
        low, high = np.quantile(gates.shares, [0.1, 0.9]).tolist()
        return cls(gates.automation, low, high, gates.chance_of_none, round(labels), gates.rows)

    def cells(self) -> list[str]:
        """Give the figures as the plan's table shows them."""
        spread = f"{self.low:.0%} to {self.high:.0%}"
        return [f"{self.automation:.0%}", spread, f"{self.chance_of_none:.0%}", f"{self.labels:,}", f"{self.rows:,}"]


@dataclass(frozen=True)
class BudgetPlan:
    """What a budget gives `from_the_top`, as `calibrate_from` spends it, and on a `random_sample` for `calibrate`."""

    budget: int
    from_the_top: Expectation
    random_sample: Expectation


@dataclass(frozen=True, repr=False)
class GatePlan(Tabular):
    """A forecast of what a gate will answer. It is an estimate, and no guarantee. `Escalation.plan` makes one.

    Attributes:
        budgets: A `BudgetPlan` for each number of labels.
        scored: The number of rows whose confidences the forecast rests on.
        pilot: The number of labels that it rests on.
    """

    alpha: float
    delta: float
    scored: int
    pilot: int
    budgets: Sequence[BudgetPlan]

    @property
    def basis(self) -> str:
        """What the forecast rests on, in words."""
        scores = f"This is a forecast from the confidences of {self.scored:,} rows"
        if not self.pilot:
            return (
                f"{scores} and no label, so it is a guess at how often such confidences are wrong. Label "
                f"{_SMALL_PILOT} random rows as a pilot, and plan again."
            )
        rough = " With so few labels it is rough." if self.pilot < _SMALL_PILOT else ""
        return f"{scores} and a pilot of {self.pilot:,} labels.{rough}"

    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        header = (
            "rows labelled",
            "budget",
            "automated",
            "in 8 of 10 runs",
            "chance of 0%",
            "labels used",
            "rows scored",
        )
        top = [["most confident", f"{each.budget:,}", *each.from_the_top.cells()] for each in self.budgets]
        random = [["at random", f"{each.budget:,}", *each.random_sample.cells()] for each in self.budgets]
        return header, top + random

    def to_dict(self) -> Row:
        """Give the figures as `llmconf plan escalation --json` prints them."""
        return asdict(self)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.basis}"


def labelled_part(table: Table) -> list[int]:
    """List the positions of the rows that have a label."""
    return [at for at, row in enumerate(table.rows) if not all(is_missing(row[name]) for name in label_columns(row))]


def plan_gate(read: TieredRows, pilot: Sequence[Case], method: EscalationMethod, budgets: Sequence[int]) -> GatePlan:
    """Forecast each budget. `read` has the traffic without labels, and `pilot` labelled rows of the same model."""
    adapter = read.adapter.tiers[0]
    if is_taught(adapter):
        raise InputError(
            "An embedding model learns from the labels that it is given, so its confidences before them say nothing "
            "of its gate. Start `llmconf label` (calibrate_from in Python), which plans as it goes."
        )
    check_tolerance(method.tolerance, read.adapter.tiers)
    guards = carry_proposals(read.cases)
    if guards:
        method.check_for_a_guard()
    traffic = split(read.cases, read.adapter.examples, method).kept
    if adapter.live:
        traffic = traffic[:_MOST_TO_SCORE]
    tier = tier_without_a_sample(read, [], method)
    (outputs,) = outputs_of([tier], traffic, guards)
    confidences = np.array([output.standing for output in outputs], dtype=np.float64)
    seen, wrong = np.empty(0), np.empty(0, dtype=np.bool_)
    if pilot:
        trials = trials_of([tier], pilot, outputs_of([tier], pilot, guards))
        seen, wrong = trials.confidences[0], trials.wrong[0]
    outlook = Outlook.of(confidences, seen, wrong)
    goals = [Goal(budget, method.alpha, method.risk, method.bound) for budget in budgets]
    plans = [_plan(outlook, goal, tier.top_tie) for goal in goals]
    return GatePlan(method.alpha, method.risk, len(traffic), int((seen > -math.inf).sum()), plans)


def _plan(outlook: Outlook, goal: Goal, known_tie: float | None) -> BudgetPlan:
    """A random sample has no other rows to learn of a top tie from, so it has only the tier's `known_tie`."""
    own_pilot = pilot_size(goal.labels)
    top = outlook.best_pool(goal._replace(labels=goal.labels - own_pilot), RESERVED_PER_LABEL * goal.labels)
    random = replace(outlook, top_tie=known_tie).random_sample(goal)
    labels = own_pilot + float(top.labels.mean())
    return BudgetPlan(goal.labels, Expectation.of(top, labels), Expectation.of(random, goal.labels))
