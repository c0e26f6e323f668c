"""When to stop drawing, and which draws to keep. Calibration replays the very functions that prediction runs.

Each family of rules decides from the first t draws alone whether to make another, and never sees a label.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints

NO_ANSWER = -1
SetScoreName = Literal["count", "max", "sum"]
SET_SCORES: tuple[SetScoreName, ...] = get_args(SetScoreName)


@dataclass(frozen=True)
class Draws:
    """The draws for some prompts, as prompts by draws. What has not been drawn yet is filled in as an empty answer.

    answers     the first draw of the same prompt that gave the same answer, or NO_ANSWER for an empty one
    drawn       how many draws each prompt has
    similarity  between any two draws of a prompt, in [0, 1]
    quality     in [0, 1]; 0 where there is no likelihood
    u           one uniform number for each prompt
    """

    answers: Ints
    drawn: Ints
    similarity: Floats
    quality: Floats
    u: Floats

    @cached_property
    def positions(self) -> Ints:
        """The number of each draw, from 0."""
        return np.arange(self.answers.shape[1])

    @property
    def first(self) -> Bools:
        """The draws that bring a new answer. Such a draw stands for its answer in a set."""
        return np.asarray(self.answers == self.positions)

    def votes(self, draws: Ints) -> Ints:
        """Count, for each new answer, how many of a prompt's first `draws` gave it."""
        rows, columns = np.nonzero((self.positions < draws[:, None]) & (self.answers != NO_ANSWER))
        cells = rows * len(self.positions) + self.answers[rows, columns]
        return np.bincount(cells, minlength=self.answers.size).reshape(self.answers.shape)

    @cached_property
    def leading(self) -> Ints:
        """The votes that the leading answer has after each draw."""
        same = (self.answers[:, :, None] == self.answers[:, None, :]) & np.tri(len(self.positions), dtype=np.bool_)
        return np.maximum.accumulate(np.where(self.answers != NO_ANSWER, same.sum(axis=2), 0), axis=1)

    def if_the_rest_agree(self) -> Self:
        """Fill in the draws still to come as votes for the leading answer."""
        votes = self.votes(self.drawn)
        leader = np.where(votes.any(axis=1), votes.argmax(axis=1), self.drawn)
        return replace(self, answers=np.where(self.positions < self.drawn[:, None], self.answers, leader[:, None]))

    def if_the_rest_are_new(self) -> Self:
        """Fill in the draws still to come as new answers of the best quality."""
        known = self.positions < self.drawn[:, None]
        return replace(
            self, answers=np.where(known, self.answers, self.positions), quality=np.where(known, self.quality, 1.0)
        )

    def __getitem__(self, rows: Ints | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


class Sets(NamedTuple):
    """The answer sets of some prompts: how many draws each takes, which of them are kept, and whether the rule
    abstains."""

    draws: Ints
    kept: Bools
    abstained: Bools

    def misses(self, correct: Bools) -> Bools:
        """Say which prompts got a set that holds no correct answer."""
        return np.asarray(~(self.kept & correct).any(axis=1) & ~self.abstained)


def _sets(draws: Draws, taken: Ints, kept: Bools) -> Sets:
    return Sets(taken, kept & (draws.positions < taken[:, None]), np.zeros(len(taken), dtype=np.bool_))


def _until(stops: Bools) -> Ints:
    """The number of draws up to and including the first that stops."""
    stops_at_the_latest = stops.copy()
    stops_at_the_latest[..., -1] = True
    return np.asarray(stops_at_the_latest.argmax(axis=-1) + 1)


@dataclass(frozen=True)
class Frequency:
    """Sets of the most frequent answers. It draws until one answer has `enough` votes, or `margin` more than all other
    draws together, and keeps the answers whose score, 1 - votes / (draws + 2), is at most the threshold. Shared words
    break ties.

    Above 1 the sets go on growing: a threshold of t + 1 keeps every answer of the first t draws. So stopping
    early never puts a level out of reach.
    """

    enough: int
    margin: int = 3

    def soonest(self, draws: Draws) -> Draws:
        """Fill in the draws still to come so that the rule stops as soon as it can."""
        return draws.if_the_rest_agree()

    def compared(self, draws: Draws) -> Ints:
        """Give the number of each prompt's draws whose similarities count: those up to the stop."""
        leading = draws.leading
        return _until((leading >= self.enough) | (2 * leading - (draws.positions + 1) >= self.margin))

    def scores(self, draws: Draws) -> tuple[Ints, Floats]:
        """Give the draws that each prompt takes, and the score of each new answer among them. Other draws score inf."""
        taken = self.compared(draws)
        votes = draws.votes(taken)
        jitter = (draws.u[:, None] + draws.positions * math.sqrt(2)) % 1 * 1e-6
        support, out_of = self._support(draws, votes, taken[:, None])
        return taken, np.where(votes > 0, (1 - (support + jitter) / (out_of + 2)).round(12), np.inf)

    def _support(self, draws: Draws, votes: Ints, taken: Ints) -> tuple[Floats, Ints]:
        """Give each answer's votes, with less than one more for shared words, and the draws that they are out of."""
        rows, columns = np.nonzero(votes)
        overlap = np.zeros(votes.shape)
        was_drawn = draws.positions < taken[rows]
        overlap[rows, columns] = np.where(was_drawn, draws.similarity[rows, columns], 0).sum(axis=1)
        return votes + 0.4 * np.maximum(overlap - votes, 0) / len(draws.positions), taken

    def least_thresholds(self, draws: Draws, correct: Bools) -> Floats:
        """Give, for each prompt, the least threshold whose set holds a correct answer."""
        _, scores = self.scores(draws)
        scores = np.where(np.isfinite(scores), scores, draws.positions + 2.0)
        return np.asarray(np.where(correct & draws.first, scores, np.inf).min(axis=1))

    def sets(self, draws: Draws, thresholds: Floats) -> Sets:
        """Give each prompt's set at its threshold."""
        taken, scores = self.scores(draws)
        further = np.clip(thresholds - 1, 0, len(draws.positions)).astype(np.int64)
        kept = draws.first & ((scores <= thresholds[:, None]) | (thresholds[:, None] >= 1))
        return _sets(draws, np.maximum(taken, further), kept)


@dataclass(frozen=True)
class ExpectedVotes(Frequency):
    """Frequency sets that score an answer by the votes that it would be expected to have after all M draws.

    With v votes in t draws, that is v + (M - t) (v - 1) / (t + 1). The first vote forecasts nothing, since any stray
    answer has one. So a prompt that stops early is scored on the same scale as one that does not.
    """

    @classmethod
    def for_budget(cls, most_draws: int, delta: float | None) -> Self:
        """Make the rule for so many draws at most. With `delta` the threshold falls on smaller shares of the votes,
        which take more draws to tell apart."""
        margin = round((0.2 if delta is None else 0.3) * most_draws)
        return cls(enough=max(5, round(0.35 * most_draws)), margin=max(3, margin))

    @classmethod
    def never_stopping(cls, most_draws: int) -> Self:
        """Make the rule that takes every draw."""
        return cls(enough=most_draws + 1, margin=most_draws + 1)

    def _support(self, draws: Draws, votes: Ints, taken: Ints) -> tuple[Floats, Ints]:
        most = len(draws.positions)
        expected = votes + (most - taken) * (votes - 1) / (taken + 1)
        rows, columns = np.nonzero(votes)
        others = (draws.positions < taken[rows]) & (draws.answers[rows] != columns[:, None])
        nearest = np.zeros(votes.shape)
        nearest[rows, columns] = (draws.similarity[rows, columns] * others).max(axis=1)
        return expected + 0.9 * nearest, np.full_like(taken, most)


@dataclass(frozen=True)
class FewDraws:
    """Sets that keep every answer, and draw again while draws + weight * repeats + u is at most the threshold.

    A repeat says that little is left to find. With weight 0 this is a calibrated fixed count, and has no u.
    """

    weight: int = 2

    def soonest(self, draws: Draws) -> Draws:
        """Fill in the draws still to come so that the rule stops as soon as it can."""
        return draws.if_the_rest_agree()

    def compared(self, draws: Draws) -> Ints:
        """Give the number of each prompt's draws whose similarities count, which is none."""
        return np.zeros_like(draws.drawn)

    def least_thresholds(self, draws: Draws, correct: Bools) -> Floats:
        """Give, for each prompt, the least threshold whose set holds a correct answer."""
        before = np.hstack([np.zeros((len(draws.u), 1)), self._effort(draws)[:, :-1]])
        return np.asarray(np.where(correct & draws.first, before, np.inf).min(axis=1))

    def sets(self, draws: Draws, thresholds: Floats) -> Sets:
        """Give each prompt's set at its threshold."""
        return _sets(draws, _until(self._effort(draws) > thresholds[:, None]), draws.first)

    def _effort(self, draws: Draws) -> Floats:
        repeats = ((draws.answers != NO_ANSWER) & ~draws.first).cumsum(axis=1)
        u = draws.u[:, None] if self.weight else 0.0
        return np.asarray(draws.positions + 1 + self.weight * repeats + u)


@dataclass(frozen=True)
class Rejecting:
    """Conformal Language Modeling (Quach et al., ICLR 2024). A setting is (most similarity, least quality, which
    of SET_SCORES, enough): reject a draw that is more similar to a kept one, or of less quality, and stop when the
    count, greatest quality or summed quality of the kept draws reaches `enough`."""

    KEEP_ALL = (1.0, 0.0, 0.0, math.inf)

    def soonest(self, draws: Draws) -> Draws:
        """Fill in the draws still to come so that the rule stops as soon as it can."""
        return draws.if_the_rest_are_new()

    def compared(self, draws: Draws) -> Ints:
        """Give the number of each prompt's draws whose similarities count, which is all."""
        return draws.drawn

    def sets(self, draws: Draws, setting: Floats) -> Sets:
        """Give each prompt's set under one setting."""
        most_similarity, least_quality, kind, enough = setting
        kept = self.kept(draws, most_similarity, least_quality)
        return _sets(draws, _until(self.set_scores(draws.quality, kept, int(kind)) >= enough), kept)

    def kept(self, draws: Draws, most_similarity: float, least_quality: float) -> Bools:
        """Say which draws are not rejected, before any stop."""
        # The prompts are moved to the last axis, along which each step is several times as fast.
        answers = draws.answers.T.copy()
        alike = np.moveaxis(draws.similarity > most_similarity, 0, -1).copy() | (answers[:, None] == answers)
        kept = (answers != NO_ANSWER) & (draws.quality >= least_quality).T.copy()
        for at in range(1, len(kept)):
            kept[at] &= ~(alike[at, :at] & kept[:at]).any(axis=0)
        return np.asarray(kept.T)

    def set_scores(self, quality: Floats, kept: Bools, kind: int) -> Floats:
        """Give the set score of the kept draws after each draw. `kind` is an index into SET_SCORES."""
        values = np.where(kept, 1.0 if SET_SCORES[kind] == "count" else quality, 0.0)
        if SET_SCORES[kind] == "max":
            return np.maximum.accumulate(values, axis=1)
        return values.cumsum(axis=1)

    def figures(self, draws: Draws, correct: Bools, settings: Floats) -> tuple[Ints, Floats]:
        """Give, for each setting, its misses out of all rows, and the sum of its draws and sizes.

        Settings that differ in `enough` alone share all their work.
        """
        counts = np.full((len(settings), 2), len(correct))
        costs = np.empty(len(settings))
        distinct, which = np.unique(settings[:, :3], axis=0, return_inverse=True)
        rows = np.arange(len(correct))
        rejection = None
        for number, (most_similarity, least_quality, kind) in enumerate(distinct):
            if rejection != (most_similarity, least_quality):
                rejection = (most_similarity, least_quality)
                kept = self.kept(draws, most_similarity, least_quality)
                sizes = kept.cumsum(axis=1)
                covered = np.logical_or.accumulate(kept & correct, axis=1)
            sharing = np.flatnonzero(which.ravel() == number)
            taken = _until(self.set_scores(draws.quality, kept, int(kind)) >= settings[sharing, 3, None, None])
            counts[sharing, 0] = (~covered[rows, taken - 1]).sum(axis=1)
            costs[sharing] = (taken + sizes[rows, taken - 1]).sum(axis=1)
        return counts, costs


@dataclass(frozen=True)
class Abstaining:
    """Frequency sets that abstain. A setting is (the worst score that the best answer may have, the threshold)."""

    frequency: Frequency

    @classmethod
    def for_budget(cls, most_draws: int) -> Self:
        """Make the rule for so many draws at most. It stops later than plain frequency sets: three draws that agree are
        too often all wrong."""
        return cls(Frequency(enough=max(7, round(0.6 * most_draws)), margin=6))

    def soonest(self, draws: Draws) -> Draws:
        """Fill in the draws still to come so that the rule stops as soon as it can."""
        return self.frequency.soonest(draws)

    def compared(self, draws: Draws) -> Ints:
        """Give the number of each prompt's draws whose similarities count: those up to the stop."""
        return self.frequency.compared(draws)

    def sets(self, draws: Draws, setting: Floats) -> Sets:
        """Give each prompt's set under one setting."""
        return self._from_scores(*self.frequency.scores(draws), setting)

    def figures(self, draws: Draws, correct: Bools, settings: Floats) -> tuple[Ints, Floats]:
        """Give, for each setting, its misses out of the rows that it answers, and its total cost. That is the sets'
        sizes, and to abstain costs half the most draws."""
        taken, scores = self.frequency.scores(draws)
        results = [self._from_scores(taken, scores, setting) for setting in settings]
        counts = [(sets.misses(correct).sum(), (~sets.abstained).sum()) for sets in results]
        costs = [np.where(sets.abstained, len(draws.positions) / 2, sets.kept.sum(axis=1)).sum() for sets in results]
        return np.array(counts), np.array(costs)

    def _from_scores(self, taken: Ints, scores: Floats, setting: Floats) -> Sets:
        return Sets(taken, scores <= setting[1], scores.min(axis=1) > setting[0])
