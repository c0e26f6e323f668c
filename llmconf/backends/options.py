"""What a user may name as a model, and the keywords that set one up."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, cast

from llmconf.backends.protocol import Backend
from llmconf.backends.usage import Usage
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike

if TYPE_CHECKING:
    from openai import OpenAI

# A spec such as "hf:NAME", a backend, or a pair: a transformers model with its tokenizer, or a client with a name.
Model: TypeAlias = str | Backend | tuple[object, object]
DType = Literal["float32", "bfloat16", "float16"]


class SharedOptions(TypedDict, total=False):
    """The keywords that every backend takes. `Backend` explains them."""

    cache: bool | PathLike | None
    max_calls: int | None
    dry_run: bool
    usage: Usage


class LocalOptions(TypedDict, total=False):
    """The keywords of an hf: model. `TransformersBackend` explains them."""

    dtype: DType
    device: str
    revision: str
    chat: bool
    max_length: int


class ApiOptions(TypedDict, total=False):
    """The keywords of an openai: model. `OpenAIBackend` explains them."""

    base_url: str
    api_key: str
    api_key_env: str
    client: "OpenAI"
    concurrency: int
    timeout: float
    retries: int
    extra_body: Mapping[str, object]


class BackendOptions(SharedOptions, LocalOptions, ApiOptions, total=False):
    """The keywords that set up a model. `llmconf.backend`, `llmconf.load` and every task with a model take them.

    A keyword that belongs to another kind of model is an error. An embed: model takes `device`, `revision` and
    `max_length`, an embed:openai: model the keywords for an API, and a py: model `concurrency` and `timeout`.

    Attributes:
        cache: Whether to keep results on disk, or the file to keep them in. By default they are kept in batch work,
            such as calibrating, and not in serving.
        max_calls: Stop with `CallLimitError` once this many calls are made. A rerun goes on from the cache.
        dry_run: Make no call, and end the job with `DryRun`, which holds an estimate of its cost.
        usage: A `Usage` to count calls and tokens into, which several models can share.
        dtype: For an hf: model, its precision. The default is the checkpoint's on CUDA, and float32 elsewhere.
        device: For an hf: model, where it runs, such as "cpu" or "cuda". "auto" spreads it over all GPUs.
        revision: For an hf: model, a commit, branch or tag on the hub.
        chat: For an hf: model, False ignores its chat template.
        max_length: For an hf: model, the most tokens of context, in place of the limit that it states.
        base_url: For an API, its address. The default is OPENAI_BASE_URL, or else OpenAI. Only those two are sent
            OPENAI_API_KEY.
        api_key: For an API, the key.
        api_key_env: For an API, the environment variable that holds the key.
        client: For an API, an openai client to use in place of an address and a key.
        concurrency: For an API, the most calls at once.
        timeout: For an API, the seconds that one attempt may take, until the end of its reply.
        retries: For an API, how often a call is repeated after a 429, a 5xx, a timeout or a broken reply.
        extra_body: For an API, further parameters for every chat request.
    """


_SHARED = frozenset(SharedOptions.__annotations__)
# The second half of a loaded model may come as a keyword too.
PROVIDER_OPTIONS = {
    "hf": {*LocalOptions.__annotations__, "tokenizer"},
    "openai": {*ApiOptions.__annotations__},
    "py": {"concurrency", "timeout"},
}


def shared(options: BackendOptions, *more: str) -> BackendOptions:
    """Select the options that a judge or an NLI model takes over from the main model, and those named in `more`."""
    return cast(BackendOptions, {name: value for name, value in options.items() if name in _SHARED or name in more})


def check_backend_options(options: Mapping[str, object], provider: str | None = None) -> None:
    """Refuse a keyword that no backend has or, if a `provider` is given, that belongs to another one."""
    for name in options:
        owners = [owner for owner, names in PROVIDER_OPTIONS.items() if name in names or name in _SHARED]
        if not owners:
            raise InputError(f"There is no argument named {name!r}.")
        if provider and provider not in owners:
            this = "a pipeline" if provider == "py" else f"an {provider}: model"
            raise InputError(f"{option(name)} is for {owners[0]}: models, and this is {this}.")
