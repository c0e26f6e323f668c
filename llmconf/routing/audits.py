"""Which of a queue's audits make a fair sample: reviewed rows and whole episodes, up to the first that is not ready."""

import math
from collections.abc import Sequence
from itertools import pairwise, takewhile

from llmconf.data.cells import category, column_name
from llmconf.data.tables import Row
from llmconf.errors import InputError, warn
from llmconf.routing.items import ReviewItem
from llmconf.tasks.episodes import EPISODE, STEP, is_step, require_whole_episodes

_PAUSES_OF_QUIET = 4
_QUIET_SECONDS_WITHOUT_PAUSES = 3600
_MOST_QUIET_SECONDS = 86400


def episode_of(row: Row) -> str:
    """The name of the episode that an input is a step of. It is empty for any other input."""
    columns = _columns(row)
    return category(columns[EPISODE]) if is_step(columns) else ""


class AuditSample:
    """A queue's audits at the time `now`, as draws: each is one row, or the steps of one episode."""

    def __init__(self, audits: Sequence[ReviewItem], now: float, quiet_seconds: float | None) -> None:
        draws: dict[str | int, list[ReviewItem]] = {}
        self._lone_steps: list[ReviewItem] = []  # format 1 drew every step alone
        for item in audits:
            episode = episode_of(item.input)
            if episode and not item.whole_episode:
                self._lone_steps.append(item)
            else:
                draws.setdefault(episode or item.id, []).append(item)
        self._draws = list(draws.values())
        self._now = now
        self._quiet_seconds = _usual_quiet(self._draws) if quiet_seconds is None else quiet_seconds
        self._reviewed = list(takewhile(lambda draw: all(item.reviewer is not None for item in draw), self._draws))

    @property
    def seconds_to_wait(self) -> float:
        """How long it takes until every reviewed episode counts as over, if none gets another step."""
        return max(map(self._seconds_left, self._reviewed), default=0.0)

    def fair_items(self) -> list[ReviewItem]:
        """The items to export, with a warning about any that are reviewed and not among them."""
        ready = list(takewhile(lambda draw: self._seconds_left(draw) <= 0, self._reviewed))
        waiting = [item for draw in self._draws[len(ready) :] for item in draw]
        if behind := sum(item.reviewer is not None for item in waiting):
            if len(ready) < len(self._reviewed):
                cause = (
                    f"for up to {math.ceil(self.seconds_to_wait):,} more seconds, since the episode "
                    f"{episode_of(waiting[0].input)!r} may still be running"
                )
            else:
                cause = f"until item {next(item.id for item in waiting if item.reviewer is None)} is reviewed"
            warn(f"{behind:,} reviewed audits are held back {cause}.")
        whole = [item for draw in self._without_partial_episodes(ready) for item in draw]
        lone = sum(item.reviewer is not None for item in self._lone_steps)
        if partial := sum(map(len, ready)) - len(whole) + lone:
            warn(f"{partial:,} reviewed audits are left out, since the queue lacks other steps of their episodes.")
        return whole

    def _seconds_left(self, draw: Sequence[ReviewItem]) -> float:
        if not draw[0].whole_episode:
            return 0.0
        return _free_to_go_on(draw[-1], math.inf) + self._quiet_seconds - self._now

    def _without_partial_episodes(self, draws: Sequence[list[ReviewItem]]) -> list[list[ReviewItem]]:
        """An episode may have begun before the queue did, or have sent steps past it."""
        begun_earlier = {episode_of(item.input) for item in self._lone_steps}
        steps = (item for draw in draws for item in draw if item.whole_episode)
        # One step 0, of any episode, shows that none of them starts at 1.
        step_zero = [item for item in steps if category(_columns(item.input)[STEP]) == "0"][:1]

        def is_whole(draw: list[ReviewItem]) -> bool:
            try:
                require_whole_episodes(("", _step_columns(item)) for item in draw + step_zero)
            except InputError:
                return False
            return episode_of(draw[0].input) not in begun_earlier

        return [draw for draw in draws if not draw[0].whole_episode or is_whole(draw)]


def _usual_quiet(draws: Sequence[Sequence[ReviewItem]]) -> float:
    """No row says that it is an episode's last, so the end shows only as a silence far longer than any pause."""
    pauses = [later.added - _free_to_go_on(step, later.added) for draw in draws for step, later in pairwise(draw)]
    return min(_PAUSES_OF_QUIET * max(pauses), _MOST_QUIET_SECONDS) if pauses else _QUIET_SECONDS_WITHOUT_PAUSES


def _free_to_go_on(step: ReviewItem, next_step: float) -> float:
    """The time from which an agent could take its next step. After an escalation, it may wait for the review."""
    if step.decision.get("escalate") and step.reviewed is not None and step.reviewed <= next_step:
        return step.reviewed
    return step.added


def _columns(row: Row) -> Row:
    return {column_name(name): value for name, value in row.items()}


def _step_columns(item: ReviewItem) -> Row:
    columns = _columns(item.input)
    return {EPISODE: columns[EPISODE], STEP: columns[STEP]}
