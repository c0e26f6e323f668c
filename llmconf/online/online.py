"""`Online`: intervals or option sets that keep their long-run coverage while the data drifts."""

import math
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, replace
from datetime import UTC, date, datetime
from typing import Any, NamedTuple, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.sets.probabilities import Isotonic, fit_isotonic
from llmconf.core.statements import percent
from llmconf.data.cells import category, is_missing, number, text
from llmconf.data.numerals import read_numbers
from llmconf.data.recorded import UNNAMED, read_scores
from llmconf.data.tables import Table
from llmconf.data.times import read_time
from llmconf.errors import InputError, option, warn
from llmconf.online import steps
from llmconf.online.ledgers import REMEMBERED, Ledger
from llmconf.online.settings import Method, Settings
from llmconf.online.statuses import Status, UpdateCounts
from llmconf.online.steps import Options, Place
from llmconf.online.streams import Issued, IssuedInterval, IssuedSet, Stream
from llmconf.tasks.choice.answer_keys import Key, read_keys
from llmconf.tasks.reading import Reading, table_of

Time = str | float | date | np.datetime64
Group = Hashable | Sequence[Hashable]
Forecast = float | Options


class History(NamedTuple):
    """Past forecasts in time order. An outcome is a value or an option's position, or None where there is none."""

    places: Sequence[Place]
    forecasts: Sequence[Forecast]
    outcomes: Sequence[float | None]


class Replayed(NamedTuple):
    place: Place
    issued: Issued
    outcome: float


