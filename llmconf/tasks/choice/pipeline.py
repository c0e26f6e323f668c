"""Option scores from a `Pipeline`: its own probabilities where it gives any, and else the votes of several calls."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

from llmconf.backends import Backend, Failure, Run
from llmconf.backends.rehearsal import replies_are_made_up
from llmconf.backends.requests import Output
from llmconf.backends.settings import check_count
from llmconf.checks import one_of
from llmconf.data.cells import excerpt, letters, text
from llmconf.errors import BackendError, InputError, option
from llmconf.tasks.asking import request_of
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.choice.spec import ChoiceSpec
from llmconf.tasks.letter_scoring import Scoring, Way
from llmconf.tasks.pipelines import calls_for, replies_for
from llmconf.tasks.spec import NEWEST_TEXT_RULES

READOUT = "pipeline"
_FEWEST_ROWS_TO_GIVE_UP = 20


def spec_for_a_pipeline(spec: ChoiceSpec, scoring: Way | None, votes: int | None) -> ChoiceSpec:
    """Settle how a pipeline's replies become scores.

    Under the way `logprobs`, a row takes its `votes` only if the first reply has no probabilities.
    """
    way = None if scoring is None else one_of("scoring", scoring, Way)
    if way in ("verbalised", "decisions"):
        raise InputError(f"A pipeline does its own prompting. Leave out {option('scoring')}, and return probabilities.")
    if way == "logprobs" and votes is not None:
        raise InputError(f"{option('votes')} is for scoring by votes, not by {way}.")
    if way == "votes" or votes is not None:
        chosen = Scoring(way="votes", votes=check_count("votes", Scoring().votes if votes is None else votes))
    else:
        chosen = Scoring(way="logprobs", votes=Scoring().votes if way is None else 1)
    return spec.changed(scoring=chosen, readouts=[READOUT], text_rules=NEWEST_TEXT_RULES)


@dataclass(frozen=True)
class PipelinePlan:
    """The calls that score some questions. The function gets each row's options as the list `choices`."""

    spec: ChoiceSpec
    pipeline: Callable[[], Backend]  # opened only for a row that has no scores yet
    questions: Sequence[Question]
    run: Run

    def check(self) -> None:
        """Fail now on a row that could not be asked."""
        rows = list(map(_with_choices, _unscored(self.questions)))
        asked = [(row, number) for row in rows for number in range(self.spec.scoring.votes)]
        if asked:
            self.pipeline().check([request_of(row, call) for row, call in calls_for(asked, self.spec)])

    def complete(self, questions: Iterable[Question], readouts: Sequence[str]) -> None:
        """Give each question its scores, or a failure."""
        waiting = _unscored(questions)
        for question in waiting:
            if not question.width:  # an empty pool
                question.scores[READOUT] = []
        waiting = [question for question in waiting if question.width]
        if not waiting:
            return
        replies = self._replies(waiting)
        for question, of_row in zip(waiting, replies, strict=True):
            _score(question, of_row)
        unreadable = [at for at, question in enumerate(waiting) if question.failures.get(READOUT) == "unreadable"]
        none_scored = all(READOUT in question.failures for question in waiting) and not replies_are_made_up()
        if self.run.cache and none_scored and len(unreadable) >= _FEWEST_ROWS_TO_GIVE_UP:
            place, reply = waiting[unreadable[0]].place, replies[unreadable[0]][0]
            raise BackendError(
                f"No reply of the pipeline names an option. {place} got {excerpt(reply[0])}. Return "
                "an option, a dict from options to probabilities, or Reply(option, confidence) with a probability."
            )

    def _replies(self, questions: Sequence[Question]) -> list[list[Output | Failure]]:
        scoring = self.spec.scoring
        run = self.run.named("Scoring")
        rows = list(map(_with_choices, questions))
        by_votes = scoring.way == "votes"
        replies: list[list[Output | Failure]] = [[] for _ in rows]
        if not by_votes:
            replies = [[first] for first in replies_for(self.pipeline(), [(row, 0) for row in rows], self.spec, run)]
        voting = [
            at for at, of_row in enumerate(replies) if by_votes or _is_a_vote(of_row[0], questions[at].options or ())
        ]
        wanted = [(at, number) for at in voting for number in range(len(replies[at]), scoring.votes)]
        votes = replies_for(self.pipeline(), [(rows[at], number) for at, number in wanted], self.spec, run)
        for (at, _), vote in zip(wanted, votes, strict=True):
            replies[at].append(vote)
        return replies


