"""Means over the fields of outcomes. Sums go in the order of the rows, so that no machine gives other last digits."""

from collections.abc import Sequence

import numpy as np

from llmconf.core.arrays import Bools, Floats
from llmconf.data.columns import Same, as_array, column_of, floats_of, truthy
from llmconf.data.distinct import codes_of_values
from llmconf.tasks.evaluation.outcomes import Outcome


def promised(outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
    """One outcome for each thing that the promise is about: a row, or an episode's worst step."""
    if not outcomes or column_of(outcomes[:1], "episode")[0] is None:
        return outcomes
    # Of an episode's steps the last one stays: a miss, and best one whose truth was not available.
    ordered = sorted(outcomes, key=lambda step: (-step.covered, step.available is False))
    return list({step.episode: step._replace(weight=1.0) for step in ordered}.values())


def flags_of(outcomes: Sequence[Outcome], name: str) -> Bools:
    """Tell in which outcomes a field is true."""
    return truthy(column_of(outcomes, name))


def mean_of(outcomes: Sequence[Outcome], name: str) -> float | None:
    """The mean of a field, over the outcomes that have it."""
    if type(column := column_of(outcomes, name)) is Same and column.value is None:
        return None
    values = as_array(column, np.float64)
    return mean(values[~np.isnan(values)])


def mean(values: Floats | Bools) -> float | None:
    """The mean, or None of no values."""
    return _total(values) / len(values) if len(values) else None


def weighted_mean(values: Floats, outcomes: Sequence[Outcome]) -> float | None:
    """The mean of a value for each outcome, in which every unit weighs the same."""
    weights = floats_of(outcomes, "weight")
    return _total(weights * values) / _total(weights) if len(values) else None


def coverage_of(outcomes: Sequence[Outcome]) -> float | None:
    """The share that is covered."""
    return weighted_mean(floats_of(outcomes, "covered"), outcomes)


def effective_n(outcomes: Sequence[Outcome]) -> float:
    """The number of independent rows that these are worth, if the rows of a unit are fully correlated."""
    _, units = codes_of_values(column_of(outcomes, "unit"))
    weights = np.bincount(units, floats_of(outcomes, "weight")).astype(np.float64)
    return _total(weights) ** 2 / (_total(weights**2) or 1)


def _total(values: Floats | Bools) -> float:
    return float(values.cumsum()[-1]) if len(values) else 0.0
