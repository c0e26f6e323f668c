"""Logged predictions, joined with their truths."""

from typing import NamedTuple

from llmconf.data.cells import category, column_name, is_missing, structure, truth_value
from llmconf.data.drawn import require_sample
from llmconf.data.recorded import AUDIT, SAMPLE_FIELD
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, warn
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.provenance import Provenance

FIELDS = frozenset({"id", "truth", "correct", "answer", "y", "claims", "set", "lower", "upper", "calibration_id"})
_LISTS = ("set", "probs", "claims", "candidates")


class Entry(NamedTuple):
    """One logged prediction. `line` is its place in the log, from 0, and `row` what was asked, with any truth."""

    place: str
    line: int
    decision: Row
    row: Row

    @property
    def audited(self) -> bool:
        marked = self.row.get("audited")
        return self.row.get(SAMPLE_FIELD) == AUDIT or (not is_missing(marked) and truth_value(marked, "audited"))

    @property
    def failed(self) -> bool:
        """Whether the backend failed, so that the row was escalated with no prediction."""
        return bool(self.decision.get("error"))

    def category(self, column: str, provenance: Provenance) -> str:
        """Its group or unit, also under the name that the column had in the calibration's data. It may be empty."""
        if named := category(self.row.get(column)):
            return named
        names = (column, column_name(provenance.columns.get(column, column)))
        return next((category(value) for name, value in self.row.items() if column_name(name) in names), "")


class Log(NamedTuple):
    """The `entries` of one calibration in the order of the log, and those that are `known` in that of their truths.

    `other_ids` are those of other calibrations' rows, and `unmatched` counts the `truths` whose id is on no line.
    """

    entries: list[Entry]
    known: list[Entry]
    other_ids: set[str]
    truths: int
    unmatched: int = 0


def read_log(table: Table, calibrated: AnyCalibrated) -> Log:
    """Lines of `predict`, of a router's log, or of a queue's export. Those of other calibrations are left out."""
    require_sample(table)
    entries: list[Entry] = []
    others: set[str] = set()
    other_ids: set[str] = set()
    for line, place in zip(table.rows, table.places, strict=True):
        exported = not is_missing(line.get("decision"))
        decision = structure(line["decision"]) if exported else line
        if not isinstance(decision, dict) or (
            calibrated.loss.logged_field not in decision and not decision.get("error")
        ):
            raise InputError(
                f"{place}: it has no {calibrated.loss.logged_field!r}, so it is no logged {calibrated.task} prediction."
            )
        if (made_by := category(decision.get("calibration_id"))) not in ("", calibrated.calibration_id):
            others.add(made_by)
            other_ids.add(category(decision.get("id")))
        else:
            hidden = () if exported else calibrated.loss.lookalikes
            asked = structure(line.get("input")) if isinstance(structure(line.get("input")), dict) else {}
            row = asked | {name: value for name, value in line.items() if name not in hidden and value is not None}
            lists = {name: structure(decision[name]) for name in _LISTS if name in decision}
            entries.append(Entry(place, len(entries), decision | lists, _with_truth(row, calibrated)))
    if others and all(entry.failed for entry in entries):
        raise InputError(
            f"{table.name} is from the calibration {min(others)}, not from {calibrated.calibration_id}. If it "
            "was made with --alpha, pass that again."
        )
    if others:
        warn(f"The rows of {len(others)} other calibration(s) in {table.name} are left out.")
    known = [entry for entry in entries if not entry.failed and has_truth(entry.row, calibrated)]
    return Log(entries, known, other_ids, len(known))


def joined(log: Log, truths: Table, calibrated: AnyCalibrated) -> Log:
    """The log with the rows of `truths` added to its own. An alarm must see truths in the order that they arrived."""
    require_sample(truths)
    if truths.rows and not truths.has("id"):
        raise truths.missing_column("id", ", by which it is joined with the log")
    named = any(map(truths.has, ("truth", "correct", _truth_field(calibrated))))
    if truths.rows and not (named or any(has_truth(row, calibrated) for row in truths.rows)):
        raise truths.missing_column(_truth_field(calibrated))
    by_id: dict[str, list[Entry]] = {}
    for entry in log.entries:
        if not entry.failed:  # a retry has the same id
            by_id.setdefault(category(entry.decision.get("id")), []).append(entry)
    logged_ids = ({category(entry.decision.get("id")) for entry in log.entries} | log.other_ids) - {""}
    entries = list(log.entries)
    known: dict[int, Entry] = {}
    given = 0
    unmatched = 0
    for row, place in zip(truths.rows, truths.places, strict=True):
        name = category(row.get("id"))
        row = _with_truth({column: value for column, value in row.items() if not is_missing(value)}, calibrated)
        if len(matches := by_id.get(name, []) if name else []) > 1:
            raise InputError(
                f"{matches[0].place} and {matches[1].place} both have the id {name!r}. Give rows ids of their "
                "own before you predict."
            )
        if labelled := has_truth(row, calibrated):
            given += 1
            unmatched += name not in logged_ids
        if matches and (line := matches[0].line) not in known:
            entries[line] = matches[0]._replace(row=matches[0].row | row)  # even without a truth, it tells the unit
            if labelled:
                known[line] = entries[line]._replace(place=place)
    if by_id and truths.rows and not any(category(row.get("id")) in by_id for row in truths.rows):
        raise InputError(f"No id of {truths.name} is in the log.")
    if not known:
        warn(f"{truths.name} has no truth for any logged prediction, so no alarm can be raised.")
    return Log(entries, list(known.values()), log.other_ids, given, unmatched)


def has_truth(row: Row, calibrated: AnyCalibrated) -> bool:
    return calibrated.loss.has_truth(row) or not is_missing(row.get("correct"))


def _truth_field(calibrated: AnyCalibrated) -> str:
    return "answer" if calibrated.loss.truth_field == "correct" else calibrated.loss.truth_field


def _with_truth(row: Row, calibrated: AnyCalibrated) -> Row:
    return row if is_missing(row.get("truth")) else row | {_truth_field(calibrated): row["truth"]}
