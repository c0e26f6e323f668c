"""Where requests go, and which key may go with them."""

import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from llmconf.backends.openai.pools import without_shared_connections
from llmconf.backends.openai.redaction import likely_tokens, redacted, secrets_in
from llmconf.errors import FingerprintError, InputError, option

if TYPE_CHECKING:
    from httpx2 import Request
    from openai import OpenAI

EndpointKind = Literal["openai", "OPENAI_BASE_URL", "custom"]
OPENAI_URL = "https://api.openai.com/v1"
_OPENAI_HOSTS = re.compile(r"([a-z-]+\.)?api\.openai\.com")  # with the regional ones
# The client adds OpenAI's organisation, project and custom headers from the environment, wherever it points.
_HARMLESS_HEADERS = {"accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent"}


@dataclass(frozen=True)
class Endpoint:
    """A server's address, and the key for it.

    gets_openai_settings  whether the OPENAI_* variables are meant for this host
    kind                  all that a fingerprint holds of it
    given_client          the user's client, if any
    """

    url: str = field(repr=False)
    key: str | None = field(repr=False)
    gets_openai_settings: bool
    kind: EndpointKind
    given_client: "OpenAI | None" = field(default=None, repr=False)

    @classmethod
    def resolve(cls, base_url: str | None, api_key: str | None, api_key_env: str | None) -> Self:
        """Find the server and its key, in the options or else in the environment."""
        configured = configured_url()
        address, mark, query = (base_url or configured or OPENAI_URL).strip().partition("?")
        url = address.rstrip("/").removesuffix("/chat/completions") + mark + query
        gets_openai_settings = _is_openais(url) or (bool(configured) and _origin(url) == _origin(configured))
        if api_key_env and not os.environ.get(api_key_env):
            # Its value is not repeated, because people pass the key itself here.
            raise InputError(f"The environment variable that {option('api_key_env')} names is not set.")
        default_variable = "OPENAI_API_KEY" if gets_openai_settings else ""
        key = api_key or os.environ.get(api_key_env or default_variable, "")
        if not (key.strip().isascii() and key.strip().isprintable()):
            raise InputError("The API key has characters that no key has. Copy it again.")
        kind = _kind(url, "custom" if base_url else "OPENAI_BASE_URL")
        return cls(url, key.strip() or None, gets_openai_settings, kind)

    @classmethod
    def of_client(cls, client: "OpenAI") -> Self:
        """Return the endpoint that a user's client talks to."""
        url = str(client.base_url).rstrip("/")
        return cls(url, client.api_key or None, True, _kind(url, "custom"), client)

    @property
    def host(self) -> str:
        """The host and port. Unlike the URL, which can hold a password or a token, they are safe to show."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def is_openai(self) -> bool:
        """Whether the server is OpenAI's default one. A calibration made at a regional one never falls back to it."""
        return self.kind == "openai"

    def redact(self, text: str) -> str:
        """Replace the key, and whatever may be secret in the URL or in the user's client, in a text."""
        secrets = [self.key, *secrets_in(self.url)]
        if client := self.given_client:
            headers = {name: value for name, value in client.default_headers.items() if _may_sign_in(name)}
            secrets += likely_tokens(headers) + likely_tokens(client.default_query)
        return redacted(text, filter(None, secrets))

    def client(self, timeout: float) -> "OpenAI":
        """Build a client that does not retry: there is one layer of those, in `Connection`."""
        if self.given_client is not None:
            return without_shared_connections(self.given_client).with_options(max_retries=0, timeout=timeout)
        if _is_openais(self.url) and not self.key:
            raise InputError(f"There is no API key. Set OPENAI_API_KEY or, for another server, {option('base_url')}.")
        import openai

        transport = openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": [self._set_headers]})
        address, _, query = self.url.partition("?")  # the client would append each path to the query
        return openai.OpenAI(
            base_url=address,
            default_query=dict(parse_qsl(query, keep_blank_values=True)),
            api_key=self.key or "none",
            max_retries=0,
            timeout=timeout,
            http_client=transport,
        )

    def _set_headers(self, request: "Request") -> None:
        if not self.gets_openai_settings:
            for name in set(request.headers) - _HARMLESS_HEADERS:
                if not (name == "authorization" and urlsplit(self.url).password):
                    del request.headers[name]
        if self.key:
            request.headers["authorization"] = f"Bearer {self.key}"


def configured_url() -> str:
    """Return the server that the environment names, or an empty text."""
    return os.environ.get("OPENAI_BASE_URL", "").strip()


def unnamed_endpoint() -> FingerprintError:
    """Make the error for a calibration whose server has to be named again."""
    return FingerprintError(
        "These scores came from a server that is not OpenAI's (fingerprint field 'endpoint'), and its address is "
        f"not stored. Name it with {option('base_url')}."
    )


def _is_openais(url: str) -> bool:
    scheme, host, port = _origin(url)
    return (scheme, port) == ("https", 443) and bool(_OPENAI_HOSTS.fullmatch(host))


def _may_sign_in(header: str) -> bool:
    return header.lower() not in _HARMLESS_HEADERS and not header.lower().startswith("x-stainless")


def _kind(url: str, otherwise: EndpointKind) -> EndpointKind:
    return "openai" if _origin(url) == _origin(OPENAI_URL) else otherwise


def _origin(url: str) -> tuple[str, str, int]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname.lower(), parts.port or {"http": 80, "https": 443}[parts.scheme]  # type: ignore[union-attr]
    except (ValueError, KeyError, AttributeError):
        raise InputError("The base URL must start with http:// or https://, as in http://localhost:8000/v1.") from None
