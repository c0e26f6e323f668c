"""Large arrays of numbers in a JSON file: their little-endian bytes, in base64."""

import base64
from typing import Literal

import numpy as np

from llmconf.core.arrays import Floats
from llmconf.storage.documents import Document

Precision = Literal["float16", "float32"]
_DTYPES = {"float16": "<f2", "float32": "<f4"}


def at_precision(values: Floats, precision: Precision) -> Floats:
    """Round values to what a file will hold, so that a rule decides alike before and after it is saved."""
    return values.astype(_DTYPES[precision]).astype(np.float64)


def pack(values: Floats, precision: Precision) -> dict[str, object]:
    """Give an array as JSON values.

    >>> unpack(pack(np.array([[0.5, -2.0]]), "float16")).tolist()
    [[0.5, -2.0]]
    """
    text = base64.b64encode(values.astype(_DTYPES[precision]).tobytes()).decode()
    return {"dtype": precision, "shape": list(values.shape), "base64": text}


def unpack(stored: Document) -> Floats:
    """Read back what `pack` wrote."""
    values = np.frombuffer(base64.b64decode(stored["base64"]), dtype=_DTYPES[stored["dtype"]])
    return values.astype(np.float64).reshape(stored["shape"])
