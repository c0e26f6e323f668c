"""What one line of a log says, and one row of truths."""

from datetime import datetime
from typing import NamedTuple

from llmconf.data.cells import category, column_name, is_missing, structure, truth_value
from llmconf.data.recorded import AUDIT, SAMPLE_FIELD
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.routing.records import LOG_FORMAT_VERSION
from llmconf.storage.documents import check_version
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.provenance import Provenance

FIELDS = frozenset({"id", "truth", "correct", "answer", "y", "claims", "set", "lower", "upper", "calibration_id"})
_LISTS = ("set", "probs", "claims", "candidates")


class Entry(NamedTuple):
    """One logged prediction.

    Attributes:
        row: What was asked, with any truth.
        failed: Whether the row was escalated with no prediction, as after an outage or a timeout.
        minute: When a router decided, in minutes since 1970.
    """

    place: str
    decision: Row
    row: Row
    failed: bool
    minute: int | None

    def with_truth(self, truth: Row, place: str) -> "Entry":
        return self._replace(place=place, row=self.row | truth)


def decision_in(line: Row, place: str, calibrated: AnyCalibrated) -> Row:
    """Return the prediction in a line of `predict`, of a router's log, or of a queue's export."""
    decision = line if "decision" not in line or is_missing(line["decision"]) else structure(line["decision"])
    if isinstance(decision, dict):
        if "input" in decision and type(decision.get("format_version")) is int:
            check_version(decision["format_version"], LOG_FORMAT_VERSION, place)
        if calibrated.loss.logged_field in decision or decision.get("error") or other_calibration(decision, calibrated):
            return decision
    raise InputError(
        f"{place}: it has no {calibrated.loss.logged_field!r}, so it is no logged {calibrated.task} prediction."
    )


def other_calibration(decision: Row, calibrated: AnyCalibrated) -> str:
    """Return the id of the calibration that made a prediction, if that is another one."""
    made_by = decision.get("calibration_id")
    if made_by == calibrated.calibration_id:
        return ""
    return "" if category(made_by) == calibrated.calibration_id else category(made_by)


def entry_in(line: Row, place: str, calibrated: AnyCalibrated) -> Entry:
    decision = decision_in(line, place, calibrated)
    row = {name: value for name, value in line.items() if value is not None}
    if decision is line:
        for name in calibrated.loss.lookalikes:
            row.pop(name, None)
    if isinstance(asked := structure(line.get("input")), dict):
        row = asked | row
    for name in _LISTS:
        if name in decision and type(decision[name]) is not list:
            decision = decision | {name: structure(decision[name])}
    return Entry(place, decision, _with_truth(row, calibrated), bool(decision.get("error")), _minute_of(decision, row))


def _minute_of(decision: Row, row: Row) -> int | None:
    if "ticket" not in decision and "input" not in decision and "decision" not in row:
        return None  # any time that it has is the user's own
    try:
        return int(datetime.fromisoformat(decision["time"]).timestamp()) // 60
    except (KeyError, TypeError, ValueError):
        return None


def truth_in(row: Row, calibrated: AnyCalibrated) -> Row:
    """Return a row of truths as it is laid over its entry."""
    return _with_truth({column: value for column, value in row.items() if not is_missing(value)}, calibrated)


def has_truth(row: Row, calibrated: AnyCalibrated) -> bool:
    return calibrated.loss.has_truth(row) or not is_missing(row.get("correct"))


def is_audited(row: Row) -> bool:
    marked = row.get("audited")
    return row.get(SAMPLE_FIELD) == AUDIT or (not is_missing(marked) and truth_value(marked, "audited"))


def category_in(row: Row, column: str | None, provenance: Provenance) -> str:
    """Return a row's group or unit, also under the name that the column had in the calibration's data, or else ""."""
    if column is None:
        return ""
    if named := category(row.get(column)):
        return named
    names = (column, column_name(provenance.columns.get(column, column)))
    return next((category(value) for name, value in row.items() if column_name(name) in names), "")


def truth_field(calibrated: AnyCalibrated) -> str:
    return "answer" if calibrated.loss.truth_field == "correct" else calibrated.loss.truth_field


def _with_truth(row: Row, calibrated: AnyCalibrated) -> Row:
    if "truth" not in row or is_missing(row["truth"]):
        return row
    return row | {truth_field(calibrated): row["truth"]}
