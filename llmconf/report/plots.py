"""The figures of a report. They are made without pyplot, so they need no screen and change no global state."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmconf.report.checks import Band
from llmconf.tasks.evaluation import ClaimFigures, EscalationFigures, Evaluation, IntervalFigures, Sweep
from llmconf.terminal import printable

INK, MUTED, RULE, BLUE, BAND, RED = "#1d2433", "#5b6478", "#dfe3ea", "#2757c9", "#dbe6fb", "#c2372e"
_LONGEST_NAME = 28
_MOST_BARS = 30


class Plot(Figure):
    """A matplotlib figure that also shows itself in a notebook. Its `savefig` writes it to a file."""

    def svg(self) -> str:
        """Return the plot as SVG text."""
        text = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "llmconf"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has the fonts
            self.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()

    _repr_svg_ = svg


class Line(NamedTuple):
    """One line of the coverage or error plot: all rows, a slice or a stratum."""

    name: str
    share: float | None
    band: Band | None
    flagged: bool


def coverage_plot(parts: Sequence[Line], target: float) -> Plot:
    plot, axes = _against_bands(parts, target, "target", "too low")
    lowest = min([target, *_marks(parts)])
    axes.set_xlim(max(lowest - 0.25 * (1 - lowest), 0), 1)
    return plot


def error_plot(parts: Sequence[Line], alpha: float) -> Plot:
    """A gate may err less than it promises, so each band starts at 0."""
    errors = [
        Line(name, None if share is None else 1 - share, band and Band(0, 1 - band.low, band.p_value), flagged)
        for name, share, band, flagged in parts
    ]
    plot, axes = _against_bands(errors, alpha, "promise", "too many")
    axes.set_xlim(0, min(1.25 * max([alpha, *_marks(errors)]), 1))
    axes.set_xlabel("wrong answers", color=MUTED)
    return plot


def _marks(parts: Sequence[Line]) -> list[float]:
    """The shares that the axis must reach."""
    return [part.share for part in parts if part.share is not None] + [
        end for part in parts if part.band for end in (part.band.low, part.band.high)
    ]


def _against_bands(parts: Sequence[Line], target: float, target_name: str, flag_name: str) -> tuple[Plot, Any]:
    plot, axes = _axes(8.4, 1.25 + 0.34 * len(parts))
    for line, (_, share, band, flagged) in enumerate(parts):
        if band:
            axes.barh(line, band.high - band.low, 0.62, band.low, color=BAND, label="what chance allows")
        if share is not None:
            axes.plot(
                share,
                line,
                "X" if flagged else "o",
                color=RED if flagged else BLUE,
                markersize=8,
                label=flag_name if flagged else "measured",
                clip_on=False,
                zorder=3,
            )
    axes.axvline(target, color=INK, linewidth=1, linestyle="--", label=target_name)
    axes.set_yticks(range(len(parts)), [_shortened(name) for name, *_ in parts], parse_math=False, color=INK)
    axes.set_ylim(len(parts) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", visible=False)
    named = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    plot.legend(named.values(), named, loc="outside upper right", ncols=4, frameon=False, fontsize=9, labelcolor=MUTED)
    return plot, axes


def size_plot(evaluation: Evaluation) -> Plot:
    plot, axes = _axes(4.2, 2.9)
    figures = evaluation.figures
    outcomes = evaluation.outcomes
    sizes = [outcome.size for outcome in outcomes if outcome.size < math.inf]
    if isinstance(figures, EscalationFigures):
        tiers = {
            f"tier {tier}" if len(figures.by_tier) > 1 else "automated": share
            for tier, share in figures.by_tier.items()
        }
        axes.bar(
            [*tiers, "escalated"], [*tiers.values(), figures.escalation_rate], 0.6, color=[BLUE] * len(tiers) + [MUTED]
        )
    elif isinstance(figures, ClaimFigures | IntervalFigures) or len(set(sizes)) > _MOST_BARS:
        low, high = (0, 1) if isinstance(figures, ClaimFigures) else (min(sizes, default=0), max(sizes, default=1))
        bins = np.linspace(low, high, 21) if high - low > 1e-6 * high else np.linspace(0, 2.05 * high or 1, 22)
        axes.hist(sizes, bins, weights=np.full(len(sizes), 1 / len(outcomes)), color=BLUE, rwidth=0.88)
    else:
        counts = Counter(sizes)
        axes.bar(list(counts), [count / len(outcomes) for count in counts.values()], 0.7, color=BLUE)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if not isinstance(figures, EscalationFigures):
        axes.set_xlabel(figures.size_name, color=MUTED)
    axes.set_ylabel("share of rows", color=MUTED)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(axis="x", visible=False)
    return plot


def trade_off_plot(sweep: Sweep[Evaluation], alpha: float, price: str) -> Plot:
    plot, axes = _axes(4.2, 2.9)
    prices: Mapping[float, Any] = {level: getattr(figures, price, None) for level, figures in sweep.levels.items()}
    known = {level: value for level, value in prices.items() if value is not None and value < math.inf}
    axes.plot(list(known), list(known.values()), "o-", color=BLUE, markersize=4, clip_on=False)
    if alpha in known:
        axes.plot(alpha, known[alpha], "o", markersize=12, markerfacecolor="none", color=INK, clip_on=False)
    if price == "automated":
        axes.set_xlabel("wrong answers allowed (this gate is circled)", color=MUTED)
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    else:
        axes.set_xlabel("errors allowed (this alpha is circled)", color=MUTED)
    axes.set_ylabel(price.replace("_", " "), color=MUTED)
    axes.set_ylim(bottom=0)
    if price in ("retention", "automated"):
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    return plot


def _axes(width: float, height: float) -> tuple[Plot, Any]:
    plot = Plot((width, height), layout="constrained")
    axes = plot.add_subplot(axisbelow=True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(RULE)
    axes.tick_params(length=0, colors=MUTED, labelsize=9, pad=6)
    axes.grid(color=RULE, linewidth=0.7)
    return plot, axes


def _shortened(name: str) -> str:
    shown = printable(name).replace("\n", " ")
    return shown if len(shown) <= _LONGEST_NAME else shown[: _LONGEST_NAME - 1] + "\u2026"
