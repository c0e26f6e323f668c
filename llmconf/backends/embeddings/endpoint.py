"""An embedding model behind OpenAI's API, or one like it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from llmconf.backends.embeddings.embedder import Embedder
from llmconf.backends.embeddings.wire import EmbeddingReply
from llmconf.backends.openai.access import Access, ClientAccess, NamedAccess
from llmconf.backends.openai.endpoint import Endpoint, unnamed_endpoint
from llmconf.backends.openai.errors import Rejected
from llmconf.backends.openai.extra_body import ExtraBody
from llmconf.backends.openai.pacing import in_parallel
from llmconf.backends.protocol import Answers
from llmconf.backends.requests import Failure, Request, text_of
from llmconf.backends.settings import check_count
from llmconf.backends.usage import DryRun, Usage
from llmconf.errors import BackendError, FingerprintError
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.documents import Document, digest
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint, require_match
from llmconf.storage.forks import PerProcess, ProcessLock

if TYPE_CHECKING:
    from openai import OpenAI

    from llmconf.backends.openai.connection import Connection

_RESERVED_PARAMETERS = {"model", "input", "encoding_format"}
_TEXTS_PER_CALL = 32  # the most that Text Embeddings Inference takes by default
_MOST_CHARACTERS = 16_000
_FEWEST_CHARACTERS = 64
_TOO_LONG = r"too (large|long)|maximum (input|context) length|less than \d+ tokens"
_PROBE = "Which model is this?"
_SIGNATURE_LENGTH = 16
_LEAST_LIKENESS = 0.995  # the cosine between two signatures of one model

Found = dict[str, list[float] | Failure]


class EndpointEmbedder(RecomputedInCopies, Embedder):
    """A model at /embeddings. Its keywords are those of `OpenAIBackend`.

    A server can put another model behind the same name. So the fingerprint holds a signature, which is the start of
    the vector of a fixed text, and that text is embedded once whenever the model is opened.
    """

    paid = True

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        client: "OpenAI | None" = None,
        concurrency: int = 8,
        timeout: float = 300.0,
        retries: int = 8,
        extra_body: Mapping[str, object] | None = None,
        calibrated: Document | None = None,
        cache: bool | PathLike | None = None,
        max_calls: int | None = None,
        dry_run: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(cache=cache, max_calls=max_calls, dry_run=dry_run, usage=usage)
        self._name = name
        self._spec = f"embed:openai:{name}"
        self._timeout = timeout
        self._concurrency = check_count("concurrency", concurrency)
        self._retries = check_count("retries", retries, 0)
        self._access: Access = ClientAccess(client) if client else NamedAccess.of(base_url, api_key, api_key_env)
        self._calibrated = calibrated or {}
        given = ExtraBody.of(extra_body, _RESERVED_PARAMETERS)
        self._of_scores = self._calibrated.get("extra_body", {}) | given.of_scores
        self._settings = given.settings
        self._lock = ProcessLock()
        self._connection = PerProcess(self._new_connection)
        self._kind = self._endpoint.kind
        self._served: tuple[str | None, int] | None = None
        if calibrated:  # before any call, which would go to the wrong place
            require_match(calibrated, {"model": self._spec}, "The model", "the one that was calibrated")
            if calibrated["endpoint"] != "openai":
                if self._endpoint.is_openai:
                    raise unnamed_endpoint()
                self._kind = calibrated["endpoint"]  # a server may move, and be named in either way

    @property
    def fingerprint(self) -> Fingerprint:
        """The model and its signature, without the URL, which differs between machines and can hold a secret."""
        named = {"model": self._spec, "revision": self._name, "endpoint": self._kind}
        return named | {"extra_body": self._of_scores, "signature": self._signature}

    @cached_property
    def cache_scope(self) -> str:
        return digest([self._endpoint.url, self.fingerprint]).hex()

    def vectors_of(self, texts: Sequence[str]) -> Iterator[Found]:
        for finished in in_parallel(self._embed, _calls(texts), self._concurrency):
            yield {text: vector for part in finished for text, vector in part.items()}

    def cost(self, answers: Answers) -> Usage:
        return Usage()  # the connection counts each call as it returns

    def calls_left(self, cached: bool) -> int:
        """Return how many texts the calls that `max_calls` still allows can carry."""
        return super().calls_left(cached) * _TEXTS_PER_CALL

    def estimate(self, requests: Sequence[Request]) -> DryRun:
        dry_run = super().estimate(requests)
        dry_run.estimate.calls = 1 + len(_calls([text_of(request.context) for request in requests]))
        return dry_run

    def _embed(self, texts: Sequence[str], stop: threading.Event, characters: int = _MOST_CHARACTERS) -> Found:
        """Embed texts in one call. If one of them is refused, find it by halving, and shorten it until it fits."""
        try:
            return dict(zip(texts, self._post([text[:characters] for text in texts], stop), strict=True))
        except Rejected as error:
            if not (error.filtered or error.too_long or error.mentions(_TOO_LONG)):
                raise
            filtered = error.filtered
        if middle := len(texts) // 2:
            return self._embed(texts[:middle], stop) | self._embed(texts[middle:], stop)
        shorter = min(len(texts[0]), characters) // 2
        if filtered or shorter < _FEWEST_CHARACTERS:
            return {texts[0]: Failure("filtered" if filtered else "too_long")}
        return self._embed(texts, stop, shorter)

    def _post(self, texts: list[str], stop: threading.Event | None = None) -> list[list[float]]:
        body = {"model": self._name, "input": texts, "encoding_format": "float", **self._of_scores, **self._settings}
        with self._lock:
            connection = self._connection.get()
        reply = connection.post("/embeddings", body, stop)
        assert isinstance(reply, EmbeddingReply)
        if len(reply.data) != len(texts):
            raise BackendError(f"{self._endpoint.host} gave {len(reply.data)} vectors for {len(texts)} texts.")
        for item in reply.data:
            self._served = self._served or (reply.model, len(item.embedding))
            if self._served != (reply.model, len(item.embedding)):
                raise FingerprintError(f"{self._endpoint.host} now answers with another model. Calibrate again.")
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]

    @cached_property
    def _signature(self) -> list[float]:
        """The signature that the calibration or the cache knows this model by, or else a new one."""
        cache = self._cache if self._always_cached or not self._calibrated else None
        key = digest([self._endpoint.url, self._spec, self._of_scores, "signature"])
        known: list[float] = self._calibrated.get("signature") or (cache.get([key]).get(key, []) if cache else [])
        if self.dry_run:
            return known
        if self.max_calls is not None:
            self.calls_left(cached=self._cache is not None)
        (vector,) = self._post([_PROBE])
        start = np.array(vector[:_SIGNATURE_LENGTH])
        start /= np.linalg.norm(start) or 1.0
        if len(known) == len(start) and start @ known >= _LEAST_LIKENESS:
            return known
        signature: list[float] = start.round(3).tolist()
        if cache:
            cache.put({key: signature}, self._spec)
        return signature

    @cached_property
    def _endpoint(self) -> Endpoint:
        return self._access.endpoint()

    def _new_connection(self) -> "Connection":
        from llmconf.backends.openai.connection import Connection

        return Connection(self._endpoint, self._concurrency, self._timeout, self._retries, self.usage, EmbeddingReply)


def _calls(texts: Sequence[str]) -> list[Sequence[str]]:
    return [texts[start : start + _TEXTS_PER_CALL] for start in range(0, len(texts), _TEXTS_PER_CALL)]
