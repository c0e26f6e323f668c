"""The random numbers of rules that break ties or smooth a score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from llmconf.core.arrays import Floats
from llmconf.core.randomness import hashes_of_digests, uniforms
from llmconf.data.columns import are_none, column_of
from llmconf.data.examples import Example, ask_something
from llmconf.data.identities import draw_keys


@dataclass(frozen=True)
class RowDraws:
    """A draw comes from the seed and a row's content, so it is a fixed part of the row's score, and repeats tie.

    An id takes no part: a labelled sheet's ids are row numbers, where those of traffic may be missing or a
    question's, so it would split ties in calibration that it does not split in use. `format_1` is for stored
    calibrations whose thresholds were set on such draws, and with ties in the order of the options.
    """

    seed: int
    format_1: bool = False

    def key(self, row: Example) -> bytes:
        return self.keys([row])[0]

    def keys(self, rows: Sequence[Example]) -> list[bytes]:
        # The identity of a row that asks nothing is in part its id.
        if not (self.format_1 or (ask_something(rows) | are_none(column_of(rows, "id"))).all()):
            rows = [row if row.id is None else replace(row, id=None) for row in rows]
        return draw_keys(rows, with_ids=self.format_1)

    def of_rows(self, rows: Iterable[Example]) -> Floats:
        return self.of_keys(self.keys(rows if isinstance(rows, Sequence) else list(rows)))

    def of_keys(self, keys: Iterable[bytes]) -> Floats:
        return uniforms(hashes_of_digests(keys), self.seed)
