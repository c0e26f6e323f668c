"""Taking truths into the monitor's state, and joining them with their predictions by id."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain

from llmconf.data.cells import category
from llmconf.data.drawn import require_sample
from llmconf.data.tables import PART_ROWS, Row, Table
from llmconf.errors import InputError
from llmconf.monitoring import logs
from llmconf.monitoring.feeds import Bookmark, Feed
from llmconf.monitoring.ingesting import LogReader, Part, add_truth, parts_of_feed
from llmconf.monitoring.state import Kind, MonitorState, Origin, as_key, from_key
from llmconf.storage.documents import to_json

_GIVEN = f"origin = {Origin.GIVEN:d}"
_HAS_PREDICTION = f"EXISTS (SELECT 1 FROM entries WHERE id = truths.id AND kind < {Kind.FAILED:d})"
IS_LOGGED = "EXISTS (SELECT 1 FROM entries WHERE id = truths.id)"


def read_on(state: MonitorState, feed: Feed) -> None:
    """Add the new rows of a JSON Lines file of truths."""
    if not feed.still_begins_with(state.progress.truths, in_full=True):
        _forget_from(state, 0)
        state.progress.truths = Bookmark()
    is_new = not state.count(f"SELECT EXISTS (SELECT 1 FROM truths WHERE {_GIVEN})")
    for row, place in _checked(state, parts_of_feed(feed, state.progress.truths, state), is_new):
        add_truth(state, row, place, Origin.GIVEN)


def read_again(state: MonitorState, tables: Iterable[Table]) -> None:
    """Read all the truths of other data. As far as they begin as they did, what was worked out for them is kept."""
    state.progress.truths = Bookmark()
    rows = _checked(state, map(Part, tables), check_columns=True)
    last = 0
    changed = []
    for row, place in rows:
        query = f"SELECT number, place, row FROM truths WHERE number > ? AND {_GIVEN} ORDER BY number LIMIT 1"
        stored = state.database.execute(query, (last,)).fetchone()
        if stored is None or stored[1:] != (place, to_json(logs.truth_in(row, state.calibrated))):
            changed.append((row, place))
            break
        last = stored[0]
    _forget_from(state, last + 1)
    for row, place in chain(changed, rows):
        add_truth(state, row, place, Origin.GIVEN)


def log_audits(state: MonitorState, audits: Table, reader: LogReader) -> None:
    """An audit holds its own decision, so it counts even if its line is in no log, or in one that was rotated away."""
    query = "SELECT EXISTS (SELECT 1 FROM entries WHERE id = ?)"
    lacking = [at for at, row in enumerate(audits.rows) if not state.count(query, as_key(category(row.get("id"))))]
    if lacking:
        table = Table(audits.name, [audits.rows[at] for at in lacking], [audits.places[at] for at in lacking])
        reader.read([Part(table)])


def join(state: MonitorState) -> None:
    """Give each waiting truth to its prediction, if that has been logged by now."""
    query = f"""SELECT number, origin, id, row, labelled FROM truths
        WHERE NOT matched AND number > ? AND {_HAS_PREDICTION} ORDER BY number LIMIT {PART_ROWS}"""
    last = 0
    while waiting := state.database.execute(query, (last,)).fetchall():
        for number, origin, name, row, labelled in waiting:
            _join_one(state, number, origin, name, json.loads(row), labelled)
        state.database.executemany("UPDATE truths SET matched = 1 WHERE number = ?", [each[:1] for each in waiting])
        last = waiting[-1][0]


def prediction_of(state: MonitorState, name: bytes) -> tuple[int, int, int, int | None] | None:
    """Return the line, kind, audit mark and minute of the prediction with an id."""
    query = "SELECT line, kind, audited, minute FROM entries WHERE id = ? AND kind < ? LIMIT 2"
    found: list[tuple[int, int, int, int | None]] = state.database.execute(query, (name, int(Kind.FAILED))).fetchall()
    if len(found) > 1:
        first, second = state.entries([line for line, *_ in found])
        raise InputError(
            f"{first.place} and {second.place} both have the id {from_key(name)!r}. Give rows ids of their own before "
            "you predict."
        )
    return found[0] if found else None


def _join_one(state: MonitorState, number: int, origin: int, name: bytes, truth: Row, labelled: bool) -> None:
    prediction = prediction_of(state, name)
    assert prediction is not None
    line, kind, audited, minute = prediction
    database = state.database
    earlier = database.execute("SELECT origin FROM known WHERE line = ?", (line,)).fetchone()
    if earlier and earlier[0] == Origin.GIVEN:  # of the given truths, the first counts
        return
    provenance = state.calibrated.provenance
    if unit := logs.category_in(truth, provenance.unit, provenance):  # even without a truth, a row tells the unit
        database.execute("UPDATE entries SET unit_by_truth = ? WHERE line = ?", (as_key(unit), line))
    if not labelled:
        return
    is_audited = bool(audited) or logs.is_audited(truth)
    if earlier and earlier[0] == origin:  # an outcome that is sent again corrects the first, in its place
        query = "UPDATE known SET truth = ?, audited = ?, loss = NULL WHERE line = ?"
        database.execute(query, (number, is_audited, line))
    else:
        database.execute(
            "INSERT OR REPLACE INTO known (line, truth, origin, promised, audited, minute) VALUES (?, ?, ?, ?, ?, ?)",
            (line, number, origin, kind == Kind.PROMISED, is_audited, minute),
        )


def _forget_from(state: MonitorState, number: int) -> None:
    """Drop the given truths from this one on, and have all others joined anew."""
    if not state.database.execute(f"DELETE FROM truths WHERE number >= ? AND {_GIVEN}", (number,)).rowcount:
        return
    state.database.execute("DELETE FROM known WHERE truth IS NOT NULL")
    state.database.execute("UPDATE truths SET matched = 0")
    state.database.execute("UPDATE entries SET unit_by_truth = NULL WHERE unit_by_truth IS NOT NULL")
    state.progress.examples.clear()


def _checked(state: MonitorState, parts: Iterable[Part], check_columns: bool) -> Iterator[tuple[Row, int | str]]:
    calibrated = state.calibrated
    for at, part in enumerate(parts):
        table = part.table
        require_sample(table)
        if check_columns and at == 0 and table.rows:
            if not table.has("id"):
                raise table.missing_column("id", ", by which it is joined with the log")
            named = any(map(table.has, ("truth", "correct", logs.truth_field(calibrated))))
            if not (named or any(logs.has_truth(row, calibrated) for row in table.rows)):
                raise table.missing_column(logs.truth_field(calibrated))
        yield from zip(table.rows, part.stored_places, strict=True)
