"""Taking the new lines of a log into the monitor's state."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from llmconf.core.online.alarms import ShiftWatch
from llmconf.data.cells import category, is_missing, truth_value
from llmconf.data.drawn import require_sample
from llmconf.data.recorded import AUDIT, SAMPLE_FIELD
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.monitoring import judging, logs
from llmconf.monitoring.feeds import Bookmark, Feed
from llmconf.monitoring.logs import Entry
from llmconf.monitoring.state import Kind, MonitorState, Origin, as_key
from llmconf.routing.records import OUTCOME
from llmconf.storage.documents import as_stored, to_json
from llmconf.tasks.episodes import WHOLE_EPISODE

_IDS_PER_QUERY = 500


class Part(NamedTuple):
    """Some rows. Those of a feed have the `numbers` and `offsets` of their lines, and need not be stored."""

    table: Table
    numbers: Sequence[int] | None = None
    offsets: Sequence[int] | None = None

    @property
    def stored_places(self) -> Sequence[int | str]:
        return self.numbers or self.table.places


def parts_of_feed(feed: Feed, bookmark: Bookmark, state: MonitorState) -> Iterator[Part]:
    """A unit is text, so its decimals must stay as typed. A row that is judged is read again, with all of them."""
    for rows, numbers, offsets in feed.parts(bookmark, keeps_decimals=state.calibrated.provenance.unit is not None):
        yield Part(Table(feed.name, rows, list(map(feed.place, numbers))), numbers, offsets)


class LogReader:
    """Adds lines to the state. `own_truths` says whether a truth on a prediction's own line counts."""

    def __init__(self, state: MonitorState, false_alarm: float, own_truths: bool) -> None:
        self._state = state
        self._calibrated = state.calibrated
        self._false_alarm = false_alarm
        self._own_truths = own_truths

    def read(self, parts: Iterable[Part]) -> None:
        watch = None
        for part in parts:
            require_sample(part.table)
            added = self._add(part)
            self._count(added)
            if predicted := [entry for entry in added if not entry.failed]:
                watch = watch or self._drift_watch()
                self._watch_drift(watch, predicted)
        if watch:
            self._state.progress.drift = watch.to_dict()
            self._state.database.execute("UPDATE progress SET drift_pool = ?", (watch.pool.tobytes(),))

    def _add(self, part: Part) -> list[Entry]:
        """Store the lines, and return those that are this calibration's predictions and no retries."""
        state, calibrated = self._state, self._calibrated
        provenance = calibrated.provenance
        lines = self._predictions(part)
        first_requests = self._earlier_requests([name for name, _, _ in lines if name])
        number = state.count("SELECT max(line) FROM entries")
        places = part.stored_places
        stored: list[tuple[object, ...]] = []
        known = []
        added = []
        promised = 0
        for name, at, entry in lines:
            kind = self._kind(entry)
            if kind != Kind.OF_ANOTHER and name and isinstance(entry.decision.get("input"), dict):
                firsts = first_requests.setdefault(name, [])
                if firsts and any(_is_retry(entry, first) for first in firsts):
                    continue
                firsts.append(entry)
            number += 1
            source = part.offsets[at] if part.offsets else to_json(part.table.rows[at])
            if kind == Kind.OF_ANOTHER:
                stored.append((number, name, int(kind), places[at], source, False, None, None))
                continue
            has_truth = self._own_truths and kind != Kind.FAILED and logs.has_truth(entry.row, calibrated)
            audited = _is_audited(entry, has_truth)
            unit = as_key(logs.category_in(entry.row, provenance.unit, provenance)) if provenance.unit else None
            stored.append((number, name, int(kind), places[at], source, audited, entry.minute, unit))
            if has_truth:
                known.append((number, int(Origin.OWN_LINE), kind == Kind.PROMISED, audited, entry.minute))
            promised += kind == Kind.PROMISED
            added.append(entry)
        state.progress.counts.promised += promised
        state.database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", stored)
        state.database.executemany(
            "INSERT INTO known (line, origin, promised, audited, minute) VALUES (?, ?, ?, ?, ?)", known
        )
        return added

    def _predictions(self, part: Part) -> list[tuple[bytes | None, int, Entry]]:
        """Return each prediction with its id and its position in the part. A line with an outcome is a truth."""
        found = []
        for at, (line, place) in enumerate(zip(part.table.rows, part.table.places, strict=True)):
            if OUTCOME in line and isinstance(line[OUTCOME], dict) and self._calibrated.loss.logged_field not in line:
                add_truth(self._state, line[OUTCOME] | {"id": line.get("id")}, part.stored_places[at], Origin.OUTCOME)
            else:
                entry = logs.entry_in(line, place, self._calibrated)
                found.append((as_key(category(entry.decision.get("id"))), at, entry))
        return found

    def _kind(self, entry: Entry) -> Kind:
        if other := logs.other_calibration(entry.decision, self._calibrated):
            self._state.progress.other_calibrations.add(other)
            return Kind.OF_ANOTHER
        if entry.failed:
            return Kind.FAILED
        return Kind.PROMISED if self._calibrated.loss.is_promised(entry.decision) else Kind.ESCALATED

    def _earlier_requests(self, ids: Sequence[bytes]) -> dict[bytes, list[Entry]]:
        earlier: dict[bytes, list[Entry]] = {}
        for start in range(0, len(ids), _IDS_PER_QUERY):
            some = ids[start : start + _IDS_PER_QUERY]
            query = f"SELECT id, line FROM entries WHERE id IN ({','.join('?' * len(some))}) AND kind != ?"
            found = self._state.database.execute(query, [*some, int(Kind.OF_ANOTHER)]).fetchall()
            for (name, _), entry in zip(found, self._state.entries([line for _, line in found]), strict=True):
                earlier.setdefault(name, []).append(entry)
        return earlier

    def _count(self, added: Sequence[Entry]) -> None:
        counts = self._state.progress.counts
        traffic: dict[int, list[int]] = {}
        for (minute, failed, escalate, reason), rows in Counter(map(_outcome_of, added)).items():
            automatic = 0 if failed or escalate else rows
            counts.lines += rows
            counts.predictions += 0 if failed else rows
            counts.automatic += automatic
            if reason:
                counts.reasons[reason] = counts.reasons.get(reason, 0) + rows
            if minute is not None:
                totals = traffic.setdefault(minute, [0, 0, 0])
                totals[0] += rows
                totals[1] += automatic
                totals[2] += rows if reason == "timeout" else 0
        audits = [entry.row for entry in added if entry.row.get(SAMPLE_FIELD) == AUDIT]
        counts.audits += len(audits)
        counts.audits_of_episodes += sum(bool(row.get(WHOLE_EPISODE)) for row in audits)
        self._state.database.executemany(
            """INSERT INTO traffic VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT DO UPDATE SET rows = rows + ?2, automatic = automatic + ?3, timed_out = timed_out + ?4""",
            [(minute, *totals) for minute, totals in traffic.items()],
        )

    def _drift_watch(self) -> ShiftWatch:
        if (stored := self._state.progress.drift) is None:
            return ShiftWatch(np.array(self._calibrated.usual_confidences), self._false_alarm)
        (pool,) = self._state.database.execute("SELECT drift_pool FROM progress").fetchone()
        return ShiftWatch.from_dict(stored, np.frombuffer(pool))

    def _watch_drift(self, watch: ShiftWatch, entries: Sequence[Entry]) -> None:
        progress = self._state.progress
        if progress.drift_warning:
            return
        signs = [(judging.drift_of(entry.decision, self._calibrated), entry.place) for entry in entries]
        usable = [(sign, place) for sign, place in signs if math.isfinite(sign)]
        before = watch.steps
        watch.add(np.array([sign for sign, _ in usable]))
        alarm, side = watch.alarm
        if alarm.step is not None:
            progress.drift_warning = (
                f"by {usable[alarm.step - 1 - before][1]}, the {self._calibrated.loss.drift_signal} had become {side} "
                "than before. The traffic or the model has changed."
            )


