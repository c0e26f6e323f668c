"""Which forecasts are waiting for an outcome, and which have had theirs, so that none counts twice."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, MutableMapping
from dataclasses import dataclass, field
from typing import Self

from llmconf.data.cells import category
from llmconf.online.issued import Pending, PendingInterval, pending_from_dict
from llmconf.storage.documents import Document, digest

MOST_PENDING = 100_000
REMEMBERED = 20_000
_AUTOMATIC = "online-step-"

ForecastKey = tuple[str, str]  # the names of the stream and of the forecast


@dataclass
class Ledger:
    """The forecasts that are waiting, and the latest that were judged, each with the oldest first.

    `judged` maps a hash of each key to one of its forecast. An automatic id needs no entry: it is never reused.
    """

    pending: MutableMapping[ForecastKey, Pending] = field(default_factory=OrderedDict)
    judged: MutableMapping[str, str] = field(default_factory=OrderedDict)
    serial: int = 0
    expired: int = 0

    @staticmethod
    def key(stream: str, name: Hashable) -> ForecastKey:
        return stream, name if type(name) is str and name.startswith(_AUTOMATIC) else category(name)

    def new_id(self) -> str:
        self.serial += 1
        return f"{_AUTOMATIC}{self.serial - 1}"

    def add(self, key: ForecastKey, issued: Pending) -> ForecastKey | None:
        """Keep a forecast, and return the key of the oldest if that had to make room."""
        self.pending[key] = issued
        if len(self.pending) <= MOST_PENDING:
            return None
        self.expired += 1
        oldest = next(iter(self.pending))
        del self.pending[oldest]
        return oldest

    def close(self, key: ForecastKey, issued: Pending) -> None:
        self.pending.pop(key, None)
        if not key[1].startswith(_AUTOMATIC):
            forecast = issued.prediction if isinstance(issued, PendingInterval) else issued.probs
            self.judged[_hash(key)] = _content_hash(issued.time, forecast)
            if len(self.judged) > REMEMBERED:
                del self.judged[next(iter(self.judged))]

    def was_judged(self, key: ForecastKey) -> bool:
        if key[1].startswith(_AUTOMATIC):
            number = key[1].removeprefix(_AUTOMATIC)
            return number.isdecimal() and int(number) < self.serial
        return _hash(key) in self.judged

    def was_judged_as(self, key: ForecastKey, time: float | None, forecast: float | list[float]) -> bool:
        return self.judged.get(_hash(key)) == _content_hash(time, forecast)

    def to_dict(self) -> dict[str, object]:
        pending = [[*key, issued._asdict()] for key, issued in self.pending.items()]
        return {"pending": pending, "judged": list(self.judged.items())}

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        ledger = cls(judged=OrderedDict(stored["judged"]), serial=stored["serial"], expired=stored["expired"])
        earlier = Counter[str]()
        for stream, name, fields in stored["pending"]:
            counts = stored["streams"][stream]
            earlier[stream] += 1
            # Version 1 has no turns, so its forecasts count as the latest that were issued.
            fields = {"turn": counts["issued"] - counts["outstanding"] + earlier[stream]} | fields
            ledger.pending[stream, name] = pending_from_dict(fields)
        return ledger


def _hash(value: object) -> str:
    return digest(value)[:8].hex()


def _content_hash(time: float | None, forecast: float | list[float]) -> str:
    return _hash([time, forecast])[:6]
