"""How a logged prediction did, by its task's own loss."""

import math
from collections.abc import Mapping, Sequence

from llmconf.data.cells import category, is_missing, structure, truth_value
from llmconf.data.tables import PART_ROWS, Row, Table
from llmconf.monitoring.bounds import Bounds
from llmconf.monitoring.logs import Entry, category_in
from llmconf.monitoring.state import MonitorState
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.loss import LoggedLoss

# What stands for a row's stratum where that is not known, and where it has no threshold to judge.
UNKNOWN_STRATUM = -1
NO_THRESHOLD = -2
_LONGEST_LETTER_OR_POSITION = 3
_MOST_EXAMPLES = 256


def judge_new(state: MonitorState, rows: str, bounds: Bounds, answer_format: str | None) -> None:
    """Work out the loss and the stratum of those rows of `known` that meet the condition, and have no loss yet."""
    provenance = state.calibrated.provenance
    query = f"SELECT position FROM known WHERE position > ? AND loss IS NULL AND {rows} ORDER BY position LIMIT ?"
    last = 0
    while positions := [position for (position,) in state.database.execute(query, (last, PART_ROWS))]:
        entries = state.with_truths(positions)
        judged = []
        for position, entry, loss in zip(positions, entries, losses(state, entries, answer_format), strict=True):
            group = category_in(entry.row, provenance.group_by, provenance)
            placement = bounds.place(group or None, loss.truth if bounds.judged.by_truth else None)
            if placement is None or entry.decision.get("reason") == "too_few_labels":
                judged.append((loss.value, NO_THRESHOLD, 1.0, 1.0, position))
            else:
                stratum = UNKNOWN_STRATUM if placement.stratum is None else placement.stratum
                judged.append((loss.value, stratum, placement.tightest, placement.loosest, position))
            _note_example(state.progress.examples, entry, position)
        state.database.executemany(
            "UPDATE known SET loss = ?, stratum = ?, tightest = ?, loosest = ? WHERE position = ?", judged
        )
        last = positions[-1]


def losses(state: MonitorState, entries: Sequence[Entry], answer_format: str | None) -> list[LoggedLoss]:
    """Whether 1 is the first option or the second shows only in a whole column, so earlier answers are read along."""
    examples = state.with_truths(list(state.progress.examples.values()))
    return _losses([*examples, *entries], state.calibrated, answer_format)[len(examples) :]


def drift_of(decision: Row, calibrated: AnyCalibrated) -> float:
    """NaN where a prediction has nothing to tell drift by."""
    try:
        return calibrated.loss.drift_of(decision)
    except (LookupError, TypeError, ValueError):
        return math.nan


def _note_example(examples: dict[str, int], entry: Entry, position: int) -> None:
    answer = entry.row.get("answer")
    name = category(answer) if isinstance(answer, str | int | float) else ""
    if 0 < len(name) <= _LONGEST_LETTER_OR_POSITION and len(examples) < _MOST_EXAMPLES:
        examples.setdefault(name, position)


def _losses(entries: Sequence[Entry], calibrated: AnyCalibrated, answer_format: str | None) -> list[LoggedLoss]:
    """A single true or false in `correct` is taken as the verdict. Beside it, an answer still tells the stratum."""
    by_truth = any(stratum.truth is not None for stratum in calibrated.strata)
    verdicts = [calibrated.loss.is_a_sure_hit(each.decision) or verdict_in(each.row, each.place) for each in entries]
    asked = {
        at: entry
        for at, (entry, verdict) in enumerate(zip(entries, verdicts, strict=True))
        if verdict is None or (by_truth and calibrated.loss.has_truth(entry.row))
    }
    given = [calibrated.loss.given_in(entry.decision, entry.place) for entry in asked.values()]
    found = calibrated.loss.of_log(_truths(list(asked.values())), given, answer_format) if asked else []
    by_position = dict(zip(asked, found, strict=True))
    worked_out = [by_position.get(at, LoggedLoss(math.nan)) for at in range(len(entries))]
    return [
        loss if verdict is None else loss._replace(value=float(not verdict))
        for loss, verdict in zip(worked_out, verdicts, strict=True)
    ]


def verdict_in(row: Row, place: str) -> bool | None:
    """Return a row's single true or false in `correct`, if it has one."""
    cell = row.get("correct")
    if is_missing(cell) or isinstance(structure(cell), list | Mapping):
        return None
    return truth_value(cell, f"{place}: correct")


def _truths(entries: Sequence[Entry]) -> Table:
    """A router's log has a format_version too, and is no score record."""
    rows = [{name: value for name, value in entry.row.items() if name != "format_version"} for entry in entries]
    return Table("the log", rows, [entry.place for entry in entries])
