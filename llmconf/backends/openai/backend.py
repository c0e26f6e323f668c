"""The backend for OpenAI-compatible APIs. It imports the client only when it has a call to make."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from llmconf.backends.cache import CallCache
from llmconf.backends.openai.access import Access, ClientAccess, NamedAccess
from llmconf.backends.openai.calls import CHAT, Call, Caller
from llmconf.backends.openai.decisions import MOST_CHOICES
from llmconf.backends.openai.dialect import LABEL_TOKENS, Dialect
from llmconf.backends.openai.endpoint import Endpoint, unnamed_endpoint
from llmconf.backends.openai.errors import Rejected
from llmconf.backends.openai.extra_body import ExtraBody
from llmconf.backends.openai.pacing import Cancelled
from llmconf.backends.openai.prefixes import SharedPrefixes
from llmconf.backends.protocol import Answers, Backend
from llmconf.backends.requests import (
    CallError,
    DecisionRequest,
    Likelihoods,
    Request,
    RequestError,
    RequestKind,
    Sample,
)
from llmconf.backends.settings import check_count
from llmconf.backends.usage import CallLimitError, DryRun, Usage
from llmconf.backends.workers import side_by_side
from llmconf.errors import FingerprintError, InputError
from llmconf.storage.copies import RecomputedInCopies
from llmconf.storage.documents import Document, digest
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint, require_match
from llmconf.storage.forks import PerProcess, ProcessLock

if TYPE_CHECKING:
    from openai import OpenAI

    from llmconf.backends.openai.connection import Connection
    from llmconf.backends.openai.probe import Probe
    from llmconf.backends.openai.wire import ApiReply

_FINDINGS = ("dialect", "draws_per_call", "enforces_schemas", "echoes", "decision_model")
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
        self._of_scores, self._settings = ExtraBody.of(extra_body, _RESERVED_PARAMETERS)
        self._prefixes = SharedPrefixes()
        self._findings: dict[str, Any] = {}
        self._lock = ProcessLock()
        self._connection = PerProcess(self._new_connection)
        self._pinned = False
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
            if self._endpoint.is_openai:
                return False
            return self._dialect.continues_replies or self._finding("echoes", lambda: self._probe.echoes(), False)
        return kind != "labels" or self._dialect.top_logprobs is not None

    def decision_model(self) -> str | None:
        guess: str | None = self._name
        return self._finding("decision_model", lambda: self._probe.decision_model(), guess)

    def asked_as(self, calibrated: Document) -> Backend:
        """A new probe may find another way to ask than the calibration's did, so a copy keeps to the stored one."""
        if self._pinned or "dialect" not in calibrated or self._probed().items() <= calibrated.items():
            return self
        served = {name: value for name, value in self._probed().items() if name != "dialect" and name in calibrated}
        require_match(calibrated, served, "The model", "the one that was calibrated")
        kept = copy(self)
        kept._keep_to(calibrated)
        return kept

    def validate(self, requests: Sequence[Request]) -> None:
        other = next((r for r in requests if isinstance(r, Sample) and r.temperature != 1), None)
        if other and "temperature" not in self._dialect.parameters:
            raise InputError(f"{self._name} takes no temperature but 1; got {other.temperature:g}.")
        for request in requests:
            if isinstance(request, DecisionRequest) and len(request.labels) > MOST_CHOICES:
                raise RequestError(
                    f"it has {len(request.labels)} options, and a decision takes at most {MOST_CHOICES}.", request
                )

    def compute(self, requests: Sequence[Request]) -> Iterator[Answers]:
        return self._compute_and_keep(requests, None)

    def _compute_and_keep(self, requests: Sequence[Request], cache: CallCache | None) -> Iterator[Answers]:
        """Each thread stores its result and makes its next call, so a crash loses only the calls under way."""
        calls = self._calls(requests)
        caller = self._caller(requests)
        if caller.dialect.breakpoints:
            self._prefixes.note([call[0].context for call in calls])
        self._connect()
        spent = count(self.usage.calls)  # some requests take several calls, so each is counted before it is sent
        stop = threading.Event()

        def answer(call: Call) -> Answers:
            try:
                answers = caller.results(call, partial(self._send, stop, spent))
                self._keep(answers, cache)
            except Cancelled:  # by another call's error, which is the one to raise
                return {}
            except Exception as error:
                stop.set()
                if isinstance(error, CallError):
                    error.request = call[0]
                if isinstance(error, Rejected):
                    self._forget()
                raise
            return answers

        try:
            while calls:
                answered: set[Request] = set()
                for finished in side_by_side(answer, calls, self._concurrency):
                    answers = {request: result for part in finished.values() for request, result in part.items()}
                    answered.update(answers)
                    yield answers
                # A server may give fewer draws than were asked for.
                calls = [(request,) for call in calls for request in call if request not in answered]
        finally:
            stop.set()

    def cost(self, answers: Answers) -> Usage:
        return Usage()  # the connection counts each call as it returns

    def estimate(self, requests: Sequence[Request]) -> DryRun:
        prompts = [prompt for call in self._calls(requests) for prompt in self._prompts_sent(call[0])]
        estimate = super().estimate(prompts).estimate
        for request in requests:
            if isinstance(request, Likelihoods) and not self._dialect.continues(request.context):
                estimate.calls -= len(request.continuations)  # an echo has all its prompts in one call
        estimate.output_tokens = sum(
            (r.max_tokens if isinstance(r, Sample) else LABEL_TOKENS) + self._dialect.reasoning_tokens for r in requests
        )
        caveat = (
            "The server has not been probed, which takes a few more calls. This assumes log-probabilities: "
            "without them each question takes a draw per vote, and scoring the options' text takes more calls."
        )
        return DryRun(estimate, caveat if self._guessed else "")

    @staticmethod
    def _prompts_sent(request: Request) -> list[Request]:
        """The context of a `Likelihoods` is sent alone, and again with each continuation."""
        if not isinstance(request, Likelihoods):
            return [request]
        return [Likelihoods(request.context, (ending,)) for ending in ("", *request.continuations)]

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
        return list(map(tuple, calls))

    def _caller(self, requests: Sequence[Request]) -> Caller:
        has_schemas = any(isinstance(request, Sample) and request.schema for request in requests)
        return Caller(
            self._name,
            self._dialect,
            self._settings,
            self._prefixes,
            raw_logprobs=self._endpoint.is_openai,
            holds_to_schema=has_schemas and self._enforces_schemas(),
        )

    def _send(
        self, stop: threading.Event, spent: Iterator[int], path: str, body: Mapping[str, object], request: Request
    ) -> "ApiReply":
        if self.max_calls is not None and next(spent) >= self.max_calls:
            raise CallLimitError(self.max_calls, cached=self._cache is not None)
        reply = self._connect().post(path, body, stop)
        probed = self._probed()
        revision = request.revision if isinstance(request, DecisionRequest) else probed["revision"]
        self._require_same("revision", reply.model, revision)
        if "deployment" in probed or not self._pinned:  # an older calibration does not say which it was made on
            self._require_same("deployment", reply.deployment, probed.get("deployment"))
        return reply

    def _require_same(self, field: str, reported: str | None, expected: str | None) -> None:
        if reported and reported != expected:
            self._forget()
            advice = "Calibrate again" if self._pinned else "Run again to start on the new model"
            remedy = "model version that does not change" if field == "revision" else "model group with one model in it"
            raise FingerprintError(
                f"{self._endpoint.host} now answers with another model: the fingerprint field {field!r} is "
                f"{reported!r}, not {expected!r}. {advice}, or name a {remedy}."
            )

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

        def post(path: str, body: Mapping[str, object], retries: int | None = None) -> "ApiReply":
            if self.max_calls is not None:
                self.calls_left(cached=self._cache is not None)
            return self._connect().post(path, {**body, **self._settings} if path == CHAT else body, retries=retries)

        return Probe(post, self._name, self._endpoint.host, self._of_scores)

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
                keys = self._finding_keys(name)
                if cache and (stored := cache.get(keys)):
                    self._findings[name] = next(stored[key] for key in keys if key in stored)
                elif self.dry_run:
                    self._findings[name] = guess
                    self._guessed = self._guessed or name == "dialect"
                else:
                    self._findings[name] = ask()
                    if cache and self._findings[name] is not None:  # a missing endpoint may be opened later
                        cache.put({keys[0]: self._findings[name]}, f"openai:{self._name}")
            finding: Finding = self._findings[name]
            return finding

    def _finding_keys(self, name: str) -> list[bytes]:
        """The key that a finding is stored under, and the one that older caches have it under."""
        bodies = (self._of_scores, self._of_scores | self._settings)
        return [digest([self._endpoint.url, self._name, body, "probe", name]) for body in bodies]

    def _forget(self) -> None:
        """Drop the stored findings of a server that has changed, so that the next run probes again."""
        if self._cache and self._cache.path.exists():
            self._cache.remove([key for name in _FINDINGS for key in self._finding_keys(name)])

    def _keep_to(self, calibrated: Document) -> None:
        if not self._endpoint.is_openai and calibrated["endpoint"] != "openai":
            self._kind = calibrated["endpoint"]  # a server may move, and be named in either way
        elif calibrated["endpoint"] != "openai":
            raise unnamed_endpoint()
        dialect = calibrated["dialect"] | {"always": calibrated["dialect"]["always"] | self._of_scores}
        served = {name: calibrated[name] for name in ("revision", "deployment") if name in calibrated}
        self._findings = {"dialect": served | {"dialect": dialect}}
        self._pinned = True
