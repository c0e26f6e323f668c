"""Moments, as people and programs write them."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta

from llmconf.data.bad_rows import BadRowsError, Fault, refuse
from llmconf.data.cells import category, excerpt, is_missing
from llmconf.errors import InputError, option

DAY = 86_400
_MOST_DAYS = 10**8
_COUNT = re.compile(r"(?!(19|20)\d\d[01]\d[0-3]\d$)\d{1,11}(\.\d+)?")
_FINE_UNIX_TIME = re.compile(r"(?!(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d$)(\d{12,13}|\d{15,16}|\d{18,19})")
_IN_NUMBERS = re.compile(r"(?<![\d:])(\d\d?)([-/.] ?)(\d\d?)\2(\d{4}|\d\d)(?![\d:])")
_UNIX_EPOCH = datetime(1970, 1, 1)
# For a time format that is a count: where it starts, and what it counts.
_COUNTED = {
    "excel": (datetime(1899, 12, 30), timedelta(days=1)),
    "unix": (_UNIX_EPOCH, timedelta(seconds=1)),
    "unix_ms": (_UNIX_EPOCH, timedelta(milliseconds=1)),
}
_ORDERS = ("month", "day", "year")  # what may come first in 01/02/03
_NAME_THE_FORMAT = f"Name the format with {option('time_format')}, such as %d/%m/%Y, %m/%d/%Y, excel or unix_ms."


def read_time(cell: object) -> tuple[float | None, str | None]:
    """Seconds since 1970, and one name for every way of writing that moment. A time without a zone is taken as UTC.

    A number is a count of days or steps, as a spreadsheet's dates are, or from 100 million up a Unix time.

    >>> read_time("1970/01/02"), read_time("1970-01-01 02:00+01:00"), read_time(2.0)
    ((86400.0, '1970-01-02'), (3600.0, '1970-01-01T01:00:00'), (172800.0, '2'))
    """
    if is_missing(cell):
        return None, None
    typed = _typed(cell)
    if _COUNT.fullmatch(typed):
        return float(typed) * (DAY if float(typed) < _MOST_DAYS else 1), typed
    moment = _standard(typed)
    if moment is None:
        moments = {_written_out(typed, first) for first in _ORDERS} - {None}
        if len(moments) != 1 or (moment := moments.pop()) is None:
            raise InputError(f"time must be a date that reads one way only, such as 2026-03-01; found {excerpt(cell)}.")
    return moment.timestamp(), _name(moment)


def standard_times(cells: Sequence[object], places: Sequence[str], time_format: str | None) -> list[object]:
    """A column of times, each in a form that `read_time` reads one way. One order of day and month must fit them all.

    >>> standard_times(["1/2/2020", "1/21/2020"], ["row 1", "row 2"], None)
    ['2020-01-02', '2020-01-21']
    """
    if time_format is not None and time_format not in _COUNTED and "%" not in time_format:
        raise InputError(f"time_format must be like %d/%m/%Y, or one of {', '.join(_COUNTED)}; got {time_format!r}.")
    typed = {at: _typed(cell) for at, cell in enumerate(cells) if not is_missing(cell)}
    if time_format is None:
        _refuse_counts_among_dates(typed, places)
        typed = {at: written for at, written in typed.items() if not (_COUNT.fullmatch(written) or _standard(written))}
        readings = [{written: _written_out(written, first) for written in set(typed.values())} for first in _ORDERS]
        cause = f"which is no date written like the others. {_NAME_THE_FORMAT}"
    else:
        readings = [{written: _in_format(written, time_format) for written in set(typed.values())}]
        cause = f"which does not fit the format {time_format}."
    misfits = [[at for at, written in typed.items() if reading[written] is None] for reading in readings]
    refuse([Fault(places[at], f"time is {excerpt(typed[at])}, {cause}") for at in min(misfits, key=len)])
    chosen, *others = (reading for reading, unread in zip(readings, misfits, strict=True) if not unread)
    standard = list(cells)
    for at, written in typed.items():
        standard[at] = _name(chosen[written])
        if other := next((reading[written] for reading in others if reading[written] != chosen[written]), None):
            either = f"time is {written!r}, which could be {standard[at]} or {_name(other)}. {_NAME_THE_FORMAT}"
            raise BadRowsError([Fault(places[at], either)])
    return standard


def _refuse_counts_among_dates(typed: dict[int, str], places: Sequence[str]) -> None:
    """Refuse a spreadsheet's serial number among dates, where it would be taken for one seventy years on."""
    counts = {at for at, written in typed.items() if _COUNT.fullmatch(written) and float(written) < _MOST_DAYS}
    if 0 < len(counts) < len(typed):
        odd = min(counts, typed.keys() - counts, key=len)
        cause = "and the column mixes dates with counts. Write them all one way."
        refuse([Fault(places[at], f"time is {excerpt(typed[at])}, {cause}") for at in odd])


def _typed(cell: object) -> str:
    if isinstance(cell, date):
        return cell.isoformat()
    return excerpt(cell) if isinstance(cell, list | tuple | dict) else category(cell)


def _name(moment: datetime | None) -> str | None:
    return None if moment is None else moment.isoformat().removesuffix("+00:00").removesuffix("T00:00:00")


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _standard(typed: str) -> datetime | None:
    """ISO 8601, or a Unix time in thousandths of a second or finer."""
    try:
        if _FINE_UNIX_TIME.fullmatch(typed):
            per_second = 1000 ** ((len(typed) - 9) // 3)
            return _in_utc(_UNIX_EPOCH + timedelta(microseconds=int(typed) * 10**6 // per_second))
        if typed.isdecimal() and len(typed) > 8:  # Python would take a digit for the mark before the hour
            return None
        return _in_utc(datetime.fromisoformat(typed.replace("/", "-")))
    except (ValueError, OverflowError):
        return None


def _written_out(typed: str, first: str) -> datetime | None:
    """The moment, if the text has a year and can be read with that part `first` of a date in numbers."""
    from dateutil import parser

    numbers = _IN_NUMBERS.search(typed)
    order = {"dayfirst": first == "day", "yearfirst": first == "year"} if numbers else {}
    try:
        # dateutil takes GMT+1 for an hour behind, which is not what people mean.
        moment = parser.parse(re.sub("(GMT|UTC)(?=[-+])", "", typed), default=datetime.min, tzinfos=_offset, **order)
        if moment.year < 1000 or (numbers and getattr(moment, first) % 100 != int(numbers[1])):
            return None  # dateutil tries another order where the one asked for does not fit
        if numbers and first == "year" and (len(numbers[1]), len(numbers[4]), moment.month) != (2, 2, int(numbers[3])):
            return None
        return _in_utc(moment)
    except (ValueError, ArithmeticError):
        return None


def _offset(zone: str | None, seconds: int | None) -> int | None:
    if zone and seconds is None:
        raise ValueError(f"{zone} may name several zones")
    return seconds


def _in_format(typed: str, time_format: str) -> datetime | None:
    """The moment by that format. A cell that is a date already, as a workbook's may be, needs none."""
    try:
        if time_format not in _COUNTED:
            return _in_utc(datetime.strptime(typed, time_format))
        start, unit = _COUNTED[time_format]
        elapsed = float(typed.replace(",", ".")) * unit.total_seconds()
        return _in_utc(start + timedelta(seconds=round(elapsed, 0 if time_format == "excel" else 3)))
    except (ValueError, OverflowError, re.error):
        return _standard(typed) if "-" in typed else None
