"""What every backend must do. Run each of `CHECKS` on a function that builds yours from keyword options."""

import json
import math
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from llmconf.backends.protocol import Backend
from llmconf.backends.requests import Chat, Failure, Generation, Labels, Likelihoods, Output, Request, Result, Sample
from llmconf.backends.usage import CallLimitError, DryRun
from llmconf.data.conversations import Message

Factory = Callable[..., Backend]
_QUESTIONS = {
    "What is the capital of Peru?": ("Quito", "Lima"),
    "Which of these is a mammal, that is, an animal that feeds its young on milk?": ("a whale", "a trout", "an ant"),
    "What is 2 + 2?": ("3", "4", "22", "5"),
}
_TOLERANCE = 0.05  # in nats: a server's arithmetic depends on what else it is doing


def fingerprint_is_stable_json(make: Factory) -> None:
    """Check that the fingerprint names a model and a revision, and is the same JSON every time."""
    fingerprint = make(cache=False).fingerprint
    assert isinstance(fingerprint["model"], str) and isinstance(fingerprint["revision"], str)
    assert json.loads(json.dumps(fingerprint, allow_nan=False)) == make(cache=False).fingerprint


def results_have_the_shape_of_their_requests(make: Factory) -> None:
    """Check that a draw keeps to its stop string, and that scores are one log-probability a text."""
    backend = make(cache=False)
    requests = _requests(backend)
    assert requests, "it supports no kind of request"
    assert backend.answer([]) == []
    for request, result in zip(requests, backend.answer(requests), strict=True):
        if isinstance(request, Sample):
            assert isinstance(result, Generation) and "\n" not in result.text
            assert result.logprob is None or result.logprob <= 0
        else:
            assert isinstance(result, list) and len(result) == len(request[1])
            assert 0 < sum(map(math.exp, result)) <= 1.001


def a_score_does_not_depend_on_its_batch_or_thread(make: Factory) -> None:
    """Check that scores agree in any order, and from several threads."""
    backend = make(cache=False)
    requests = [request for request in _requests(backend) if not isinstance(request, Sample)]
    together = backend.answer(requests)
    assert all(map(_close, together, backend.answer(requests[::-1])[::-1]))
    with ThreadPoolExecutor(3) as threads:
        assert all(map(_close, together, threads.map(lambda request: backend.answer([request])[0], requests)))


def a_rerun_makes_no_call_and_gives_the_same(make: Factory) -> None:
    """Check that a second backend answers from the first one's cache."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        first, second = (make(cache=Path(folder) / "calls.sqlite") for _ in range(2))
        assert first.answer(_requests(first)) == second.answer(_requests(second))
        assert first.usage.calls > 0 and second.usage.calls == 0


def more_draws_extend_the_earlier_ones(make: Factory) -> None:
    """Check that draws vary, and that asking for more keeps the first ones."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        backend = make(cache=Path(folder) / "calls.sqlite")
        if backend.supports("sample"):
            prompt = Chat((Message("user", next(iter(_QUESTIONS))),))
            (few,) = backend.sample([prompt], 3, max_tokens=8)
            (more,) = backend.sample([prompt], 9, max_tokens=8)
            assert few == more[:3] and len({generation.text for generation in more}) > 1


def a_budget_is_kept_and_a_dry_run_is_free(make: Factory) -> None:
    """Check that `max_calls` and `dry_run` end a run in time."""
    requests = _requests(make(cache=False))
    for options, ending in (({"max_calls": 2}, CallLimitError), ({"dry_run": True}, DryRun)):
        backend = make(cache=False, **options)
        try:
            backend.answer(requests)
        except ending:
            assert backend.usage.calls <= options.get("max_calls", 0)
        else:
            raise AssertionError(f"{options} did not end the run")


CHECKS: Sequence[Callable[[Factory], None]] = (
    fingerprint_is_stable_json,
    results_have_the_shape_of_their_requests,
    a_score_does_not_depend_on_its_batch_or_thread,
    a_rerun_makes_no_call_and_gives_the_same,
    more_draws_extend_the_earlier_ones,
    a_budget_is_kept_and_a_dry_run_is_free,
)


def _requests(backend: Backend) -> list[Request]:
    requests: list[Request] = []
    for question, options in _QUESTIONS.items():
        labels = tuple("ABCD"[: len(options)])
        listed = "".join(f"{label}. {option}\n" for label, option in zip(labels, options, strict=True))
        prompt = f"Reply with the letter of the correct option.\n\nQuestion: {question}\n{listed}Answer:"
        chat = Chat((Message("user", prompt),))
        requests += [
            Likelihoods(f"Question: {question}\nAnswer:", tuple(f" {option}" for option in options)),
            Labels(chat, labels, options),
            *(Sample(chat, number, max_tokens=8, stop=("\n",)) for number in range(2)),
        ]
    return [request for request in requests if backend.supports(request.kind)]


def _close(first: Result, second: Result) -> bool:
    assert not isinstance(first, Failure | Generation | Output) and not isinstance(
        second, Failure | Generation | Output
    )
    return all(a == b or abs(a - b) <= _TOLERANCE for a, b in zip(first, second, strict=True))
