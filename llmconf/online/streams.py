"""One series of forecasts and outcomes: what it issues next, and how it has done."""

import math
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from llmconf.core.online.recentring import Recentring
from llmconf.core.online.rules import ACI_FULL_STEPS, TRACKER_FULL_STEPS, Aci, Tracker, Window, aci_bound
from llmconf.core.ranks import labels_needed
from llmconf.data.times import DAY, read_window
from llmconf.errors import InputError
from llmconf.online.settings import Settings
from llmconf.online.statuses import StateStatus

_RECENT = 100


class IssuedInterval(NamedTuple):
    """An interval for one forecast. `lower` and `upper` are as published, and differ from the raw ones only under a
    cap. An empty interval has `lower` above `upper`. The other fields are for learning from its outcome."""

    id: Hashable
    lower: float
    upper: float
    raw_lower: float
    raw_upper: float
    prediction: float
    time: float | None
    forecast: float
    shift: float
    scale: float
    features: list[float]
    turn: int

    def to_dict(self) -> dict[str, object]:
        return dict(zip(self._fields[:6], self, strict=False))


class IssuedSet(NamedTuple):
    """A set of options for one question. `set` has option texts, or positions from 0 without them."""

    id: Hashable
    set: list[str | int]
    escalate: bool
    options: list[str | int]
    probs: list[float]
    time: float | None
    turn: int

    def to_dict(self) -> dict[str, object]:
        return dict(zip(self._fields[:3], self, strict=False))


Issued = IssuedInterval | IssuedSet


@dataclass(slots=True)
class Tally:
    """Of what was really issued, which leaves out the replayed history. `most_outstanding` is the D of ACI's bound."""

    first_level: float
    outcomes: int = 0
    covered: int = 0
    covered_as_published: int = 0
    most_outstanding: int = 0
    last_size: float | None = None
    last_raw_size: float | None = None


