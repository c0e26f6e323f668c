"""Drawn questions as arrays. Calibration and prediction both go through here."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.sets.answer_sets import Family
from llmconf.core.sets.stopping import NO_ANSWER, Draws, Rejecting
from llmconf.data.columns import Array, Columns, as_array, column_of, parts_of_rows, sizes_of
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.text.overlap import rouge_l, words

_PAIRS_PER_PART = 2**18
_PAIRS_PER_LIVE_PART = 2**20  # each round of draws waits for its slowest reply, so there should be few


def parts_of_batch(rows: int, most_draws: int, live: bool = False) -> Iterator[slice]:
    """Cut a batch into one part or more, whose arrays stay small although they have a cell for each pair of draws."""
    step = max(1, (_PAIRS_PER_LIVE_PART if live else _PAIRS_PER_PART) // most_draws**2)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


def draws_of(
    questions: Sequence[OpenQuestion], most_draws: int, row_draws: RowDraws, family: Family | None = None
) -> Draws:
    """With a `family`, the similarities and qualities that it never looks at are left at 0."""
    samples = column_of(questions, "samples")
    counts = sizes_of(samples)
    is_drawn = np.arange(most_draws) < counts[:, None]
    answers = _padded(column_of(questions, "same_as"), is_drawn, NO_ANSWER)
    quality = np.zeros(is_drawn.shape)
    if family is None or isinstance(family, Rejecting):
        quality[is_drawn] = list(qualities_of(questions))
    similarity = np.zeros((*is_drawn.shape, most_draws))
    draws = Draws(answers, counts, similarity, quality, _uniforms(questions, row_draws))
    compared = counts if family is None else np.minimum(counts, family.compared(draws))
    if width := compared.max(initial=0):
        similarity[:, :width, :width] = _similarities(samples, compared, width)
    return draws


def labelled_parts(
    questions: Sequence[OpenQuestion], most_draws: int, row_draws: RowDraws, family: Family
) -> Iterator[tuple[Draws, Bools]]:
    """Yield the draws of questions that are drawn and judged in full, with their verdicts, a part at a time."""
    for part in parts_of_batch(len(questions), most_draws):
        yield draws_of(questions[part], most_draws, row_draws, family), verdicts_of(questions[part], most_draws)


def _padded(lists: Iterable[Iterable[int]], is_filled: Bools, blank: int) -> Ints:
    """Give lists as the lines of an array, in the cells that are to be filled."""
    lines = np.full(is_filled.shape, blank)
    lines[is_filled] = np.fromiter(chain.from_iterable(lists), dtype=np.int64)
    return lines


def _uniforms(questions: Sequence[OpenQuestion], row_draws: RowDraws) -> Floats:
    """Rows that are kept by column are hashed once, for every round of draws and every level of a sweep."""
    if isinstance(questions, Columns):
        return as_array(questions.remembered(_UniformsBy(row_draws)), np.float64)
    return row_draws.of_rows(questions)


@dataclass(frozen=True)
class _UniformsBy:
    """A function from rows to their random numbers, which equals any other that gives the same."""

    row_draws: RowDraws

    def __call__(self, questions: Sequence[OpenQuestion]) -> Array:
        return Array(np.concatenate([[], *map(self.row_draws.of_rows, parts_of_rows(questions))]))


def _similarities(samples: Sequence[list[str]], counts: Ints, width: int) -> Floats:
    """Give the ROUGE-L between any two of each question's first draws. Each distinct text is compared once."""
    compared = [own[:count] for own, count in zip(samples, counts.tolist(), strict=True)]
    distinct = [list(dict.fromkeys(own)) for own in compared]
    # A table for each question has a line and a column for each text, and a blank one for the draws not compared.
    blank = max(map(len, distinct))
    side = blank + 1
    tables = np.zeros((len(samples), side, side))
    tables.reshape(len(samples), -1)[:, : -1 : side + 1] = 1  # the diagonal, but for the blank
    for row, texts in enumerate(distinct):
        if len(texts) > 1 and _may_share_a_word(texts):
            tables[row, : len(texts), : len(texts)] = rouge_l(texts, texts)
    places = (map(texts.index, own) for texts, own in zip(distinct, compared, strict=True))
    columns = _padded(places, np.arange(width) < counts[:, None], blank)
    line_starts = (np.arange(0, len(samples) * side, side)[:, None] + columns) * side
    return tables.take(line_starts[:, :, None] + columns[:, None, :])


def _may_share_a_word(texts: Sequence[str]) -> bool:
    """Short answers seldom do, and then need no comparing."""
    every_word = [word for text in texts for word in words(text) or [""]]
    return len(set(every_word)) < len(every_word)


def verdicts_of(questions: Sequence[OpenQuestion], most_draws: int) -> Bools:
    verdicts = chain.from_iterable(column_of(questions, "correct"))
    return np.fromiter(verdicts, dtype=np.bool_).reshape(len(questions), most_draws)


def qualities_of(questions: Sequence[OpenQuestion]) -> Iterator[float]:
    """Yield the quality of every draw of every question."""
    samples = chain.from_iterable(column_of(questions, "samples"))
    return map(quality_of, samples, chain.from_iterable(column_of(questions, "logprobs")))


def quality_of(text: str, logprob: float | None) -> float:
    """The likelihood, with a length penalty on words, since recorded draws have no tokens."""
    return 0.0 if logprob is None else min(1.0, math.exp(logprob / ((5 + len(text.split())) / 6) ** 0.6))
