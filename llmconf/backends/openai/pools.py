"""A user's HTTP client, with connections of our own.

Two processes that share a kept-alive connection read each other's replies. httpx has no public way to copy a client
without its pool, so this resets three private attributes of httpcore's, and a test with real forks holds them to that.
"""

from copy import copy
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from httpx2 import Client
    from openai import OpenAI

Part = TypeVar("Part")


def has_default_transport(client: "OpenAI") -> bool:
    """Tell whether a client is known to have been built without an `http_client`."""
    return type(getattr(client, "_client", None)).__name__ == "SyncHttpxClientWrapper"


def with_own_connections(client: "Client") -> "Client":
    """A copy that has the client's proxies, certificates, hooks and headers, and none of its connections."""
    own = copy(client)
    own.cookies = client.cookies  # copies the jar, which has a lock
    own._transport = _with_empty_pools(client._transport)
    own._mounts = {pattern: _with_empty_pools(transport) for pattern, transport in client._mounts.items()}
    return own


def _with_empty_pools(transport: Part) -> Part:
    """Transports may wrap each other. One that holds no pool, such as a mock, stays itself."""
    if not hasattr(transport, "handle_request"):
        return transport
    held = getattr(transport, "__dict__", {})
    if "_optional_thread_lock" in held:
        changes = {"_connections": [], "_requests": [], "_optional_thread_lock": type(held["_optional_thread_lock"])()}
    else:
        changes = {name: own for name, part in held.items() if (own := _with_empty_pools(part)) is not part}
    if not changes:
        return transport
    emptied = copy(transport)
    vars(emptied).update(changes)
    return emptied
