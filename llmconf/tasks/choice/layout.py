"""Where the right options stand in rows whose scores come from elsewhere.

A model favours some positions. llmconf shuffles the options of the rows that it scores, but recorded scores cannot be
shuffled. So if their answers favour a position too, a threshold that suits them does not suit shuffled questions.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from llmconf.core.arrays import Floats, Ints
from llmconf.core.thresholds import Thresholds
from llmconf.data.cells import letters
from llmconf.data.columns import are_none, column_of, ints_of, sizes_of
from llmconf.errors import option, warn
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.rows import Question

_USUAL_POSITIONS = 4
# Without texts, only their number tells a question's options from the classes of a classifier.
_WIDTHS_OF_A_QUESTION = range(3, 7)
_FEWEST_TO_WARN_OF = 45
_SIGNIFICANCE = 0.01
_LEAST_UNEVENNESS = 0.05
_CHANCE_OF_RUNNING_OUT = 0.01


@dataclass(frozen=True, eq=False)
class AnswerPositions:
    """`counts` has the answers at each position, and `even` the shares that shuffled options would give.

    Past the fourth, trailing positions that are never right count as fillers, such as "I don't know".
    """

    counts: Ints
    even: Floats
    one_each: bool  # whether every row has just one right option

    @classmethod
    def of(cls, questions: Sequence[Question]) -> Self:
        every = column_of(questions, "truths")
        truths = np.fromiter(chain.from_iterable(every), dtype=np.int64)
        widths = ints_of(questions, "width").repeat(sizes_of(every))
        counts = np.bincount(truths, minlength=min(widths.max(), _USUAL_POSITIONS))
        widths = np.minimum(widths, len(counts))
        even = np.zeros(len(counts))
        # Added up in the order of the rows: a stored gate's sample of shuffled questions depends on the last bit.
        for width in np.unique(widths)[::-1]:
            even[:width] = (1 / widths[widths >= width]).cumsum()[-1] / len(widths)
        return cls(counts, even, len(truths) == len(questions))

    @classmethod
    def if_skewed(cls, adapter: ChoiceAdapter, questions: Sequence[Question]) -> Self | None:
        """None unless the rows have recorded scores for options of their own, and favour a position beyond chance."""
        if not _have_own_recorded_options(adapter, questions):
            return None
        positions = cls.of(questions)
        if positions.unevenness <= _LEAST_UNEVENNESS:
            return None
        from scipy.special import chdtrc

        expected = positions.even * positions.counts.sum()
        p_value = chdtrc(len(expected) - 1, ((positions.counts - expected) ** 2 / expected).sum())
        return positions if p_value < _SIGNIFICANCE else None

    @property
    def unevenness(self) -> float:
        """The share of the answers that would have to move to make them even."""
        return float(np.abs(self.counts / self.counts.sum() - self.even).sum() / 2)

    def show_every_position(self, needed: int) -> bool:
        """Whether the rows can tell how the model does wherever the answer stands. An answer-first sheet cannot."""
        return bool(self.one_each and self.counts.all() and self.counts.sum() >= needed * len(self.counts))

    def confine(self) -> str:
        """The layout that a guarantee is confined to, where the rows do not show every position."""
        favourite = int(self.counts.argmax())
        layout = f"{self.counts[favourite] / self.counts.sum():.0%} of the right options are {letters(favourite)}"
        if self.counts.sum() >= _FEWEST_TO_WARN_OF:
            warn(
                f"{layout}, so the guarantee is only for questions that are laid out alike. Shuffle the options before "
                f"you score them or, if the positions are fixed classes, name them with {option('choices')}."
            )
        return layout

    def even_sample(self, questions: Sequence[Question], seed: int) -> Ints:
        """The row numbers of an independent sample of shuffled questions, from rows in random order.

        Each draw picks a position evenly, and takes the next row whose answer stands there. Their number is fixed
        beforehand, such that a position seldom runs out. If one does, the sample is empty and certifies nothing.
        """
        from scipy.stats import binom

        truths = ints_of(questions, "truth")
        rows_at = [np.flatnonzero(truths == position) for position in range(len(self.even))]
        have = np.array(list(map(len, rows_at)))

        def too_many(size: int) -> bool:
            return bool(binom.sf(have, size, self.even).sum() > _CHANCE_OF_RUNNING_OUT)

        size = bisect_left(range(len(questions) + 1), True, key=too_many) - 1
        wanted = np.random.default_rng([seed, 2]).multinomial(size, self.even)
        if (wanted > have).any():
            return np.empty(0, dtype=np.int64)
        return np.sort(np.concatenate([rows[:count] for rows, count in zip(rows_at, wanted, strict=True)]))


@dataclass(frozen=True, eq=False)
class PositionThresholds(Thresholds):
    """A threshold for each position of the right option. The level then holds however the answers are spread."""

    @property
    def scope(self) -> str:
        within = "within each group and" if self.groups else "for"
        return f", {within} each position of the right option"


def fitted_to(thresholds: Floats, width: int) -> Floats:
    """Thresholds by position, for rows of this many options. A position that no calibration row had is always kept."""
    known = thresholds[:, :width]
    return np.pad(known, [(0, 0), (0, width - known.shape[1])], constant_values=np.inf)


def only_as_laid_out(layout: str) -> str:
    """What narrows a guarantee whose rows could not show the model at every position."""
    return (
        f"The promise is for questions that are laid out like these, in which {layout}. If you shuffle the options, "
        "it holds only if their scores do not depend on their order."
    )


def _have_own_recorded_options(adapter: ChoiceAdapter, questions: Sequence[Question]) -> bool:
    """A fixed label list and a ranked pool do not: their skew is real, and new rows have it too."""
    if (adapter.live and not adapter.calls_a_pipeline) or adapter.reader.labels or adapter.reader.pools:
        return False
    options = column_of(questions, "options")
    if are_none(options).all():
        return all(width in _WIDTHS_OF_A_QUESTION for width in np.unique(ints_of(questions, "width")).tolist())
    first = options[0]
    return any(texts != first for texts in options)
