"""Online methods and step sizes, side by side on a history."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Unpack

from llmconf.checks import one_of
from llmconf.core import Isotonic, labels_needed, wilson_interval
from llmconf.data.tables import Data
from llmconf.errors import InputError
from llmconf.online.issued import PendingSet
from llmconf.online.online import Online, state_of
from llmconf.online.replays import PastRow, read_history, replay
from llmconf.online.settings import DEFAULT_STEPS, Method
from llmconf.online.state import OnlineState
from llmconf.online.steps import FIELDS, OptionForecast
from llmconf.tasks.reading import Reading, table_of
from llmconf.terminal import Tabular

_STEP_FACTORS = (1, 4)
_WARM_UP_SHARE = 0.2
_LONGEST_WARM_UP = 365


@dataclass(frozen=True)
class BacktestRun:
    """The figures of one method at one step size.

    Attributes:
        n: The number of rows that were scored.
        coverage: The share of the outcomes that the intervals or sets held, and `coverage_interval` its 95% interval.
        published_coverage: The same share once the intervals are cut to `max_width`.
        mean_size: The mean published width, or number of options, without the infinite intervals.
        interval_score: That width plus 2 / alpha times the distance of a miss. Lower is better.
        infinite: How many intervals were infinite.
        empty: How many intervals or sets were empty.
        last_step: The least step that was used, since it shrinks where many outcomes are outstanding.
    """

    method: Method
    step: float
    n: int
    coverage: float
    coverage_interval: tuple[float, float]
    published_coverage: float
    mean_size: float | None
    interval_score: float | None
    infinite: int
    empty: int
    last_step: float


@dataclass(frozen=True, repr=False)
class Backtest(Tabular):
    """The result of `backtest`, which prints as a table.

    Attributes:
        runs: A `BacktestRun` for each method and step size. The first has the default or first named settings.
    """

    alpha: float
    runs: Sequence[BacktestRun]

    def to_dict(self) -> dict[str, object]:
        """The figures of the first run, and under `runs` those of all."""
        return asdict(self.runs[0]) | {"alpha": self.alpha, "runs": list(map(asdict, self.runs))}

    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        """The header and the rows that are printed."""
        capped = any(run.coverage != run.published_coverage for run in self.runs)
        columns = {f"target {1 - self.alpha:.1%}": [str(run.method) for run in self.runs]}
        columns["step"] = [f"{run.step:g}" for run in self.runs]
        if any(run.last_step != run.step for run in self.runs):
            columns["scaled to"] = [f"{run.last_step:.2g}" for run in self.runs]
        columns["n"] = [f"{run.n:,}" for run in self.runs]
        columns["coverage"] = [f"{run.coverage:.1%}" for run in self.runs]
        if capped:
            columns["as capped"] = [f"{run.published_coverage:.1%}" for run in self.runs]
        columns["mean size"] = [_figure(run.mean_size) for run in self.runs]
        columns["interval score"] = [_figure(run.interval_score) for run in self.runs]
        columns["infinite"] = [f"{run.infinite:,}" for run in self.runs]
        columns["empty"] = [f"{run.empty:,}" for run in self.runs]
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def backtest(
    history: Data,
    alpha: float = 0.1,
    *,
    methods: Method | Sequence[Method] | None = None,
    steps: Sequence[float] | None = None,
    warm_up: int | None = None,
    window: int | str = 365,
    by: str | Sequence[str] | None = None,
    bounds: Sequence[float | None] | None = None,
    max_width: float | None = None,
    isotonic: Isotonic | bool = False,
    **reading: Unpack[Reading],
) -> Backtest:
    """Compare online methods and step sizes, by replaying a history in the order of time.

    The rows of a state that share a time are judged together. The arguments that are not listed here are those of
    `Online`.

    Args:
        history: Past rows with `prediction` and `y`, or with `probs` and `answer`.
        methods: The methods to try. By default all are tried.
        steps: The step sizes to try. By default they are each method's own, and four times that.
        warm_up: How many first rows of each state are not scored. By default it is a fifth of them, at most 365.
    """
    new_online = partial(Online, alpha, window=window, by=by, bounds=bounds, max_width=max_width, isotonic=isotonic)
    rows = read_history(state_of(new_online()), table_of(history, FIELDS, reading), reading.get("answer_format"))
    names: Sequence[Method]
    if methods:
        given = [methods] if isinstance(methods, str) else methods
        names = [one_of("method", name, Method) for name in given]
    elif isinstance(rows[0].forecast, OptionForecast):
        names = ["aci", "tracker"]  # for sets, adaptive is aci
    else:
        names = list(DEFAULT_STEPS)
    warm_ups = _usual_warm_ups(rows, alpha)
    if warm_up is not None:
        warm_ups = dict.fromkeys(warm_ups, warm_up)
    runs = []
    for method in names:
        for step in steps or [DEFAULT_STEPS[method] * factor for factor in _STEP_FACTORS]:
            runs.append(_run(state_of(new_online(method=method, step=step)), rows, warm_ups))
    return Backtest(alpha, runs)


def _usual_warm_ups(rows: Sequence[PastRow], alpha: float) -> dict[str, int]:
    """For each state, a count of rows. It takes in all those of the first time, which are issued knowing nothing."""
    times: dict[str, list[float | None]] = {}
    for place, _, _ in rows:
        times.setdefault(place.stream, []).append(place.time)
    counts = {}
    for name, series in times.items():
        first_step = 1 if series[0] is None else series.count(series[0])
        share = min(round(_WARM_UP_SHARE * len(series)), _LONGEST_WARM_UP)
        counts[name] = max(labels_needed(alpha) + 1, share, first_step)
    return counts


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _run(state: OnlineState, history: Sequence[PastRow], warm_ups: dict[str, int]) -> BacktestRun:
    n = covered = published = infinite = empty = 0
    sizes = penalties = 0.0
    for place, issued, outcome in replay(state, history):
        if issued.turn <= warm_ups[place.stream]:
            continue
        beyond = 0.0
        if isinstance(issued, PendingSet):
            assert isinstance(outcome, tuple)
            hit = issued.covers(outcome)
            size = float(len(issued.set))
            is_empty = not issued.set
            published += hit
        else:
            assert not isinstance(outcome, tuple)
            hit = issued.raw_lower <= outcome <= issued.raw_upper
            size = max(issued.upper - issued.lower, 0.0)
            is_empty = issued.lower > issued.upper
            if is_empty:
                beyond = abs(outcome - issued.forecast - issued.shift)
            else:
                beyond = max(issued.lower - outcome, outcome - issued.upper, 0.0)
            published += not (beyond or is_empty)
        n += 1
        covered += hit
        empty += is_empty
        if size < math.inf:
            sizes += size
            penalties += beyond
        else:
            infinite += 1
    if not n:
        raise InputError(
            f"The history is too short: the first {min(warm_ups.values())} rows of each state only warm up."
        )
    settings = state.settings
    finite = n - infinite
    has_score = finite and state.kind == "intervals"
    return BacktestRun(
        method=settings.method,
        step=settings.step,
        n=n,
        coverage=covered / n,
        coverage_interval=wilson_interval(covered, n),
        published_coverage=published / n,
        mean_size=sizes / finite if finite else None,
        interval_score=(sizes + 2 / settings.alpha * penalties) / finite if has_score else None,
        infinite=infinite,
        empty=empty,
        last_step=settings.step * min(stream.share for stream in state.streams.values()),
    )
