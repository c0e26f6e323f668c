"""How a logged prediction did, by its task's own loss."""

import math
from collections.abc import Mapping, Sequence

from llmconf.data.cells import is_missing, structure, truth_value
from llmconf.data.tables import Row, Table
from llmconf.monitoring.logs import Entry
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.loss import LoggedLoss


def is_promised(entry: Entry, calibrated: AnyCalibrated) -> bool:
    return not entry.failed and calibrated.loss.is_promised(entry.decision)


def losses(entries: Sequence[Entry], calibrated: AnyCalibrated, answer_format: str | None) -> list[LoggedLoss]:
    """A single true or false in `correct` is taken as the verdict. Beside it, an answer still tells the stratum."""
    by_truth = any(stratum.truth is not None for stratum in calibrated.strata)
    verdicts = [_verdict(entry) for entry in entries]
    asked = [
        entry
        for entry, verdict in zip(entries, verdicts, strict=True)
        if verdict is None or (by_truth and calibrated.loss.has_truth(entry.row))
    ]
    given = [calibrated.loss.given_in(entry.decision, entry.place) for entry in asked]
    found = calibrated.loss.of_log(_truths(asked), given, answer_format) if asked else []
    by_line = {entry.line: loss for entry, loss in zip(asked, found, strict=True)}
    worked_out = [by_line.get(entry.line, LoggedLoss(math.nan)) for entry in entries]
    return [
        loss if verdict is None else loss._replace(value=float(not verdict))
        for loss, verdict in zip(worked_out, verdicts, strict=True)
    ]


def drift_of(decision: Row, calibrated: AnyCalibrated) -> float:
    """NaN where a prediction has nothing to tell drift by."""
    try:
        return calibrated.loss.drift_of(decision)
    except (LookupError, TypeError, ValueError):
        return math.nan


def _verdict(entry: Entry) -> bool | None:
    cell = entry.row.get("correct")
    if is_missing(cell) or isinstance(structure(cell), list | Mapping):
        return None
    return truth_value(cell, f"{entry.place}: correct")


def _truths(entries: Sequence[Entry]) -> Table:
    """A router's log has a format_version too, and is no score record."""
    rows = [{name: value for name, value in entry.row.items() if name != "format_version"} for entry in entries]
    return Table("the log", rows, [entry.place for entry in entries])
