"""Which forecasts are waiting for an outcome, and which have had theirs, so that none counts twice."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any, Self

from llmconf.data.cells import category
from llmconf.online.streams import Issued, IssuedInterval, IssuedSet
from llmconf.storage.documents import digest

MOST_PENDING = 100_000
REMEMBERED = 20_000
_AUTOMATIC = "online-step-"

Key = tuple[str, str]


class Ledger:
    """`judged` maps a hash of each key to one of its forecast. An automatic id needs no entry: it is never reused."""

    def __init__(self) -> None:
        self.pending: OrderedDict[Key, Issued] = OrderedDict()
        self.judged: OrderedDict[str, str] = OrderedDict()
        self.serial = self.expired = 0

    @staticmethod
    def key(stream: str, name: Hashable) -> Key:
        return stream, name if type(name) is str and name.startswith(_AUTOMATIC) else category(name)

    def new_id(self) -> str:
        self.serial += 1
        return f"{_AUTOMATIC}{self.serial - 1}"

    def add(self, key: Key, issued: Issued) -> Key | None:
        """The key of the oldest, if it had to make room."""
        self.pending[key] = issued
        if len(self.pending) <= MOST_PENDING:
            return None
        self.expired += 1
        return self.pending.popitem(last=False)[0]

    def close(self, key: Key, issued: Issued) -> None:
        self.pending.pop(key, None)
        if not key[1].startswith(_AUTOMATIC):
            self.judged[_hash(key)] = _content(issued)
            if len(self.judged) > REMEMBERED:
                self.judged.popitem(last=False)

    def was_judged(self, key: Key) -> bool:
        if key[1].startswith(_AUTOMATIC):
            number = key[1].removeprefix(_AUTOMATIC)
            return number.isdecimal() and int(number) < self.serial
        return _hash(key) in self.judged

    def was_judged_as(self, key: Key, issued: Issued) -> bool:
        return self.judged.get(_hash(key)) == _content(issued)

    def to_dict(self) -> dict[str, object]:
        pending = [[*key, issued._asdict()] for key, issued in self.pending.items()]
        return {"serial": self.serial, "expired": self.expired, "pending": pending, "judged": list(self.judged.items())}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        ledger = cls()
        ledger.serial, ledger.expired, ledger.judged = (
            stored["serial"],
            stored["expired"],
            OrderedDict(stored["judged"]),
        )
        earlier = Counter[str]()
        for stream, name, own in stored["pending"]:
            counts = stored["streams"][stream]
            earlier[stream] += 1
            # Version 1 has no turns, so its forecasts count as the latest that were issued.
            own = {"turn": counts["issued"] - counts["outstanding"] + earlier[stream]} | own
            ends = {end: float(own[end]) for end in IssuedInterval._fields[1:5] if end in own}  # infinity is a text
            ledger.pending[stream, name] = IssuedInterval(**own | ends) if ends else IssuedSet(**own)
        return ledger


def _hash(value: object) -> str:
    return digest(value)[:8].hex()


def _content(issued: Issued) -> str:
    return _hash([issued.time, issued.prediction if isinstance(issued, IssuedInterval) else issued.probs])[:6]