class Stream:
    """One state. `crowd` is the most outcomes that have been outstanding together, and scales the step.

    It never falls, since a step that grew again would let an adversary hide misses where it is small.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.window = settings, Window(*read_window(settings.window))
        alpha, step = settings.alpha, settings.step
        self.rule = Tracker(alpha, step) if settings.method == "tracker" else Aci(alpha, step, alpha)
        self.recentring = Recentring() if settings.method == "adaptive" else None
        self.tally, self.recent = Tally(alpha), deque[int](maxlen=_RECENT)
        self.issued = self.learnt = self.outstanding = 0
        self.crowd = 1
        self._full_steps = TRACKER_FULL_STEPS if settings.method == "tracker" else ACI_FULL_STEPS

    @property
    def share(self) -> float:
        """The part of the full step that one outcome takes."""
        return self._full_steps / self.crowd if self.crowd > self._full_steps else 1.0

    def interval(self, name: Hashable, prediction: float, time: float | None) -> IssuedInterval:
        settings, threshold = self.settings, self._issue(time)
        forecast = (
            prediction
            if settings.isotonic is None
            else float(np.interp(prediction, settings.isotonic[0], settings.isotonic[1]))
        )
        features, shift, scale = list[float](), 0.0, 1.0
        if self.recentring:
            features = self.recentring.features(self.issued if time is None else int(time // DAY))
            shift, scale = self.recentring.shift(features), self.recentring.scale
        least, most = settings.bounds
        reach, centre = threshold if math.isinf(threshold) else threshold * scale, forecast + shift
        lower, upper = raw = max(centre - reach, least), min(centre + reach, most)
        if settings.max_width is not None and upper - lower > settings.max_width:
            lower = min(max(centre - settings.max_width / 2, lower), upper - settings.max_width)
            upper = lower + settings.max_width
        self.tally.last_size, self.tally.last_raw_size = max(upper - lower, 0.0), max(raw[1] - raw[0], 0.0)
        return IssuedInterval(name, lower, upper, *raw, prediction, time, forecast, shift, scale, features, self.issued)

    def options(
        self, name: Hashable, probs: list[float], options: Sequence[str | int], time: float | None
    ) -> IssuedSet:
        threshold = self._issue(time)
        kept = list(dict.fromkeys(option for option, p in zip(options, probs, strict=True) if 1 - p <= threshold))
        self.tally.last_size = self.tally.last_raw_size = len(kept)
        return IssuedSet(name, kept, len(kept) != 1, list(options), probs, time, self.issued)

    def learn(self, issued: Issued, outcome: float) -> bool:
        """Judge a value, or an option's position, against what was issued, and say whether it was covered."""
        if self.outstanding > self.crowd:  # older forecasts that are still waiting may never be judged
            self.crowd = max(self.crowd, min(self.outstanding, self.issued - issued.turn + 1))
        share = self.share
        if isinstance(issued, IssuedSet):
            covered = published = issued.options[int(outcome)] in issued.set
            score: float | None = 1 - issued.probs[int(outcome)]
        else:
            covered = issued.raw_lower <= outcome <= issued.raw_upper
            published = issued.lower <= outcome <= issued.upper
            score = self._score(abs(outcome - issued.forecast - issued.shift), issued.scale)
            if self.recentring:
                self.recentring.learn(issued.features, outcome - issued.forecast, issued.shift, share)
        self.learnt += 1
        self.outstanding -= 1
        if score is not None:
            self.window.add(self.learnt if self.window.seconds is None else issued.time or 0.0, score)
        self.rule.learn(not covered, self.window, share)
        tally = self.tally
        tally.outcomes += 1
        tally.covered += covered
        tally.covered_as_published += published
        self.recent.append(int(covered))
        return covered

    def _score(self, error: float, scale: float) -> float | None:
        """A forecast that was issued before the first error has no scale, and takes today's if there is one."""
        if not scale and self.recentring:
            scale = self.recentring.scale
        if scale:
            return error / scale
        return None if error else 0.0

    def start_counting(self) -> None:
        self.tally = Tally(self.rule.level if isinstance(self.rule, Aci) else self.settings.alpha)
        self.tally.most_outstanding = max(self.outstanding - 1, 0)
        self.recent.clear()

    def status(self) -> StateStatus:
        tally, rule, n = self.tally, self.rule, self.tally.outcomes
        threshold, aci = rule.threshold(self.window), isinstance(rule, Aci)
        scale = self.recentring.scale if self.recentring and math.isfinite(threshold) else 1.0
        bound = aci_bound(n, rule.step, tally.first_level, tally.most_outstanding, self.share)
        return {
            "working_level": rule.level if isinstance(rule, Aci) else None,
            "raw_quantile": threshold * scale,
            "warming_up": len(self.window.ordered) < labels_needed(rule.alpha) if aci else threshold == math.inf,
            "in_window": len(self.window.ordered),
            "pending": self.outstanding,
            "n": n,
            "coverage": tally.covered / n if n else None,
            "recent_coverage": sum(self.recent) / len(self.recent) if n else None,
            "step": rule.step * self.share,
            "bound": bound if aci and n else None,
            "raw_width": tally.last_raw_size,
            "published_width": tally.last_size,
            "published_coverage": tally.covered_as_published / n if n else None,
        }

    def _issue(self, time: float | None) -> float:
        if self.window.seconds is not None:
            if time is None:
                raise InputError(f"The window is {self.settings.window}, so every forecast needs a time.")
            self.window.move_to(time)
        self.tally.most_outstanding = max(self.tally.most_outstanding, self.outstanding)
        self.issued += 1
        self.outstanding += 1
        return self.rule.issue(self.window)

    def to_dict(self) -> dict[str, object]:
        recentring = self.recentring and asdict(self.recentring) | {"moments": self.recentring.moments.tolist()}
        counts = {"issued": self.issued, "learnt": self.learnt, "outstanding": self.outstanding, "crowd": self.crowd}
        parts = {"rule": asdict(self.rule), "tally": asdict(self.tally), "recentring": recentring}
        return counts | parts | {"recent": list(self.recent), "window": self.window.entries}

    @classmethod
    def from_dict(cls, settings: Settings, stored: Mapping[str, Any]) -> Self:
        stream = cls(settings)
        stream.issued, stream.learnt, stream.outstanding = (
            stored[name] for name in ("issued", "learnt", "outstanding")
        )
        stream.crowd = stored.get("crowd", 1)  # version 1 has none
        stream.rule = type(stream.rule)(**stored["rule"])
        stream.tally = Tally(**stored["tally"])
        stream.recentring = stored["recentring"] and Recentring(**stored["recentring"])
        stream.window = Window(stream.window.size, stream.window.seconds, stored["window"])
        stream.recent.extend(stored["recent"])
        return stream
