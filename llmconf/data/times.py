"""Moments and durations."""

import re
from datetime import UTC, date, datetime
from typing import Any

from llmconf.data.cells import category, excerpt, is_missing
from llmconf.errors import InputError

DAY = 86_400
_MOST_DAYS = 10**8
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


def read_time(cell: Any) -> tuple[float | None, str | None]:
    """Seconds since 1970, and one name for every way of writing that moment. A time without a zone is taken as UTC.

    A number is a count of days or steps, as a spreadsheet's dates are, or from 100 million up a Unix time.

    >>> read_time("1970/01/02"), read_time("1970-01-01 02:00+01:00"), read_time(2.0)
    ((86400.0, '1970-01-02'), (3600.0, '1970-01-01T01:00:00'), (172800.0, '2'))
    """
    if is_missing(cell):
        return None, None
    typed = cell.isoformat() if isinstance(cell, date) else category(cell)
    if re.fullmatch(r"\d{1,11}(\.\d+)?", typed) and not re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", typed):
        return float(typed) * (DAY if float(typed) < _MOST_DAYS else 1), typed
    try:
        moment = datetime.fromisoformat(typed.replace("/", "-"))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"time must be like 2026-03-01 or 2026-03-01T14:30, with the year first; found {excerpt(cell)}."
        ) from None
    return moment.timestamp(), moment.isoformat().removesuffix("+00:00").removesuffix("T00:00:00")


def read_window(window: int | str) -> tuple[int | None, float | None]:
    """A count, or a duration in seconds.

    >>> read_window(500), read_window("90d")
    ((500, None), (None, 7776000.0))
    """
    match = re.fullmatch(rf"([1-9]\d*) ?({'|'.join(_SECONDS)})?", str(window).strip().lower())
    if not match:
        raise InputError(f"window must be a count, or a duration such as 90d, 12w, 48h or 30min; got {window!r}.")
    return (None, float(match[1]) * _SECONDS[match[2]]) if match[2] else (int(match[1]), None)
