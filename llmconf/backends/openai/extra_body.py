"""The parameters that a user adds to every request, and which of them the scores depend on."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

from llmconf.errors import InputError
from llmconf.storage.documents import as_stored

# These decide what a call costs or how it is filed, and change no score.
_SETTINGS_WITHOUT_EFFECT = {
    "service_tier",
    "user",
    "safety_identifier",
    "store",
    "metadata",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "cache_salt",
    "priority",
}


class ExtraBody(NamedTuple):
    """Those `of_scores` go into the fingerprint and the cache's keys. The `settings` are sent, and never stored."""

    of_scores: dict[str, object]
    settings: dict[str, object]

    @classmethod
    def of(cls, given: Mapping[str, object] | None, reserved: Collection[str]) -> Self:
        parameters = as_stored(given or {})
        if taken := [name for name in parameters if name in reserved]:
            raise InputError(f"extra_body cannot hold {min(taken)!r}, which llmconf sets for each request.")
        settings = {name: value for name, value in parameters.items() if name in _SETTINGS_WITHOUT_EFFECT}
        return cls({name: value for name, value in parameters.items() if name not in settings}, settings)
