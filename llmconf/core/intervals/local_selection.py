"""For each row, the interval of the candidate that is narrowest near it.

One part of the labelled rows fixes which candidate is chosen where. That makes a single score, which the other part
calibrates. Choosing by leave-one-out coverage on the calibration rows themselves would not be valid.
"""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmconf.core.arrays import Bools, Floats, Ints, Rows, check_rate, finite
from llmconf.core.coverage import CoverageTable
from llmconf.core.intervals.candidates import (
    Candidates,
    as_features,
    forecasts_of,
    score_table,
    scores_of,
    split_for_choosing,
)
from llmconf.core.intervals.choosers import Chooser
from llmconf.core.intervals.interval_scores import Intervals, IntervalScore, raised_until
from llmconf.core.intervals.localisers import Localiser, LocaliserName
from llmconf.core.intervals.regression import HOLDS, UNBOUNDED
from llmconf.core.ranks import labels_needed, rank
from llmconf.core.stored import from_fields, to_fields
from llmconf.core.thresholds import Thresholds
from llmconf.core.units import RowsOrUnits
from llmconf.errors import InputError
from llmconf.storage.documents import Document


class LocalIntervals(NamedTuple):
    """The interval of each row, with the name of the `chosen` candidate and that candidate's `forecast`."""

    lower: Floats
    upper: Floats
    chosen: NDArray[np.str_]
    forecast: Floats

    @property
    def width(self) -> Floats:
        """The width of each interval, which is 0 if it is empty."""
        return Intervals(self.lower, self.upper).width

    def covers(self, y: ArrayLike) -> Bools:
        """Say whether each interval holds its own row's y, or else the one number that is given."""
        return Intervals(self.lower, self.upper).covers(y)


class LocalCoverage(TypedDict):
    """The measured coverage by chosen candidate, and by decile of the forecast. Neither is guaranteed."""

    by_candidate: CoverageTable
    by_decile: CoverageTable


