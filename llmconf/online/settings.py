"""How an online calibration is run."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from llmconf.checks import one_of
from llmconf.core.arrays import check_rate, numbers
from llmconf.core.ranks import labels_needed
from llmconf.data.cells import column_name
from llmconf.data.times import DAY
from llmconf.errors import InputError

Method = Literal["adaptive", "aci", "tracker"]
DEFAULT_STEPS: dict[Method, float] = {"adaptive": 0.005, "aci": 0.005, "tracker": 0.2}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


@dataclass(frozen=True)
class Settings:
    """The arguments of `Online`, checked. `isotonic` is the inputs and outputs of a curve."""

    alpha: float
    method: Method
    step: float
    window: int | str
    by: Sequence[str]
    bounds: Sequence[float]
    max_width: float | None
    isotonic: Sequence[Sequence[float]] | None

    @classmethod
    def checked(
        cls,
        alpha: float,
        method: Method,
        step: float | None,
        window: int | str,
        by: str | Sequence[str] | None,
        bounds: Sequence[float | None] | None,
        max_width: float | None,
        isotonic: Sequence[Sequence[float]] | None,
    ) -> "Settings":
        method = one_of("method", method, Method)
        size, _ = read_window(window)
        needed = labels_needed(alpha)
        if size is not None and size < needed:
            raise InputError(f"window must hold at least {needed} outcomes at alpha {alpha:g}; got {size}.")
        if max_width is not None and not 0 < max_width < math.inf:
            raise InputError(f"max_width must be above 0; got {max_width!r}.")
        names = [by] if isinstance(by, str) else by
        columns = list(dict.fromkeys(map(column_name, names or ())))
        step = DEFAULT_STEPS[method] if step is None else check_rate("step", step)
        return cls(float(alpha), method, step, size or str(window), columns, _read_bounds(bounds), max_width, isotonic)

    def check_bounds(self, outcome: float) -> None:
        least, most = self.bounds
        if not least <= outcome <= most:
            raise InputError(f"the outcome {outcome:g} is outside the bounds, {least:g} to {most:g}.")

    def check_time(self, time: float | None) -> None:
        if time is None and isinstance(self.window, str):
            raise InputError(f"The window is {self.window}, so every forecast needs a time.")


def _read_bounds(bounds: Sequence[float | None] | None) -> list[float]:
    ends = numbers("bounds", [math.nan if end is None else end for end in bounds or (None, None)], 1).tolist()
    if len(ends) == 2:
        least = -math.inf if math.isnan(ends[0]) else ends[0]
        most = math.inf if math.isnan(ends[1]) else ends[1]
        if least < most:
            return [least, most]
    raise InputError(f"bounds must be the least and the greatest possible outcome; got {bounds!r}.")


def read_window(window: int | str) -> tuple[int | None, float | None]:
    """A window as a count, or as a duration in seconds.

    >>> read_window(500), read_window("90d")
    ((500, None), (None, 7776000.0))
    """
    match = re.fullmatch(rf"([1-9]\d*) ?({'|'.join(_SECONDS)})?", str(window).strip().lower())
    if not match:
        raise InputError(f"window must be a count, or a duration such as 90d, 12w, 48h or 30min; got {window!r}.")
    count, unit = match.groups()
    if unit:
        return None, float(count) * _SECONDS[unit]
    return int(count), None
