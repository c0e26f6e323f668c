"""Choosing one candidate for all rows, by how evenly it covers them (CC-Select)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import check_rate, finite, one_per_row
from llmconf.core.intervals.candidates import (
    Candidates,
    as_features,
    forecasts_of,
    score_table,
    scores_of,
    split_for_choosing,
)
from llmconf.core.intervals.regression import Regressor
from llmconf.core.ranks import conformal_quantile, labels_needed
from llmconf.core.thresholds import Thresholds

_FOLDS = 5
_FEWEST_MISSES = 10


class Unevenness(NamedTuple):
    """How much a rule's coverage depends on the features. `conditional_validity` returns one.

    Attributes:
        cvi: The conditional validity index: the mean distance of a row's estimated chance of being covered from 1 -
            alpha.
        under: The part of that from rows below 1 - alpha.
        over: The part from rows above it.
    """

    cvi: float
    under: float
    over: float


class Selection(NamedTuple):
    """The candidate that `select_regressor` chose, with the figures that it went by.

    Attributes:
        chosen: The name of the chosen candidate.
        rule: Its calibrated `Regressor`, from rows that had no part in the choice.
        unevenness: Each candidate's `Unevenness`.
        mean_widths: The mean width of each candidate's intervals.
    """

    chosen: str
    rule: Regressor
    unevenness: Mapping[str, Unevenness]
    mean_widths: Mapping[str, float]


def conditional_validity(features: ArrayLike, covered: ArrayLike, alpha: float = 0.1, seed: int = 0) -> Unevenness:
    """Estimate how much a rule's coverage depends on the features, by a classifier for being covered.

    It is a diagnostic: a low value promises nothing, and noise alone gives about 0.02.

    Args:
        features: Numbers that describe each row.
        covered: Whether the rule covered each row.
        alpha: The alpha that the rule was calibrated for.
        seed: The seed of the classifier's cross-validation.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    places = as_features(features)
    hits = finite("covered", one_per_row("covered", covered, len(places)), 1) > 0
    chances = np.full(len(hits), hits.mean())
    if min(hits.sum(), (~hits).sum()) >= _FEWEST_MISSES:
        model = HistGradientBoostingClassifier(max_iter=30, max_depth=2, min_samples_leaf=40, early_stopping=False)
        folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=seed % 2**32)
        chances = cross_val_predict(model, places, hits, cv=folds, method="predict_proba")[:, 1]
    gaps = chances - (1 - check_rate("alpha", alpha))
    return Unevenness(*(float(np.mean(part)) for part in (np.abs(gaps), np.maximum(-gaps, 0), np.maximum(gaps, 0))))


def select_regressor(
    features: ArrayLike,
    candidates: Candidates,
    y: ArrayLike,
    alpha: float = 0.1,
    *,
    delta: float | None = None,
    seed: int = 0,
) -> Selection:
    """Choose the one candidate whose coverage depends least on the features, and calibrate it.

    Half of the rows choose, by `conditional_validity` and among equals by width, and the others calibrate. The
    arguments are those of `calibrate_local`.
    """
    places = as_features(features)
    scores = scores_of(candidates)
    forecasts = forecasts_of(candidates, scores, len(places))
    table = score_table(scores, forecasts, y)
    first, second = split_for_choosing(len(places), labels_needed(alpha, delta), seed)
    unevenness = {}
    widths = {}
    for (name, score), forecast, column in zip(scores.items(), forecasts, table[first].T, strict=True):
        threshold = conformal_quantile(column, alpha)
        unevenness[name] = conditional_validity(places[first], column <= threshold, alpha, seed)
        widths[name] = float(score.interval(forecast.part(first), threshold).width.mean())
    chosen = min(scores, key=lambda name: (unevenness[name].cvi, widths[name]))
    thresholds = Thresholds(table[second, list(scores).index(chosen)], alpha, delta)
    return Selection(chosen, Regressor(scores[chosen], [thresholds], alpha, delta).checked(), unevenness, widths)
