"""`Report`: an evaluation with its verdict, plots and provenance."""

import base64
import hashlib
import heapq
import html
import os
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from llmconf import __version__
from llmconf.core.statements import percent
from llmconf.data.cells import column_name
from llmconf.data.collector import collector_paused
from llmconf.data.columns import column_of, floats_of
from llmconf.data.examples import Example, categories_of
from llmconf.data.identities import identities
from llmconf.data.tables import Data, is_file
from llmconf.errors import InputError, LlmconfWarning, option
from llmconf.report.checks import ALL_ROWS, Checks, StratumCheck
from llmconf.report.kinds import is_gate
from llmconf.report.summaries import markdown_summary
from llmconf.report.verdicts import Verdict, floor_for, verdict_on
from llmconf.storage.documents import digest, to_json
from llmconf.storage.files import PathLike, check_output, replacing
from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask
from llmconf.tasks.evaluating import evaluate_unseen, labelled_rows, sweep_rows
from llmconf.tasks.evaluation import Evaluation, IntervalFigures, Sweep
from llmconf.tasks.reading import Reading
from llmconf.terminal import abridged, printable

if TYPE_CHECKING:
    from llmconf.report.plots import Line, Plot
    from llmconf.tasks.escalation import CalibratedEscalation

_ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
_MISSES_SHOWN = 10
_SLICES_PLOTTED = 24
_LONGEST_TEXT = 300
_CUSTOMERS_TEXT = ("id", "question", "context", "messages", "response")


