"""`Report`: an evaluation with its verdict, plots and provenance."""

import base64
import hashlib
import heapq
import html
import os
import warnings
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from jinja2 import Environment, StrictUndefined

from llmconf import __version__
from llmconf.data.tables import Data, is_file
from llmconf.errors import InputError, LlmconfWarning
from llmconf.report.checks import ALL_ROWS, Checks, StratumCheck
from llmconf.report.verdicts import floor_for, verdict_on
from llmconf.storage.documents import digest, to_json
from llmconf.storage.files import PathLike, check_output, replacing
from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask
from llmconf.tasks.escalation import BatchSelection
from llmconf.tasks.evaluating import evaluate_unseen, labelled_rows, sweep_rows
from llmconf.tasks.evaluation import Evaluation, Sweep
from llmconf.tasks.reading import Reading
from llmconf.terminal import printable

if TYPE_CHECKING:
    from llmconf.report.plots import Plot

_ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
_MISSES_SHOWN = 10
_SLICES_PLOTTED = 24
_LONGEST_TEXT = 300


class Report:
    """Evaluates a calibration on labelled rows. `save` writes one self-contained HTML page, which quotes the worst
    misses. The plots are matplotlib figures.

    `under_covered` names the slices and strata that are flagged. Chance alone flags one, or makes the `verdict` bad,
    in at most 5% of reports.
    """

    def __init__(
        self, calibrated: AnyCalibrated, data: Data, by: str | None = None, **reading: Unpack[Reading]
    ) -> None:
        if not isinstance(calibrated, CalibratedTask):
            raise InputError("A Report needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
        self._calibrated = calibrated
        self._data = data
        self._rows = labelled_rows(calibrated, data, reading)
        self.evaluation: Evaluation = evaluate_unseen(calibrated, self._rows, by)
        column = self.evaluation.by
        slice_names = [row.category(column) for row in self._rows] if column else []
        checks = None if isinstance(calibrated, BatchSelection) else Checks(calibrated, self.evaluation, slice_names)
        self._checks = checks
        self.band = checks.overall.band if checks and checks.overall else None
        self.under_covered = sorted(part.name for part in checks.parts if part.too_low) if checks else []
        self.verdict = verdict_on(self.evaluation, checks)

    @cached_property
    def sweep(self) -> Sweep[Evaluation]:
        """Where a lower alpha would draw more samples, only higher ones are tried."""
        calibrated = self._calibrated
        least = calibrated.cheapest_alpha
        levels = {calibrated.alpha, *(level for level in (*_ALPHAS, calibrated.alpha + 0.1) if least <= level < 1)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LlmconfWarning)
            return sweep_rows(calibrated, self._rows, sorted({round(level, 12) for level in levels}))

    def coverage_plot(self) -> "Plot":
        """Plot the coverage of all rows and of each slice, against what chance allows."""
        from llmconf.report.plots import Line, coverage_plot

        lines = [Line(ALL_ROWS, self.evaluation.coverage, None, False)]
        if self._checks and self._checks.overall:
            shown = sorted(self._checks.parts, key=lambda part: (not part.too_low, -part.n))[:_SLICES_PLOTTED]
            checks = [self._checks.overall, *sorted(shown, key=lambda part: part.name)]
            lines = [Line(check.name, check.coverage, check.band, check.too_low) for check in checks]
        return coverage_plot(lines, 1 - self._calibrated.alpha)

    def size_plot(self) -> "Plot":
        """Plot how large the sets, intervals or answers are."""
        from llmconf.report.plots import size_plot

        return size_plot(self.evaluation)

    def trade_off_plot(self) -> "Plot":
        """Plot what each alpha costs."""
        from llmconf.report.plots import trade_off_plot

        return trade_off_plot(self.sweep, round(self._calibrated.alpha, 12), self.evaluation.figures.price)

    @cached_property
    def html(self) -> str:
        """The page, as one self-contained text."""
        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        environment.filters |= {"shown": _shown, "image": _image, "json": lambda value: to_json(value, indent=2)}
        misses = [outcome.miss for outcome in self.evaluation.outcomes if outcome.miss]
        strata = self._checks.strata if self._checks else []
        promised = {each.check.name for each in strata if each.check}
        floor = floor_for(self._calibrated.alpha)
        return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
            report=self,
            calibrated=self._calibrated,
            evaluation=self.evaluation,
            strata=[_stratum_cells(each, floor) for each in strata],
            flagged_strata=[each.stratum.name for each in strata if each.check and each.check.too_low],
            flagged_slices=[name for name in self.under_covered if name not in promised],
            promised=bool(promised.intersection(self.evaluation.slices)),
            floor=floor,
            missed=len(misses),
            misses=heapq.nlargest(_MISSES_SHOWN, misses, key=lambda miss: miss.severity),
            source=self._source(),
            made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by llmconf {__version__}",
        )

    def save(self, path: PathLike) -> None:
        """Write the page to a file."""
        check_output(path, [self._data])
        with replacing(path) as file:
            file.write(self.html)

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width:100%;height:720px;border:0"></iframe>'

    def _source(self) -> tuple[str, str]:
        if isinstance(self._data, str | os.PathLike) and Path(self._data).is_file():
            with Path(self._data).open("rb") as file:
                return Path(self._data).name, f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
        pairs = zip(self._rows, self.evaluation.outcomes, strict=True)
        content = digest([[row.identity().hex(), float(outcome.covered)] for row, outcome in pairs]).hex()
        return str(self._data) if is_file(self._data) else "rows in memory", f"{content} (of the inputs and outcomes)"


def _stratum_cells(checked: StratumCheck, floor: float) -> list[str]:
    stratum = checked.stratum
    check = checked.check
    about = [stratum.name, f"{stratum.size:,}", f"{stratum.law.rank:,}" if stratum.law else "-"]
    if check is None:
        return [*about, "0", "-", "-", "-"]
    band = f"{check.band.low:.1%} to {check.band.high:.1%}"
    return [*about, f"{check.n:,}", f"{check.coverage:.1%}", band, "yes" if check.least >= floor else "no"]


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        value = " \u00b7 ".join(map(str, value)) or "(nothing)"
    text = printable(str(value))
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "\u2026"


def _image(plot: "Plot") -> str:
    """As an image, in which a browser runs nothing."""
    return "data:image/svg+xml;base64," + base64.b64encode(plot.svg().encode()).decode()
