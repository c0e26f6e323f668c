"""Asking a model which of two options holds, as judges and claim scorers do."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import cast

from llmconf.backends import Backend, Chat, Failure, Labels, Message, Run
from llmconf.backends.requests import Result
from llmconf.data.examples import Example
from llmconf.tasks import letter_scoring
from llmconf.tasks.asking import answer_for
from llmconf.text.templates import Template


def chances_of_first(
    backend: Backend,
    template: str,
    options: tuple[str, str],
    cases: Sequence[tuple[Example, Mapping[str, object]]],
    scoring: letter_scoring.Scoring,
    run: Run,
) -> list[float | Failure]:
    """For each row, with the values that the template shows, the probability of A against B."""
    prompt = Template(template)
    chats = [Chat((Message("user", prompt.render(values, row.place, with_cue=True)),)) for row, values in cases]
    asks = [Labels(chat, ("A", "B"), options) for chat in chats]
    requests = [letter_scoring.requests_for(ask, scoring) for ask in asks]
    asked = [(row, request) for (row, _), its_requests in zip(cases, requests, strict=True) for request in its_requests]
    results = iter(answer_for(backend, asked, run))
    return [
        _chance(letter_scoring.logprobs_from(ask, list(islice(results, len(its_requests))), scoring))
        for ask, its_requests in zip(asks, requests, strict=True)
    ]


def _chance(result: Result) -> float | Failure:
    if isinstance(result, Failure):
        return result
    logprobs = cast(list[float], result)
    if max(logprobs) == -math.inf:
        return Failure("unreadable")
    first, second = (math.exp(logprob - max(logprobs)) for logprob in logprobs)
    return first / (first + second)