class Report:
    """A calibration's evaluation on labelled rows, with a verdict on whether it keeps its promise.

    `save` writes one self-contained HTML page, and the plots are matplotlib figures. Chance alone flags a slice, or
    finds the promise broken, in at most 5% of reports.

    Args:
        calibrated: What `calibrate` or `llmconf.load` returned.
        data: Labelled rows that were not used to calibrate.
        by: A column whose values each get figures of their own too. By default it is that of `group_by`.
        min_automated: The verdict fails if a smaller share of the rows is answered without escalation.
        title: The page's title, such as the name of the system.
        owner: Who answers for the system.
        text: Whether the page quotes the worst misses and the prompts. If not, it shows nothing of any row but the
            names of slices and groups.

    Attributes:
        evaluation: The figures, as an `Evaluation`.
        verdict: The `Verdict`, whose `passed` suits an assertion in a test.
        under_covered: The names of the slices, groups and classes that miss more often than chance explains.
    """

    def __init__(
        self,
        calibrated: AnyCalibrated,
        data: Data,
        by: str | None = None,
        *,
        min_automated: float | None = None,
        title: str | None = None,
        owner: str | None = None,
        text: bool = True,
        **reading: Unpack[Reading],
    ) -> None:
        if not isinstance(calibrated, CalibratedTask):
            raise InputError("A Report needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
        _check_min_automated(min_automated, calibrated)
        if not text and by and column_name(by) in _CUSTOMERS_TEXT:
            raise InputError(f"Figures by {by!r} would quote the rows in a report without text. Choose another column.")
        self._calibrated = calibrated
        self._data = data
        self._title = title
        self._owner = owner
        self._text = text
        with collector_paused(not calibrated.adapter.models):
            self.rows: Sequence[Example] = labelled_rows(calibrated, data, reading)
            self.evaluation: Evaluation = evaluate_unseen(calibrated, self.rows, by)
        column = self.evaluation.by
        self._slice_names = categories_of(self.rows, column) if column else []
        is_batch = is_gate(calibrated) and calibrated.delta is None  # a selection within batches
        checks = None if is_batch else Checks(calibrated, self.evaluation, self._slice_names)
        self._checks = checks
        self.band = checks.overall.band if checks and checks.overall else None
        self.under_covered = sorted(part.name for part in checks.parts if part.too_low) if checks else []
        self.verdict: Verdict = verdict_on(calibrated, self.evaluation, checks, min_automated)

    @cached_property
    def sweep(self) -> Sweep[Evaluation]:
        """What other values of alpha would cost. Where a lower one would draw more samples, only higher are tried."""
        calibrated = self._calibrated
        least = calibrated.cheapest_alpha
        levels = {calibrated.alpha, *(level for level in (*_ALPHAS, calibrated.alpha + 0.1) if least <= level < 1)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LlmconfWarning)
            return sweep_rows(calibrated, self.rows, sorted({round(level, 12) for level in levels}))

    def coverage_plot(self) -> "Plot":
        """Plot the coverage of all rows and of each slice, against what chance allows."""
        from llmconf.report.plots import coverage_plot

        return coverage_plot(self._lines(), 1 - self._calibrated.alpha)

    def error_plot(self) -> "Plot":
        """Plot the share of misses of all rows and of each slice. For a gate, that is the share of wrong answers."""
        from llmconf.report.plots import error_plot

        return error_plot(self._lines(), self._calibrated.alpha)

    def size_plot(self) -> "Plot":
        """Plot how large the sets, intervals or answers are."""
        from llmconf.report.plots import size_plot

        return size_plot(self.evaluation)

    def trade_off_plot(self) -> "Plot":
        """Plot what each alpha costs."""
        from llmconf.report.plots import trade_off_plot

        return trade_off_plot(self.sweep, round(self._calibrated.alpha, 12), self.evaluation.figures.price)

    def markdown(self) -> str:
        """The verdict, the guarantee and the figures as Markdown, for a pull request. It quotes no row."""
        table = self.evaluation.table()
        if is_gate(self._calibrated):
            from llmconf.report.gates import tally_table

            table = tally_table(self.evaluation, self._slice_names)
        headline = f"{self._title}: {self.verdict.headline}" if self._title else self.verdict.headline
        paragraphs = [self.verdict.explanation, f"The guarantee: {self._calibrated.guarantee}"]
        return markdown_summary(self.verdict.status, headline, paragraphs, table)

    @cached_property
    def html(self) -> str:
        """The page, as one self-contained text."""
        from jinja2 import Environment, PackageLoader, StrictUndefined

        environment = Environment(
            loader=PackageLoader("llmconf.report", "pages"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"shown": _shown, "image": _image, "json": lambda value: to_json(value, indent=2)}
        if is_gate(self._calibrated):
            return environment.get_template("gate.html").render(self._of_any_page() | self._of_gate(self._calibrated))
        return environment.get_template("coverage.html").render(self._of_any_page() | self._of_coverage())

    def save(self, path: PathLike) -> None:
        """Write the page to a file."""
        check_output(path, [self._data])
        with replacing(path) as file:
            file.write(self.html)

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width:100%;height:720px;border:0"></iframe>'

    def _lines(self) -> list["Line"]:
        from llmconf.report.plots import Line

        if not (self._checks and self._checks.overall):
            return [Line(ALL_ROWS, self.evaluation.coverage, None, False)]
        shown = sorted(self._checks.parts, key=lambda part: (not part.too_low, -part.n))[:_SLICES_PLOTTED]
        checks = [self._checks.overall, *sorted(shown, key=lambda part: part.name)]
        return [Line(check.name, check.coverage, check.band, check.too_low) for check in checks]

    def _of_any_page(self) -> dict[str, object]:
        misses = {number: miss for number, miss in enumerate(column_of(self.evaluation.outcomes, "miss"), 1) if miss}
        promised = {each.check.name for each in self._checks.strata if each.check} if self._checks else set()
        return {
            "report": self,
            "calibrated": self._calibrated,
            "evaluation": self.evaluation,
            "named": bool(self._title),
            "owner": self._owner,
            "text": self._text,
            "flagged_slices": [name for name in self.under_covered if name not in promised],
            "promised": bool(promised.intersection(self.evaluation.slices)),
            "missed": len(misses),
            "misses": dict(heapq.nlargest(_MISSES_SHOWN, misses.items(), key=lambda item: item[1].severity)),
            "source": self._source(),
            "made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by llmconf {__version__}",
        }

    def _of_coverage(self) -> dict[str, object]:
        strata = self._checks.strata if self._checks else []
        floor = floor_for(self._calibrated.alpha)
        p_values = [(each.check.band.p_value if each.check else 1.0,) for each in strata]
        return {
            "title": self._title or f"Coverage report \u00b7 {self._calibrated.task}",
            "strata": abridged([_stratum_cells(each, floor) for each in strata], p_values, "worst"),
            "flagged_strata": [each.stratum.name for each in strata if each.check and each.check.too_low],
            "floor": floor,
        }

    def _of_gate(self, gate: "CalibratedEscalation") -> dict[str, object]:
        from llmconf.report.gates import GateCounts, plain_promise, tally_table, thresholds, trade_off_table

        return {
            "title": self._title or "Report on automatic answers",
            "promise": plain_promise(gate),
            "sureness": percent(1 - gate.rule.delta),
            "thresholds": thresholds(gate),
            "tally": GateCounts.of(self.evaluation.outcomes),
            "tallies": tally_table(self.evaluation, self._slice_names),
            "trade_off": trade_off_table(self.sweep),
        }

    def _source(self) -> tuple[str, str]:
        if isinstance(self._data, str | os.PathLike) and Path(self._data).is_file():
            with Path(self._data).open("rb") as file:
                return Path(self._data).name, f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
        pairs = zip(identities(self.rows), floats_of(self.evaluation.outcomes, "covered").tolist(), strict=True)
        content = digest([[identity.hex(), covered] for identity, covered in pairs]).hex()
        return str(self._data) if is_file(self._data) else "rows in memory", f"{content} (of the inputs and outcomes)"


def _check_min_automated(share: float | None, calibrated: AnyCalibrated) -> None:
    if share is None:
        return
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share <= 1:
        raise InputError(f"min_automated must be a share from 0 to 1, such as 0.5 for half; got {share!r}.")
    if issubclass(calibrated.evaluation_type, IntervalFigures):
        raise InputError(f"{option('min_automated')} has no meaning for intervals, which are given for every row.")


def _stratum_cells(checked: StratumCheck, floor: float) -> list[str]:
    stratum = checked.stratum
    check = checked.check
    about = [stratum.name, f"{stratum.size:,}", f"{stratum.law.rank:,}" if stratum.law else "-"]
    if check is None:
        return [*about, "0", "-", "-", "-"]
    band = f"{check.band.low:.1%} to {check.band.high:.1%}"
    return [*about, f"{check.n:,}", f"{check.coverage:.1%}", band, "yes" if check.least >= floor else "no"]


def _shown(value: object) -> str:
    if value is None:
        return "(not recorded)"
    if isinstance(value, list | tuple):
        value = " \u00b7 ".join(map(str, value)) or "(nothing)"
    text = printable(str(value))
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "\u2026"


def _image(plot: "Plot") -> str:
    """As an image, in which a browser runs nothing."""
    return "data:image/svg+xml;base64," + base64.b64encode(plot.svg().encode()).decode()
