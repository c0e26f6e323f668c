"""Several models, or several scores of one model, to choose among. The choice is made on rows that set no threshold."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, finite, without_single_column
from llmconf.core.intervals.interval_scores import Forecasts, IntervalScore, IntervalScoreName, score_name
from llmconf.core.randomness import check_seed
from llmconf.errors import InputError

_MOST_CHOOSING_ROWS = 5000


class Candidate(NamedTuple):
    """One of the forecasters to choose among, with its own score. A bare array of forecasts will do in its place.

    Args:
        pred: Its forecast for each row.
        score: How its errors are measured, as for `calibrate_regressor`.
        scale: An estimate of the size of each row's error.
        power: The Tweedie power, for a score that needs one.
    """

    pred: ArrayLike
    score: IntervalScoreName | None = None
    scale: ArrayLike | None = None
    power: float | None = None


Candidates = Mapping[str, Candidate | ArrayLike]


def as_features(features: ArrayLike) -> Floats:
    """Return the features as rows by columns of finite numbers."""
    array = finite("features", features, (1, 2))
    return array[:, None] if array.ndim == 1 else array


def scores_of(candidates: Candidates) -> dict[str, IntervalScore]:
    """Give the score of each candidate, by name."""
    if not isinstance(candidates, Mapping) or not candidates:
        raise InputError("candidates must map one name or more to forecasts, or to a Candidate.")
    scores = {str(name): _score_of(_candidate(each)) for name, each in candidates.items()}
    if any(score.name == "signed" for score in scores.values()):
        raise InputError("A candidate has one threshold, so its score cannot be signed.")
    return scores


def forecasts_of(candidates: Candidates, scores: Mapping[str, IntervalScore], rows: int) -> list[Forecasts]:
    """Give the checked forecasts of each candidate, in the order of `scores`."""
    given = {str(name): _candidate(each) for name, each in candidates.items()}
    if set(given) != set(scores):
        raise InputError(f"candidates must be those of the calibration, {list(scores)}; got {list(given)}.")
    found = []
    for name, score in scores.items():
        try:
            _require_same_score(given[name], score)
            found.append(score.forecasts(given[name].pred, given[name].scale))
        except InputError as error:
            raise InputError(f"candidate {name!r}: {error}") from error
        if len(found[-1].low) != rows:
            raise InputError(f"candidate {name!r} has {len(found[-1].low)} rows, and features has {rows}.")
    return found


def score_table(scores: Mapping[str, IntervalScore], forecasts: Sequence[Forecasts], y: ArrayLike) -> Floats:
    """Score the true values, as rows by candidates."""
    pairs = zip(scores.values(), forecasts, strict=True)
    return np.column_stack([score.of_truth(forecast, score.truths(y, len(forecast.low))) for score, forecast in pairs])


def split_for_choosing(rows: int, needed: int, seed: int) -> tuple[Ints, Ints]:
    """Split the rows into those that choose and those that calibrate. Half choose, but never those that the level
    needs."""
    if not rows:
        raise InputError("features has no rows.")
    choosing = max(1, min(rows // 2, rows - needed, _MOST_CHOOSING_ROWS))
    order = np.random.default_rng(check_seed(seed)).permutation(rows)
    return order[:choosing], order[choosing:]


def _candidate(given: Candidate | ArrayLike) -> Candidate:
    return given if isinstance(given, Candidate) else Candidate(given)


def _score_of(candidate: Candidate) -> IntervalScore:
    quantiles = without_single_column(candidate.pred).ndim == 2
    return IntervalScore.named(candidate.score, candidate.power, quantiles, scaled=candidate.scale is not None)


def _require_same_score(candidate: Candidate, calibrated: IntervalScore) -> None:
    """A candidate need not name its score again for new rows, but it cannot name another."""
    name = calibrated.name if candidate.score is None else score_name(candidate.score)
    if name != calibrated.name or candidate.power not in (None, calibrated.power):
        raise InputError("its score or power differs from the calibration's. Leave them out, or calibrate again.")