class Online:
    """Issues an interval or a set for each forecast, and learns from each outcome, however late and in any order.

    method     "adaptive", the default: ACI on residuals that are recentred and rescaled by recent ones; "aci"; or
               "tracker". For option sets, adaptive is aci
    step       how far one outcome moves the rule: 0.005, or 0.2 for the tracker. Once B outcomes have been outstanding
               together, each takes 20 / B of it if that is less; for the tracker 10 / B
    window     the outcomes that ACI takes its threshold from: a count, or a duration such as "90d"
    by         in tables, the columns whose every value gets a state of its own, as `horizon` always does
    bounds     the least and greatest possible outcome; None for an open end
    max_width  a cap on the published width, which voids the guarantee for what is published
    isotonic   a `core.fit_isotonic` to pass forecasts through, or True to fit one on the first half of the history
    """

    def __init__(
        self,
        alpha: float = 0.1,
        *,
        method: Method = "adaptive",
        step: float | None = None,
        window: int | str = 365,
        by: str | Sequence[str] | None = None,
        bounds: Sequence[float | None] | None = None,
        max_width: float | None = None,
        isotonic: Isotonic | bool = False,
    ) -> None:
        curve = isotonic.curves[0] if isinstance(isotonic, Isotonic) else None
        self.settings = Settings.checked(alpha, method, step, window, by, bounds, max_width, curve)
        self.streams: dict[str, Stream] = {}
        self.updated: str | None = None
        self._fits_isotonic, self._ledger = isotonic is True, Ledger()
        self._kind: str | None = None

    @property
    def guarantee(self) -> str:
        settings = self.settings
        data = "any sequence of bounded errors" if settings.method == "tracker" else "any sequence of outcomes"
        issued = "sets" if self._kind == "sets" else "intervals"
        caveat = ""
        if settings.max_width:
            issued = f"raw {issued}"
            caveat = " The capped intervals that are published have no guarantee."
        return (
            f"On {data}, the share that their {issued} miss tends to {percent(settings.alpha)}, for each state. That "
            f"is an average over time, and says nothing of one forecast.{caveat}"
        )

    @overload
    def predict(
        self, prediction: float, *, id: Hashable = None, time: Time | None = None, group: Group = None
    ) -> IssuedInterval: ...

    @overload
    def predict(
        self,
        *,
        probs: ArrayLike,
        choices: Sequence[object] | None = None,
        id: Hashable = None,
        time: Time | None = None,
        group: Group = None,
    ) -> IssuedSet: ...

    def predict(
        self,
        prediction: float | None = None,
        *,
        probs: ArrayLike | None = None,
        choices: Sequence[object] | None = None,
        id: Hashable = None,
        time: Time | None = None,
        group: Group = None,
    ) -> Issued:
        """Issue an interval for a prediction, or a set for probs. Its outcome is found again by `group` and `id`,
        which is by default the time or else a new one."""
        return self._predict(prediction, probs, choices, id, time, group)

    def _predict(
        self,
        prediction: float | None,
        probs: ArrayLike | None,
        choices: Sequence[object] | None,
        id: Hashable,
        time: Time | None,
        group: Group,
    ) -> Issued:
        seconds, label = read_time(time)
        place = Place("", label if id is None else id, seconds, _stream_name(group), 1)
        if probs is None:
            if choices is not None:
                raise InputError("choices go with probs, and a prediction has none.")
            return self._issue(place, number(prediction, "prediction"))
        if prediction is not None:
            raise InputError("Give a prediction or probs, not both.")
        chances = steps.as_probabilities(read_scores({"probs": probs})[UNNAMED])
        members = list(range(len(chances)) if choices is None else map(text, choices))
        if len(members) != len(chances):
            raise InputError(f"There are {len(members)} choices and {len(chances)} probs.")
        return self._issue(place, Options(chances, members))

    def update(self, id: Hashable, outcome: float | str, *, group: Group = None) -> bool | None:
        """Judge a value, or an option's text or position, against what was issued. Whether it was covered, or None if
        it has been judged before."""
        key = Ledger.key(_stream_name(group), id)
        if (issued := self._ledger.pending.get(key)) is None:
            if self._ledger.was_judged(key):
                return None
            where = f" in {key[0]!r}" if key[0] else ""
            raise InputError(f"Nothing is waiting for an outcome under the id {id!r}{where}.")
        if isinstance(issued, IssuedInterval):
            return self._learn(key, self._within_bounds(number(outcome, "The outcome")))
        return self._learn(
            key, read_keys([_key(issued, outcome, "The outcome")], "text" if isinstance(outcome, str) else "index0")[0]
        )

    def predict_many(self, data: object, **reading: Unpack[Reading]) -> list[Issued]:
        """For rows with `prediction` or `probs`, and an `id` or a `time`. Asked again, it gives what it gave before."""
        table = table_of(data, steps.FIELDS, reading)
        self._adopt_horizons(table)
        places, (forecasts, _) = self._identified(table), steps.read_forecasts(table, False, None)
        issued = []
        first: dict[tuple[str, str], Forecast] = {}
        for place, forecast in zip(places, forecasts, strict=True):
            with _at(place):
                if first.setdefault(Ledger.key(place.stream, place.id), forecast) != forecast:
                    raise _reused(place.id)
                issued.append(self._issue(place, forecast))
        return issued

    def update_many(self, data: object, **reading: Unpack[Reading]) -> UpdateCounts:
        """For rows with `y` or `answer`, and the `id` or `time` of their forecast. All are checked before any is used.

        Counts those that were `judged`, `repeated`, `not_issued`, and `empty` for want of an outcome.
        """
        table, field = table_of(data, steps.FIELDS, reading), "answer" if self._kind == "sets" else "y"
        if table.rows and not table.has(field):
            raise table.missing_column(field)
        places = self._identified(table)
        counts = Counter[str]()
        cells: list[Any] = (
            read_numbers(table, ["y"])[0].tolist() if field == "y" else [row.get(field) for row in table.rows]
        )
        outcomes: dict[tuple[str, str], Any] = {}
        for place, cell in zip(places, cells, strict=True):
            key = Ledger.key(place.stream, place.id)
            if is_missing(cell):
                counts["empty"] += 1
            elif key in outcomes or key not in self._ledger.pending:
                counts["repeated" if key in outcomes or self._ledger.was_judged(key) else "not_issued"] += 1
            elif isinstance(issued := self._ledger.pending[key], IssuedSet):
                outcomes[key] = _key(issued, cell, place.where)
            else:
                with _at(place):
                    outcomes[key] = self._within_bounds(cell)
        values = (
            read_keys(list(outcomes.values()), reading.get("answer_format")) if field == "answer" else outcomes.values()
        )
        for key, value in zip(outcomes, values, strict=True):
            self._learn(key, value)
        if counts["not_issued"]:
            warn(f"{counts['not_issued']:,} outcomes match nothing that is waiting for one, and were not used.")
        return UpdateCounts(
            judged=len(outcomes), repeated=counts["repeated"], not_issued=counts["not_issued"], empty=counts["empty"]
        )

    def warm_up(self, history: object, **reading: Unpack[Reading]) -> Self:
        """Replay past forecasts with their outcomes. The coverage in `status` counts from after them."""
        replayed = deque(self.replay(self.read_history(history, **reading)), maxlen=REMEMBERED)
        for place, issued, _ in replayed:
            if place.id is not None:
                self._ledger.close(Ledger.key(place.stream, place.id), issued)
        for stream in self.streams.values():
            stream.start_counting()
        return self

    def read_history(self, history: object, **reading: Unpack[Reading]) -> History:
        """The rows for `replay`, in the order of their `time` if all have one."""
        table = table_of(history, steps.FIELDS, reading)
        if not table.rows:
            raise InputError(f"{table.name} has no rows.")
        self._adopt_horizons(table)
        rows = list(
            zip(
                steps.read_places(table, self.settings.by),
                *steps.read_forecasts(table, True, reading.get("answer_format")),
                strict=True,
            )
        )
        if all(place.time is not None for place, _, _ in rows):
            rows.sort(key=lambda row: row[0].time or 0)
        return History(*zip(*rows, strict=True))

    def replay(self, history: History) -> Iterator[Replayed]:
        """Issue each forecast, and learn its outcome as many steps later as its horizon says.

        The rows of a state that share a time are one step: all are issued before any is judged.
        """
        if self._fits_isotonic and not isinstance(history.forecasts[0], Options):
            known = [pair for pair in zip(history.forecasts, history.outcomes, strict=True) if pair[1] is not None]
            curve = fit_isotonic(*zip(*known[: len(known) // 2 + 1], strict=True)).curves[0]
            self.settings = replace(self.settings, isotonic=curve)
            self._fits_isotonic = False
        waiting: dict[str, deque[list[Replayed]]] = {}
        for place, forecast, outcome in zip(history.places, history.forecasts, history.outcomes, strict=True):
            if outcome is None:
                continue
            queue = waiting.setdefault(place.stream, deque())
            if not queue or place.time is None or place.time != queue[-1][0].place.time:
                if len(queue) >= place.horizon:
                    self._learn_step(queue.popleft())
                queue.append([])
            try:
                checked = outcome if isinstance(forecast, Options) else self._within_bounds(outcome)
                row = Replayed(place, self._from_stream(place, None, forecast), checked)
            except InputError as error:
                raise InputError(f"{place.where}: {error}") from error
            queue[-1].append(row)
            yield row
        for queue in waiting.values():
            for step in queue:
                self._learn_step(step)

    def status(self) -> Status:
        """The figures for a health check. With several states they are totals, and `states` has each one's own."""
        states = {name: stream.status() for name, stream in sorted(self.streams.items())}
        n = sum(state["n"] for state in states.values())
        tallies = [stream.tally for stream in self.streams.values()]
        age = datetime.now(UTC) - datetime.fromisoformat(self.updated) if self.updated else None
        totals: Status = {
            "working_level": None,
            "raw_quantile": None,
            "n": n,
            "coverage": sum(tally.covered for tally in tallies) / n if n else None,
            "published_coverage": sum(tally.covered_as_published for tally in tallies) / n if n else None,
            "warming_up": not states or any(state["warming_up"] for state in states.values()),
            "pending": len(self._ledger.pending),
            "expired": self._ledger.expired,
            "updated": self.updated,
            "age_seconds": None if age is None else age.total_seconds(),
            "alpha": self.settings.alpha,
            "method": self.settings.method,
            "max_width": self.settings.max_width,
            "guarantee": self.guarantee,
            "states": states,
        }
        return {**totals, **states[""]} if list(states) == [""] else totals

    def _learn_step(self, step: Sequence[Replayed]) -> None:
        for place, issued, outcome in step:
            self.streams[place.stream].learn(issued, outcome)

    def _issue(self, place: Place, forecast: Forecast) -> Issued:
        ledger = self._ledger
        name = ledger.new_id() if place.id is None else place.id
        key = ledger.key(place.stream, name)
        if (earlier := ledger.pending.get(key)) is not None:
            if earlier.time != place.time:
                raise _reused(name)
            if forecast == (
                earlier.prediction if isinstance(earlier, IssuedInterval) else (earlier.probs, earlier.options)
            ):
                return earlier
            self.streams[place.stream].outstanding -= 1  # a revised forecast takes its place
        elif place.id is not None and ledger.was_judged(key):  # a job that is run again must change nothing
            again = _issued_by(deepcopy(self.streams[place.stream]), place, name, forecast)
            if not ledger.was_judged_as(key, again):
                raise _reused(name)
            return again
        if dropped := ledger.add(key, issued := self._from_stream(place, name, forecast)):
            self.streams[dropped[0]].outstanding -= 1
        return issued

    def _from_stream(self, place: Place, name: Hashable, forecast: Forecast) -> Issued:
        kind = "sets" if isinstance(forecast, Options) else "intervals"
        if self._fits_isotonic:
            raise InputError("isotonic=True needs a history of predictions.")
        if self._kind not in (None, kind):
            raise InputError(f"This state is for {self._kind}.")
        if self._kind is None and kind == "sets":
            self._prepare_for_sets()
        if (stream := self.streams.get(place.stream)) is None:
            self._kind = kind
            stream = self.streams[place.stream] = Stream(self.settings)
        return _issued_by(stream, place, name, forecast)

    def _prepare_for_sets(self) -> None:
        settings = self.settings
        if settings.max_width or settings.isotonic or any(map(math.isfinite, settings.bounds)):
            raise InputError("bounds, max_width and isotonic are for intervals, and these rows have probs.")
        if settings.method == "adaptive":
            self.settings = replace(settings, method="aci")

    def _learn(self, key: tuple[str, str], outcome: float) -> bool:
        self._ledger.close(key, issued := self._ledger.pending[key])
        return self.streams[key[0]].learn(issued, outcome)

    def _within_bounds(self, outcome: float) -> float:
        least, most = self.settings.bounds
        if not least <= outcome <= most:
            raise InputError(f"the outcome {outcome:g} is outside the bounds, {least:g} to {most:g}.")
        return outcome

    def _adopt_horizons(self, table: Table) -> None:
        if not self.streams:
            self.settings = replace(self.settings, by=steps.stream_columns(table, self.settings.by))

    def _identified(self, table: Table) -> list[Place]:
        places = steps.read_places(table, self.settings.by)
        if nameless := next((place for place in places if place.id is None), None):
            raise InputError(f"{nameless.where}: it needs an id or a time, by which a forecast and its outcome meet.")
        return places

    def to_dict(self) -> dict[str, object]:
        return {
            "updated": self.updated,
            "kind": self._kind,
            "settings": asdict(self.settings),
            "streams": {name: stream.to_dict() for name, stream in self.streams.items()},
            **self._ledger.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        online = cls()
        online.settings = Settings(**stored["settings"] | {"bounds": list(map(float, stored["settings"]["bounds"]))})
        online.updated, online._kind, online._ledger = stored["updated"], stored["kind"], Ledger.from_dict(stored)
        online.streams = {name: Stream.from_dict(online.settings, own) for name, own in stored["streams"].items()}
        return online


def _issued_by(stream: Stream, place: Place, name: Hashable, forecast: Forecast) -> Issued:
    if isinstance(forecast, Options):
        return stream.options(name, forecast.probs, forecast.members, place.time)
    return stream.interval(name, forecast, place.time)


def _reused(name: Hashable) -> InputError:
    return InputError(
        f"The id {name!r} belongs to another forecast. Give each its own id or time, and name with {option('by')} the "
        "column that tells series apart."
    )


def _stream_name(group: Group) -> str:
    return "" if group is None else "/".join(map(category, group if isinstance(group, tuple | list) else [group]))


def _key(issued: IssuedSet, answer: object, where: str) -> Key:
    texts = [option for option in issued.options if isinstance(option, str)]
    return Key(text(answer), texts or None, len(issued.options), where)


@contextmanager
def _at(place: Place) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place.where}: {error}") from error
