"""What the monitor counts once: a row, one random row of a unit, or a whole episode. It is what calibration counts."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from llmconf.data.tables import Row
from llmconf.errors import InputError, warn
from llmconf.monitoring.state import Kind, MonitorState, from_key
from llmconf.storage.documents import digest
from llmconf.tasks.episodes import EPISODE, require_whole_episodes

_UNIT = "coalesce(unit_by_truth, unit)"


class Trials(NamedTuple):
    """Which rows of `known` are judged, and how. A trial is one row or more, and misses if any of them does.

    rows     a condition on `known`
    query    gives the loss, stratum, tightest and loosest rate, minute and last position of each trial, in order
    waiting  the number of episodes that lack some of their truths
    """

    rows: str
    query: str
    waiting: int = 0


class _Member(NamedTuple):
    """A logged row of a unit. It has a `position` if it can be judged."""

    unit: bytes
    line: int
    kind: int
    position: int | None


def trials_of(state: MonitorState) -> Trials:
    fair = _fair_rows(state)
    column = state.calibrated.provenance.unit
    if column is None or not state.count(f"SELECT EXISTS (SELECT 1 FROM known WHERE {fair})"):
        query = "SELECT loss, stratum, tightest, loosest, coalesce(minute, -1), position FROM known"
        return Trials(fair, f"{query} WHERE {fair} ORDER BY position")
    _require_units(state, column, fair)
    state.database.execute("DELETE FROM drawn")
    waiting = 0
    if state.calibrated.provenance.episodes:
        waiting = _draw_whole_episodes(state, fair)
    else:
        _draw_one_of_each(state, column, fair)
    query = """SELECT worst, stratum, tightest, loosest, coalesce(minute, -1), last
        FROM (SELECT trial, max(loss) AS worst, max(position) AS last FROM drawn JOIN known USING (position)
              GROUP BY trial)
        JOIN known ON position = trial ORDER BY trial"""
    return Trials("position IN (SELECT position FROM drawn)", query, waiting)


def _fair_rows(state: MonitorState) -> str:
    """For a gate, answers that someone chose to check are no fair sample, unless they checked them all."""
    if not state.calibrated.loss.needs_audits:
        return "known.promised"
    checked, audited = state.database.execute("SELECT count(*), total(audited) FROM known WHERE promised").fetchone()
    if checked == state.progress.counts.promised:
        return "known.promised"
    if left_out := checked - int(audited):
        warn(f"{left_out:,} checked answers are left out, since they are not marked as `audited` at random.")
    return "known.promised AND known.audited"


def _require_units(state: MonitorState, column: str, fair: str) -> None:
    query = f"SELECT position FROM known JOIN entries USING (line) WHERE {fair} AND {_UNIT} IS NULL LIMIT 1"
    if lacking := state.database.execute(query).fetchone():
        raise InputError(
            f"{state.with_truths(lacking)[0].place} has no {column!r}, and this calibration counts each {column} once. "
            "Add that column to the truths, or monitor a Router's log, which has the input."
        )
    query = f"SELECT count(*), count({_UNIT}) FROM entries WHERE kind IN ({Kind.ESCALATED:d}, {Kind.FAILED:d})"
    escalated, with_a_unit = state.database.execute(query).fetchone()
    if escalated and not with_a_unit:
        raise InputError(
            f"No escalated row has a {column!r}, and one row is drawn among all of each {column}'s. Give those rows "
            f"their id and {column} in the truths too, or monitor a Router's log, which has the input."
        )


def _units(state: MonitorState, fair: str) -> Iterator[tuple[str, list[_Member]]]:
    """Yield each unit that has a row to judge, with all its logged rows."""
    query = f"""SELECT {_UNIT} AS name, line, kind, iif({fair}, position, NULL)
        FROM entries LEFT JOIN known USING (line)
        WHERE kind != {Kind.OF_ANOTHER:d} AND name IN (SELECT {_UNIT} FROM known JOIN entries USING (line) WHERE {fair})
        ORDER BY name, line"""
    for unit, members in groupby(map(_Member._make, state.database.execute(query)), attrgetter("unit")):
        yield from_key(unit), list(members)


def _draw_one_of_each(state: MonitorState, column: str, fair: str) -> None:
    """The draw is among all the unit's rows: among the answered or labelled ones, it would lean to units with many.

    Each row keeps its lot as the log grows, so a rerun draws another only if that is a new row.
    """
    counts = state.progress.counts
    if counts.audits == counts.lines and not (column == EPISODE and counts.audits_of_episodes == counts.lines):
        warn(
            f"Audits are drawn by row, so they lean to each {column} that has many. Give the Router's log as the log, "
            "and these audits as the truths."
        )
    calibration_id = state.calibrated.calibration_id
    for unit, members in _units(state, fair):
        lots = [digest([calibration_id, unit, at]) for at in range(len(members))]
        if (position := members[lots.index(min(lots))].position) is not None:
            state.database.execute("INSERT INTO drawn VALUES (?1, ?1)", (position,))


def _draw_whole_episodes(state: MonitorState, fair: str) -> int:
    """Return how many episodes wait for truths. A step on which the model failed went to a person, and needs none."""
    waiting = 0

    def steps_so_far() -> Iterator[tuple[str, Row]]:
        nonlocal waiting
        for episode, steps in _units(state, fair):
            positions = sorted(step.position for step in steps if step.position is not None)
            if len(positions) == sum(step.kind != Kind.FAILED for step in steps):
                state.database.executemany("INSERT INTO drawn VALUES (?, ?)", [(at, positions[0]) for at in positions])
            else:
                waiting += 1
            last = max(step.line for step in steps if step.position is not None)
            failed = [step.line for step in steps if step.kind == Kind.FAILED and step.line < last]
            for entry in state.with_truths(positions) + state.entries(failed):
                yield entry.place, entry.row | {EPISODE: episode}

    require_whole_episodes(steps_so_far())
    return waiting
