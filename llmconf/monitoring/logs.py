"""Logged predictions, joined with their truths."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llmconf.data.cells import category, is_missing, structure, truth_value
from llmconf.data.recorded import AUDIT, SAMPLE_FIELD, refuse_biased
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, warn
from llmconf.tasks.calibrated import CalibratedTask

FIELDS = frozenset({"id", "truth", "correct", "answer", "y", "claims", "set", "lower", "upper", "calibration_id"})
# What a prediction of each task has, and would be mistaken for a truth if it were not set apart.
_PREDICTED = {"choice": "set", "sampling": "set", "claims": "claims", "escalation": "escalate", "regression": "lower"}
_LISTS = ("set", "probs", "claims", "candidates")


class Entry(NamedTuple):
    """`row` is what was asked, with the truth if it is known."""

    place: str
    decision: Row
    row: Row

    @property
    def audited(self) -> bool:
        marked = self.row.get("audited")
        return self.row.get(SAMPLE_FIELD) == AUDIT or (not is_missing(marked) and truth_value(marked, "audited"))


def read_log(table: Table, calibrated: CalibratedTask[Any, Any]) -> list[Entry]:
    """Lines of `predict`, of a router's log, or of a queue's export. Those of other calibrations are left out."""
    refuse_biased(table)
    entries, others = [], set()
    for line, place in zip(table.rows, table.places, strict=True):
        exported = not is_missing(line.get("decision"))
        decision = structure(line["decision"]) if exported else line
        if not isinstance(decision, dict) or (
            _PREDICTED[calibrated.task] not in decision and not decision.get("error")
        ):
            raise InputError(
                f"{place}: it has no {_PREDICTED[calibrated.task]!r}, so it is no logged {calibrated.task} prediction."
            )
        if (made_by := category(decision.get("calibration_id"))) not in ("", calibrated.calibration_id):
            others.add(made_by)
        elif not decision.get("error"):
            hidden = () if exported else ("answer",) if calibrated.task == "escalation" else ("claims",)
            asked = structure(line.get("input")) if isinstance(structure(line.get("input")), dict) else {}
            row = asked | {name: value for name, value in line.items() if name not in hidden and value is not None}
            lists = {name: structure(decision[name]) for name in _LISTS if name in decision}
            entries.append(Entry(place, decision | lists, _with_truth(row, calibrated)))
    if others and not entries:
        raise InputError(
            f"{table.name} is from the calibration {min(others)}, not from {calibrated.calibration_id}. If it "
            "was made with --alpha, pass that again."
        )
    if others:
        warn(f"The rows of {len(others)} other calibration(s) in {table.name} are left out.")
    return entries


def joined(entries: Sequence[Entry], truths: Table, calibrated: CalibratedTask[Any, Any]) -> list[Entry]:
    """In the order of the truths, since an alarm must see them as they arrived."""
    refuse_biased(truths)
    if truths.rows and not truths.has("id"):
        raise truths.missing_column("id", ", by which it is joined with the log")
    if truths.rows and not any(map(truths.has, ("truth", "correct", field := _truth_field(calibrated)))):
        raise truths.missing_column(field)
    by_id: dict[str, list[Entry]] = {}
    for entry in entries:
        by_id.setdefault(category(entry.decision.get("id")), []).append(entry)
    found, used = [], set()
    for row, place in zip(truths.rows, truths.places, strict=True):
        name, row = category(row.get("id")), _with_truth(row, calibrated)
        if len(matches := by_id.get(name, []) if name else []) > 1:
            raise InputError(
                f"{matches[0].place} and {matches[1].place} both have the id {name!r}. Give rows ids of their "
                "own before you predict."
            )
        if matches and name not in used and has_truth(row, calibrated):
            used.add(name)
            found.append(Entry(place, matches[0].decision, matches[0].row | row))
    if entries and truths.rows and not any(category(row.get("id")) in by_id for row in truths.rows):
        raise InputError(f"No id of {truths.name} is in the log.")
    if not found:
        warn(f"{truths.name} has no truth for any logged prediction, so no alarm can be raised.")
    return found


def has_truth(row: Row, calibrated: CalibratedTask[Any, Any]) -> bool:
    if calibrated.truth_field == "claims" and is_missing(row.get("correct")):
        claims = structure(row.get("claims"))
        return isinstance(claims, list) and (
            not claims or any(isinstance(each, dict) and each.get("label") is not None for each in claims)
        )
    return any(not is_missing(row.get(field)) for field in ("correct", _truth_field(calibrated)))


def _truth_field(calibrated: CalibratedTask[Any, Any]) -> str:
    return "answer" if calibrated.truth_field == "correct" else calibrated.truth_field


def _with_truth(row: Row, calibrated: CalibratedTask[Any, Any]) -> Row:
    return row if is_missing(row.get("truth")) else row | {_truth_field(calibrated): row["truth"]}
