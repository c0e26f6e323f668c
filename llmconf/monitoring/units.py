"""What the monitor counts once: a row, one random row of a unit, or a whole episode. It is what calibration counts."""

from collections.abc import Sequence
from typing import NamedTuple

from llmconf.data.recorded import AUDIT, SAMPLE_FIELD
from llmconf.errors import InputError, warn
from llmconf.monitoring.judging import is_promised
from llmconf.monitoring.logs import Entry
from llmconf.storage.documents import digest
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.episodes import EPISODE, WHOLE_EPISODE, require_whole_episodes


class Trials(NamedTuple):
    """The rows of each trial, which misses if any of them does, and how many episodes are `waiting` for truths."""

    rows: list[list[Entry]]
    waiting: int = 0


def trials_of(entries: Sequence[Entry], known: Sequence[Entry], calibrated: AnyCalibrated) -> Trials:
    """`entries` are all that are logged, and `known` those that can be judged, in the order of their truths."""
    column = calibrated.provenance.unit
    if column is None or not known:
        return Trials([[entry] for entry in known])
    units: dict[str, list[Entry]] = {}
    for entry in entries:
        units.setdefault(entry.category(column, calibrated.provenance), []).append(entry)
    nameless = {entry.line for entry in units.pop("", [])}
    if lacking := next((entry for entry in known if entry.line in nameless), None):
        raise InputError(
            f"{lacking.place} has no {column!r}, and this calibration counts each {column} once. Add that column to "
            "the truths, or monitor a Router's log, which has the input."
        )
    escalated = {entry.line for entry in entries if not is_promised(entry, calibrated)}
    if escalated and escalated <= nameless:
        raise InputError(
            f"No escalated row has a {column!r}, and one row is drawn among all of each {column}'s. Give those rows "
            f"their id and {column} in the truths too, or monitor a Router's log, which has the input."
        )
    if calibrated.provenance.episodes:
        return _whole_episodes(units, known)
    if all(entry.row.get(SAMPLE_FIELD) == AUDIT for entry in entries) and not (
        column == EPISODE and all(entry.row.get(WHOLE_EPISODE) for entry in entries)
    ):
        warn(
            f"Audits are drawn by row, so they lean to each {column} that has many. Give the Router's log as the log, "
            "and these audits as the truths."
        )
    drawn = {_random_row(name, rows, calibrated.calibration_id).line for name, rows in units.items()}
    return Trials([[entry] for entry in known if entry.line in drawn])


def _random_row(unit: str, rows: Sequence[Entry], calibration_id: str) -> Entry:
    """The draw is among all the unit's rows: among the answered or labelled ones, it would lean to units with many.

    Each row keeps its lot as the log grows, so a rerun draws another only if that is a new row.
    """
    return rows[min(range(len(rows)), key=lambda at: digest([calibration_id, unit, at]))]


def _whole_episodes(episodes: dict[str, list[Entry]], known: Sequence[Entry]) -> Trials:
    """A step on which the backend failed went to a person, and needs no truth."""
    names = {step.line: name for name, steps in episodes.items() for step in steps}
    labelled: dict[str, list[Entry]] = {}
    for step in known:
        labelled.setdefault(names[step.line], []).append(step)
    whole = [steps for name, steps in labelled.items() if len(steps) == sum(not each.failed for each in episodes[name])]
    last_known = {name: max(step.line for step in steps) for name, steps in labelled.items()}
    failed = [step for name, last in last_known.items() for step in episodes[name] if step.failed and step.line < last]
    require_whole_episodes((step.place, step.row | {EPISODE: names[step.line]}) for step in [*known, *failed])
    return Trials(whole, len(labelled) - len(whole))
