"""Checking the counts and the sampling settings that a user gives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from llmconf.errors import InputError


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return a whole number from `least` to `most`, and refuse anything else."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    if value > most:
        raise InputError(f"{name} can be at most {most:,}; got {value:,}.")
    return int(value)


def sampling_settings(max_tokens: int, temperature: float, stop: Sequence[str], seed: int) -> dict[str, Any]:
    """Return the fields of a `Sample`, checked and in the one form that the cache knows them by."""
    if not 0 <= temperature < math.inf:
        raise InputError(f"temperature must be 0 or more; got {temperature!r}.")
    return {
        "max_tokens": check_count("max_tokens", max_tokens),
        "temperature": float(temperature),
        "stop": tuple(filter(None, [stop] if isinstance(stop, str) else stop or ())),
        "seed": check_count("seed", seed, least=0),
    }
