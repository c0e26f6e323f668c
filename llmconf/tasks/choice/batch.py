"""Scored questions as arrays. Calibration and prediction both go through here."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.sets.combiner import Combiner, Features, log_softmax
from llmconf.core.sets.label_scores import LabelScore
from llmconf.data.columns import Ragged, Same, column_of, ints_of, sizes_of, starts_of, take, truthy, where
from llmconf.data.examples import ask_something
from llmconf.data.identities import draw_keys
from llmconf.data.json_columns import digests
from llmconf.data.score_lists import ScoreLists
from llmconf.errors import InputError
from llmconf.storage.documents import digest
from llmconf.tasks.choice.questions import Question, members_of
from llmconf.tasks.row_draws import RowDraws

_LEAST_LOG = -30.0  # stands for a probability of zero
_STEPS_PER_LOG_ODDS = 512
_CELLS_PER_BATCH = 2**16
_NARROW = 16  # rows of up to so many options share a batch

# An array with an entry for each row, or a list for each.
PerRow = NDArray[Any] | Ragged


class Batch:
    """Rows are padded to the most options. `live` says that the scores are read-outs of a model."""

    def __init__(self, questions: Sequence[Question], live: bool) -> None:
        self.questions = questions
        self._live = live
        self.widths = ints_of(questions, "width")
        self._scores = ScoreLists.of(column_of(questions, "scores"))
        self._repeats = _repeated_options(column_of(questions, "options"))
        self._listed = np.arange(np.maximum.reduce(self.widths, initial=1)) < self.widths[:, None]
        # An empty pool gets a stand-in option, which keeps the arithmetic finite and is never offered.
        self.present = self._listed.copy()
        self.present[:, 0] = True
        # The options that a set can hold. Of two equal ones, the first stands for both.
        self.offered = self._listed.copy()
        for row, column, _ in self._repeats:
            self.offered[row, column] = False

    def truths(self, probs: Floats) -> Ints:
        """Each row's right option or, of several, the most probable one: a set holds any of them if it holds that."""
        truths = ints_of(self.questions, "truth").copy()
        every = column_of(self.questions, "truths")
        for row in np.flatnonzero(sizes_of(every) > 1).tolist():
            truths[row] = max(every[row], key=probs[row].__getitem__)
        return truths

    def features(self, sources: Sequence[str]) -> Features:
        return {source: self._features(source) for source in sources}

    def probabilities(self, combiner: Combiner) -> Floats:
        probs = np.ascontiguousarray(combiner.probabilities(self.features(combiner.sources), self.present))
        for row, column, first in self._repeats:
            probs[row, first] += probs[row, column]
        return probs * self.offered

    def unpadded(self, values: Floats) -> Ragged:
        """Each row's values, one for each of its options."""
        return Ragged(values[self._listed], self.widths)

    def draws(self, score: LabelScore, draws: RowDraws) -> Floats:
        """A row's draw is the same in any order of its options, also if it has only scores."""
        if not score.randomised:
            return np.zeros(len(self.questions))
        by_content = ask_something(self.questions) | draws.format_1
        found = np.empty(len(self.questions))
        found[by_content] = draws.of_rows(where(self.questions, by_content))
        if not by_content.all():
            scores = ScoreLists.of(where(self._scores, ~by_content))
            found[~by_content] = draws.of_keys(digests(scores.in_order_of_size().json()))
        return found

    def top(self, probs: Floats, draws: RowDraws) -> Ints:
        """The first column of `ranked`."""
        top: Ints = probs.argmax(axis=1)
        for row, tied in self._ties(probs, draws).items():
            top[row] = tied[0]
        return top

    def ranked(self, probs: Floats, draws: RowDraws) -> tuple[Ints, Bools]:
        """Each row's columns from the most probable, and whether its top is tied. A draw decides such a tie."""
        orders = (-probs).argsort(axis=1, kind="stable")
        is_tied = np.zeros(len(probs), dtype=np.bool_)
        for row, tied in self._ties(probs, draws).items():
            orders[row, : len(tied)] = tied
            is_tied[row] = True
        return orders, is_tied

    def _ties(self, probs: Floats, draws: RowDraws) -> dict[int, list[int]]:
        """For each row whose top is tied, those columns in the order of a draw. Format 1 has their own order."""
        on_top = (probs == highest(probs)[:, None]) & self.offered
        if np.count_nonzero(on_top) == np.count_nonzero(self.widths):
            return {}
        rows = np.flatnonzero(on_top.sum(axis=1) > 1)
        if draws.format_1:
            return {row: np.flatnonzero(on_top[row]).tolist() for row in rows.tolist()}
        questions = take(self.questions, rows)
        ties = {}
        for row, key, members in zip(rows.tolist(), draw_keys(questions, True), members_of(questions), strict=True):
            seeded = [draws.seed, key.hex()]
            places = {at: digest([seeded, members[at]]) for at in np.flatnonzero(on_top[row]).tolist()}
            ties[row] = sorted(places, key=places.__getitem__)
        return ties

    def _features(self, source: str) -> dict[str, Floats]:
        scores = self._padded(source)
        logs = log_softmax(scores, self.present)
        if not (self._live and source == "text"):
            return {"logprob": np.maximum(logs, _LEAST_LOG), "prob": np.exp(logs)}
        # A text is unlikely for being long or unusual, as well as for being wrong.
        prior = self._padded("prior")
        length = np.ones(self._listed.shape)
        length[self._listed] = [len(text) + 1 for texts in column_of(self.questions, "options") for text in texts or ()]
        return {
            "logprob": scores,
            "prob": np.exp(logs),
            "prior": prior,
            "length": length,
            "logprob_per_character": scores / length,
            "prior_per_character": prior / length,
        }

    def _padded(self, name: str) -> Floats:
        """A row that the model failed on has zeros, which keep the arithmetic finite. Its result is not used."""
        padded = np.zeros(self._listed.shape)
        scored = self._scores.sizes(name) >= self.widths
        listed = self._listed
        if np.count_nonzero(scored) < len(scored):
            listed = listed & scored[:, None]
            lost = ~scored & (self.widths > 0) & ~truthy(column_of(self.questions, "failures"))
            if lost.any():
                place = column_of(self.questions, "place")[int(lost.argmax())]
                raise InputError(f"{place}: this score record has lost its {name!r} scores. Score it again.")
        if name in self._scores.lists:
            padded[listed] = self._scores.lists[name].flat()
        return padded


