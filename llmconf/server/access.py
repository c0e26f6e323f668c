"""Where the server listens, and whose requests it takes."""

import hmac
import ipaddress
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from llmconf.errors import InputError, option

TOKEN_VARIABLE = "LLMCONF_TOKEN"
_SHORTEST_TOKEN = 16
_MAKE_A_TOKEN = "python -c 'import secrets; print(secrets.token_urlsafe())'"
# The pages and their files hold no data. They ask for the token when they fetch some.
_OPEN_PATHS = ("/", "/review", "/health")
_OPEN_FOLDER = "/static/"


@dataclass(frozen=True)
class Access:
    """Where a server listens, and whose requests it takes.

    Args:
        host: The address to listen on. One that other machines can reach needs a token.
        port: The port, or 0 for any free one.
        token: A secret that requests must carry, in the header `Authorization: Bearer TOKEN`.
        allowed_hosts: Further names by which the server is reached, such as a proxy's.
    """

    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    allowed_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.token is None and not _is_loopback(self.host):
            raise InputError(
                f"Other machines could reach {self.host!r}, so it needs a token. Set the environment variable "
                f"{TOKEN_VARIABLE} to what this prints: {_MAKE_A_TOKEN}"
            )
        if self.token is not None and not _is_usable_token(self.token):
            raise InputError(
                f"The token must have at least {_SHORTEST_TOKEN} ASCII characters and no spaces. Set "
                f"{TOKEN_VARIABLE} to what this prints: {_MAKE_A_TOKEN}"
            )
        for name in self.allowed_hosts:
            if _name_in(name) != name.lower() or "*" in name:
                raise InputError(
                    f"--allow-host (allowed_hosts= in Python) takes a bare name such as gate.example.com; got {name!r}."
                )

    def listen(self) -> socket.socket:
        """Open the socket. Port 0 takes any free one."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {self.host}, port {self.port}: {error.strerror}. Choose another with "
                f"{option('port')}."
            ) from error
        # Without this, each reply on an open connection waits 40 ms between its head and its body.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url(self, listener: socket.socket) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{listener.getsockname()[1]}"


class AccessChecks:
    """Middleware that refuses a request with a foreign Host or Origin, without the token, or too large.

    The Host check stops a web page that has pointed its own name at this machine. The Origin check stops any other
    page in a reviewer's browser.
    """

    def __init__(self, app: ASGIApp, access: Access, max_body: int) -> None:
        self._app = app
        self._app_counting_bytes = RequestBodyLimitMiddleware(app, max_body)
        self._max_body = max_body
        self._token = access.token
        self._public_names = {name.lower() for name in access.allowed_hosts}
        self._names = self._public_names | {access.host.lower()}
        self._is_own_host = lru_cache(maxsize=64)(self._check_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        app = self._app_counting_bytes if b"transfer-encoding" in headers else self._app  # which states no length
        return await (self._refusal(scope["path"], headers) or app)(scope, receive, send)

    def _refusal(self, path: str, headers: Mapping[bytes, bytes]) -> JSONResponse | None:
        host = headers.get(b"host", b"").decode("latin-1")
        if not self._is_own_host(host):
            return _refuse(400, f"This server does not answer to the Host {host!r}. Name it with --allow-host.")
        if b"origin" in headers and not self._is_own_origin(headers[b"origin"].decode("latin-1"), host):
            return _refuse(403, "This server takes no request from another site's page.")
        if int(headers.get(b"content-length", 0)) > self._max_body:
            return _refuse(413, f"The body has more than the {self._max_body:,} bytes that --max-body allows.")
        if self._token is None or path in _OPEN_PATHS or path.startswith(_OPEN_FOLDER):
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token.encode()):
            return None
        return _refuse(401, "Send the token in the header `Authorization: Bearer TOKEN`.")

    def _check_host(self, host: str) -> bool:
        name = _name_in(host)
        # A number cannot be pointed elsewhere, and a machine that listens on all its addresses has several.
        return name in self._names or _is_loopback(name) or (self._token is not None and _address(name) is not None)

    def _is_own_origin(self, origin: str, host: str) -> bool:
        _, _, site = origin.partition("://")
        return site.lower() == host.lower() or site.lower() in self._public_names


def _refuse(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


def _is_usable_token(token: str) -> bool:
    return len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable() and " " not in token


def _name_in(host: str) -> str:
    """Return the name in a Host header, without its port. It is empty if there is none."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return name == "localhost" if address is None else address.is_loopback
