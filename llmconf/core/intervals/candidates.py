"""Several models, or several scores of one model, to choose among. The choice is made on rows that set no threshold."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, finite, without_single_column
from llmconf.core.intervals.interval_scores import Forecasts, IntervalScore
from llmconf.core.randomness import check_seed
from llmconf.errors import InputError

_MOST_CHOOSING_ROWS = 5000


class Candidate(NamedTuple):
    """The arguments of `calibrate_regressor` for one candidate. A bare array of forecasts will do in its place."""

    pred: ArrayLike
    score: str | None = None
    scale: ArrayLike | None = None
    power: float | None = None


Candidates = Mapping[str, Candidate | ArrayLike]


def as_features(features: ArrayLike) -> Floats:
    array = finite("features", features, (1, 2))
    return array[:, None] if array.ndim == 1 else array


def scores_of(candidates: Candidates) -> dict[str, IntervalScore]:
    if not isinstance(candidates, Mapping) or not candidates:
        raise InputError("candidates must map one name or more to forecasts, or to a Candidate.")
    given = {str(name): _candidate(each) for name, each in candidates.items()}
    if any(each.score == "signed" for each in given.values()):
        raise InputError("A candidate has one threshold, so its score cannot be signed.")
    return {
        name: IntervalScore.named(c.score, c.power, without_single_column(c.pred).ndim == 2, c.scale is not None)
        for name, c in given.items()
    }


def forecasts_of(candidates: Candidates, scores: Mapping[str, IntervalScore], rows: int) -> list[Forecasts]:
    given = {str(name): _candidate(each) for name, each in candidates.items()}
    if set(given) != set(scores):
        raise InputError(f"candidates must be those of the calibration, {list(scores)}; got {list(given)}.")
    found = []
    for name, score in scores.items():
        try:
            found.append(score.forecasts(given[name].pred, given[name].scale))
        except InputError as error:
            raise InputError(f"candidate {name!r}: {error}") from error
        if len(found[-1].low) != rows:
            raise InputError(f"candidate {name!r} has {len(found[-1].low)} rows, and features has {rows}.")
    return found


def score_table(scores: Mapping[str, IntervalScore], forecasts: Sequence[Forecasts], y: ArrayLike) -> Floats:
    """Rows by candidates."""
    pairs = zip(scores.values(), forecasts, strict=True)
    return np.column_stack([score.of_truth(own, score.truths(y, len(own.low))) for score, own in pairs])


def split_for_choosing(rows: int, needed: int, seed: int) -> tuple[Ints, Ints]:
    """Half of the rows choose, but never those that the level needs, and the others calibrate."""
    if not rows:
        raise InputError("features has no rows.")
    choosing = max(1, min(rows // 2, rows - needed, _MOST_CHOOSING_ROWS))
    order = np.random.default_rng(check_seed(seed)).permutation(rows)
    return order[:choosing], order[choosing:]


def _candidate(given: Any) -> Candidate:
    return given if isinstance(given, Candidate) else Candidate(given)
