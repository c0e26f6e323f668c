"""Moments and durations."""

import re
from datetime import UTC, date, datetime
from numbers import Real
from typing import Any

from llmconf.data.cells import excerpt, is_missing
from llmconf.errors import InputError

DAY = 86_400
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


def read_time(cell: Any) -> float | None:
    """Seconds since 1970, from ISO 8601, a date, or such a number. A time without a zone is taken as UTC.

    >>> read_time("1970-01-02"), read_time("1970-01-01 02:00+01:00")
    (86400.0, 3600.0)
    """
    if is_missing(cell):
        return None
    typed = cell.isoformat() if isinstance(cell, date) else str(cell).strip()
    try:
        if isinstance(cell, Real) or (re.fullmatch(r"\d+(\.\d+)?", typed) and not re.fullmatch(r"(19|20)\d{6}", typed)):
            return datetime.fromtimestamp(float(typed), UTC).timestamp()
        moment = datetime.fromisoformat(typed.replace("/", "-"))
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"time must be like 2026-03-01 or 2026-03-01T14:30, with the year first; found {excerpt(cell)}."
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def read_window(window: int | str) -> tuple[int | None, float | None]:
    """A count, or a duration in seconds.

    >>> read_window(500), read_window("90d")
    ((500, None), (None, 7776000.0))
    """
    match = re.fullmatch(rf"([1-9]\d*) ?({'|'.join(_SECONDS)})?", str(window).strip().lower())
    if not match:
        raise InputError(f"window must be a count, or a duration such as 90d, 12w, 48h or 30min; got {window!r}.")
    return (None, float(match[1]) * _SECONDS[match[2]]) if match[2] else (int(match[1]), None)
