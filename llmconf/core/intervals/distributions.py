"""Conformal predictive systems: a whole distribution for each row, from signed residuals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats, Ints, check_rate, finite
from llmconf.core.intervals.interval_scores import Forecasts, Intervals, IntervalScore
from llmconf.core.intervals.regression import Regressor
from llmconf.core.partitions import Partition, codes_of, rows_by_code
from llmconf.core.randomness import check_seed, hashes_of_rows, uniforms
from llmconf.core.ranks import rank
from llmconf.core.statements import statement
from llmconf.core.stored import from_fields, to_fields
from llmconf.core.thresholds import Thresholds
from llmconf.core.tie_draws import tie_draws
from llmconf.core.units import RowsOrUnits
from llmconf.storage.documents import Document


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveSystem(RowsOrUnits):
    """A predictive distribution for each row. `calibrate_predictive_system` makes one.

    Each method takes `groups` and `scale` if the calibration had them.
    """

    task = "predictive_system"

    residuals: Floats
    scaled: bool
    groups: Partition | None
    seed: int

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        scope = ", within each group" if self.groups else ""
        steps = "(the group's rows + 1)" if self.groups else f"{len(self.residuals) + 1:,}"
        rows = self._subject.new
        claim = f"for any q, the true value is at most its predicted q-quantile for at least a share q of {rows}"
        promise = statement(claim, self._subject, None, len(self.residuals), scope)
        return f"{promise} Likewise, `cdf` at the true value is spread evenly between 0 and 1, to within 1 / {steps}."

    def cdf(
        self,
        pred: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        scale: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Floats:
        """Give each row's predicted chance of a value up to `y`, which is one number or one for each row.

        It is (rank + u) / (n + 1), where the rank counts the labelled rows whose error is below that of y. Where some
        equal it, its place among those is drawn anew for each row, or from `ids` if each row has one of its own. u is a
        uniform draw that the forecast fixes, so the chance never falls as y rises.
        """
        forecasts = self._score.forecasts(pred, scale)
        rows = len(forecasts.low)
        values = finite("y", np.full(rows, y) if np.ndim(y) == 0 else y, 1, rows) - forecasts.low
        values = values if forecasts.scale is None else values / forecasts.scale
        result = uniforms(hashes_of_rows(np.ascontiguousarray(forecasts.low)[:, None]), self.seed)
        draws = tie_draws(rows, ids, self.seed)
        for code, members in rows_by_code(self._codes(groups, rows)).items():
            known = self._residuals_of(code)
            if not len(known):
                result[members] = draws[members]
                continue
            order = members.take(np.argsort(values.take(members)))  # searching in order is several times as fast
            ordered = values.take(order)
            ranks = np.searchsorted(known, ordered)
            tied = np.flatnonzero(known.take(ranks, mode="clip") == ordered)
            equals = np.searchsorted(known, ordered[tied], side="right") - ranks[tied]
            ranks[tied] += (draws[order[tied]] * (equals + 1)).astype(np.int64)
            result[order] = (ranks + result.take(order)) / (len(known) + 1)
        return result

    def quantiles(
        self,
        pred: ArrayLike,
        levels: Sequence[float],
        groups: ArrayLike | None = None,
        *,
        scale: ArrayLike | None = None,
    ) -> Floats:
        """Give the quantiles at these `levels`, as rows by levels. One beyond n / (n + 1) is infinite."""
        forecasts = self._score.forecasts(pred, scale)
        misses = [1 - check_rate("levels", level) for level in finite("levels", levels, 1).tolist()]
        if groups is None and self.groups is None:
            offsets = self._offsets(0, misses)[:, None]
        else:
            offsets = np.empty((len(misses), len(forecasts.low)))
            for code, rows in rows_by_code(self._codes(groups, len(forecasts.low))).items():
                offsets[:, rows] = self._offsets(code, misses)[:, None]
        return np.asarray(forecasts.low + (offsets if forecasts.scale is None else offsets * forecasts.scale)).T

    def predict(
        self, pred: ArrayLike, groups: ArrayLike | None = None, *, alpha: float = 0.1, scale: ArrayLike | None = None
    ) -> Intervals:
        """Give each row's central interval, which misses at most alpha / 2 on each side."""
        alpha = check_rate("alpha", alpha)
        rule = self._last_rule.get(alpha)
        if rule is None:
            # A little outward, so that rounding cannot put a tied value outside.
            sides = [
                Thresholds(scores + 2.0**-50 * np.abs(scores), alpha / 2, None, self.groups)
                for scores in (-self.residuals, self.residuals)
            ]
            rule = Regressor(self._score, sides, alpha, None).checked()
            self._last_rule.clear()
            self._last_rule[alpha] = rule
        return rule.predict(pred, groups, scale=scale)

    @cached_property
    def _last_rule(self) -> dict[float, Regressor]:
        """The rule for the alpha that was last asked for, since making one takes a pass over all the residuals."""
        return {}

    def _offsets(self, code: int, misses: Sequence[float]) -> Floats:
        """Give the residual that a group's rows exceed at each of these rates."""
        known = self._residuals_of(code)
        ranks = [rank(len(known), miss) for miss in misses]
        return np.array([known[k - 1] if k <= len(known) else math.inf for k in ranks])

    def _residuals_of(self, code: int) -> Floats:
        return self._sorted[code] if code >= 0 else np.empty(0)

    @property
    def _score(self) -> IntervalScore:
        return IntervalScore("signed", scaled=self.scaled)

    @cached_property
    def _sorted(self) -> list[Floats]:
        parts = [self.residuals.take(rows) for rows in self.groups.members()] if self.groups else [self.residuals]
        return [np.sort(part) for part in parts]

    def _codes(self, groups: ArrayLike | None, rows: int) -> Ints:
        return codes_of(self.groups, groups, rows, 1, "nothing is known")

    def _content(self) -> dict[str, object]:
        about = {"n": len(self.residuals), "seed": self.seed, "rule": {"scaled": self.scaled}}
        return about | {"scores": self.residuals.tolist(), **to_fields(self, "groups"), **self._stored_unit()}

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """Read back what `to_dict` wrote."""
        residuals = np.array(document["scores"], dtype=np.float64)
        return from_fields(cls, document, residuals=residuals, scaled=document["rule"]["scaled"])


def calibrate_predictive_system(
    pred: ArrayLike, y: ArrayLike, *, scale: ArrayLike | None = None, groups: ArrayLike | None = None, seed: int = 0
) -> PredictiveSystem:
    """Calibrate a whole distribution around each forecast, from which any quantile or interval can be read.

    Args:
        pred: Each row's forecast, from a model that was not trained on these rows.
        y: Each row's true value.
        scale: An estimate of the size of each row's error, which makes the spread follow it.
        groups: Each row's group. Every group gets a distribution of its own.
        seed: The seed of the draws that smooth the distribution.

    >>> calibrate_predictive_system(np.zeros(9), range(9)).quantiles([100], [0.1, 0.5, 0.95])
    array([[100., 104.,  inf]])
    """
    score = IntervalScore("signed", scaled=scale is not None)
    forecasts: Forecasts = score.forecasts(pred, scale)
    residuals = score.truths(y, len(forecasts.low)) - forecasts.low
    partition = None if groups is None else Partition.of(groups, len(residuals))
    scaled = residuals if forecasts.scale is None else residuals / forecasts.scale
    return PredictiveSystem(scaled, score.scaled, partition, check_seed(seed))
