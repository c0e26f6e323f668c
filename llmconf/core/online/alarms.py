"""Alarms that stay valid however often they are checked."""

import math
from typing import NamedTuple

import numpy as np

from llmconf.core.arrays import Floats, check_rate

_RISES = np.array([0.04, 0.08, 0.16, 0.4])  # of the miss rate, as shares of the way to 1
_ONSET_POWER = 0.35
_TAIL = 0.25
_BLOCK_ROWS = 1024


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
    unspent = np.arange(1.0, len(losses) + 2) ** -_ONSET_POWER
    gains = np.log1p((losses - rate) * (_RISES[:, None] / rate))
    wealth = gains.cumsum(axis=1)
    begun = np.logaddexp.accumulate(np.log(-np.diff(unspent)) - wealth + gains, axis=1) + wealth
    return np.asarray(np.logaddexp(np.logaddexp.reduce(begun, axis=0) - math.log(len(_RISES)), np.log(unspent[1:])))


def miss_alarm(losses: Floats, rate: float | Floats, false_alarm: float) -> Alarm:
    """Watch for a miss rate above `rate`. Until there is one, the chance of ever alarming is at most `false_alarm`.

    >>> miss_alarm(np.tile([1.0, 0.0], 50), rate=0.1, false_alarm=0.05).step
    9
    """
    margins = evidence(losses, np.minimum(rate, 1 - 1e-12)) + math.log(check_rate("false_alarm", false_alarm))
    most = float(margins.max(initial=math.log(false_alarm)))
    return Alarm(int((margins >= 0).argmax()) + 1 if most >= 0 else None, math.exp(min(most, 100)))


def shift_alarm(reference: Floats, values: Floats, false_alarm: float) -> tuple[Alarm, str]:
    """Watch whether `values` are becoming "lower" or "higher" than the `reference` and the values before them.

    While all are exchangeable, each one's rank among those before it is uniform and independent of the others.
    """
    u = np.random.default_rng(0).random(len(values))
    earlier = np.sort(reference)
    ranks = np.empty(len(values))
    for start in range(0, len(values), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = values[rows]
        below = np.searchsorted(earlier, block) + np.tril(block < block[:, None]).sum(axis=1)
        up_to = np.searchsorted(earlier, block, side="right") + np.tril(block <= block[:, None]).sum(axis=1)
        ranks[rows] = (below + u[rows] * (up_to - below)) / (len(earlier) + 1 + np.arange(len(block)))
        earlier = np.insert(earlier, np.searchsorted(earlier, np.sort(block)), np.sort(block))
    sides = {"lower": ranks < _TAIL, "higher": ranks > 1 - _TAIL}
    alarms = [(miss_alarm(events.astype(np.float64), _TAIL, false_alarm / 2), side) for side, events in sides.items()]
    return min(alarms, key=lambda pair: (pair[0].step or math.inf, -pair[0].evidence))
