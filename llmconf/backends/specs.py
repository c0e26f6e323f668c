"""From what a user names as a model to a backend."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from llmconf.backends.protocol import Backend
from llmconf.errors import BackendError, InputError

OPTIONS = ("tokenizer", "dtype", "device", "revision", "chat", "max_length", "cache", "usage")


def check_backend_options(options: Mapping[str, Any]) -> None:
    if unknown := set(options) - set(OPTIONS):
        raise InputError(f"There is no argument named {min(unknown)!r}. A backend takes {', '.join(OPTIONS)}.")


def backend(model: Any, tokenizer: Any = None, **options: Any) -> Backend:
    """A backend for `"hf:NAME_OR_FOLDER"`, or for a loaded transformers model with its tokenizer.

    The options are those of `TransformersBackend`: dtype, device, revision, chat, max_length and cache.
    """
    check_backend_options(options)
    if isinstance(model, Backend):
        if options:
            raise InputError(f"This backend is already built, so it cannot take {', '.join(options)}.")
        return model
    if isinstance(model, tuple) and len(model) == 2:
        model, tokenizer = model
    if isinstance(model, str):
        provider, _, name = model.partition(":")
        if provider != "hf" or not name:
            raise InputError(f"Unknown model {model!r}. Write hf:NAME_OR_FOLDER, such as hf:openai-community/gpt2.")
        model = name
    elif tokenizer is None or not hasattr(model, "config"):
        raise InputError(
            "A model is a spec such as 'hf:NAME', a backend, or a pair of a loaded transformers model "
            f"and its tokenizer. Got {type(model).__name__}."
        )
    if not (find_spec("torch") and find_spec("transformers")):
        raise BackendError(
            "Local models need torch and transformers. Install llmconf with its `local` extra: "
            "pip install '.[local]' in a checkout."
        )
    from llmconf.backends.hf.backend import TransformersBackend

    return TransformersBackend(model, tokenizer, **options)


def reopen(fingerprint: Mapping[str, Any], model: Any = None, **options: Any) -> Backend:
    """The backend that a fingerprint describes, or `model` set up in the same way where it is a spec."""
    if model is None:
        model = fingerprint["model"]
        if not model.startswith("hf:"):
            raise InputError(f"These scores came from {model!r}, which has no spec. Pass that model again.")
    if isinstance(model, str):
        settings = ("dtype", "chat", "revision") if model == fingerprint["model"] else ("dtype", "chat")
        options = {name: fingerprint[name] for name in settings if name in fingerprint} | options
    return backend(model, **options)
