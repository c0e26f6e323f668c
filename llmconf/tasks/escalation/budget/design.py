"""The size of a pool and the start of its walk, which are settled before it is scored, from other rows alone."""

from typing import NamedTuple

from llmconf.core.ranks import labels_needed
from llmconf.core.risk.planning import Goal
from llmconf.core.risk.walks import first_test, start_up_to
from llmconf.tasks.escalation.budget.draw import DrawSettings
from llmconf.tasks.escalation.budget.scoring import PoolScorer

_HALF_OR_SO = 0.55  # of the labels: a start that is rounded down from there is near half of them
_TAUGHT_ROWS_PER_LABEL = 1.5  # at most: chosen rows are the hard ones, so a plan from them is too gloomy


class PoolDesign(NamedTuple):
    """A pool of so many `rows`. `start` and `top_tie` are as for a `Gate`."""

    rows: int
    start: int | None
    top_tie: float | None


def design_pool(settings: DrawSettings, scoring: PoolScorer, labels: int, reserved: int) -> PoolDesign:
    """Choose the pool that makes the most of these `labels`, out of the `reserved` rows."""
    goal = Goal(labels, settings.alpha, settings.delta, settings.bound)
    halfway = start_up_to(round(_HALF_OR_SO * labels), goal.alpha, goal.delta)
    if settings.fixed:
        is_out_of_reach = first_test(reserved, goal.alpha, goal.delta) > labels
        return PoolDesign(reserved, halfway if is_out_of_reach else None, scoring.tier.top_tie)
    outlook = scoring.outlook()
    if scoring.is_taught:
        most_rows = round(_TAUGHT_ROWS_PER_LABEL * labels / max(outlook.answerable, 0.1))
        best = outlook.best_pool(goal, min(most_rows, reserved))
        # A plan's start is too late where labels are noisy. But at a start that allows no error, one ends the walk.
        allows_an_error = halfway > labels_needed(goal.alpha, goal.delta)
        return PoolDesign(best.rows, halfway if allows_an_error else best.start, None)
    best = outlook.best_pool(goal, reserved)
    return PoolDesign(best.rows, best.start, outlook.top_tie)
