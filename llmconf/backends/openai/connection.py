"""One HTTP call, with the only layer of retries."""

import json
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import partial

import httpx2
import openai
import tenacity
from pydantic import ValidationError

from llmconf.backends.deadlines import DeadlineError, require_time_left, seconds_left, until
from llmconf.backends.openai.endpoint import Endpoint
from llmconf.backends.openai.errors import (
    Rejected,
    Unavailable,
    details_of,
    explanation_in,
    is_garbled,
    names_a_row_failure,
    row_failure_in,
)
from llmconf.backends.openai.pacing import Throttle
from llmconf.backends.openai.wire import ApiReply, Choice, DecisionReply
from llmconf.backends.usage import Usage
from llmconf.errors import BackendError, option
from llmconf.storage.documents import digest

_BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, max=20)
_LONGEST_WAIT = 300.0
_ATTEMPTS_AT_FIRST_CONTACT = 3  # a server that has never answered is more likely mistyped than busy
_REDRAWS = 2  # of a reply that the server could not parse
_INPUT_TOO_LARGE = "is too large to process"  # which llama.cpp says with status 500
_HEADERS_READ = ("retry-after", "x-litellm-model")
_NO_CREDIT = ("insufficient_quota", "billing_hard_limit_reached", "billing_not_active")


class _Transient(Exception):
    def __init__(self, cause: str, retry_after: float = 0.0, unreachable: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.unreachable = unreachable


class Connection:
    """One process's client for a server, which retries calls, paces them and counts their cost."""

    def __init__(
        self,
        endpoint: Endpoint,
        concurrency: int,
        timeout: float,
        retries: int,
        usage: Usage,
        reply_type: type[ApiReply] = ApiReply,
    ) -> None:
        self._reply_type = reply_type
        self._endpoint = endpoint
        self._retries = retries
        self._timeout = timeout
        self._usage = usage
        self._client = endpoint.client(timeout)
        self._throttle = Throttle(concurrency)
        self._has_answered = False

    def post(
        self, path: str, body: Mapping[str, object], stop: threading.Event | None = None, retries: int | None = None
    ) -> ApiReply:
        """Make a call. Raise `Rejected` if the server will not take it, and `Unavailable` after the last retry."""
        stop = stop or threading.Event()
        for _ in range(_REDRAWS):
            try:
                return self._post_through_outages(path, body, stop, retries)
            except Rejected as error:
                if error.row_failure != "unreadable":
                    raise
            if "seed" in body:  # the same seed would garble the reply again
                body = {**body, "seed": int.from_bytes(digest(body["seed"])[:4]) >> 2}
        return self._post_through_outages(path, body, stop, retries)

    def _post_through_outages(
        self, path: str, body: Mapping[str, object], stop: threading.Event, retries: int | None
    ) -> ApiReply:
        attempts = 1 + min(self._retries, self._retries if retries is None else retries)

        def give_up(state: tenacity.RetryCallState) -> bool:
            failure = _failure_of(state)
            hopeless = failure.unreachable and not self._has_answered
            most = min(attempts, _ATTEMPTS_AT_FIRST_CONTACT) if hopeless else attempts
            return state.attempt_number >= most or not _is_worth_waiting(failure.retry_after)

        def pause(seconds: float) -> None:
            self._usage.add(Usage(retries=1))
            stop.wait(min(seconds, max(0.0, seconds_left())))

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=give_up,
            wait=lambda state: _failure_of(state).retry_after + _BACKOFF(state),
            sleep=pause,
            reraise=True,
        )
        try:
            return retrying(self._attempt, path, body, stop)
        except _Transient as failure:
            asked = f" It asks for a pause of {failure.retry_after:,.0f} s." if failure.retry_after > 1 else ""
            require_time_left()
            raise Unavailable(
                f"{self._endpoint.host} failed {retrying.statistics['attempt_number']} time(s), last with: {failure}."
                f"{asked} Run again to resume: the cache keeps what was answered."
            ) from None

    def _attempt(self, path: str, body: Mapping[str, object], stop: threading.Event) -> ApiReply:
        with self._throttle.slot(stop):
            require_time_left()
            sent_at = time.monotonic()
            try:
                # The client's own timeout is for each read, so it never ends a reply that drips.
                response = until(sent_at + min(self._timeout, seconds_left()), partial(self._send, path, body))
            except DeadlineError:
                require_time_left()
                raise _Transient("a timeout") from None
            self._has_answered = True
            if response.status_code == httpx2.codes.TOO_MANY_REQUESTS:
                # A pause that this call does not wait out must not hold up later ones: they ask for themselves.
                pause = _retry_after(response.headers)
                self._throttle.slow_down(sent_at, pause if _is_worth_waiting(pause) else 0.0)
        reply_type = DecisionReply if path == "/decisions" else self._reply_type
        reply = _parsed(response.content, reply_type) if response.is_success else None
        if reply is None:
            raise self._failure(response, _error_in(response.content))
        if broken := next(filter(_is_an_outage, reply.choices), None):
            raise self._failure(response, details_of(broken.error))
        reply.deployment = _deployment(response.headers)
        self._throttle.speed_up()
        self._usage.add(_cost(reply))
        return reply

    def _send(self, path: str, body: Mapping[str, object]) -> httpx2.Response:
        """Send a request and read its reply, but hang up once nobody waits for that any more."""
        # The client's errors hold the request, and with it the key, so none is chained to ours.
        try:
            options: openai.RequestOptions = {"timeout": min(self._timeout, seconds_left())}
            response = self._client.post(path, body=body, cast_to=httpx2.Response, options=options, stream=True)
            content = bytearray()
            with closing(response):
                for piece in response.iter_bytes():
                    require_time_left()
                    content += piece
        except openai.APIStatusError as error:
            return error.response
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) and error.__cause__ else error
            said = "a timeout" if isinstance(cause, httpx2.TimeoutException) else str(cause)
            refused = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise _Transient(self._endpoint.redact(said).rstrip("."), unreachable=refused) from None
        headers = {name: value for name, value in response.headers.items() if name.startswith(_HEADERS_READ)}
        return httpx2.Response(response.status_code, headers=headers, content=bytes(content))

    def _failure(self, response: httpx2.Response, details: Mapping[str, object]) -> Exception:
        code = details.get("code")
        status = response.status_code
        host = self._endpoint.host
        if response.is_success and isinstance(code, int):  # a gateway passes on its provider's status
            status = code
        message = self._endpoint.redact(str(details.get("message") or response.text))
        message = " ".join(message.split())[:300].rstrip(".")
        codes = {str(details.get(name)) for name in ("code", "type")}
        if status == httpx2.codes.PAYMENT_REQUIRED or codes.intersection(_NO_CREDIT):
            return BackendError(f"{host} says that the quota or credit is used up: {message}.")
        if status == httpx2.codes.UNAUTHORIZED:
            sent = "refused the API key" if self._endpoint.key else "wants an API key, and none was sent"
            remedy = f"Name the variable that holds it with {option('api_key_env')}."
            return BackendError(f"{host} {sent}: {message}. {remedy}")
        explanation = self._endpoint.redact(f"{explanation_in(details)} {message}")
        about_the_row = names_a_row_failure(details) or is_garbled(explanation)
        if status < 300 and details and row_failure_in(explanation):
            about_the_row = True
        if status < 300 and not about_the_row:
            return _Transient(f"a reply that is no completion ({message})")
        lasting = about_the_row or status == httpx2.codes.NOT_IMPLEMENTED or _INPUT_TOO_LARGE in message
        if not lasting and (status in (408, 409, 429) or status >= 500):
            return _Transient(f"status {status} ({message})", _retry_after(response.headers))
        advice = " Check the model's name, and the base URL, which usually ends in /v1." if status in (404, 405) else ""
        parameter = str(details.get("param") or "") or None
        return Rejected(f"{host} answered with status {status}: {message}.{advice}", status, parameter, explanation)


