"""The base of every embedding model."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmconf.backends.protocol import Answers, Backend
from llmconf.backends.rehearsal import draws_for, replies_are_made_up
from llmconf.backends.requests import Failure, Likelihoods, Request, RequestKind, Result, text_of
from llmconf.backends.runs import SERVING, Run
from llmconf.errors import BackendError

Vectors = NDArray[np.float32]
_MADE_UP_DIMENSIONS = 16
_DECIMALS = 8  # as fine as float32 is, and half as long in the cache


class Embedder(Backend):
    """A model that gives each text a vector. A subclass gives `fingerprint` and `vectors_of`.

    A request is a `Likelihoods` without continuations, and its list of numbers is the vector. So vectors go through
    the same cache, budget and dry run as all other results.
    """

    deterministic = True

    @abstractmethod
    def vectors_of(self, texts: Sequence[str]) -> Iterable[Mapping[str, ArrayLike | Failure]]:
        """Yield each text's vector, of any length, in batches as they are finished."""

    def supports(self, kind: RequestKind) -> bool:
        return True  # so that `validate` refuses what is meant for a language model, and says why

    def validate(self, requests: Sequence[Request]) -> None:
        if any(request != _request(text_of(request.context)) for request in requests):
            raise BackendError(
                f"{self.fingerprint['model']} is an embedding model, which can only choose from a list of labels or "
                "tools. This needs a language model: hf:NAME or openai:NAME."
            )

    def compute(self, requests: Sequence[Request]) -> Iterator[Answers]:
        for batch in self.vectors_of([text_of(request.context) for request in requests]):
            yield {_request(text): self._as_result(vector) for text, vector in batch.items()}

    def stand_in(self, request: Request) -> Result:
        draws = draws_for(request)
        return self._as_result([draws.gauss() for _ in range(_MADE_UP_DIMENSIONS)])

    def embed(self, texts: Sequence[str], run: Run = SERVING) -> list[Vectors | Failure]:
        """Return each text's vector at unit length, or why it has none."""
        results = self.answer(list(map(_request, texts)), run.named("Embedding"))
        if replies_are_made_up():  # cached vectors have another length
            results = [self.stand_in(_request(text)) for text in texts]
        return [result if isinstance(result, Failure) else np.array(result, dtype=np.float32) for result in results]

    def between_batches(self, rows: int) -> AbstractContextManager[None]:
        """Return the context in which to compute on the vectors of so many rows, without slowing the next ones."""
        return nullcontext()

    def _as_result(self, vector: ArrayLike | Failure) -> Result:
        if isinstance(vector, Failure):
            return vector
        values = np.asarray(vector, dtype=np.float64)
        length = float(np.linalg.norm(values))
        if not np.isfinite(length):
            raise BackendError(f"{self.fingerprint['model']} gave a vector with numbers that are not finite.")
        if not length:
            return Failure("unreadable")
        rounded: list[float] = (values / length).round(_DECIMALS).tolist()
        return rounded


def _request(text: str) -> Likelihoods:
    return Likelihoods(text, ())
