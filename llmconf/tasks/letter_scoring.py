"""Three ways to get a probability for each letter: log-probabilities, votes, and the model's own word."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from llmconf.backends import Backend, Failure, Generation, Labels, Request, Sample
from llmconf.backends.protocol import as_generation, check_count
from llmconf.backends.requests import Result
from llmconf.data import shipped
from llmconf.errors import InputError, option, warn
from llmconf.text.votes import VOTE_FIELD, label_in, shares_in

WAYS = ("logprobs", "votes", "verbalised")
_VOTES = 10
_VOTE_TOKENS = 48
_TOKENS_PER_SHARE = 12
_LONGEST_ENUM = 250  # what OpenAI takes in a schema


def choose_way(backend: Backend, scoring: str | None, votes: int | None) -> dict[str, Any]:
    """The fingerprint's `scoring` field. Unless one is named: logprobs where the model has them, or else votes."""
    if scoring is not None and scoring not in WAYS:
        raise InputError(f"scoring must be one of {', '.join(WAYS)}; got {scoring!r}.")
    if votes is not None and scoring not in (None, "votes"):
        raise InputError(f"{option('votes')} is for scoring by votes, not by {scoring}.")
    way = scoring or ("logprobs" if votes is None and backend.supports("labels") else "votes")
    name = backend.fingerprint["model"]
    if way == "logprobs" and not backend.supports("labels"):
        raise InputError(f"{name} gives no log-probabilities here. Leave {option('scoring')} open to score by votes.")
    if way == "votes" and scoring is None and votes is None:
        warn(f"{name} gives no log-probabilities here, so options are scored by votes: {_VOTES} draws a question.")
    if way == "votes":
        return {"way": way, "votes": check_count("votes", _VOTES if votes is None else votes)}
    return {"way": way, "instruction": shipped.template("verbalised").strip()} if way == "verbalised" else {"way": way}


def requests_for(asked: Labels, scoring: Mapping[str, Any]) -> list[Request]:
    if scoring["way"] == "logprobs":
        return [asked]
    if scoring["way"] == "votes":
        vote = Sample(asked.context, 0, max_tokens=_VOTE_TOKENS)
        if scoring.get("schema") and len(asked.labels) <= _LONGEST_ENUM:
            vote = vote._replace(schema=_schema({VOTE_FIELD: {"type": "string", "enum": asked.labels}}))
        return [vote._replace(number=number) for number in range(scoring["votes"])]
    schema = _schema({label: {"type": "number"} for label in asked.labels})
    chat = asked.context.followed_by(scoring["instruction"])
    max_tokens = _VOTE_TOKENS + _TOKENS_PER_SHARE * len(asked.labels)
    return [Sample(chat, 0, max_tokens=max_tokens, schema=schema)]


def with_schema(scoring: Mapping[str, Any]) -> dict[str, Any]:
    """Return a way of scoring whose votes are held to a schema, on a server that can do so. Others ignore it."""
    return {**scoring, "schema": True} if scoring["way"] == "votes" else dict(scoring)


def _schema(properties: Mapping[str, object]) -> str:
    required = list(properties)
    return json.dumps({"type": "object", "properties": properties, "required": required, "additionalProperties": False})


def logprobs_from(asked: Labels, results: Sequence[Result], scoring: Mapping[str, Any]) -> Result:
    """A vote that cannot be read counts for no letter, and so lowers the mass."""
    if scoring["way"] == "logprobs":
        return results[0]
    replies = list(map(as_generation, results))
    if scoring["way"] == "votes":
        votes = Counter(label_in(each.text, asked.labels, asked.options, not each.truncated) for each in replies)
        shares = [votes[at] / len(replies) for at in range(len(asked.labels))]
    else:
        shares = (not replies[0].truncated and shares_in(replies[0].text, asked.labels)) or []
    if not any(shares):
        return Failure(Counter(map(_why_unusable, replies)).most_common(1)[0][0])
    return [math.log(share) if share else -math.inf for share in shares]


def _why_unusable(reply: Generation) -> str:
    return reply.failure or ("truncated" if reply.truncated else "unreadable")
