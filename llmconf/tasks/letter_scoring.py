"""Four ways to get a probability for each letter: log-probabilities, votes, the model's own word, and a decision."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import ConfigDict, Field

from llmconf.backends import Backend, Failure, Generation, Labels, Request, Sample
from llmconf.backends.protocol import as_generation
from llmconf.backends.requests import DecisionRequest, Result
from llmconf.backends.settings import check_count
from llmconf.checks import one_of
from llmconf.data import shipped
from llmconf.errors import InputError, option, warn
from llmconf.tasks.spec import Stored

Way = Literal["logprobs", "votes", "verbalised", "decisions"]
_VOTES = 10
_VOTE_TOKENS = 48
_TOKENS_PER_SHARE = 12
_LONGEST_ENUM = 250  # what OpenAI takes in a schema


class Scoring(Stored):
    """How letters are scored.

    held_to_schema  whether votes are held to a schema, on a server that can do so
    revision        the model that the decisions endpoint reported
    """

    model_config = ConfigDict(serialize_by_alias=True)

    way: Way = "logprobs"
    votes: int = _VOTES
    instruction: str = ""
    held_to_schema: bool = Field(default=False, alias="schema")
    revision: str = ""

    def with_schema(self) -> "Scoring":
        return self.model_copy(update={"held_to_schema": True}) if self.way == "votes" else self


def choose_way(backend: Backend, scoring: Way | None, votes: int | None) -> Scoring:
    """Unless a way is named: logprobs where the model has them, or else votes."""
    name = backend.fingerprint["model"]
    way = None if scoring is None else one_of("scoring", scoring, Way)
    if votes is not None and way not in (None, "votes"):
        raise InputError(f"{option('votes')} is for scoring by votes, not by {way}.")
    if way == "verbalised":
        return Scoring(way=way, instruction=shipped.template("verbalised").strip())
    if way == "decisions":
        if (revision := backend.decision_model()) is None:
            raise InputError(f"{name} has no decisions endpoint here. Only OpenAI has one, and only for some models.")
        return Scoring(way=way, revision=revision)
    if way == "votes" or votes is not None:
        return Scoring(way="votes", votes=check_count("votes", _VOTES if votes is None else votes))
    if backend.supports("labels"):
        return Scoring(way="logprobs")
    if way == "logprobs":
        raise InputError(f"{name} gives no log-probabilities here. Leave {option('scoring')} open to score by votes.")
    warn(f"{name} gives no log-probabilities here, so options are scored by votes: {_VOTES} draws a question.")
    return Scoring(way="votes", votes=_VOTES)


def requests_for(asked: Labels, scoring: Scoring) -> list[Request]:
    if scoring.way == "logprobs":
        return [asked]
    if scoring.way == "decisions":
        return [DecisionRequest(asked.context, asked.labels, asked.options, scoring.revision)]
    from llmconf.text.votes import VOTE_FIELD  # its patterns are slow to compile

    if scoring.way == "votes":
        vote = Sample(asked.context, 0, max_tokens=_VOTE_TOKENS)
        if scoring.held_to_schema and len(asked.labels) <= _LONGEST_ENUM:
            vote = vote._replace(schema=_schema({VOTE_FIELD: {"type": "string", "enum": asked.labels}}))
        return [vote._replace(number=number) for number in range(scoring.votes)]
    schema = _schema({label: {"type": "number"} for label in asked.labels})
    chat = asked.context.followed_by(scoring.instruction)
    max_tokens = _VOTE_TOKENS + _TOKENS_PER_SHARE * len(asked.labels)
    return [Sample(chat, 0, max_tokens=max_tokens, schema=schema)]


def _schema(properties: Mapping[str, object]) -> str:
    required = list(properties)
    return json.dumps({"type": "object", "properties": properties, "required": required, "additionalProperties": False})


def logprobs_from(asked: Labels, results: Sequence[Result], scoring: Scoring) -> Result:
    """A vote that cannot be read counts for no letter, and so lowers the mass."""
    if scoring.way in ("logprobs", "decisions"):
        return results[0]
    from llmconf.text.votes import label_in, shares_in

    replies = list(map(as_generation, results))
    if scoring.way == "votes":
        votes = Counter(label_in(each.text, asked.labels, asked.options, not each.truncated) for each in replies)
        shares = [votes[at] / len(replies) for at in range(len(asked.labels))]
    else:
        shares = [] if replies[0].truncated else shares_in(replies[0].text, asked.labels) or []
    if not any(shares):
        return Failure(Counter(map(_why_unusable, replies)).most_common(1)[0][0])
    return [math.log(share) if share else -math.inf for share in shares]


def _why_unusable(reply: Generation) -> str:
    return reply.failure or ("truncated" if reply.truncated else "unreadable")
