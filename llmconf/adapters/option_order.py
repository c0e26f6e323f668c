"""The order in which a model sees the options."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from llmconf.storage.documents import digest

_MOST_ROTATIONS = 5
# "All of the above" and its kin mean the same wherever the others stand, as long as they come last.
_SUMS_UP = re.compile(
    r"(all|none|both|neither|any|either)( (one|two|three|four))?"
    r"( of)?( (the|these|those|them|above|other|previous|preceding|options?|answers?|choices?|listed))*"
    r"( (is|are) (correct|true|right|false|wrong))?\W*",
    re.IGNORECASE,
)
# "Both A and C" and "options 1 and 2" mean something else in any other order.
_LETTERS = r"\(?[a-h]\)?(?:\s*(?:,|&|/|\+|,?\s*\b(?:and|or|nor|but not)\b)\s*\(?[a-h]\)?)+"
_NUMBERS = r"(?:options?|choices?|answers?) \(?(?:[a-h]|\d)\b.*"
_POINTS_AT_OTHERS = re.compile(
    rf"(?:(?:both|either|neither|only|all of|none of) )?(?:{_LETTERS}|{_NUMBERS})"
    r"(?: only| above| (?:is|are) (?:both |all )?(?:correct|true|right|false|wrong))?\W*",
    re.IGNORECASE,
)


class Order(NamedTuple):
    """Positions in the row's own list: `free` ones may be rotated, and `pinned` ones follow them."""

    free: list[int]
    pinned: list[int]

    def rotations(self) -> list[list[int]]:
        """The order itself first, then evenly spaced rotations of it.

        >>> Order([2, 0, 1], [3]).rotations()
        [[2, 0, 1, 3], [0, 1, 2, 3], [1, 2, 0, 3]]
        """
        count = max(1, min(len(self.free), _MOST_ROTATIONS))
        steps = (turn * len(self.free) // count for turn in range(count))
        return [self.free[step:] + self.free[:step] + self.pinned for step in steps]


def shuffled(options: Sequence[str], item: bytes, seed: int) -> Order:
    """An order that depends on the seed, the item and the options' texts, but not on the order they came in.

    So where a sheet puts its answers reaches neither the model nor the calibration.
    """
    positions = range(len(options))
    if any(map(_POINTS_AT_OTHERS.fullmatch, options)):
        return Order([], list(positions))
    pinned = [at for at in positions if _SUMS_UP.fullmatch(options[at])]
    free = [at for at in positions if at not in pinned]
    return Order(
        sorted(free, key=lambda at: digest([seed, item.hex(), options[at]])),
        sorted(pinned, key=lambda at: options[at].casefold()),  # all and both come before neither and none
    )
