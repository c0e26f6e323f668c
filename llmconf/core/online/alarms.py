"""Alarms that stay valid however often they are checked."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from llmconf.core.arrays import Floats, check_rate

_RISES = np.array([0.04, 0.08, 0.16, 0.4])  # of the miss rate, as shares of the way to 1
_NO_BETS = np.full(len(_RISES), -np.inf)
_ONSET_POWER = 0.35
_TAIL = 0.25
_BLOCK_ROWS = 256
_POOL_HALF = 256 * _BLOCK_ROWS


class Alarm(NamedTuple):
    """The state of an alarm. `step` is where it was first raised, counted from 1, and `evidence` is the most so far, as
    a share of what raises it."""

    step: int | None
    evidence: float


def evidence(losses: Floats, rate: float | Floats) -> Floats:
    """Give the logarithm of a test martingale against "each loss, in [0, 1], has a conditional mean of at most
    `rate`".

    Each loss may have a rate of its own. It mixes bets on several higher rates, begun at every step t with the weight
    t^-p - (t + 1)^-p. By Ville's inequality it ever reaches 1 / delta with probability at most delta.
    """
    return _evidence_after(0, _NO_BETS, losses, rate)[0]


def _evidence_after(steps: int, stakes: Floats, losses: Floats, rate: float | Floats) -> tuple[Floats, Floats]:
    """Go on after `steps` losses, which left `stakes` on the bets. Give the evidence and the new stakes, as logs."""
    unspent = np.arange(steps + 1.0, steps + len(losses) + 2) ** -_ONSET_POWER
    gains = np.log1p((losses - rate) * (_RISES[:, None] / rate))
    wealth = gains.cumsum(axis=1)
    begun = np.logaddexp.accumulate(np.log(-np.diff(unspent)) - wealth + gains, axis=1)
    bets = np.logaddexp(stakes[:, None], begun) + wealth
    mixed = np.logaddexp(np.logaddexp.reduce(bets, axis=0) - math.log(len(_RISES)), np.log(unspent[1:]))
    return np.asarray(mixed), bets[:, -1] if len(losses) else stakes


class MissWatch:
    """`miss_alarm` for losses that come some at a time."""

    def __init__(self, false_alarm: float) -> None:
        self.false_alarm = check_rate("false_alarm", false_alarm)
        self.steps = 0
        self._stakes = _NO_BETS
        self._most = 0.0
        self._raised_at: int | None = None

    def add(self, losses: Floats, rate: float | Floats) -> None:
        found, self._stakes = _evidence_after(self.steps, self._stakes, losses, np.minimum(rate, 1 - 1e-12))
        enough = found >= -math.log(self.false_alarm)
        if self._raised_at is None and enough.any():
            self._raised_at = self.steps + int(enough.argmax()) + 1
        self._most = float(found.max(initial=self._most))
        self.steps += len(losses)

    @property
    def alarm(self) -> Alarm:
        return Alarm(self._raised_at, math.exp(min(self._most + math.log(self.false_alarm), 100)))

    def to_dict(self) -> dict[str, object]:
        stakes = [repr(stake) for stake in self._stakes.tolist()]  # as texts, since they start at minus infinity
        state = {"steps": self.steps, "stakes": stakes, "most": self._most, "raised_at": self._raised_at}
        return {"false_alarm": self.false_alarm, **state}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        watch = cls(document["false_alarm"])
        watch.steps = document["steps"]
        watch._stakes = np.array(list(map(float, document["stakes"])))
        watch._most = document["most"]
        watch._raised_at = document["raised_at"]
        return watch


def miss_alarm(losses: Floats, rate: float | Floats, false_alarm: float) -> Alarm:
    """Watch for a miss rate above `rate`. Until there is one, the chance of ever alarming is at most `false_alarm`.

    >>> miss_alarm(np.tile([1.0, 0.0], 50), rate=0.1, false_alarm=0.05).step
    9
    """
    watch = MissWatch(false_alarm)
    watch.add(losses, rate)
    return watch.alarm


class ShiftWatch:
    """Watches whether values are becoming "lower" or "higher" than the `reference` and the values before them.

    While all are exchangeable, each one's rank in the `pool` of earlier ones is uniform and independent of the other
    ranks. That stays so when the pool is thinned at random, which keeps its size bounded.
    """

    def __init__(self, reference: Floats, false_alarm: float) -> None:
        self.pool = np.sort(reference).astype(np.float64)
        self._sides = {side: MissWatch(false_alarm / 2) for side in ("lower", "higher")}

    @property
    def steps(self) -> int:
        return self._sides["lower"].steps

    def add(self, values: Floats) -> None:
        steps = self.steps
        tie_breaks = np.random.Generator(np.random.PCG64(0).advance(steps)).random(len(values))
        ranks = np.empty(len(values))
        start = 0
        while start < len(values):  # blocks end at the same steps however the values are divided between calls
            rows = slice(start, start + _BLOCK_ROWS - (steps + start) % _BLOCK_ROWS)
            ranks[rows] = self._ranks(values[rows], tie_breaks[rows])
            start += len(values[rows])
            if (steps + start) % _POOL_HALF == 0 and len(self.pool) > _POOL_HALF:
                kept = np.random.default_rng(steps + start).choice(len(self.pool), _POOL_HALF, replace=False)
                self.pool = self.pool[np.sort(kept)]
        self._sides["lower"].add((ranks < _TAIL).astype(np.float64), _TAIL)
        self._sides["higher"].add((ranks > 1 - _TAIL).astype(np.float64), _TAIL)

    @property
    def alarm(self) -> tuple[Alarm, str]:
        """The alarm of the side that was raised first, or else of that with more evidence, and that side."""
        alarms = [(watch.alarm, side) for side, watch in self._sides.items()]
        return min(alarms, key=lambda pair: (pair[0].step or math.inf, -pair[0].evidence))

    def to_dict(self) -> dict[str, object]:
        """All of its state but the `pool`."""
        return {side: watch.to_dict() for side, watch in self._sides.items()}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], pool: Floats) -> Self:
        watch = cls(pool, 2 * document["lower"]["false_alarm"])
        watch._sides = {side: MissWatch.from_dict(stored) for side, stored in document.items()}
        return watch

    def _ranks(self, block: Floats, tie_breaks: Floats) -> Floats:
        """Rank each value among the pool and those before it in the block, and add them all to the pool."""
        pool = self.pool
        below = np.searchsorted(pool, block) + np.tril(block < block[:, None]).sum(axis=1)
        up_to = np.searchsorted(pool, block, side="right") + np.tril(block <= block[:, None]).sum(axis=1)
        ordered = np.sort(block)
        self.pool = np.insert(pool, np.searchsorted(pool, ordered), ordered)
        return np.asarray((below + tie_breaks * (up_to - below)) / (len(pool) + 1 + np.arange(len(block))))
