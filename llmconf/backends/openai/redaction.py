"""Keeping secrets out of messages, in whatever spelling a server echoes them."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

_SHORTEST_TOKEN = 8  # a shorter value, such as that of format=json, would blank ordinary words


def secrets_in(url: str) -> list[str]:
    """List what may be secret in a URL: its user's name and password, and the values in its query."""
    parts = urlsplit(url)
    secrets = likely_tokens(dict(parse_qsl(parts.query)) | {"": unquote(parts.username or "")})
    if parts.password:
        login = unquote(f"{parts.username}:{parts.password}")
        secrets += [unquote(parts.password), b64encode(login.encode()).decode()]
    return secrets


def likely_tokens(settings: Mapping[str, object]) -> list[str]:
    """List those values of a query or of headers that may be secret."""
    return [
        value.removeprefix("Bearer ")
        for name, value in settings.items()
        if isinstance(value, str) and value and _may_be_secret(name, value)
    ]


def _may_be_secret(name: str, value: str) -> bool:
    if re.search("key|token|secret|sig|code|auth|pass", name, re.IGNORECASE):
        return True
    return len(value) >= _SHORTEST_TOKEN and name != "api-version"


def redacted(text: str, secrets: Iterable[str]) -> str:
    r"""Replace each secret in a text, also where it is escaped for JSON, a URL or HTML.

    >>> redacted(r"a\/b+c, a%2Fb%2Bc and a&#47;b\u002bc", ["a/b+c"])
    '***, *** and ***'
    """
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub("".join(map(_any_spelling, secret)), "***", text, flags=re.IGNORECASE)
    return text


def _any_spelling(character: str) -> str:
    percent_encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
    spellings = [percent_encoded, rf"\\{{1,4}}u{ord(character):04x}"]
    if character.isalnum():
        spellings.append(character)
    elif character in " +":  # a query has one for the other
        spellings += [r"&#?\w+;", "[ +]", "%20", "%2b"]
    else:
        spellings += [r"&#?\w+;", r"\\{0,4}" + re.escape(character)]
    return f"(?:{'|'.join(spellings)})"
