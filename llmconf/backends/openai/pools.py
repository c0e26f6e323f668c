"""A user's HTTP client, with connections that nobody else uses.

Two processes that share a kept-alive connection read each other's replies. httpx has no public way to copy a client
without its pool, so this resets private attributes. Should they go, each call closes its connection instead.
"""

from copy import copy
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from openai import OpenAI

Part = TypeVar("Part")
_POOL_STATE = ("_connections", "_requests", "_optional_thread_lock")


def has_default_transport(client: "OpenAI") -> bool:
    """Tell whether a client is known to have been built without an `http_client`."""
    return type(getattr(client, "_client", None)).__name__ == "SyncHttpxClientWrapper"


def without_shared_connections(client: "OpenAI") -> "OpenAI":
    """Copy a client with its proxies, certificates, hooks and headers, and none of its connections."""
    try:
        original = client._client
        http_client = copy(original)
        http_client.cookies = original.cookies  # copies the jar, which has a lock
        http_client._transport = _with_empty_pools(original._transport)
        http_client._mounts = {pattern: _with_empty_pools(mount) for pattern, mount in original._mounts.items()}
    except AttributeError:
        return client.with_options(default_headers={"Connection": "close"})
    return client.with_options(http_client=http_client)


def _with_empty_pools(transport: Part) -> Part:
    """Copy a transport and those that it wraps. One that holds no pool, such as a mock, stays itself."""
    if not hasattr(transport, "handle_request"):
        return transport
    if hasattr(transport, "create_connection") and hasattr(transport, "connections"):  # httpcore's pool
        changes = {name: type(getattr(transport, name))() for name in _POOL_STATE}
    else:
        parts = getattr(transport, "__dict__", {})
        changes = {name: new for name, part in parts.items() if (new := _with_empty_pools(part)) is not part}
    if not changes:
        return transport
    emptied = copy(transport)
    vars(emptied).update(changes)
    return emptied
