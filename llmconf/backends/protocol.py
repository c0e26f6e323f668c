"""The base of every backend: the public methods, the cache, the progress bar and the budget."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from llmconf.backends.cache import CallCache
from llmconf.backends.deadlines import require_time_left
from llmconf.backends.rehearsal import CHARACTERS_PER_TOKEN, Rehearsal, current_rehearsal, draws_for, stand_in
from llmconf.backends.requests import (
    Chat,
    Context,
    Failure,
    Generation,
    Likelihoods,
    Output,
    Request,
    RequestKind,
    Result,
    Sample,
    text_of,
)
from llmconf.backends.runs import SERVING, Run
from llmconf.backends.settings import check_count, sampling_settings
from llmconf.backends.usage import CallLimitError, DryRun, Usage
from llmconf.errors import BackendError, InputError, option
from llmconf.storage.documents import Document, digest
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint, require_match
from llmconf.terminal import progress_bar
from llmconf.text.json_values import json_in

if TYPE_CHECKING:
    from pydantic import BaseModel

Shape = TypeVar("Shape", bound="BaseModel")
Answers = Mapping[Request, Result]
_TOKENS_PER_MESSAGE = 8


class Backend(ABC):
    """A model that answers requests in batches. `llmconf.backend` opens one.

    To write your own, give a subclass `fingerprint`, `supports` and `compute`. Set its `deterministic` to True if a
    request always gets the same result, so that repeated questions share one call.

    Args:
        cache: Whether to keep results on disk, or the file to keep them in. By default they are kept in batch work,
            such as calibrating, and not in serving.
        max_calls: Stop with `CallLimitError` once this many calls are made. A rerun goes on from the cache.
        dry_run: Make no call, and end the job with `DryRun`, which holds an estimate of its cost.
        usage: A `Usage` to count calls and tokens into, which several backends can share.
    """

    paid: ClassVar[bool] = False  # whether a read-out that takes many calls is left out unless asked for
    deterministic: bool = False  # whether a request always gets the same result, so that repeats can share one call
    _draw_type: ClassVar[type[Generation | Output]] = Generation  # what answers a `Sample`

    def __init__(
        self,
        cache: bool | PathLike | None = None,
        max_calls: int | None = None,
        dry_run: bool = False,
        usage: Usage | None = None,
    ) -> None:
        self.usage = usage or Usage()
        self.dry_run = dry_run
        self.max_calls = None if max_calls is None else check_count("max_calls", max_calls, least=0)
        path = None if isinstance(cache, bool) else cache
        self._cache = None if cache is False else CallCache(path)
        self._always_cached = cache is not None

    @property
    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """All that the results depend on, as JSON values. `model` and `revision` are required."""

    @abstractmethod
    def supports(self, kind: RequestKind) -> bool:
        """Tell whether it answers requests of this kind: likelihoods, labels or sample."""

    @abstractmethod
    def compute(self, requests: Sequence[Request]) -> Iterable[Answers]:
        """Yield dicts from request to result, in any order. Each is stored before the next is taken."""

    def validate(self, requests: Sequence[Request]) -> None:  # noqa: B027
        """Raise `RequestError` for a request that `compute` could not take, without running the model."""

    def require_calibrated(self, calibrated: Document) -> None:
        """Refuse to stand in for the model with this fingerprint, unless it is that model."""
        require_match(calibrated, self.fingerprint, "The model", "the one that was calibrated")

    def asked_as(self, calibrated: Document) -> "Backend":
        """Return this model, set to be asked in the way that a fingerprint describes, if there are several ways."""
        return self

    def decision_model(self) -> str | None:
        """Name the model that answers a `DecisionRequest`, or return None if there is no such endpoint."""
        return None

    def cost(self, answers: Answers) -> Usage:
        """Return what a batch from `compute` cost."""
        return Usage(calls=len(answers))

    def estimate(self, requests: Sequence[Request]) -> DryRun:
        """Estimate the most that these requests would cost, from the length of their text."""
        total = Usage(calls=len(requests))
        for request in requests:
            scored = "".join(request.continuations) if isinstance(request, Likelihoods) else ""
            total.input_tokens += math.ceil((len(text_of(request.context)) + len(scored)) / CHARACTERS_PER_TOKEN)
            total.input_tokens += _TOKENS_PER_MESSAGE * len(getattr(request.context, "messages", ()))
            total.output_tokens += request.max_tokens if isinstance(request, Sample) else 0
        return DryRun(total)

    def stand_in(self, request: Request) -> Result:
        """Make up a result, from which a dry run goes on to count the next step."""
        result = stand_in(request)
        if isinstance(result, Generation) and self._draw_type is Output:
            return Output(result.text, confidence=draws_for(request).uniform(0, 0.01))
        return result

    def loglikelihoods(
        self, contexts: Sequence[Context], continuations: Sequence[Sequence[str]]
    ) -> list[NDArray[np.float64]]:
        """Return, for each context, the log-probability of each of its continuations."""
        if any(isinstance(texts, str) for texts in continuations) or len(_listed(contexts)) != len(continuations):
            raise InputError("Pass a list of contexts, and for each context a list of continuations.")
        results = self.answer(list(map(Likelihoods, contexts, map(tuple, continuations))))
        if failure := next((result for result in results if isinstance(result, Failure)), None):
            raise BackendError(f"{self.fingerprint['model']} gave no likelihoods: {failure.reason}.")
        return [np.array(result, dtype=np.float64) for result in results]

    def sample(
        self,
        prompts: Sequence[Context],
        n: int = 1,
        *,
        max_tokens: int = 256,
        temperature: float = 1.0,
        stop: Sequence[str] = (),
        seed: int = 0,
    ) -> list[list[Generation]]:
        """Draw `n` replies to each of the `prompts`. The first draws are the same however many are asked for.

        Args:
            max_tokens: The most tokens of a reply.
            temperature: The temperature at which replies are drawn, from the model's whole distribution.
            stop: The texts that end a reply.
            seed: The seed of the draws.
        """
        n = check_count("n", n)
        settings = sampling_settings(max_tokens, temperature, stop, seed)
        drawn = self.generate(
            [Sample(prompt, number, **settings) for prompt in _listed(prompts) for number in range(n)]
        )
        return [drawn[start : start + n] for start in range(0, len(drawn), n)]

    def structured(
        self, prompts: Sequence[Context], shape: type[Shape], *, max_tokens: int = 1024, seed: int = 0
    ) -> list[Shape | None]:
        """Return a reply to each prompt as the pydantic model `shape`, or None where the reply does not fit it."""
        from pydantic import ValidationError

        def parse(reply: Generation) -> Shape | None:
            try:
                return shape.model_validate(json_in(reply.text))
            except ValidationError:
                return None

        schema = json.dumps(shape.model_json_schema())
        instruction = f"Reply with JSON alone, following this schema:\n{schema}"
        asked = [
            prompt.followed_by(instruction) if isinstance(prompt, Chat) else f"{prompt}\n\n{instruction}\n"
            for prompt in _listed(prompts)
        ]
        settings = sampling_settings(max_tokens, 1.0, (), seed)
        return list(map(parse, self.generate([Sample(prompt, 0, schema=schema, **settings) for prompt in asked])))

    def generate(self, requests: Sequence[Sample], run: Run = SERVING) -> list[Generation]:
        """Answer requests for draws. A failure becomes a `Generation` without text."""
        return list(map(as_generation, self.answer(requests, run)))

    def answer(self, requests: Sequence[Request], run: Run = SERVING) -> list[Result]:
        """Return results in the order asked. Equal requests are computed once, and cached ones not at all."""
        cache = self._cache if run.cache or self._always_cached else None
        requests = self._as_computed(requests)
        results, missing = self._prepare(requests, cache)
        if rehearsal := self._rehearsal():
            results |= rehearsal.made_up(self, missing)
            return [results[request] for request in requests]
        self.usage.add(Usage(cached=len(results)))
        with progress_bar(run.progress, len(missing)) as advance:
            while missing:
                require_time_left()
                # No request takes more than one call.
                allowed = len(missing) if self.max_calls is None else self.calls_left(cached=cache is not None)
                for answers in self._compute_and_keep(missing[:allowed], cache):
                    results.update(answers)
                    advance(len(answers))
                    require_time_left()
                missing = missing[allowed:]
        if cache:  # after an error, the next use of the cache does this
            cache.settle()
        return [results[request] for request in requests]

    def check(self, requests: Sequence[Request]) -> None:
        """Fail now if a batch job would fail on one of these later."""
        self._prepare(self._as_computed(requests), self._cache)

    def calls_left(self, cached: bool) -> int:
        """Return how many calls `max_calls` still allows, or raise `CallLimitError` if there are none."""
        assert self.max_calls is not None
        if self.usage.calls >= self.max_calls:
            raise CallLimitError(self.max_calls, cached)
        return self.max_calls - self.usage.calls

    @cached_property
    def cache_scope(self) -> str:
        """The part of every cache key that names the model. Only backends on which it is equal share results."""
        return digest(self.fingerprint).hex()

    @property
    def _model_name(self) -> str:
        return str(self.fingerprint["model"])

    def _key(self, request: Request) -> bytes:
        """Make a request's cache key. That of a first asking leaves out `repeat`, as stored caches do."""
        return digest([self.cache_scope, request if request.repeat else request[:-1]])

    def _as_computed(self, requests: Sequence[Request]) -> Sequence[Request]:
        if not self.deterministic:
            return requests
        return [request._replace(repeat=0) if request.repeat else request for request in requests]

    def _prepare(
        self, requests: Sequence[Request], cache: CallCache | None
    ) -> tuple[dict[Request, Result], list[Request]]:
        """Return the results that the cache holds, and the other requests, checked."""
        distinct = list(dict.fromkeys(requests))
        found: dict[Request, Result] = {}
        if cache:
            keys = {self._key(request): request for request in distinct}
            for key, stored in cache.get(list(keys)).items():
                if self._can_answer(keys[key], stored):
                    found[keys[key]] = self._draw_type(*stored) if isinstance(keys[key], Sample) else stored
        missing = [request for request in distinct if request not in found]
        for kind in {request.kind for request in missing}:
            if not (self.dry_run or self.supports(kind)):
                raise BackendError(f"{self.fingerprint['model']} cannot give {_GIVES[kind]} here.")
        self.validate(missing)
        if rehearsal := self._rehearsal():
            rehearsal.note(self, self._model_name, list(found), missing)
        elif self.dry_run:
            dry_run = self.estimate(missing)
            dry_run.estimate.cached = len(found)
            raise dry_run
        return found, missing

    def _can_answer(self, request: Request, stored: object) -> bool:
        """Tell whether a cached value has the form of this request's result. Old entries have no checksum."""
        if not (isinstance(stored, list) and stored):
            return False
        if isinstance(request, Sample):
            has_text = self._draw_type is Output or isinstance(stored[0], str)
            return has_text and len(stored) <= len(self._draw_type._fields)
        asked = request.continuations if isinstance(request, Likelihoods) else request.labels
        has_length = len(stored) == len(asked) or not asked  # a vector may have any length
        return has_length and set(map(type, stored)) <= {int, float}

    def _rehearsal(self) -> Rehearsal | None:
        rehearsal = current_rehearsal()
        return rehearsal if rehearsal and (self.dry_run or rehearsal.has_begun) else None

    def _compute_and_keep(self, requests: Sequence[Request], cache: CallCache | None) -> Iterator[Answers]:
        for answers in self.compute(requests):
            self._keep(answers, cache)
            yield answers

    def _keep(self, answers: Answers, cache: CallCache | None) -> None:
        self.usage.add(self.cost(answers))
        usable = {request: result for request, result in answers.items() if not isinstance(result, Failure)}
        if any(value != value for result in usable.values() for value in result):  # true of NaN alone
            raise BackendError(
                f"{self.fingerprint['model']} gave NaN scores. On a local model, set {option('dtype')} to float32."
            )
        if cache and usable:
            cache.put_quickly({self._key(request): result for request, result in usable.items()}, self._model_name)


_GIVES = {
    "likelihoods": "the likelihood of given text",
    "labels": "log-probabilities",
    "sample": "samples",
    "decision": "decisions",
}


def as_generation(result: Result) -> Generation:
    """Return the result of a `Sample` as a `Generation`, also where it failed."""
    if isinstance(result, Failure):
        return Generation("", failure=result.reason)
    assert isinstance(result, Generation)
    return result


def _listed(contexts: Sequence[Context]) -> Sequence[Context]:
    if isinstance(contexts, str | Chat) or not all(isinstance(context, str | Chat) for context in contexts):
        raise InputError("Pass a list of prompts, each a text or a Chat.")
    return contexts
