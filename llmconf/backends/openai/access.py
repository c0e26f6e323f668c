"""How a user named a server, in a form that can be pickled: what came from the environment is read from it again."""

import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from llmconf.backends.openai.endpoint import OPENAI_URL, Endpoint, configured_url
from llmconf.backends.openai.pools import has_default_transport
from llmconf.errors import InputError

if TYPE_CHECKING:
    from openai import OpenAI


@dataclass(frozen=True)
class NamedAccess:
    """A server's address and key, as options gave them. Without a `base_url`, it is that of OPENAI_BASE_URL."""

    base_url: str | None = field(repr=False)
    api_key: str | None = field(repr=False)
    api_key_env: str | None

    @classmethod
    def of(cls, base_url: str | None, api_key: str | None, api_key_env: str | None) -> Self:
        """Settle which server is meant, and replace a key that the environment holds by its variable's name."""
        if not base_url and not configured_url():
            base_url = OPENAI_URL
        if api_key and not api_key_env and (variable := _variable_holding(api_key)):
            return cls(base_url, None, variable)
        return cls(base_url, api_key, api_key_env)

    def endpoint(self) -> Endpoint:
        """Find the server and its key in this process's environment."""
        if not self.base_url and not configured_url():
            raise InputError("This model's server was named by OPENAI_BASE_URL, which is not set here. Set it.")
        return Endpoint.resolve(self.base_url, self.api_key, self.api_key_env)


@dataclass(frozen=True)
class ClientSettings:
    """The settings from which a user's openai client is built again in another process."""

    named: NamedAccess
    headers: dict[str, str] = field(repr=False)
    query: dict[str, object] = field(repr=False)

    def endpoint(self) -> Endpoint:
        """Build the client, and return its endpoint."""
        import openai

        found = self.named.endpoint()
        client = openai.OpenAI(
            base_url=found.url, api_key=found.key, default_headers=self.headers, default_query=self.query
        )
        return Endpoint.of_client(client)


class ClientAccess:
    """A user's openai client. A copy shares it, and a pickle holds its settings."""

    def __init__(self, client: "OpenAI") -> None:
        self._client = client
        url = str(client.base_url).rstrip("/")
        base_url = None if url == configured_url().rstrip("/") else url
        self._named = NamedAccess.of(base_url, client.api_key, None)

    def endpoint(self) -> Endpoint:
        """Return the endpoint that the client talks to."""
        return Endpoint.of_client(self._client)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        import openai

        client = self._client
        if type(client) is not openai.OpenAI or not client.api_key or not has_default_transport(client):
            raise InputError(
                "An openai client with an http_client, a class or a way to sign in of its own cannot be pickled. "
                "Name the server with base_url= and api_key_env=, or build the backend in each process."
            )
        with openai.OpenAI(base_url=client.base_url, api_key=client.api_key) as plain:
            usual = plain.default_headers  # with those that the environment sets
        headers = {
            name: value
            for name, value in client.default_headers.items()
            if isinstance(value, str) and value != usual.get(name)
        }
        return ClientSettings, (self._named, headers, client.default_query)


Access = NamedAccess | ClientAccess | ClientSettings


def _variable_holding(key: str) -> str | None:
    """Find the variable that a key was read from, as in `api_key=os.environ["GROQ_API_KEY"]`."""
    names = [name for name in os.environ if re.search("KEY|TOKEN|SECRET", name, re.IGNORECASE)]
    return min((name for name in names if os.environ[name].strip() == key.strip()), default=None)
