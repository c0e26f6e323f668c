"""From a spec that starts with embed: to its model."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from llmconf.backends.embeddings.embedder import Embedder
from llmconf.backends.options import ApiOptions, SharedOptions, check_backend_options
from llmconf.errors import BackendError, InputError, option
from llmconf.storage.documents import Document

_PREFIX = "embed:"
_ENDPOINT_PREFIX = "embed:openai:"
_LOCAL_OPTIONS = ("device", "revision", "max_length")


def is_embedder(model: object) -> bool:
    """Tell whether a spec or a backend is an embedding model, without opening it."""
    return isinstance(model, Embedder) or (isinstance(model, str) and model.startswith(_PREFIX))


def open_embedder(spec: str, options: Mapping[str, Any], calibrated: Document | None) -> Embedder:
    """Open embed:NAME_OR_FOLDER or embed:openai:NAME. `calibrated` is a fingerprint whose settings it takes."""
    at_an_endpoint = spec.startswith(_ENDPOINT_PREFIX)
    name = spec.removeprefix(_ENDPOINT_PREFIX) if at_an_endpoint else spec.removeprefix(_PREFIX).removeprefix("hf:")
    if not name:
        raise InputError(f"{spec!r} names no model. Write embed:NAME_OR_FOLDER or embed:openai:NAME.")
    check_backend_options(options)
    own = ApiOptions.__annotations__ if at_an_endpoint else _LOCAL_OPTIONS
    if others := options.keys() - {*own, *SharedOptions.__annotations__}:
        served = "" if at_an_endpoint else " For a model on a server, write embed:openai:NAME."
        raise InputError(f"{option(min(others))} is no setting of {spec}.{served}")
    if at_an_endpoint:
        from llmconf.backends.embeddings.endpoint import EndpointEmbedder

        return EndpointEmbedder(name, calibrated=calibrated, **options)
    if not find_spec("sentence_transformers"):
        raise BackendError(
            f"{spec} needs sentence-transformers. Install llmconf with its `local` extra: pip install '.[local]' in a "
            "checkout."
        )
    from llmconf.backends.embeddings.local import LocalEmbedder

    if calibrated:
        settings = ("max_length", "revision") if calibrated["model"] == _PREFIX + name else ("max_length",)
        options = {setting: calibrated[setting] for setting in settings if setting in calibrated} | dict(options)
    return LocalEmbedder(name, **options)