def _repeated_options(options: Sequence[Sequence[str] | None]) -> list[tuple[int, int, int]]:
    """The row and the column of each option that repeats another, and the column of that other."""
    if type(options) is Same and not _repeated_options([options.value]):
        return []
    return [
        (row, column, first)
        for row, texts in enumerate(options)
        if texts and len(set(texts)) < len(texts)
        for column, text in enumerate(texts)
        if (first := texts.index(text)) < column
    ]


def in_batches(
    questions: Sequence[Question], live: bool, work: Callable[[Batch, Ints], Sequence[PerRow]]
) -> Sequence[Any]:
    """Give what `work` makes of all the rows, in their order. It gets a batch, and the positions of its rows.

    A batch is small, and its rows have about as many options as each other, so that little of it is padding.
    """
    parts = _of_similar_width(ints_of(questions, "width")) if len(questions) > 1 else []
    if len(parts) < 2:
        return work(Batch(questions, live), np.arange(len(questions)))
    results = [work(Batch(take(questions, part), live), part) for part in parts]
    back = np.argsort(np.concatenate(parts), kind="stable")
    return [_in_order(pieces, back) for pieces in zip(*results, strict=True)]


def _of_similar_width(widths: Ints) -> list[Ints]:
    doublings = np.ceil(np.log2(np.maximum(widths, _NARROW)))
    parts: list[Ints] = []
    for doubling in np.unique(doublings):
        rows = np.flatnonzero(doublings == doubling)
        step = max(_CELLS_PER_BATCH // int(widths[rows].max(initial=1)), 1)
        parts += np.split(rows, range(step, len(rows), step))
    return parts


def _in_order(pieces: Sequence[Any], back: Ints) -> PerRow:
    if not isinstance(pieces[0], Ragged):
        return np.concatenate(pieces)[back]
    sizes = np.concatenate([piece.sizes for piece in pieces])
    values = np.concatenate([piece.flat() for piece in pieces])
    return Ragged(values, sizes[back], starts_of(sizes)[back])


def scores_of_truths(
    questions: Sequence[Question], live: bool, combiner: Combiner, score: LabelScore, draws: RowDraws, steady: bool
) -> tuple[Floats, Floats]:
    """Give each row's score of its right option, and its highest probability. `steady` is as for `steadied`."""

    def of_batch(batch: Batch, _: Ints) -> list[PerRow]:
        probs = batch.probabilities(combiner)
        held = steadied(probs) if steady else probs
        return [score.of_truth(held, batch.truths(probs), batch.draws(score, draws)), highest(probs)]

    scores, confidences = in_batches(questions, live, of_batch)
    return scores, confidences


def highest(probs: Floats) -> Floats:
    """Give each row's highest probability."""
    return np.asarray(np.maximum.reduce(np.asfortranarray(probs), axis=1))  # NumPy reduces short rows slowly


def steadied(probs: Floats) -> Floats:
    """Probabilities from embeddings, rounded for holding them against a threshold.

    A text's vector differs in its last digits with its batch. Without rounding, that would decide for a frequent
    question whose copies lie at the threshold.
    """
    from scipy.special import expit, logit

    return np.asarray(expit(np.round(logit(np.minimum(probs, 1.0)) * _STEPS_PER_LOG_ODDS) / _STEPS_PER_LOG_ODDS))
