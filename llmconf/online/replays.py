"""Running a state through past forecasts and their outcomes, as if they were live."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from llmconf.core.sets.probabilities import fit_isotonic
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.online import steps
from llmconf.online.issued import Outcome, Pending
from llmconf.online.ledgers import REMEMBERED, Ledger
from llmconf.online.state import OnlineState
from llmconf.online.steps import Forecast, Place


class PastRow(NamedTuple):
    """A past forecast. Its outcome is None where it never got one."""

    place: Place
    forecast: Forecast
    outcome: Outcome | None


class Replayed(NamedTuple):
    """What was issued for a past forecast, and how it came out."""

    place: Place
    issued: Pending
    outcome: Outcome


def read_history(state: OnlineState, table: Table, answer_format: str | None) -> list[PastRow]:
    """The rows for `replay`, in the order of their `time` if all have one. A new state takes up their horizons."""
    if not table.rows:
        raise InputError(f"{table.name} has no rows.")
    by = state.stream_columns(table)
    faults: list[Fault] = []
    places = steps.read_places(table, by, faults)
    read = steps.read_forecasts(table, labelled=True, answer_format=answer_format, faults=faults)
    rows = [PastRow(place, *read[position]) for position, place in places.items() if position in read]
    for place, _, outcome in rows:
        try:
            if outcome is not None:
                state.settings.check_time(place.time)
            if isinstance(outcome, float):
                state.settings.check_bounds(outcome)
        except InputError as error:
            faults.append(Fault(place.where, str(error)))
    refuse(faults)
    state.settings = replace(state.settings, by=by)
    if all(row.place.time is not None for row in rows):
        rows.sort(key=lambda row: row.place.time or 0)
    return rows


def replay(state: OnlineState, history: Sequence[PastRow]) -> Iterator[Replayed]:
    """Issue each forecast, and learn its outcome as many steps later as its horizon says.

    The rows of a stream that share a time are one step: all are issued before any is judged.
    """
    if state.needs_curve:
        _fit_curve(state, history)
    waiting: dict[str, deque[list[Replayed]]] = {}
    for place, forecast, outcome in history:
        if outcome is None:
            continue
        queue = waiting.setdefault(place.stream, deque())
        if not queue or place.time is None or place.time != queue[-1][0].place.time:
            if len(queue) >= place.horizon:
                _learn_step(state, queue.popleft())
            queue.append([])
        row = Replayed(place, state.issue_unrecorded(place, forecast), outcome)
        queue[-1].append(row)
        yield row
    for queue in waiting.values():
        for step in queue:
            _learn_step(state, step)


def warm_up(state: OnlineState, history: Sequence[PastRow]) -> None:
    """Replay a history, remember its last ids as judged, and count coverage from after it."""
    for place, issued, _ in deque(replay(state, history), maxlen=REMEMBERED):
        if place.id is not None:
            state.ledger.close(Ledger.key(place.stream, place.id), issued)
    for stream in state.streams.values():
        stream.start_counting()


def _fit_curve(state: OnlineState, history: Sequence[PastRow]) -> None:
    """Fit the isotonic curve on the first half of the rows that have a value."""
    if known := [(forecast, outcome) for _, forecast, outcome in history if isinstance(outcome, float)]:
        first_half = known[: len(known) // 2 + 1]
        curve = fit_isotonic(*zip(*first_half, strict=True)).curves[0]
        state.settings = replace(state.settings, isotonic=curve)
        state.needs_curve = False


def _learn_step(state: OnlineState, step: Sequence[Replayed]) -> None:
    for place, issued, outcome in step:
        state.streams[place.stream].learn(issued, outcome)
