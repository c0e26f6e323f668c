"""The backend for OpenAI-compatible APIs. It imports the client only when it has a call to make."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from llmconf.backends.openai import reading
from llmconf.backends.openai.access import Access, ClientAccess, NamedAccess
from llmconf.backends.openai.dialect import LABEL_TOKENS, Dialect, echo_body, schema_format
from llmconf.backends.openai.endpoint import Endpoint, unnamed_endpoint
from llmconf.backends.openai.errors import Rejected
from llmconf.backends.openai.pacing import in_parallel
from llmconf.backends.protocol import Answers, Backend
from llmconf.backends.requests import (
    Failure,
    Labels,
    Likelihoods,
    Request,
    RequestKind,
    Result,
    Sample,
    TooLongError,
    text_of,
)
from llmconf.backends.settings import check_count
from llmconf.backends.usage import DryRun, Usage
from llmconf.errors import FingerprintError, InputError
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.documents import Document, as_stored, digest
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint
from llmconf.storage.forks import PerProcess, ProcessLock

if TYPE_CHECKING:
    from openai import OpenAI

    from llmconf.backends.openai.connection import Connection
    from llmconf.backends.openai.probe import Probe
    from llmconf.backends.openai.wire import Reply

_FINDINGS = ("dialect", "draws_per_call", "enforces_schemas", "echoes")
_RESERVED_PARAMETERS = {
    "model",
    "messages",
    "n",
    "stream",
    "temperature",
    "seed",
    "logprobs",
    "top_logprobs",
    "max_tokens",
}

Finding = TypeVar("Finding")
Call = Sequence[Request]  # the requests that one HTTP call answers


class OpenAIBackend(RecomputedInCopies, Backend):
    """A model behind OpenAI's API or one like it.

    base_url     default: OPENAI_BASE_URL, or else OpenAI. Only those two are sent OPENAI_API_KEY.
    api_key_env  the environment variable that holds the key for this host; or pass api_key
    client       an openai client to use, in place of the three above
    concurrency  the most calls at once
    timeout      seconds for one attempt, until the end of its reply
    retries      how often a call is repeated after a 429, a 5xx, a timeout or a broken reply
    extra_body   further parameters for every chat request
    calibrated   a fingerprint to keep to, in place of a probe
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
        self._timeout = timeout
        self._concurrency = check_count("concurrency", concurrency)
        self._retries = check_count("retries", retries, 0)
        self._access: Access = ClientAccess(client) if client else NamedAccess.of(base_url, api_key, api_key_env)
        self._extra_body = as_stored(extra_body or {})
        if reserved := _RESERVED_PARAMETERS.intersection(self._extra_body):
            raise InputError(f"extra_body cannot hold {min(reserved)!r}, which llmconf sets for each request.")
        self._findings: dict[str, Any] = {}
        self._lock = ProcessLock()
        self._connection = PerProcess(self._new_connection)
        self._pinned = calibrated is not None
        self._guessed = False
        self._kind = self._endpoint.kind
        if calibrated is not None:
            self._keep_to(calibrated)

    @property
    def fingerprint(self) -> Fingerprint:
        """The model and the way it is asked, without the URL, which differs between machines and can hold a secret."""
        return {"model": f"openai:{self._name}", "endpoint": self._kind, **self._probed()}

    @cached_property
    def cache_scope(self) -> str:
        return digest([self._endpoint.url, self._name, self._probed()]).hex()

    def supports(self, kind: RequestKind) -> bool:
        if kind == "likelihoods":
            return not self._endpoint.is_openai and bool(self._finding("echoes", lambda: self._probe.echoes(), False))
        return kind == "sample" or self._dialect.top_logprobs is not None

    def validate(self, requests: Sequence[Request]) -> None:
        other = next((r for r in requests if isinstance(r, Sample) and r.temperature != 1), None)
        if other and "temperature" not in self._dialect.parameters:
            raise InputError(f"{self._name} takes no temperature but 1; got {other.temperature:g}.")

    def compute(self, requests: Sequence[Request]) -> Iterator[Answers]:
        calls = self._calls(requests)
        self._connect()
        while calls:
            answered: set[Request] = set()
            for finished in in_parallel(self._call, calls, self._concurrency):
                answers = {request: result for part in finished for request, result in part.items()}
                answered.update(answers)
                yield answers
            # A server may give fewer draws than were asked for.
            calls = [[request] for call in calls for request in call if request not in answered]

    def cost(self, answers: Answers) -> Usage:
        return Usage()  # the connection counts each call as it returns

    def estimate(self, requests: Sequence[Request]) -> DryRun:
        estimate = super().estimate([call[0] for call in self._calls(requests)]).estimate
        estimate.output_tokens = sum(
            (r.max_tokens if isinstance(r, Sample) else LABEL_TOKENS) + self._dialect.reasoning_tokens for r in requests
        )
        caveat = (
            "The server has not been probed, which takes a few more calls. This assumes log-probabilities: "
            "without them each question takes a draw per vote, and with echo scoring two more calls."
        )
        return DryRun(estimate, caveat if self._guessed else "")

    def _calls(self, requests: Sequence[Request]) -> list[Call]:
        """Group requests into calls. Consecutive draws of a prompt share one where the server honours n."""
        calls: list[list[Request]] = []
        for request in requests:
            last = calls[-1][-1] if calls else None
            follows = isinstance(last, Sample) and request == last._replace(number=last.number + 1)
            if follows and len(calls[-1]) < self._draws_per_call():
                calls[-1].append(request)
            else:
                calls.append([request])
        if any(isinstance(request, Sample) and request.schema for request in requests):
            self._enforces_schemas()  # asked now, not by every thread at once
        return list(calls)

    def _call(self, call: Call, stop: threading.Event) -> dict[Request, Result]:
        first = call[0]
        try:
            reply = self._connect().post(*self._request(call), stop)
        except Rejected as error:
            if error.filtered:
                return dict.fromkeys(call, Failure("filtered"))
            if error.too_long:
                raise TooLongError(f"the prompt is beyond the model's context. {error}", first) from None
            self._forget()
            raise
        self._check(reply, first)
        if isinstance(first, Likelihoods):
            return {first: reading.echoed(reply, len(first.continuations))}
        if isinstance(first, Labels):
            return {first: reading.label_logprobs(reply.choices[0], first.labels)}
        # Some servers report log-probabilities after temperature, which makes no difference at 0 and 1.
        raw = first.temperature in (0, 1) or self._endpoint.is_openai
        counted = sum(len(choice.tokens) for choice in reply.choices) == reply.counts.completion_tokens
        choices = sorted(reply.choices, key=lambda choice: choice.index)
        return {request: reading.generation(c, first, raw, counted) for request, c in zip(call, choices, strict=False)}

    def _request(self, call: Call) -> tuple[str, dict[str, object]]:
        first = call[0]
        dialect = self._dialect
        if isinstance(first, Likelihoods):
            text = text_of(first.context)
            return "/completions", echo_body(self._name, [text.rstrip(" "), *(text + t for t in first.continuations)])
        if isinstance(first, Labels):
            body = dialect.body(
                self._name, first.context, LABEL_TOKENS, temperature=1.0, seed=Sample(first.context, 0).draw_seed
            )
            return "/chat/completions", dialect.with_logprobs(body)
        stop = [] if dialect.reasons else list(first.stop[:4])  # a stop string would end the thoughts as well
        body = dialect.body(
            self._name, first.context, first.max_tokens, temperature=first.temperature, seed=first.draw_seed, stop=stop
        )
        if len(call) > 1:
            body["n"] = len(call)
        if first.schema and self._enforces_schemas():
            body |= schema_format(json.loads(first.schema))
        return "/chat/completions", dialect.with_logprobs(body, listed=1)

    def _check(self, reply: "Reply", request: Request) -> None:
        if reply.model and reply.model != (expected := self._probed()["revision"]):
            self._forget()
            advice = "Calibrate again" if self._pinned else "Run again to start on the new model"
            raise FingerprintError(
                f"{self._endpoint.host} now answers with another model: the fingerprint field 'revision' is "
                f"{reply.model!r}, not {expected!r}. {advice}, or name a model version that does not change."
            )
        if reading.cut_by_ollama(reply, text_of(request.context)):
            raise TooLongError("Ollama cut the prompt to its context. Raise OLLAMA_CONTEXT_LENGTH.", request)

    @cached_property
    def _endpoint(self) -> Endpoint:
        return self._access.endpoint()

    def _connect(self) -> "Connection":
        with self._lock:
            return self._connection.get()

    def _new_connection(self) -> "Connection":
        from llmconf.backends.openai.connection import Connection

        return Connection(self._endpoint, self._concurrency, self._timeout, self._retries, self.usage)

    @property
    def _probe(self) -> "Probe":
        from llmconf.backends.openai.probe import Probe

        def post(path: str, body: Mapping[str, object], retries: int | None = None) -> "Reply":
            if self.max_calls is not None:
                self.calls_left(cached=self._cache is not None)
            return self._connect().post(path, body, retries=retries)

        return Probe(post, self._name, self._endpoint.host, self._extra_body)

    @cached_property
    def _dialect(self) -> Dialect:
        return Dialect.from_dict(self._probed()["dialect"])

    def _probed(self) -> Document:
        guess: dict[str, object] = {"revision": self._name, "dialect": Dialect(top_logprobs=20).to_dict()}
        return self._finding("dialect", lambda: self._probe.dialect(), guess)

    def _draws_per_call(self) -> int:
        return int(self._finding("draws_per_call", lambda: self._probe.draws_per_call(self._dialect), 1))

    def _enforces_schemas(self) -> bool:
        return bool(self._finding("enforces_schemas", lambda: self._probe.enforces_schemas(self._dialect), False))

    def _finding(self, name: str, ask: Callable[[], Finding], guess: Finding) -> Finding:
        """Return what the probe found, from the cache if it is there: a rerun makes no call at all."""
        with self._lock:
            if name not in self._findings:
                cache = self._cache if self._always_cached or not self._pinned else None
                key = self._finding_key(name)
                if cache and (stored := cache.get([key])):
                    self._findings[name] = stored[key]
                elif self.dry_run:
                    self._findings[name] = guess
                    self._guessed = self._guessed or name == "dialect"
                else:
                    self._findings[name] = ask()
                    if cache:
                        cache.put({key: self._findings[name]}, f"openai:{self._name}")
            finding: Finding = self._findings[name]
            return finding

    def _finding_key(self, name: str) -> bytes:
        return digest([self._endpoint.url, self._name, self._extra_body, "probe", name])

    def _forget(self) -> None:
        """Drop the stored findings of a server that has changed, so that the next run probes again."""
        if self._cache and self._cache.path.exists():
            self._cache.remove(list(map(self._finding_key, _FINDINGS)))

    def _keep_to(self, calibrated: Document) -> None:
        if not self._endpoint.is_openai and calibrated["endpoint"] != "openai":
            self._kind = calibrated["endpoint"]  # a server may move, and be named in either way
        elif calibrated["endpoint"] != "openai":
            raise unnamed_endpoint()
        dialect = calibrated["dialect"] | {"always": calibrated["dialect"]["always"] | self._extra_body}
        self._findings["dialect"] = {"revision": calibrated["revision"], "dialect": dialect}