@dataclass(frozen=True, eq=False, repr=False)
class LocalSelection(RowsOrUnits):
    """A rule that gives each row the interval of one of several candidates. `calibrate_local` makes one.

    The guarantee is over all rows, and not for each candidate or place.
    """

    task = "local_selection"

    chooser: Chooser
    thresholds: Thresholds

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        return self.thresholds.guarantee(HOLDS, self._subject)

    @property
    def single_candidate(self) -> str | None:
        """The candidate that gives every interval, if choosing by place showed no gain. Otherwise None."""
        everywhere = self.chooser.everywhere
        return None if everywhere is None else list(self.chooser.candidates)[everywhere]

    @property
    def format_version(self) -> int:
        """The oldest format that can hold this calibration."""
        return 1 if self.chooser.everywhere is None else 2

    def predict(self, features: ArrayLike, candidates: Candidates) -> LocalIntervals:
        """Give an interval for each row, from the forecasts of the same candidates as in calibration."""
        places = as_features(features)
        chooser = self.chooser
        if places.shape[1] != len(chooser.localiser.spreads):
            raise InputError(
                f"features has {places.shape[1]} columns; the calibration has {len(chooser.localiser.spreads)}."
            )
        forecasts = forecasts_of(candidates, chooser.candidates, len(places))
        chosen = chooser.choose(places, forecasts)
        intervals = chooser.intervals(forecasts, chosen, np.full(len(places), self.thresholds.table[0, 0]))
        middles = np.array([(each.low + each.high) / 2 for each in forecasts])[chosen, np.arange(len(places))]
        return LocalIntervals(*intervals, np.array(list(chooser.candidates))[chosen], middles)

    def evaluate(self, features: ArrayLike, candidates: Candidates, y: ArrayLike) -> LocalCoverage:
        """Measure the coverage `by_candidate` and `by_decile` of the forecast."""
        result = self.predict(features, candidates)
        covered = result.covers(finite("y", y, 1, len(result.lower)))
        target = 1 - self.thresholds.alpha
        deciles = 1 + np.searchsorted(np.quantile(result.forecast, np.arange(1, 10) / 10), result.forecast)
        return LocalCoverage(
            by_candidate=CoverageTable.by_slice(covered, result.chosen, target),
            by_decile=CoverageTable.by_slice(covered, deciles, target),
        )

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return the rule at another level, with the candidates chosen as before."""
        return replace(self, thresholds=self.thresholds.at(alpha, delta))

    def _content(self) -> dict[str, object]:
        chooser = self.chooser
        thresholds = self.thresholds
        rule = {
            "candidates": [[name, asdict(score)] for name, score in chooser.candidates.items()],
            **to_fields(chooser, "localiser", "scores", "level", "offsets", "units"),
            "threshold": float(thresholds.table[0, 0]),
        }
        if chooser.everywhere is not None:
            rule["everywhere"] = chooser.everywhere
        return {
            "alpha": thresholds.alpha,
            "delta": thresholds.delta,
            "n": len(thresholds.scores),
            "rule": rule,
            **thresholds.to_dict(),
            **self._stored_unit(),
        }

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """Read back what `to_dict` wrote."""
        candidates = {name: IntervalScore(**score) for name, score in document["rule"]["candidates"]}
        chooser = from_fields(Chooser, document["rule"], candidates=candidates)
        thresholds = Thresholds.from_dict(document, document["alpha"], document["delta"])
        return cls(chooser, thresholds, by_unit=document.get("by_unit", False))


def calibrate_local(
    features: ArrayLike,
    candidates: Candidates,
    y: ArrayLike,
    alpha: float = 0.1,
    *,
    delta: float | None = None,
    localiser: LocaliserName = "knn",
    bandwidth: float | None = None,
    seed: int = 0,
) -> LocalSelection:
    """Calibrate a rule that takes, for each row, the forecaster whose intervals are narrowest among similar rows.

    Half of the rows, at most 5,000, are tuning rows. They decide the choice, and their features are saved with the
    calibration. Where they show no clear gain over the best single forecaster, that one is taken for all rows.

    Args:
        features: Numbers that say which rows are near each other. Each column is scaled to unit spread.
        candidates: A map from a name to forecasts, or to a `Candidate`. None may have been trained on these rows.
        y: Each row's true value.
        alpha: The share of the intervals that may miss.
        delta: The chance that an unlucky sample of labels breaks the promise. Without it, that holds on average.
        localiser: How nearby rows are weighed: "knn", "gaussian", "exponential" or "uniform".
        bandwidth: For "knn", the number of neighbours, which is 40 by default. For the others it is a distance, by
            default one that reaches as many.
        seed: The seed that splits the rows.
    """
    places = as_features(features)
    scores = scores_of(candidates)
    level = 1 - check_rate("alpha", alpha)
    forecasts = forecasts_of(candidates, scores, len(places))
    table = score_table(scores, forecasts, y)
    truths = finite("y", y, 1)
    first, second = _split(len(places), alpha, delta, seed)
    around = Localiser.around(places[first], localiser, bandwidth)
    chooser = Chooser.tuned(scores, around, [each.part(first) for each in forecasts], table[first], level, seed)

    rest = [each.part(second) for each in forecasts]
    chosen = chooser.choose(places[second], rest)

    def holds(rows: Rows, thresholds: Floats) -> Bools:
        intervals = chooser.intervals([each.part(rows) for each in rest], chosen[rows], thresholds)
        return intervals.covers(truths[second][rows])

    common = raised_until(holds, chooser.common_scores(table[second], chosen))
    return LocalSelection(chooser, Thresholds(common, alpha, delta).checked(UNBOUNDED))


def _split(rows: int, alpha: float, delta: float | None, seed: int) -> tuple[Ints, Ints]:
    """Split off the tuning rows, and give a few back if the threshold's rank then needs less rounding up.

    At alpha 0.1, 208 rows cover 90.4% and 209 rows cover exactly 90%, with intervals that are about 1% narrower.
    """
    tuning, others = split_for_choosing(rows, labels_needed(alpha, delta), seed)
    sizes = range(len(others), len(others) + min(len(tuning) // 10, int(1 / alpha)) + 1)
    given_back = min(sizes, key=lambda size: rank(size, alpha, delta) / (size + 1)) - len(others)
    return tuning[given_back:], np.concatenate([tuning[:given_back], others])