def shares_of(reply: Output, options: Sequence[str]) -> list[float] | None:
    """Read a reply as a probability for each option, or as None if it gives none.

    >>> shares_of(Output("No."), ["yes", "no"]), shares_of(Output({"no": 3, "yes": 1}), ["yes", "no"])
    ([0.0, 1.0], [0.25, 0.75])
    >>> shares_of(Output({"intent": "b"}, confidence=0.5), ["a", "b", "c"])
    [0.25, 0.5, 0.25]
    """
    value = reply.value
    if _are_scores(value, options) and isinstance(value, Mapping):
        named = {_position_of(name, options): float(score) for name, score in value.items()}
        return _normalised([named.get(at) for at in range(len(options))])
    if _are_scores(value, options):
        return _normalised(list(map(float, value))) if len(value) == len(options) else None
    chosen = _vote_in(value, options)
    confidence = 1.0 if reply.confidence is None else reply.confidence
    if confidence < 0:  # a log-probability
        confidence = math.exp(confidence)
    if chosen is None or confidence > 1:
        return None
    confidence = max(confidence, 1 / len(options))  # doubt about an option is no vote for another
    rest = (1 - confidence) / max(len(options) - 1, 1)
    return _normalised([confidence if at == chosen else rest for at in range(len(options))])


def _unscored(questions: Iterable[Question]) -> list[Question]:
    return [question for question in questions if READOUT not in question.scores and READOUT not in question.failures]


def _with_choices(question: Question) -> Question:
    return replace(question, shown=question.shown | {"choices": list(question.options or ())})


def _is_a_vote(reply: Output | Failure, options: Sequence[str]) -> bool:
    return isinstance(reply, Output) and reply.confidence is None and not _are_scores(reply.value, options)


def _score(question: Question, replies: Sequence[Output | Failure]) -> None:
    """A reply that failed, or that names no option, counts for none."""
    read = [shares_of(reply, question.options or ()) for reply in replies if isinstance(reply, Output)]
    if usable := list(filter(None, read)):
        shares = [math.fsum(column) / len(usable) for column in zip(*usable, strict=True)]
        question.scores[READOUT] = [math.log(share) if share else -math.inf for share in shares]
    else:
        question.failures[READOUT] = replies[0].reason if isinstance(replies[0], Failure) else "unreadable"


def _are_scores(value: object, options: Sequence[str]) -> TypeGuard[Mapping[str, float] | list[float]]:
    if isinstance(value, Mapping) and all(_position_of(name, options) is None for name in value):
        return False  # such as {"rating": 4}
    scores = list(value.values()) if isinstance(value, Mapping) else value
    return isinstance(scores, list) and bool(scores) and all(map(_is_a_number, scores))


def _is_a_number(value: object) -> bool:
    return type(value) in (int, float) or value == "-Infinity"


def _normalised(scores: Sequence[float | None]) -> list[float] | None:
    """Scores are weights, or logarithms if any is negative. An option without one has no chance."""
    given = [score for score in scores if score is not None]
    if given and min(given) < 0 and max(given) > -math.inf:
        weights = [0.0 if score is None else math.exp(score - max(given)) for score in scores]
    else:
        weights = [max(score or 0.0, 0.0) for score in scores]
    total = math.fsum(weights)
    return [weight / total for weight in weights] if total else None


def _vote_in(value: object, options: Sequence[str]) -> int | None:
    """The option that a reply names. An object names the one that stands in one of its fields."""
    if isinstance(value, Mapping | list):
        parts = value.values() if isinstance(value, Mapping) else value
        named = {_position_of(part, options) for part in parts if isinstance(part, str)} - {None}
        named = named or {_position_of(part, options) for part in parts if isinstance(part, int | float)} - {None}
        return named.pop() if len(named) == 1 else None
    if value is None:
        return None
    if (position := _position_of(value, options)) is not None:
        return position
    if type(value) is int:  # among options that are numbers, it is no position
        return value if 0 <= value < len(options) and not all(map(str.isdecimal, options)) else None
    from llmconf.text.votes import label_in  # its patterns are slow to compile

    return label_in(text(value), [letters(at) for at in range(len(options))], options)


def _position_of(name: object, options: Sequence[str]) -> int | None:
    written = text(name)
    if written in options:
        return options.index(written)
    spellings = {written.casefold()}
    if isinstance(name, bool):
        spellings |= {"yes", "pass"} if name else {"no", "fail"}
    elif isinstance(name, float) and name.is_integer():
        spellings.add(str(int(name)))
    return next((at for at, each in enumerate(options) if each.casefold() in spellings), None)
