"""From what a user names as a model to a backend."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Unpack

from llmconf.backends.embeddings import is_embedder, open_embedder
from llmconf.backends.importing import import_pipeline
from llmconf.backends.openai.endpoint import unnamed_endpoint
from llmconf.backends.options import PROVIDER_OPTIONS, BackendOptions, Model, check_backend_options, shared
from llmconf.backends.pipeline import is_pipeline
from llmconf.backends.protocol import Backend
from llmconf.errors import BackendError, InputError, option
from llmconf.storage.documents import Document
from llmconf.storage.fingerprints import require_match

if TYPE_CHECKING:
    from openai import OpenAI
    from torch.nn import Module

NLI_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
_STORED_PROVIDERS = ("hf", "openai", "embed")  # not py: a file must never make llmconf import anything


def backend(
    model: "Model | Module | OpenAI | None", tokenizer: object = None, **options: Unpack[BackendOptions]
) -> Backend:
    """Open a model, to share it between tasks or to call it yourself.

    Args:
        model: A name: "hf:NAME_OR_FOLDER" for a local model, "openai:NAME" for one behind an OpenAI-compatible API,
            "embed:NAME_OR_FOLDER" or "embed:openai:NAME" for an embedding model, or "py:MODULE:FUNCTION" for a
            `Pipeline`. It may also be a loaded transformers model, or an openai client.
        tokenizer: The tokenizer of a loaded model or, with a client, the model's name. Where a task takes one argument
            for its model, pass the two as a pair.
        options: The keywords that `BackendOptions` lists, such as `base_url`, `dtype` and `cache`.
    """
    return _open(model if tokenizer is None else (model, tokenizer), options, None)


def reopen(fingerprint: Document, model: Model | None = None, **options: Unpack[BackendOptions]) -> Backend:
    """Open the backend that a fingerprint describes or, if given, `model` set up in the same way and held to it."""
    if model is None and is_pipeline(fingerprint["model"]):
        raise InputError(
            f"These scores came from your {fingerprint['model'].replace(':', ' ', 1)}, and a file holds no code. Pass "
            "it again: --model py:MODULE:FUNCTION, or in Python load(path, pipeline). A cascade's later ones go in "
            f"{option('then')}."
        )
    if model is None and fingerprint["model"].partition(":")[0] not in _STORED_PROVIDERS:
        raise InputError(f"These scores came from {fingerprint['model']!r}, which has no spec. Pass that model again.")
    if model is None and fingerprint.get("endpoint") == "custom" and not {"base_url", "client"} & set(options):
        raise unnamed_endpoint()
    opened = _open(fingerprint["model"] if model is None else model, options, fingerprint).asked_as(fingerprint)
    opened.require_calibrated(fingerprint)
    return opened


def entailment_model(name: str, *, window: int | None = None, **options: Unpack[BackendOptions]) -> Backend:
    """Open a natural language inference model: its likelihoods are those of a hypothesis following from a premise.

    Of the options, it takes the shared ones, `device` and `revision`.
    """
    taken: dict[str, Any] = dict(shared(options, "device", "revision"))
    if others := options.keys() - taken.keys():
        raise InputError(f"An NLI model has no argument named {min(others)!r}.")
    _require_local()
    from llmconf.backends.hf.entailment import EntailmentBackend

    return EntailmentBackend(name.removeprefix("hf:"), window=window, **taken)


def has_local_extra() -> bool:
    """Tell whether torch and transformers are installed."""
    return bool(find_spec("torch") and find_spec("transformers"))


def _open(model: object, options: Mapping[str, object], calibrated: Document | None) -> Backend:
    if isinstance(model, Backend):
        if options:
            raise InputError(f"This backend is already built, so it cannot take {', '.join(options)}.")
        return model
    if isinstance(model, str):
        if is_embedder(model):
            return open_embedder(model, options, calibrated)
        provider, _, name = model.partition(":")
        if provider not in PROVIDER_OPTIONS or not name:
            raise InputError(
                f"Unknown model {model!r}. Write hf:NAME_OR_FOLDER, openai:NAME, embed:NAME or py:MODULE:FUNCTION."
            )
        if provider == "py":
            return import_pipeline(name, options)
        opener = _open_api if provider == "openai" else _open_local
        return opener(name, options, calibrated)
    first, second = model if isinstance(model, tuple) and len(model) == 2 else (model, options.get("tokenizer"))
    openai = sys.modules.get("openai")
    if openai and isinstance(first, openai.OpenAI) and isinstance(second, str):
        return _open_api(second.removeprefix("openai:"), {**options, "client": first}, calibrated)
    if second is not None and hasattr(first, "config"):
        return _open_local(first, {**options, "tokenizer": second}, calibrated)
    if callable(model) and not hasattr(model, "config"):
        raise InputError("To use a function as a model, wrap it: llmconf.Pipeline(function, version=...).")
    raise InputError(
        "A model is a spec such as 'hf:NAME' or 'openai:NAME', a backend, a pair (transformers model, tokenizer), "
        f"or a pair (openai.OpenAI client, model name). Got {type(first).__name__}."
    )


def _open_api(name: str, options: Mapping[str, Any], calibrated: Document | None) -> Backend:
    from llmconf.backends.openai.backend import OpenAIBackend

    check_backend_options(options, "openai")
    if calibrated:  # before any call: a probe would go to the wrong place
        require_match(calibrated, {"model": f"openai:{name}"}, "The model", "the one that was calibrated")
    return OpenAIBackend(name, calibrated=calibrated, **options)


def _open_local(model: Any, options: Mapping[str, Any], calibrated: Document | None) -> Backend:
    check_backend_options(options, "hf")
    if calibrated and isinstance(model, str):
        settings = ("dtype", "chat", "revision") if f"hf:{model}" == calibrated["model"] else ("dtype", "chat")
        options = {setting: calibrated[setting] for setting in settings if setting in calibrated} | dict(options)
    _require_local()
    from llmconf.backends.hf.backend import TransformersBackend

    return TransformersBackend(model, **options)


def _require_local() -> None:
    if not has_local_extra():
        raise BackendError(
            "Local models need torch and transformers. Install llmconf with its `local` extra: "
            "pip install '.[local]' in a checkout, or as the README shows for a git URL."
        )
