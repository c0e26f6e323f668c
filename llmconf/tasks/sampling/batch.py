"""Drawn questions as arrays. Calibration and prediction both go through here."""

import math
from collections.abc import Sequence

import numpy as np

from llmconf.core.arrays import Bools
from llmconf.core.sets.stopping import NO_ANSWER, Draws
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.text.overlap import rouge_l


def draws_of(questions: Sequence[OpenQuestion], most_draws: int, row_draws: RowDraws) -> Draws:
    shape = (len(questions), most_draws)
    answers = np.full(shape, NO_ANSWER)
    quality = np.zeros(shape)
    similarity = np.zeros((*shape, most_draws))
    for row, question in enumerate(questions):
        if drawn := len(question.samples):
            answers[row, :drawn] = question.same_as
            quality[row, :drawn] = list(map(quality_of, question.samples, question.logprobs))
            similarity[row, :drawn, :drawn] = rouge_l(question.samples, question.samples)
    counts = np.array([len(question.samples) for question in questions], dtype=np.int64)
    u = row_draws.of_rows(questions)
    return Draws(answers, counts, similarity, quality, u)


def verdicts_of(questions: Sequence[OpenQuestion], most_draws: int) -> Bools:
    return np.array([question.correct for question in questions], dtype=np.bool_).reshape(-1, most_draws)


def quality_of(text: str, logprob: float | None) -> float:
    """The likelihood, with a length penalty on words, since recorded draws have no tokens."""
    return 0.0 if logprob is None else min(1.0, math.exp(logprob / ((5 + len(text.split())) / 6) ** 0.6))
