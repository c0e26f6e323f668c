"""All that an online calibration knows: its settings, a stream for each series, and what awaits an outcome."""

import math
from collections.abc import Hashable, MutableMapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal, Self

from llmconf.core.statements import percent
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.online.issued import Outcome, Pending, PendingInterval
from llmconf.online.ledgers import ForecastKey, Ledger
from llmconf.online.settings import Settings
from llmconf.online.statuses import Status
from llmconf.online.steps import HORIZON, Forecast, OptionForecast, Place
from llmconf.online.streams import Stream
from llmconf.storage.documents import Document

Kind = Literal["intervals", "sets"]
NEEDS_HISTORY = "isotonic=True needs a history of predictions."
REUSED_ID = (
    "The id {!r} belongs to another forecast. Give each its own id or time. Several series need a state that was made "
    "by the column that tells them apart."
)


@dataclass
class OnlineState:
    """The state behind `Online` and `OnlineFile`.

    The first forecast settles `kind`. `needs_curve` says that an isotonic curve is still to be fitted on a history.
    `updated` is when a stored state last learnt an outcome, and `has_learnt` whether it has done so since it was read.
    """

    settings: Settings
    needs_curve: bool = False
    kind: Kind | None = None
    updated: str | None = None
    has_learnt: bool = False
    streams: MutableMapping[str, Stream] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)

    @property
    def guarantee(self) -> str:
        settings = self.settings
        condition = (
            "as long as forecast errors stay bounded" if settings.method == "tracker" else "however the data drift"
        )
        issued: str = self.kind or "intervals"
        caveat = ""
        if settings.max_width:
            issued = f"uncapped {issued}"
            caveat = " The capped intervals that are published have no guarantee."
        return (
            f"Over time, the share of outcomes that fall outside their {issued} tends to {percent(settings.alpha)}, "
            f"{condition}. That holds within each group and horizon, if there are any. It is a long-run average, and "
            f"says nothing about one forecast.{caveat}"
        )

    def stream_columns(self, table: Table) -> Sequence[str]:
        """The columns whose values get a stream each: `by`, and the horizon if the first rows have one."""
        by = self.settings.by
        if self.streams or not table.has(HORIZON):
            return by
        return list(dict.fromkeys([*by, HORIZON]))

    def is_reused(self, place: Place, forecast: Forecast) -> bool:
        """Whether the place's id is that of another forecast. A new value for one that is waiting is a revision."""
        key = Ledger.key(place.stream, place.id)
        if (earlier := self.ledger.pending.get(key)) is not None:
            return earlier.time != place.time
        if not self.ledger.was_judged(key):
            return False
        content = forecast.probs if isinstance(forecast, OptionForecast) else forecast
        return not self.ledger.was_judged_as(key, place.time, content)

    def issue(self, place: Place, forecast: Forecast) -> Pending:
        """Issue an interval or a set, and keep it until its outcome comes. Asking again changes nothing."""
        ledger = self.ledger
        if place.id is not None and self.is_reused(place, forecast):
            raise InputError(REUSED_ID.format(place.id))
        name = ledger.new_id() if place.id is None else place.id
        key = ledger.key(place.stream, name)
        earlier = ledger.pending.get(key)
        if earlier is not None and forecast == _forecast_of(earlier):
            return earlier
        if earlier is None and place.id is not None and ledger.was_judged(key):
            return _issued_by(deepcopy(self.streams[place.stream]), place, name, forecast)
        stream = self._stream_for(place, forecast)
        if earlier is not None:
            stream.outstanding -= 1  # a revised forecast takes its place
        pending = _issued_by(stream, place, name, forecast)
        if dropped := ledger.add(key, pending):
            self.streams[dropped[0]].outstanding -= 1
        return pending

    def issue_unrecorded(self, place: Place, forecast: Forecast) -> Pending:
        """Issue for a replay, which keeps the result itself."""
        return _issued_by(self._stream_for(place, forecast), place, None, forecast)

    def learn(self, key: ForecastKey, outcome: Outcome) -> bool:
        """Judge the forecast that waits under this key, and say whether it covered."""
        pending = self.ledger.pending[key]
        self.ledger.close(key, pending)
        self.has_learnt = True
        return self.streams[key[0]].learn(pending, outcome)

    def _stream_for(self, place: Place, forecast: Forecast) -> Stream:
        kind: Kind = "sets" if isinstance(forecast, OptionForecast) else "intervals"
        if self.needs_curve:
            raise InputError(NEEDS_HISTORY)
        if self.kind not in (None, kind):
            raise InputError(f"This state is for {self.kind}.")
        if self.kind is None and kind == "sets":
            self._prepare_for_sets()
        if (stream := self.streams.get(place.stream)) is None:
            self.kind = kind
            stream = self.streams[place.stream] = Stream(self.settings)
        return stream

    def _prepare_for_sets(self) -> None:
        settings = self.settings
        if settings.max_width or settings.isotonic or any(map(math.isfinite, settings.bounds)):
            raise InputError("bounds, max_width and isotonic are for intervals, and these rows have probs.")
        if settings.method == "adaptive":
            self.settings = replace(settings, method="aci")

    def status(self) -> Status:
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
            "pending": len(self.ledger.pending),
            "expired": self.ledger.expired,
            "updated": self.updated,
            "age_seconds": None if age is None else age.total_seconds(),
            "alpha": self.settings.alpha,
            "method": self.settings.method,
            "max_width": self.settings.max_width,
            "guarantee": self.guarantee,
            "states": states,
        }
        return {**totals, **states[""]} if list(states) == [""] else totals

    def head(self) -> dict[str, object]:
        """All that is stored and belongs to no one series or forecast."""
        if self.needs_curve:  # which is not stored, and so would be lost
            raise InputError(NEEDS_HISTORY)
        return {
            "updated": self.updated,
            "kind": self.kind,
            "settings": asdict(self.settings),
            "serial": self.ledger.serial,
            "expired": self.ledger.expired,
        }

    def to_dict(self) -> dict[str, object]:
        streams = {name: stream.to_dict() for name, stream in self.streams.items()}
        return {**self.head(), "streams": streams, **self.ledger.to_dict()}

    @classmethod
    def without_series(cls, head: Document) -> Self:
        """The state that `head` described, still without its streams and its ledger."""
        bounds = list(map(float, head["settings"]["bounds"]))  # infinity is stored as text
        return cls(Settings(**head["settings"] | {"bounds": bounds}), kind=head["kind"], updated=head["updated"])

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        state = cls.without_series(stored)
        state.streams = {name: Stream.from_dict(state.settings, each) for name, each in stored["streams"].items()}
        state.ledger = Ledger.from_dict(stored)
        return state


def _issued_by(stream: Stream, place: Place, name: Hashable, forecast: Forecast) -> Pending:
    if isinstance(forecast, OptionForecast):
        return stream.issue_set(name, forecast.probs, forecast.options, place.time)
    return stream.issue_interval(name, forecast, place.time)


def _forecast_of(pending: Pending) -> Forecast:
    if isinstance(pending, PendingInterval):
        return pending.prediction
    return OptionForecast(pending.probs, pending.options)
