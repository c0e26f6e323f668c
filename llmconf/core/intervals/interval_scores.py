"""How badly a value fits a forecast, and the interval of the values that fit well enough. Higher is worse."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from llmconf.checks import one_of
from llmconf.core.arrays import Bools, Floats, Rows, finite, numbers, require, without_single_column
from llmconf.errors import InputError

TWEEDIE = ("pearson", "deviance", "anscombe")
IntervalScoreName = Literal["absolute", "signed", "normalised", "cqr", "pearson", "deviance", "anscombe"]
Tail = Literal["lower", "upper", "both"]
_BISECTIONS = 64
_BLOCK_ROWS = 2**14  # stays in the processor's cache


class Intervals(NamedTuple):
    """The ends of an interval for each row. One whose `lower` is above its `upper` is empty."""

    lower: Floats
    upper: Floats

    @property
    def width(self) -> Floats:
        """The width of each interval, which is 0 if it is empty."""
        return np.maximum(self.upper - self.lower, 0.0)

    def covers(self, y: ArrayLike) -> Bools:
        """Say whether each interval holds its own row's y, or else the one number that is given."""
        values = numbers("y", y, (0, 1, 2))
        if values.ndim:
            if without_single_column(values).shape != without_single_column(self.lower).shape:
                raise InputError(f"y must have the shape of the intervals, {self.lower.shape}; got {values.shape}.")
            values = values.reshape(self.lower.shape)
        require("y", np.atleast_1d(values), np.atleast_1d(~np.isnan(values)), "a number")
        return np.asarray((self.lower <= values) & (values <= self.upper))


class Forecasts(NamedTuple):
    """The forecasts for some rows. `low` and `high` are one array, unless they are two quantiles."""

    low: Floats
    high: Floats
    scale: Floats | None

    def part(self, rows: Rows) -> "Forecasts":
        """Pick some of the rows."""
        return Forecasts(self.low[rows], self.high[rows], None if self.scale is None else self.scale[rows])