def _parsed(content: bytes, reply_type: type[ApiReply]) -> ApiReply | None:
    with suppress(ValidationError):
        return reply_type.model_validate_json(content)
    with suppress(ValueError):  # a token can end inside a character, which the fast parser refuses
        whole_characters = json.dumps(json.loads(content.decode(errors="replace")), ensure_ascii=False)
        return reply_type.model_validate_json(whole_characters.encode(errors="replace"))
    return None


def _is_an_outage(choice: Choice) -> bool:
    return choice.is_broken_off and not row_failure_in(explanation_in(details_of(choice.error)))


def _deployment(headers: Mapping[str, str]) -> str | None:
    """Name the model behind a LiteLLM proxy's alias.

    Its id is the second choice: that differs between the copies of one model, and changes with their keys.
    """
    deployment_id = headers.get("x-litellm-model-id")
    return headers.get("x-litellm-model-name") or (deployment_id and digest(deployment_id).hex()[:16])


def _is_worth_waiting(seconds: float) -> bool:
    return seconds <= _LONGEST_WAIT and seconds < seconds_left()


def _failure_of(state: tenacity.RetryCallState) -> _Transient:
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, _Transient)
    return failure


def _error_in(content: bytes) -> Mapping[str, object]:
    try:
        body = json.loads(content)
    except ValueError:
        return {}
    return {} if isinstance(body, dict) and "choices" in body and "error" not in body else details_of(body)


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0


def _cost(reply: ApiReply) -> Usage:
    return Usage(
        calls=1,
        input_tokens=reply.counts.prompt_tokens or 0,
        output_tokens=reply.counts.completion_tokens or 0,
        discounted_tokens=reply.counts.prompt_tokens_details.cached_tokens or 0,
        cache_write_tokens=reply.counts.prompt_tokens_details.cache_write_tokens or 0,
        system_fingerprints={reply.system_fingerprint} if reply.system_fingerprint else set(),
    )
