"""The rows of some data that cannot be used, gathered so that one run reports them all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llmconf.errors import InputError

_CAUSES_SHOWN = 20
_PLACES_SHOWN = 20


class Fault(NamedTuple):
    """What is wrong with one row. `place` is like "rows.csv, line 7"."""

    place: str
    cause: str


class BadRowsError(InputError):
    """An error that names rows, each with its cause."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = sorted(dict.fromkeys(faults), key=_file_order)
        super().__init__(self.faults)

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return ": ".join(self.faults[0])
        places: dict[str, list[str]] = {}
        for place, cause in self.faults:
            places.setdefault(cause, []).append(place)
        lines = [_line(cause, alike) for cause, alike in list(places.items())[:_CAUSES_SHOWN]]
        if unlisted := sum(map(len, list(places.values())[_CAUSES_SHOWN:])):
            lines.append(f"And {unlisted:,} more.")
        if (count := len({place for place, _ in self.faults})) == 1:
            return "\n".join(lines)
        return "\n  ".join([f"{count:,} rows cannot be used:", *lines])


def refuse(faults: list[Fault]) -> None:
    """Raise one error for all the faults, if there are any."""
    if faults:
        raise BadRowsError(faults)


@contextmanager
def gathering(faults: list[Fault]) -> Iterator[None]:
    """Add the rows that a block refuses to `faults`, and go on after the block."""
    try:
        yield
    except BadRowsError as error:
        faults += error.faults


def _line(cause: str, places: list[str]) -> str:
    first, *others = places
    if not others:
        return f"{first}: {cause}"
    file = first.rpartition(", ")[0] + ", "
    shown = ", ".join(place.removeprefix(file) for place in others[:_PLACES_SHOWN])
    more = f" and {len(others) - _PLACES_SHOWN:,} more" if len(others) > _PLACES_SHOWN else ""
    return f"{first}: {cause} Also {shown}{more}."


def _file_order(fault: Fault) -> tuple[str, int]:
    file, _, number = fault.place.rpartition(" ")
    return file, int(number) if number.isdecimal() else 0
