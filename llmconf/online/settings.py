"""How an online calibration is run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from llmconf.core.arrays import check_rate, numbers
from llmconf.core.ranks import labels_needed
from llmconf.data.cells import column_name
from llmconf.data.times import read_window
from llmconf.errors import InputError

Method = Literal["adaptive", "aci", "tracker"]
DEFAULT_STEPS: dict[Method, float] = {"adaptive": 0.005, "aci": 0.005, "tracker": 0.2}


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
        if method not in DEFAULT_STEPS:
            raise InputError(f"method must be one of {', '.join(DEFAULT_STEPS)}; got {method!r}.")
        size, needed = read_window(window)[0], labels_needed(alpha)
        if size is not None and size < needed:
            raise InputError(f"window must hold at least {needed} outcomes at alpha {alpha:g}; got {size}.")
        ends = numbers("bounds", [math.nan if end is None else end for end in bounds or (None, None)], 1).tolist()
        ends = [sign * math.inf if math.isnan(end) else end for sign, end in zip((-1, 1, 0), ends, strict=False)]
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise InputError(f"bounds must be the least and the greatest possible outcome; got {bounds!r}.")
        if max_width is not None and not 0 < max_width < math.inf:
            raise InputError(f"max_width must be above 0; got {max_width!r}.")
        columns = [column_name(name) for name in ([by] if isinstance(by, str) else by or ())]
        step = DEFAULT_STEPS[method] if step is None else check_rate("step", step)
        return cls(float(alpha), method, step, size or str(window), columns, ends, max_width, isotonic)
