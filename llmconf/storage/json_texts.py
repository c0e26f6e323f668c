"""The JSON of many values at once: the text that an encoder gives for each, at a fraction of the cost of a call."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from json.encoder import encode_basestring_ascii
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import to_json

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_WORDS = {None: "null", True: "true", False: "false"}
# Between these, every writer of shortest decimals uses no exponent, and so writes what Python does.
_LEAST_PLAIN = 1e-4
_MOST_PLAIN = 1e15
_FEWEST_FOR_ARRAYS = 4


class JsonStyle(NamedTuple):
    """How a value is written. `comma` is what `encode` puts between the items of a list."""

    encode: Callable[[Any], str]
    comma: str

    def texts(self, values: Sequence[Any]) -> list[str]:
        """Give what `encode` gives for each value.

        >>> import json
        >>> JsonStyle(json.dumps, ", ").texts([[0.5, 1e-7], None, "a"])
        ['[0.5, 1e-07]', 'null', '"a"']
        """
        kinds = set(map(type, values))
        if len(kinds) == 1:
            return self._of_one_kind(kinds.pop(), values)
        by_kind = {
            kind: iter(self._of_one_kind(kind, [value for value in values if type(value) is kind])) for kind in kinds
        }
        return list(map(next, map(by_kind.__getitem__, map(type, values))))

    def joined(self, values: Sequence[Any], separator: str) -> str:
        """Give the `texts` with a separator between them. Letters and digits, as in hashes, need no escaping."""
        if type(values[0]) is str:
            with suppress(TypeError):
                if "".join(values).encode(errors="replace").isalnum():
                    return '"' + f'"{separator}"'.join(values) + '"'
        return separator.join(self.texts(values))

    def lists(self, texts: Sequence[str], sizes: Sequence[int]) -> list[str]:
        """Put texts together into lists of these sizes."""
        items = iter(texts)
        if len(set(sizes)) == 1 and 0 < sizes[0] < len(sizes):
            insides = map(self.comma.join, zip(*[items] * sizes[0], strict=True))
        else:
            insides = map(self.comma.join, map(islice, repeat(items), sizes))
        return [f"[{inside}]" for inside in insides]

    def floats(self, values: "Sequence[float] | NDArray[np.float64]") -> list[str]:
        """Give the texts of values that are all floats."""
        import numpy as np  # which some commands that read documents do not need

        texts = to_json(values.tolist() if isinstance(values, np.ndarray) else values).decode()[1:-1].split(",")
        sizes = np.abs(np.asarray(values, dtype=np.float64))
        is_plain = ((sizes >= _LEAST_PLAIN) & (sizes < _MOST_PLAIN)) | (sizes == 0)
        written: dict[str, str] = {}
        for at in np.flatnonzero(~is_plain).tolist():
            if (text := texts[at]) not in written:
                value = float(values[at])
                written[text] = repr(value) if math.isfinite(value) else self.encode(value)
            texts[at] = written[text]
        return texts if len(values) else []

    def _of_one_kind(self, kind: type, values: Sequence[Any]) -> list[str]:
        if kind is str:
            return list(map(encode_basestring_ascii, values))
        if kind is float and len(values) >= _FEWEST_FOR_ARRAYS:
            return self.floats(values)
        if kind is int:
            return list(map(repr, values))
        if kind is bool or kind is type(None):
            return list(map(_WORDS.__getitem__, values))
        if kind is list or kind is tuple:
            return self.lists(self.texts(list(chain.from_iterable(values))), list(map(len, values)))
        return list(map(self.encode, values))
