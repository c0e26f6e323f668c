"""Scored questions as arrays. Calibration and prediction both go through here."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.sets.combiner import Combiner, Features, log_softmax
from llmconf.core.sets.label_scores import LabelScore
from llmconf.errors import InputError
from llmconf.storage.documents import digest
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.row_draws import RowDraws

_LEAST_LOG = -30.0  # stands for a probability of zero
_STEPS_PER_LOG_ODDS = 512


class Batch:
    """Rows are padded to the most options. `live` says that the scores are read-outs of a model."""

    def __init__(self, questions: Sequence[Question], live: bool) -> None:
        self._questions = questions
        self._live = live
        self._widths = np.array([question.width for question in questions], dtype=np.int64)
        self._listed = np.arange(self._widths.max(initial=1)) < self._widths[:, None]
        # An empty pool gets a stand-in option, which keeps the arithmetic finite and is never offered.
        self.present = self._listed | (np.arange(self._listed.shape[1]) == 0)

    def truths(self, probs: Floats) -> Ints:
        """Each row's right option or, of several, the most probable one: a set holds any of them if it holds that."""
        truths = np.array([question.truth for question in self._questions], dtype=np.int64)
        for row, question in enumerate(self._questions):
            if len(question.truths) > 1:
                truths[row] = max(question.truths, key=probs[row].__getitem__)
        return truths

    @cached_property
    def offered(self) -> Bools:
        """The options that a set can hold. Of two equal ones, the first stands for both."""
        offered = self._listed.copy()
        for row, column, _ in self._repeats:
            offered[row, column] = False
        return offered

    def features(self, sources: Sequence[str]) -> Features:
        return {source: self._features(source) for source in sources}

    def probabilities(self, combiner: Combiner) -> Floats:
        probs = np.ascontiguousarray(combiner.probabilities(self.features(combiner.sources), self.present))
        for row, column, first in self._repeats:
            probs[row, first] += probs[row, column]
        return probs * self.offered

    def draws(self, score: LabelScore, draws: RowDraws) -> Floats:
        if not score.randomised:
            return np.zeros(len(self._questions))
        return draws.of_keys(_draw_key(question, draws) for question in self._questions)

    def ranked(self, probs: Floats, draws: RowDraws) -> Ints:
        """Each row's columns from the most probable. A tie for the top is decided by a draw, not by its order."""
        orders = np.argsort(-probs, axis=1, kind="stable")
        for row in np.flatnonzero(self.tied_for_top(probs)).tolist():
            tied = _most_probable(self._questions[row], probs[row].tolist(), draws)
            orders[row, : len(tied)] = tied
        return orders

    def tied_for_top(self, probs: Floats) -> Bools:
        return np.asarray(((probs == probs.max(axis=1, keepdims=True)) & self.offered).sum(axis=1) > 1)

    def _features(self, source: str) -> dict[str, Floats]:
        scores = self._padded(source)
        logs = log_softmax(scores, self.present)
        if not (self._live and source == "text"):
            return {"logprob": np.maximum(logs, _LEAST_LOG), "prob": np.exp(logs)}
        # A text is unlikely for being long or unusual, as well as for being wrong.
        prior = self._padded("prior")
        length = np.ones(self._listed.shape)
        length[self._listed] = [len(text) + 1 for question in self._questions for text in question.options or ()]
        return {
            "logprob": scores,
            "prob": np.exp(logs),
            "prior": prior,
            "length": length,
            "logprob_per_character": scores / length,
            "prior_per_character": prior / length,
        }

    def _padded(self, name: str) -> Floats:
        padded = np.zeros(self._listed.shape)
        values = chain.from_iterable(q.scores.get(name) or _stand_in(q, name) for q in self._questions)
        padded[self._listed] = np.fromiter(values, dtype=np.float64)
        return padded

    @cached_property
    def _repeats(self) -> list[tuple[int, int, int]]:
        return [
            (row, column, first)
            for row, question in enumerate(self._questions)
            if question.options and len(set(question.options)) < question.width
            for column, text in enumerate(question.options)
            if (first := question.options.index(text)) < column
        ]


def steadied(probs: Floats) -> Floats:
    """Probabilities from embeddings, rounded for holding them against a threshold.

    A text's vector differs in its last digits with its batch. Without rounding, that would decide for a frequent
    question whose copies lie at the threshold.
    """
    from scipy.special import expit, logit

    return np.asarray(expit(np.round(logit(np.minimum(probs, 1.0)) * _STEPS_PER_LOG_ODDS) / _STEPS_PER_LOG_ODDS))


def top_of(question: Question, probs: list[float], draws: RowDraws) -> int:
    """The first column of `Batch.ranked`, for one row."""
    highest = max(probs)
    return probs.index(highest) if probs.count(highest) == 1 else _most_probable(question, probs, draws)[0]


def _most_probable(question: Question, probs: list[float], draws: RowDraws) -> list[int]:
    """The columns that tie for the top, in the order of a draw."""
    highest = max(probs)
    tied = [at for at, prob in enumerate(probs) if prob == highest]
    if draws.format_1:
        return tied
    key = [draws.seed, question.draw_key().hex()]
    return sorted(tied, key=lambda at: digest([key, question.members[at]]))


def _draw_key(question: Question, draws: RowDraws) -> bytes:
    """The same in any order of the options, also for a row that has only scores."""
    if question.has_content or draws.format_1:
        return draws.key(question)
    return digest({name: sorted(scores) for name, scores in question.scores.items()})


def _stand_in(question: Question, name: str) -> list[float]:
    """Keeps the arithmetic finite for a row that the model failed on, whose result is then not used."""
    if question.width and not question.failures:
        raise InputError(f"{question.place}: this score record has lost its {name!r} scores. Score it again.")
    return [0.0] * question.width
