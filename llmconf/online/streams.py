"""One series of forecasts and outcomes: what it issues next, and how it has done."""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from llmconf.core.online.recentring import Recentring
from llmconf.core.online.rules import ACI_FULL_STEPS, TRACKER_FULL_STEPS, Aci, Tracker, Window, aci_bound
from llmconf.core.ranks import labels_needed
from llmconf.data.times import DAY
from llmconf.online.issued import Outcome, Pending, PendingInterval, PendingSet
from llmconf.online.settings import Settings, read_window
from llmconf.online.statuses import StateStatus
from llmconf.storage.documents import Document

_RECENT = 100


@dataclass(slots=True)
class Tally:
    """The counts of what was really issued, without the history. `most_outstanding` is the D of ACI's bound."""

    first_level: float
    outcomes: int = 0
    covered: int = 0
    covered_as_published: int = 0
    most_outstanding: int = 0
    last_size: float | None = None
    last_raw_size: float | None = None


class Stream:
    """The rule and the counts of one series, which users know as a state.

    `largest_backlog` is the most outcomes that have been outstanding together, and scales the step.
    It never falls, since a step that grew again would let an adversary hide misses where it is small.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.window = Window(*read_window(settings.window))
        alpha = settings.alpha
        step = settings.step
        self.rule = Tracker(alpha, step) if settings.method == "tracker" else Aci(alpha, step, alpha)
        self.recentring = Recentring() if settings.method == "adaptive" else None
        self.tally = Tally(alpha)
        self.recent = deque[int](maxlen=_RECENT)
        self.issued = self.learnt = self.outstanding = 0
        self.largest_backlog = 1
        self._full_steps = TRACKER_FULL_STEPS if settings.method == "tracker" else ACI_FULL_STEPS

    @property
    def share(self) -> float:
        """The part of the full step that one outcome takes."""
        return self._full_steps / self.largest_backlog if self.largest_backlog > self._full_steps else 1.0

    def issue_interval(self, name: Hashable, prediction: float, time: float | None) -> PendingInterval:
        settings = self.settings
        threshold = self._issue(time)
        forecast = prediction
        if settings.isotonic is not None:
            forecast = float(np.interp(prediction, settings.isotonic[0], settings.isotonic[1]))
        features: list[float] = []
        shift = 0.0
        scale = 1.0
        if self.recentring:
            features = self.recentring.features(self.issued if time is None else int(time // DAY))
            shift = self.recentring.shift(features)
            scale = self.recentring.scale
        least, most = settings.bounds
        reach = threshold if math.isinf(threshold) else threshold * scale
        centre = forecast + shift
        lower = raw_lower = max(centre - reach, least)
        upper = raw_upper = min(centre + reach, most)
        if settings.max_width is not None and upper - lower > settings.max_width:
            lower = min(max(centre - settings.max_width / 2, lower), upper - settings.max_width)
            upper = lower + settings.max_width
        self.tally.last_size = max(upper - lower, 0.0)
        self.tally.last_raw_size = max(raw_upper - raw_lower, 0.0)
        return PendingInterval(
            name, lower, upper, raw_lower, raw_upper, prediction, time, forecast, shift, scale, features, self.issued
        )

    def issue_set(
        self, name: Hashable, probs: list[float], options: Sequence[str | int], time: float | None
    ) -> PendingSet:
        threshold = self._issue(time)
        kept = list(dict.fromkeys(option for option, p in zip(options, probs, strict=True) if 1 - p <= threshold))
        self.tally.last_size = self.tally.last_raw_size = len(kept)
        return PendingSet(name, kept, len(kept) != 1, list(options), probs, time, self.issued)

    def learn(self, issued: Pending, outcome: Outcome) -> bool:
        """Judge a value, or the right options, against what was issued, and say whether it was covered."""
        if self.outstanding > self.largest_backlog:  # older forecasts that are still waiting may never be judged
            self.largest_backlog = max(self.largest_backlog, min(self.outstanding, self.issued - issued.turn + 1))
        share = self.share
        if isinstance(issued, PendingSet):
            assert isinstance(outcome, tuple)
            covered = published = issued.covers(outcome)
            score: float | None = 1 - max(issued.probs[position] for position in outcome)
        else:
            assert not isinstance(outcome, tuple)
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
        """The scaled error. A forecast from before the first error has no scale, and takes today's if there is one."""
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
        tally = self.tally
        rule = self.rule
        n = tally.outcomes
        threshold = rule.threshold(self.window)
        aci = isinstance(rule, Aci)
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
        if time is not None:
            self.window.move_to(time)
        elif self.window.seconds is not None:
            self.settings.check_time(time)
        self.tally.most_outstanding = max(self.tally.most_outstanding, self.outstanding)
        self.issued += 1
        self.outstanding += 1
        return self.rule.issue(self.window)

    def to_dict(self) -> dict[str, object]:
        recentring = None
        if self.recentring:
            recentring = asdict(self.recentring) | {"moments": self.recentring.moments.tolist()}
        return {
            "issued": self.issued,
            "learnt": self.learnt,
            "outstanding": self.outstanding,
            "crowd": self.largest_backlog,
            "rule": asdict(self.rule),
            "tally": asdict(self.tally),
            "recentring": recentring,
            "recent": list(self.recent),
            "window": list(self.window.entries),
        }

    @classmethod
    def from_dict(cls, settings: Settings, stored: Document) -> Self:
        stream = cls(settings)
        stream.issued = stored["issued"]
        stream.learnt = stored["learnt"]
        stream.outstanding = stored["outstanding"]
        stream.largest_backlog = stored.get("crowd", 1)  # version 1 has none
        stream.rule = type(stream.rule)(**stored["rule"])
        stream.tally = tally = Tally(**stored["tally"])
        if tally.last_size is not None and tally.last_raw_size is not None:  # infinity is stored as text
            tally.last_size = float(tally.last_size)
            tally.last_raw_size = float(tally.last_raw_size)
        stream.recentring = Recentring(**stored["recentring"]) if stored["recentring"] else None
        stream.window = Window(stream.window.size, stream.window.seconds, stored["window"])
        stream.recent.extend(stored["recent"])
        return stream
