"""When a gate has drawn enough answers to a question. The rule sees no label and no threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from llmconf.core.sets.stopping import NO_ANSWER

_USUAL_BUDGET = 20
_LONGEST_LEAD = 0.4  # as a share of the budget
_LEAST_LEAD = 3  # two draws agree too often by chance


@dataclass(frozen=True)
class ClearVote:
    """A rule that stops drawing once the vote is clear either way, and at the latest after `most_draws`.

    The vote is won when an answer has `lead` more votes than any other. It is lost when the draws outnumber, by
    `patience`, those that the top answer's votes have earned at `draws_per_vote` each.
    """

    most_draws: int
    lead: int
    patience: int
    draws_per_vote: float

    @classmethod
    def for_level(cls, most_draws: int, alpha: float) -> Self:
        """Make the rule that spends its draws where a gate's threshold tends to fall.

        At a strict alpha that is among the questions on which nearly all draws agree. At a lenient one, a small share
        of the votes can be enough.

        >>> ClearVote.for_level(20, 0.05)
        ClearVote(most_draws=20, lead=8, patience=3, draws_per_vote=1.5)
        """
        if alpha < 0.175:
            lead, patience, draws_per_vote = 8, 3, 1.5
        elif alpha < 0.225:
            lead, patience, draws_per_vote = 5, 3, 3.0
        else:
            lead, patience, draws_per_vote = 4, 4, 4.0
        scale = most_draws / _USUAL_BUDGET
        # A short lead is won by chance whatever the budget, so it shrinks only as far as it must to save draws.
        lead = min(round(lead * max(scale, 1)), round(_LONGEST_LEAD * most_draws))
        return cls(most_draws, max(_LEAST_LEAD, lead), max(2, round(patience * scale)), draws_per_vote)

    def draws_needed(self, answers: Sequence[int]) -> int:
        """Give the number of draws at which the rule stops or, if these are too few, the soonest at which it could.

        `answers` numbers the answer of each draw so far.

        >>> rule = ClearVote(most_draws=20, lead=3, patience=4, draws_per_vote=2)
        >>> rule.draws_needed([0, 0, 0, 3, 4]), rule.draws_needed([0, 1, 0]), rule.draws_needed([0, 1, 2, 3, 4, 5])
        (3, 5, 6)
        """
        votes: dict[int, int] = {}
        leader = NO_ANSWER
        top = second = 0
        soonest = self._soonest(0, 0, 0)
        for drawn, answer in enumerate(answers, 1):
            if answer != NO_ANSWER:
                count = votes[answer] = votes.get(answer, 0) + 1
                if count > top:
                    second = second if answer == leader else top
                    leader = answer
                    top = count
                elif count > second:
                    second = count
            if drawn == soonest:
                soonest = self._soonest(top, second, drawn)
                if soonest <= drawn:
                    return drawn
        return soonest

    def _soonest(self, top: int, second: int, drawn: int) -> int:
        """`top` and `second` are the votes of the two leading answers."""
        won_at = drawn + self.lead - (top - second)
        lost_at = math.ceil(self.patience + self.draws_per_vote * top)
        return min(won_at, lost_at, self.most_draws)