def add_truth(state: MonitorState, row: Row, place: int | str, origin: Origin) -> None:
    truth = logs.truth_in(row, state.calibrated)
    state.database.execute(
        "INSERT INTO truths (origin, id, place, row, labelled) VALUES (?, ?, ?, ?, ?)",
        (int(origin), as_key(category(row.get("id"))), place, to_json(truth), logs.has_truth(truth, state.calibrated)),
    )


def _outcome_of(entry: Entry) -> tuple[int | None, bool, bool, str]:
    """Return what a line is counted by: its minute, whether it failed, whether it was escalated, and why."""
    escalate, reason = entry.decision.get("escalate"), entry.decision.get("reason")
    if type(escalate) is not bool:
        escalate = not (entry.failed or is_missing(escalate)) and truth_value(escalate, "escalate")
    return entry.minute, entry.failed, escalate, "" if reason is None else category(reason)


def _is_audited(entry: Entry, has_truth: bool) -> bool:
    """Without a truth beside it, `audited` may be any field of a request, and must not stop the monitor."""
    try:
        return logs.is_audited(entry.row)
    except InputError as error:
        if has_truth:
            raise InputError(f"{entry.place}: {error}") from error
        return False


def _is_retry(entry: Entry, first: Entry) -> bool:
    """A router's line repeats one that has the same id and input. After a failure, a prediction is news.

    It also repeats its own audit, if that was read while the log lacked the line.
    """
    if "input" not in first.decision and first.row.get(SAMPLE_FIELD) == AUDIT:
        decided = {name: value for name, value in first.decision.items() if name != "time"}
        logged = {name: entry.decision.get(name) for name in decided}
        return bool(as_stored(logged) == as_stored(decided))
    same_input = as_stored(entry.decision["input"]) == as_stored(first.decision.get("input"))
    return same_input and (entry.failed or not first.failed)
