"""One series of forecasts and outcomes: what it issues next, and how it has done."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from llmconf.core.online import Aci, Tracker, Window, aci_bound
from llmconf.core.ranks import labels_needed
from llmconf.core.recentring import Recentring
from llmconf.data.times import DAY, read_window
from llmconf.errors import InputError
from llmconf.monitoring.settings import Settings

_RECENT = 100


class IssuedInterval(NamedTuple):
    """`lower` and `upper` are as published, and differ from the raw ones only under a cap. An empty interval has
    `lower` above `upper`. The other fields are what its outcome is learnt with."""

    id: Any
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

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(self._fields[:6], self, strict=False))


class IssuedSet(NamedTuple):
    """`set` has option texts, or positions from 0 without them."""

    id: Any
    set: list[Any]
    escalate: bool
    options: list[Any]
    probs: list[float]
    time: float | None

    def to_dict(self) -> dict[str, Any]:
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
    def __init__(self, settings: Settings) -> None:
        self.settings, self.window = settings, Window(*read_window(settings.window))
        alpha, step = settings.alpha, settings.step
        self.rule = Tracker(alpha, step) if settings.method == "tracker" else Aci(alpha, step, alpha)
        self.recentring = Recentring() if settings.method == "adaptive" else None
        self.tally, self.recent = Tally(alpha), deque[int](maxlen=_RECENT)
        self.issued = self.learnt = self.outstanding = 0

    def interval(self, name: Any, prediction: float, time: float | None) -> IssuedInterval:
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
        return IssuedInterval(name, lower, upper, *raw, prediction, time, forecast, shift, scale, features)

    def options(self, name: Any, probs: list[float], options: Sequence[Any], time: float | None) -> IssuedSet:
        threshold = self._issue(time)
        kept = list(dict.fromkeys(option for option, p in zip(options, probs, strict=True) if 1 - p <= threshold))
        self.tally.last_size = self.tally.last_raw_size = len(kept)
        return IssuedSet(name, kept, len(kept) != 1, list(options), probs, time)

    def learn(self, issued: Issued, outcome: Any) -> bool:
        """Judge a value, or an option's position, against what was issued. Whether it was covered."""
        if isinstance(issued, IssuedSet):
            covered = published = issued.options[outcome] in issued.set
            score: float | None = 1 - issued.probs[outcome]
        else:
            covered, published = (
                issued.raw_lower <= outcome <= issued.raw_upper,
                issued.lower <= outcome <= issued.upper,
            )
            error = abs(outcome - issued.forecast - issued.shift)
            score = error / issued.scale if issued.scale else None if error else 0.0  # before the first error, no scale
            if self.recentring:
                self.recentring.learn(issued.features, outcome - issued.forecast, issued.shift)
        self.learnt, self.outstanding = self.learnt + 1, self.outstanding - 1
        if score is not None:
            self.window.add(self.learnt if self.window.seconds is None else issued.time or 0.0, score)
        self.rule.learn(not covered, self.window)
        tally = self.tally
        tally.outcomes, tally.covered = tally.outcomes + 1, tally.covered + covered
        tally.covered_as_published += published
        self.recent.append(int(covered))
        return covered

    def start_counting(self) -> None:
        self.tally = Tally(self.rule.level if isinstance(self.rule, Aci) else self.settings.alpha)
        self.recent.clear()

    def status(self) -> dict[str, Any]:
        tally, rule, n = self.tally, self.rule, self.tally.outcomes
        threshold, aci = rule.threshold(self.window), isinstance(rule, Aci)
        scale = self.recentring.scale if self.recentring and math.isfinite(threshold) else 1.0
        return {
            "working_level": rule.level if isinstance(rule, Aci) else None,
            "raw_quantile": threshold * scale,
            "warming_up": len(self.window.ordered) < labels_needed(rule.alpha) if aci else threshold == math.inf,
            "in_window": len(self.window.ordered),
            "pending": self.outstanding,
            "n": n,
            "coverage": tally.covered / n if n else None,
            "recent_coverage": sum(self.recent) / len(self.recent) if n else None,
            "bound": aci_bound(n, rule.step, tally.first_level, tally.most_outstanding) if aci and n else None,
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
        self.issued, self.outstanding = self.issued + 1, self.outstanding + 1
        return self.rule.threshold(self.window)

    def to_dict(self) -> dict[str, Any]:
        recentring = self.recentring and asdict(self.recentring) | {"moments": self.recentring.moments.tolist()}
        counts = {"issued": self.issued, "learnt": self.learnt, "outstanding": self.outstanding}
        parts = {"rule": asdict(self.rule), "tally": asdict(self.tally), "recentring": recentring}
        return counts | parts | {"recent": list(self.recent), "window": self.window.entries}

    @classmethod
    def from_dict(cls, settings: Settings, stored: Mapping[str, Any]) -> Self:
        stream = cls(settings)
        stream.issued, stream.learnt, stream.outstanding = (
            stored[name] for name in ("issued", "learnt", "outstanding")
        )
        stream.rule, stream.tally = type(stream.rule)(**stored["rule"]), Tally(**stored["tally"])
        stream.recentring = stored["recentring"] and Recentring(**stored["recentring"])
        stream.window = Window(stream.window.size, stream.window.seconds, stored["window"])
        stream.recent.extend(stored["recent"])
        return stream
