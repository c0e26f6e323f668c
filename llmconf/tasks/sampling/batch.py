"""Drawn questions as arrays. Calibration and prediction both go through here."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.sets.answer_sets import Family
from llmconf.core.sets.stopping import NO_ANSWER, Draws, Rejecting
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.text.overlap import rouge_l, words

_PAIRS_PER_PART = 2**20


def parts_of_batch(rows: int, most_draws: int) -> Iterator[slice]:
    """Cut a batch into parts whose arrays stay small, although they have a cell for each pair of a row's draws."""
    step = max(1, _PAIRS_PER_PART // most_draws**2)
    return (slice(start, start + step) for start in range(0, rows, step))


def draws_of(
    questions: Sequence[OpenQuestion], most_draws: int, row_draws: RowDraws, family: Family | None = None
) -> Draws:
    """With a `family`, the similarities and qualities that it never looks at are left at 0."""
    shape = (len(questions), most_draws)
    rows = [question.same_as + [NO_ANSWER] * (most_draws - len(question.same_as)) for question in questions]
    answers = np.array(rows, dtype=np.int64).reshape(shape)
    counts = np.array([len(question.samples) for question in questions], dtype=np.int64)
    quality = np.zeros(shape)
    if family is None or isinstance(family, Rejecting):
        for row, question in enumerate(questions):
            quality[row, : len(question.samples)] = list(map(quality_of, question.samples, question.logprobs))
    draws = Draws(answers, counts, np.zeros((*shape, most_draws)), quality, row_draws.of_rows(questions))
    compared = counts if family is None else np.minimum(counts, family.compared(draws))
    for part in parts_of_batch(len(questions), most_draws):
        if width := int(compared[part].max()):
            draws.similarity[part, :width, :width] = _similarities(questions[part], compared[part], width)
    return draws


def _similarities(questions: Sequence[OpenQuestion], counts: Ints, width: int) -> Floats:
    """Give the ROUGE-L between any two of each question's first draws. Each distinct text is compared once."""
    tables = []
    sizes = []
    numbers: list[int] = []
    for question, count in zip(questions, counts.tolist(), strict=True):
        distinct: dict[str, int] = {}
        numbers += [distinct.setdefault(text, len(distinct)) for text in question.samples[:count]]
        tables.append(_table_of(list(distinct)))
        sizes.append(max(len(distinct), 1))
    # The tables lie end to end. Two draws have their cell in the line of one's text and the column of the other's.
    is_compared = np.arange(width) < counts[:, None]
    texts_of_draws = np.zeros(is_compared.shape, dtype=np.int64)
    texts_of_draws[is_compared] = numbers
    side = np.array(sizes)[:, None]
    line_starts = (side**2).cumsum(axis=0) - side**2 + side * texts_of_draws
    found = np.concatenate(tables)[line_starts[:, :, None] + texts_of_draws[:, None, :]]
    return np.asarray(found * (is_compared[:, :, None] & is_compared[:, None, :]))


def _table_of(texts: list[str]) -> Floats:
    """Give the ROUGE-L of each pair, line by line. Short answers seldom share a word, and then need no comparing."""
    if len(texts) > 1:
        every_word = [word for text in texts for word in words(text) or [""]]
        if len(set(every_word)) < len(every_word):
            return rouge_l(texts, texts).ravel()
    return _table_without_shared_words(max(len(texts), 1))


@lru_cache(maxsize=32)
def _table_without_shared_words(texts: int) -> Floats:
    return np.eye(texts).ravel()


def verdicts_of(questions: Sequence[OpenQuestion], most_draws: int) -> Bools:
    return np.array([question.correct for question in questions], dtype=np.bool_).reshape(-1, most_draws)


def quality_of(text: str, logprob: float | None) -> float:
    """The likelihood, with a length penalty on words, since recorded draws have no tokens."""
    return 0.0 if logprob is None else min(1.0, math.exp(logprob / ((5 + len(text.split())) / 6) ** 0.6))