@dataclass(frozen=True)
class IntervalScore:
    """A score for a value y, given a forecast mu and a Tweedie power p:

    absolute, normalised  |y - mu|, divided by a scale if there is one
    signed                mu - y for the lower end, and y - mu for the upper
    cqr                   max(low - y, y - high) (Romano et al. 2019, arXiv 1905.03222)
    pearson               |y - mu| / mu^(p/2)
    anscombe              |y^e - mu^e| / (e mu^(p/6)), with e = 1 - p/3
    deviance              the root of the unit deviance

    >>> score, four = IntervalScore("deviance", 1.5), np.array([4.0])
    >>> np.ravel(score.interval(Forecasts(four, four, None), 1.0)).round(4)
    array([1.6716, 7.3284])
    """

    name: str = "absolute"
    power: float | None = None
    scaled: bool = False

    @classmethod
    def named(cls, name: str | None, power: float | None, quantiles: bool, scaled: bool) -> Self:
        """Make the score that a user's arguments ask for. Without a name, it is the one that the inputs call for."""
        if not name and quantiles:
            name = "cqr"
        elif not name:
            name = "normalised" if scaled else "absolute"
        name = score_name(name)
        if name in TWEEDIE and (power is None or not 0 <= power < 3):
            raise InputError(f"The {name} score needs a power, from 0 to below 3; got {power!r}.")
        if name not in TWEEDIE and power is not None:
            raise InputError(f"power is only for the scores {', '.join(TWEEDIE)}. Leave it out for {name}.")
        if name == "normalised" and not scaled:
            raise InputError("The normalised score needs scale, an estimate of each row's error.")
        return cls(name, None if power is None else float(power), scaled)

    def forecasts(self, pred: ArrayLike, scale: ArrayLike | None) -> Forecasts:
        """Check the forecasts against what this score needs."""
        array = finite("pred", pred, 2 if self.name == "cqr" else 1)
        if array.ndim == 2 and array.shape[1] != 2:
            raise InputError(f"For cqr, pred has two columns, the lower and upper quantile; got shape {array.shape}.")
        if self.name in TWEEDIE:
            require("pred", array, array > 0, f"above 0 for the {self.name} score")
            array = np.ascontiguousarray(array)  # or its powers would differ in their last bit
        if (scale is not None) != self.scaled:
            raise InputError("scale must be given in both calibration and use, or in neither.")
        scales = None if scale is None else finite("scale", scale, 1, len(array))
        if scales is not None:
            require("scale", scales, scales > 0, "above 0; give it a floor")
        return Forecasts(array, array, scales) if array.ndim == 1 else Forecasts(array[:, 0], array[:, 1], scales)

    def truths(self, y: ArrayLike, rows: int) -> Floats:
        """Check the true values against what this score needs."""
        values = finite("y", y, 1, rows)
        if self.power is None:
            return values
        if self.name == "deviance" and self.power >= 2:
            require("y", values, values > 0, "above 0 at this power")
        else:
            require("y", values, values >= 0, "0 or more for a Tweedie score")
        return values

    def of_truth(self, forecasts: Forecasts, y: Floats, tail: Tail = "both") -> Floats:
        """Give the threshold from which each row's interval, or one `tail` of it, holds its y."""
        scores = np.empty(len(y))
        is_plain = self.name in ("absolute", "normalised") and tail == "both"
        for start in range(0, len(y), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            if is_plain:
                _absolute_errors(forecasts.part(rows), y[rows], out=scores[rows])
            else:
                scores[rows] = self._of_block(forecasts.part(rows), y[rows], tail)
        return scores

    def _of_block(self, forecasts: Forecasts, y: Floats, tail: Tail) -> Floats:
        def holds(rows: Rows, thresholds: Floats) -> Bools:
            lower, upper = self.interval(forecasts.part(rows), thresholds)
            if tail == "lower":
                return lower <= y[rows]
            if tail == "upper":
                return y[rows] <= upper
            return (lower <= y[rows]) & (y[rows] <= upper)

        low, high, scale = forecasts
        if self.power is not None:
            scores = np.abs(self._residuals(low, y))
        elif tail == "lower":
            scores = low - y
        elif tail == "upper":
            scores = y - high
        elif self.name == "cqr":
            scores = np.maximum(low - y, y - high)
        else:
            scores = np.abs(y - low)
        return raised_until(holds, scores if scale is None else scores / scale)

    def interval(
        self, forecasts: Forecasts, threshold: float | Floats, upper_threshold: float | Floats | None = None
    ) -> Intervals:
        """Give the values that score at most the threshold. With `upper_threshold`, each end has its own."""
        low, high, scale = forecasts
        reach = threshold if scale is None else threshold * scale
        if self.power is None:
            if upper_threshold is None:
                return Intervals(low - reach, high + reach)
            upper_reach = upper_threshold if scale is None else upper_threshold * scale
            return Intervals(low - reach, high + upper_reach)
        reach = np.maximum(reach, 0.0)
        p = self.power
        if self.name == "pearson":
            return Intervals(np.maximum(low - reach * low ** (p / 2), 0.0), low + reach * low ** (p / 2))
        if self.name == "deviance":
            return self._by_deviance(low, np.broadcast_to(reach, low.shape))
        e = 1 - p / 3
        step = reach * e * low ** (p / 6)
        return Intervals(np.maximum(low**e - step, 0.0) ** (1 / e), (low**e + step) ** (1 / e))

    def _residuals(self, mu: Floats, y: Floats) -> Floats:
        assert self.power is not None
        p = self.power
        e = 1 - p / 3
        if self.name == "pearson":
            return np.asarray((y - mu) / mu ** (p / 2))
        if self.name == "anscombe":
            return np.asarray((y**e - mu**e) / (e * mu ** (p / 6)))
        from scipy.special import boxcox, xlogy

        # In terms of y / mu, by a form that keeps its digits near the powers 1 and 2.
        ratio = y / mu
        with np.errstate(all="ignore"):
            first = xlogy(ratio, ratio) if p == 1 else np.where(ratio > 0, ratio * boxcox(ratio, 1 - p), 0.0)
            return np.asarray(np.sqrt(2 * mu ** (2 - p) * np.maximum(first - boxcox(ratio, 2 - p), 0.0)))

    def _by_deviance(self, mu: Floats, reach: Floats) -> Intervals:
        """Bisects the bits of a float, which are in the order of its values, so it needs no bracket and is exact."""
        ends = []
        for limit in (0.0, math.inf):
            inside = np.ascontiguousarray(mu).view(np.int64)
            outside = np.full(len(mu), limit).view(np.int64)
            for _ in range(_BISECTIONS):
                middle = inside + (outside - inside) // 2
                fits = self._residuals(mu, middle.view(np.float64)) <= reach
                inside, outside = np.where(fits, middle, inside), np.where(fits, outside, middle)
            ends.append(np.where(reach == math.inf, limit, inside.view(np.float64)))
        return Intervals(*ends)


def score_name(name: str) -> str:
    """Return the name of a score as `IntervalScoreName` spells it. "normalized" will do too."""
    return one_of("score", str(name).lower().replace("ized", "ised"), IntervalScoreName)


def _absolute_errors(forecasts: Forecasts, y: Floats, out: Floats) -> None:
    """Write the absolute or normalised scores into `out`, raised as `raised_until` would, but without a loop.

    Each step rounds once, so wherever it has rounded down too far, the next float is enough.
    """
    pred, _, scale = forecasts
    bits = out.view(np.int64)  # adding 1 to these gives the next float
    np.abs(np.subtract(y, pred, out=out), out=out)
    bits += (pred + out < y) | (pred - out > y)
    if scale is not None:
        errors = out.copy()
        out /= scale
        bits += out * scale < errors


def raised_until(holds: Callable[[Rows, Floats], Bools], scores: Floats) -> Floats:
    """Raise each score by its last digits until it `holds`, which takes some rows and their thresholds. Rounding can
    leave a value just outside the interval of its own score, and where values repeat, that would miss a whole tie."""
    short = np.flatnonzero(~holds(slice(None), scores))
    step = 2.0**-52
    while len(short):
        scores[short] += step * np.maximum(np.abs(scores[short]), 2.0**-30)
        short = short[~holds(short, scores[short])]
        step *= 4
    return scores
