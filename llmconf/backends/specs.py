"""From what a user names as a model to a backend."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from llmconf.backends.openai.endpoint import unnamed_endpoint
from llmconf.backends.protocol import Backend
from llmconf.errors import BackendError, InputError, option
from llmconf.storage.fingerprints import require_match

NLI_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
SHARED_OPTIONS = ("cache", "max_calls", "dry_run", "usage")
_OPTIONS = {
    "hf": ("dtype", "device", "revision", "chat", "max_length", "tokenizer"),
    "openai": ("base_url", "api_key", "api_key_env", "concurrency", "timeout", "retries", "extra_body", "client"),
}


def shared(backend_options: Mapping[str, Any], *more: str) -> dict[str, Any]:
    """The options that a judge or an NLI model takes over from the main model."""
    return {name: value for name, value in backend_options.items() if name in (*SHARED_OPTIONS, *more)}


def check_backend_options(options: Mapping[str, Any], provider: str | None = None) -> None:
    for name in options:
        owners = [owner for owner, names in _OPTIONS.items() if name in (*names, *SHARED_OPTIONS)]
        if not owners:
            raise InputError(f"There is no argument named {name!r}.")
        if provider and provider not in owners:
            raise InputError(f"{option(name)} is for {owners[0]}: models, and this is an {provider}: model.")


def backend(model: Any, tokenizer: Any = None, **options: Any) -> Backend:
    """A backend for a spec, for a loaded transformers model with its tokenizer, or for an openai client.

        backend("hf:NAME_OR_FOLDER", dtype="float32")       backend(model, tokenizer)
        backend("openai:NAME", base_url=...)                backend(client, "NAME")

    The last two may also be written as a pair. `Backend`, `TransformersBackend` and `OpenAIBackend` list the options.
    """
    return _open(model if tokenizer is None else (model, tokenizer), options, None)


def reopen(fingerprint: Mapping[str, Any], model: Any = None, **options: Any) -> Backend:
    """The backend that a fingerprint describes or, if given, `model` set up in the same way and held to it."""
    if model is None and fingerprint["model"].partition(":")[0] not in _OPTIONS:
        raise InputError(f"These scores came from {fingerprint['model']!r}, which has no spec. Pass that model again.")
    if model is None and fingerprint.get("endpoint") == "custom" and not {"base_url", "client"} & set(options):
        raise unnamed_endpoint()
    opened = _open(fingerprint["model"] if model is None else model, options, fingerprint)
    require_match(fingerprint, opened.fingerprint, "The model", "the one that was calibrated")
    return opened


def _open(model: Any, options: dict[str, Any], calibrated: Mapping[str, Any] | None) -> Backend:
    if isinstance(model, Backend):
        if options:
            raise InputError(f"This backend is already built, so it cannot take {', '.join(options)}.")
        return model
    provider, name, implied = _parse(model, options)
    options = options | implied
    check_backend_options(options, provider)
    if calibrated and provider == "openai":  # before any call: a probe would go to the wrong place
        require_match(calibrated, {"model": f"openai:{name}"}, "The model", "the one that was calibrated")
        options["calibrated"] = calibrated
    elif calibrated and isinstance(name, str):
        settings = ("dtype", "chat", "revision") if f"hf:{name}" == calibrated["model"] else ("dtype", "chat")
        options = {setting: calibrated[setting] for setting in settings if setting in calibrated} | options
    if provider == "openai":
        from llmconf.backends.openai.backend import OpenAIBackend

        return OpenAIBackend(name, **options)
    _require_local()
    from llmconf.backends.hf.backend import TransformersBackend

    return TransformersBackend(name, **options)


def entailment_model(name: str, **options: Any) -> Backend:
    """A natural language inference model, whose likelihoods are those of a hypothesis following from a premise."""
    _require_local()
    from llmconf.backends.hf.entailment import EntailmentBackend

    return EntailmentBackend(name.removeprefix("hf:"), **options)


def has_local_extra() -> bool:
    return bool(find_spec("torch") and find_spec("transformers"))


def _require_local() -> None:
    if not has_local_extra():
        raise BackendError(
            "Local models need torch and transformers. Install llmconf with its `local` extra: "
            "pip install '.[local]' in a checkout."
        )


def _parse(model: Any, options: Mapping[str, Any]) -> tuple[str, Any, dict[str, Any]]:
    """The provider, the model's name or the loaded model, and the options that this form implies."""
    if isinstance(model, str):
        provider, _, name = model.partition(":")
        if provider not in _OPTIONS or not name:
            raise InputError(f"Unknown model {model!r}. Write hf:NAME_OR_FOLDER or openai:NAME.")
        return provider, name, {}
    first, second = model if isinstance(model, tuple) and len(model) == 2 else (model, options.get("tokenizer"))
    openai = sys.modules.get("openai")
    if openai and isinstance(first, openai.OpenAI) and isinstance(second, str):
        return "openai", second.removeprefix("openai:"), {"client": first}
    if second is not None and hasattr(first, "config"):
        return "hf", first, {"tokenizer": second}
    raise InputError(
        "A model is a spec such as 'hf:NAME' or 'openai:NAME', a backend, a pair (transformers model, tokenizer), "
        f"or a pair (openai.OpenAI client, model name). Got {type(first).__name__}."
    )
