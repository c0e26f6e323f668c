"""Intervals for several outputs, or for the steps of a forecast."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.checks import one_of
from llmconf.core.arrays import Floats, check_rate, finite, require
from llmconf.core.intervals.interval_scores import Forecasts, Intervals, IntervalScore
from llmconf.core.intervals.regression import UNBOUNDED
from llmconf.core.levels import Levelled
from llmconf.core.randomness import check_seed
from llmconf.core.ranks import labels_needed
from llmconf.core.statements import sentence
from llmconf.core.thresholds import Thresholds
from llmconf.core.units import RowsOrUnits
from llmconf.errors import InputError
from llmconf.storage.documents import Document

RegionKind = Literal["max", "bonferroni", "each"]
_SCALING_SHARE = 0.2
_SCORE = IntervalScore("normalised", scaled=True)


@dataclass(frozen=True, eq=False, repr=False)
class Region(Levelled, RowsOrUnits):
    """A rule for intervals around several outputs of each row. `calibrate_region` makes one.

    Attributes:
        scores: The labelled rows' errors, in a column for each output or, for the kind "max", in a single one.
    """

    task = "region"

    kind: RegionKind
    scores: Floats
    scales: Sequence[float]
    alpha: float
    delta: float | None

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        event = (
            "each output's interval, taken alone, holds its true value"
            if self.kind == "each"
            else "all the intervals hold their true values at once"
        )
        return sentence(event, self._subject, self.alpha, self.delta, len(self.scores))

    def predict(self, pred: ArrayLike) -> Intervals:
        """Give intervals whose `lower` and `upper` are rows by outputs."""
        array = finite("pred", pred, 2)
        if array.shape[1] != len(self.scales):
            raise InputError(f"pred has {array.shape[1]} columns; the calibration has {len(self.scales)}.")
        return _SCORE.interval(Forecasts(array, array, np.array(self.scales)), self._thresholds)

    def checked(self) -> Self:
        """Warn if the rows are too few for the level."""
        self._column(0).checked(UNBOUNDED)
        return self

    @cached_property
    def _thresholds(self) -> Floats:
        return np.array([self._column(at).table[0, 0] for at in range(self.scores.shape[1])])

    def _column(self, at: int) -> Thresholds:
        shares = len(self.scales) if self.kind == "bonferroni" else 1
        delta = None if self.delta is None else check_rate("delta", self.delta) / shares
        return Thresholds(self.scores[:, at], check_rate("alpha", self.alpha) / shares, delta)

    def _content(self) -> dict[str, object]:
        rule = {"kind": self.kind, "scales": list(self.scales), "thresholds": self._thresholds.tolist()}
        return {
            "alpha": self.alpha,
            "delta": self.delta,
            "n": len(self.scores),
            "rule": rule,
            "scores": self.scores.T.tolist(),
            **self._stored_unit(),
        }

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """Read back what `to_dict` wrote."""
        scores = np.array(document["scores"], dtype=np.float64).T
        rule = document["rule"]
        return cls(
            rule["kind"],
            scores,
            rule["scales"],
            document["alpha"],
            document["delta"],
            by_unit=document.get("by_unit", False),
        )


def calibrate_region(
    pred: ArrayLike,
    y: ArrayLike,
    alpha: float = 0.1,
    *,
    delta: float | None = None,
    kind: RegionKind = "max",
    scales: ArrayLike | None = None,
    seed: int = 0,
) -> Region:
    """Calibrate intervals for several outputs at once, so that they miss at a rate of at most `alpha`.

    Args:
        pred: The forecasts, as rows by outputs, from a model that was not trained on these rows.
        y: The true values, in the same shape.
        delta: The chance that an unlucky sample of labels breaks the promise. Without it, that holds on average.
        kind: With "max", all outputs are covered together, by one threshold on the largest scaled error. "bonferroni"
            makes the same promise by giving each output an equal part of alpha, which is wider where they are
            correlated. With "each", every output or forecast horizon has the whole alpha by itself.
        scales: For "max", each output's usual error. By default it is learnt from a fifth of the rows, which then set
            no threshold.
        seed: The seed that picks those rows.

    >>> calibrate_region(np.zeros((9, 2)), np.arange(18).reshape(9, 2), kind="each").predict([[0, 0]]).upper
    array([[16., 17.]])
    """
    array, truths = finite("pred", pred, 2), finite("y", y, 2)
    if array.shape != truths.shape or not array.shape[1]:
        raise InputError(f"y must have the shape of pred, {array.shape}, with one column or more; got {truths.shape}.")
    kind = one_of("kind", kind, RegionKind)
    if scales is not None and kind != "max":
        raise InputError(
            f"scales is only for the kind max. With {kind}, each output has its own threshold: leave it out."
        )
    usual = np.ones(array.shape[1]) if scales is None else finite("scales", scales, 1, array.shape[1])
    require("scales", usual, usual > 0, "above 0")
    spare = min(round(_SCALING_SHARE * len(array)), len(array) - labels_needed(alpha, delta))
    if kind == "max" and scales is None and spare > 0:
        part, rest = np.split(np.random.default_rng(check_seed(seed)).permutation(len(array)), [spare])
        errors = np.abs(truths[part] - array[part]).mean(axis=0)
        usual = np.where(errors > 0, errors, 1.0)
        array, truths = array[rest], truths[rest]
    flat = Forecasts(array.ravel(), array.ravel(), np.tile(usual, len(array)))
    scores = _SCORE.of_truth(flat, truths.ravel()).reshape(array.shape)
    if kind == "max":
        scores = scores.max(axis=1, keepdims=True)
    return Region(kind, scores, usual.tolist(), alpha, delta).checked()
