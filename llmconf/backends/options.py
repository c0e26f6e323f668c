"""What a user may name as a model, and the keywords that set one up."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

from llmconf.backends.protocol import Backend
from llmconf.backends.usage import Usage
from llmconf.storage.files import PathLike

if TYPE_CHECKING:
    from openai import OpenAI

# A spec such as "hf:NAME", a backend, or a pair: a transformers model with its tokenizer, or a client with a name.
Model: TypeAlias = str | Backend | tuple[object, object]
DType = Literal["float32", "bfloat16", "float16"]


class BackendOptions(TypedDict, total=False):
    """The keywords of `llmconf.backend`. `Backend`, `TransformersBackend` and `OpenAIBackend` explain them."""

    cache: bool | PathLike | None
    max_calls: int | None
    dry_run: bool
    usage: Usage

    dtype: DType
    device: str
    revision: str
    chat: bool
    max_length: int

    base_url: str
    api_key: str
    api_key_env: str
    client: "OpenAI"
    concurrency: int
    timeout: float
    retries: int
    extra_body: Mapping[str, object]
