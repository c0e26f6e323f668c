"""What a backend is asked, and the bookkeeping that all backends share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmconf.backends.cache import CallCache
from llmconf.data.conversations import Message
from llmconf.errors import BackendError, InputError
from llmconf.storage.documents import digest
from llmconf.storage.files import PathLike
from llmconf.terminal import progress_bar


class Chat(NamedTuple):
    """A conversation whose text is only ever text, and the words that open the reply to it."""

    messages: tuple[Message, ...]
    cue: str = ""


class Request(NamedTuple):
    """The log-likelihood of each continuation after a context, which is raw text or a chat."""

    context: str | Chat
    continuations: tuple[str, ...]


class RequestError(InputError):
    """The model cannot take this request. Whoever built it can say which row it came from."""

    def __init__(self, message: str, request: Request) -> None:
        super().__init__(message)
        self.request = request


@dataclass
class Usage:
    """Distinct requests that the model answered, and that the cache answered."""

    calls: int = 0
    cached: int = 0


class Backend(ABC):
    """A model that scores text in batches.

    A subclass gives `fingerprint` and `compute`, and inherits the cache, the progress bar and the counts.
    `cache` is True, False or a file; None means on for batch work and off for serving. Backends that are
    given one `usage` count into it together.
    """

    def __init__(self, cache: bool | PathLike | None = None, usage: Usage | None = None) -> None:
        self.usage = usage or Usage()
        self._cache = None if cache is False else CallCache(None if cache in (None, True) else cache)
        self._always_cached = cache is not None

    @property
    @abstractmethod
    def fingerprint(self) -> dict[str, Any]:
        """All that the results depend on, as JSON values. `model` and `revision` are required."""

    @abstractmethod
    def compute(self, requests: Sequence[Request]) -> Iterator[dict[Request, list[float]]]:
        """Yield results in any order as they are finished. Each batch is stored before the next."""

    def validate(self, requests: Sequence[Request]) -> None:  # noqa: B027
        """Raise `RequestError` for a request that `compute` could not take, without running the model."""

    def loglikelihoods(
        self, contexts: Sequence[str | Chat], continuations: Sequence[Sequence[str]]
    ) -> list[NDArray[np.float64]]:
        """For each context, the log-probability of each of its continuations."""
        if isinstance(contexts, str) or any(isinstance(texts, str) for texts in continuations):
            raise InputError("Pass a list of contexts, and for each context a list of continuations.")
        if len(contexts) != len(continuations):
            raise InputError(f"Got {len(contexts)} contexts and {len(continuations)} lists of continuations.")
        requests = list(map(Request, contexts, map(tuple, continuations)))
        return [np.array(result, dtype=np.float64) for result in self.answer(requests)]

    def answer(self, requests: Sequence[Request], batch_job: str | None = None) -> list[list[float]]:
        """Results in the order asked. Equal requests are computed once, and cached ones not at all.

        `batch_job` names the work for a progress bar, and says that it is not serving.
        """
        cache = self._cache if batch_job or self._always_cached else None
        results, missing = self._look_up(requests, cache)
        self.usage.cached += len(results)
        self.validate(missing)
        batches = self.compute(missing) if missing else ()
        with progress_bar(batch_job, len(missing)) as advance:
            for batch in batches:
                if any(math.isnan(value) for result in batch.values() for value in result):
                    raise BackendError(f"{self.fingerprint['model']} gave NaN scores. Try dtype float32.")
                if cache:
                    cache.put({self._key(request): result for request, result in batch.items()})
                results.update(batch)
                self.usage.calls += len(batch)
                advance(len(batch))
        return [results[request] for request in requests]

    def check(self, requests: Sequence[Request]) -> None:
        """Fail now if a batch job would fail on one of these later."""
        self.validate(self._look_up(requests, self._cache)[1])

    @cached_property
    def _identity(self) -> str:
        return digest(self.fingerprint).hex()

    def _key(self, request: Request) -> bytes:
        return digest([self._identity, "loglikelihoods", request])

    def _look_up(
        self, requests: Sequence[Request], cache: CallCache | None
    ) -> tuple[dict[Request, list[float]], list[Request]]:
        distinct = list(dict.fromkeys(requests))
        found = {}
        if cache:
            keys = {self._key(request): request for request in distinct}
            found = {keys[key]: result for key, result in cache.get(list(keys)).items()}
        return found, [request for request in distinct if request not in found]
