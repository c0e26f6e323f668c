"""Online methods and step sizes, side by side on a history."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from llmconf.core import labels_needed, wilson_interval
from llmconf.errors import InputError
from llmconf.monitoring.online import Online
from llmconf.monitoring.settings import DEFAULT_STEPS
from llmconf.monitoring.steps import Options, Place
from llmconf.monitoring.streams import Issued, IssuedSet
from llmconf.tasks.reading import Reading
from llmconf.terminal import Tabular

_STEP_FACTORS = (1, 4)
_WARM_UP_SHARE = 0.2
_LONGEST_WARM_UP = 365


@dataclass(frozen=True)
class Run:
    """`mean_size` is a width, or a number of options. It and `interval_score`, which is the width plus 2 / alpha times
    the distance of a miss, leave out the `infinite` intervals. Under a cap, both are of what is published."""

    method: str
    step: float
    n: int
    coverage: float
    coverage_interval: tuple[float, float]
    published_coverage: float
    mean_size: float | None
    interval_score: float | None
    infinite: int
    empty: int


@dataclass(frozen=True, repr=False)
class Backtest(Tabular):
    """The first run has the default settings, or the first that were named."""

    alpha: float
    runs: Sequence[Run]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self.runs[0]) | {"alpha": self.alpha, "runs": list(map(asdict, self.runs))}

    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        capped = any(run.coverage != run.published_coverage for run in self.runs)
        header = [f"target {1 - self.alpha:.1%}", "step", "n", "coverage", *["as capped"] * capped]
        return [*header, "mean size", "interval score", "infinite", "empty"], [
            [
                *(
                    run.method,
                    f"{run.step:g}",
                    f"{run.n:,}",
                    f"{run.coverage:.1%}",
                    *[f"{run.published_coverage:.1%}"] * capped,
                ),
                *("-" if value is None else f"{value:.4g}" for value in (run.mean_size, run.interval_score)),
                *(f"{run.infinite:,}", f"{run.empty:,}"),
            ]
            for run in self.runs
        ]


def backtest(
    history: Any,
    alpha: float = 0.1,
    *,
    methods: Sequence[str] | None = None,
    steps: Sequence[float] | None = None,
    warm_up: int | None = None,
    **settings: Any,
) -> Backtest:
    """Replay rows of `prediction` and `y`, or of `probs` and `answer`, in time order.

    methods, steps  by default every method, at its own step and at four times that
    warm_up         the first rows of each state, which are not scored: by default a fifth of them, at most 365
    settings        those of `Online`, and how to read the history
    """
    reading: Any = {name: settings.pop(name) for name in Reading.__annotations__ if name in settings}
    rows = Online(alpha, **settings).read_history(history, **reading)
    names = [methods] if isinstance(methods, str) else methods or list(DEFAULT_STEPS)[isinstance(rows[1][0], Options) :]
    lengths = Counter(place.stream for place in rows[0])
    usual = {
        name: max(labels_needed(alpha) + 1, min(round(_WARM_UP_SHARE * n), _LONGEST_WARM_UP))
        for name, n in lengths.items()
    }
    runs = []
    for method in names:
        for step in steps or [DEFAULT_STEPS.get(method, 1) * factor for factor in _STEP_FACTORS]:
            online = Online(alpha, method=method, step=step, **settings)
            runs.append(
                _scored(online, online.replay(*rows), usual if warm_up is None else dict.fromkeys(usual, warm_up))
            )
    return Backtest(alpha, runs)


def _scored(online: Online, replayed: Iterable[tuple[Place, Issued, Any]], warm_ups: dict[str, int]) -> Run:
    n = covered = published = infinite = empty = 0
    sizes = penalties = 0.0
    for place, issued, outcome in replayed:
        if online.streams[place.stream].issued <= warm_ups[place.stream]:
            continue
        if isinstance(issued, IssuedSet):
            hit, size, beyond, nothing = (
                issued.options[outcome] in issued.set,
                float(len(issued.set)),
                0.0,
                not issued.set,
            )
            published += hit
        else:
            hit, nothing = issued.raw_lower <= outcome <= issued.raw_upper, issued.lower > issued.upper
            size = max(issued.upper - issued.lower, 0.0)
            beyond = (
                abs(outcome - issued.forecast - issued.shift)
                if nothing
                else max(issued.lower - outcome, outcome - issued.upper, 0.0)
            )
            published += not (beyond or nothing)
        n, covered, empty, infinite = n + 1, covered + hit, empty + nothing, infinite + (size == math.inf)
        if size < math.inf:
            sizes, penalties = sizes + size, penalties + beyond
    if not n:
        raise InputError(
            f"The history is too short: the first {min(warm_ups.values())} rows of each state only warm up."
        )
    settings, finite = online.settings, n - infinite
    score = (sizes + 2 / settings.alpha * penalties) / finite if finite and not isinstance(issued, IssuedSet) else None
    coverages = covered / n, wilson_interval(covered, n), published / n
    return Run(
        settings.method, settings.step, n, *coverages, sizes / finite if finite else None, score, infinite, empty
    )
