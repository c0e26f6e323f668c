"""What a backend is asked, and what it answers. A request is its own cache key, so its fields are a format.

`repeat` counts the earlier rows that asked the same. It keeps their calls apart, and is not sent to the model:
a repeat is asked exactly as live traffic is, with the same seed, and so varies exactly as much.
"""

import hashlib
import pickle
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

from llmconf.data.conversations import Message
from llmconf.errors import BackendError, InputError
from llmconf.storage.documents import digest

RequestKind = Literal["likelihoods", "labels", "sample", "decision"]
FailureReason = Literal["refusal", "filtered", "truncated", "no_logprobs", "unreadable", "too_long", "pipeline_error"]


class Chat(NamedTuple):
    """A conversation whose text is only ever text, and the words that open the reply to it."""

    messages: tuple[Message, ...]
    cue: str = ""

    def as_plain_text(self) -> str:
        """Write the conversation as one text, for a model without a chat template.

        >>> Chat((Message("user", "2 + 2:"), Message("assistant", "4"), Message("user", "3 + 3:"))).as_plain_text()
        '2 + 2: 4\\n\\n3 + 3:'
        """
        text = "".join(message.content + _separator_after(message) for message in self.messages)
        if not self.cue:
            return text.rstrip(" ")
        return f"{text.rstrip(' ')} {self.cue}" if text.endswith(" ") else text + self.cue

    def followed_by(self, instruction: str) -> "Chat":
        """Return the conversation with an instruction added to its last message."""
        *earlier, (role, content) = self.messages
        return Chat((*earlier, Message(role, f"{content}\n\n{instruction}")), self.cue)


def _separator_after(message: Message) -> str:
    if message.role != "user":
        return "\n\n"
    return " " if message.content.endswith(":") else "\n"


Context = str | Chat


class Likelihoods(NamedTuple):
    """A request for the log-probability of each continuation after the context."""

    context: Context
    continuations: tuple[str, ...]
    kind: Literal["likelihoods"] = "likelihoods"
    repeat: int = 0


class Labels(NamedTuple):
    """A request for the log-probability that the reply opens with each label, however it is spaced.

    It is -inf where the model does not say. `options` are the texts that the labels stand for.
    """

    context: Chat
    labels: tuple[str, ...]
    options: tuple[str, ...]
    kind: Literal["labels"] = "labels"
    repeat: int = 0


class DecisionRequest(NamedTuple):
    """A request for the log-probability of each label from OpenAI's decisions endpoint.

    `revision` is the model that must answer it. The other fields are those of `Labels`.
    """

    context: Chat
    labels: tuple[str, ...]
    options: tuple[str, ...]
    revision: str
    kind: Literal["decision"] = "decision"
    repeat: int = 0


class Sample(NamedTuple):
    """A request for draw `number` of a prompt, which a `Generation` answers. `schema` is a JSON schema, as text."""

    context: Context
    number: int
    seed: int = 0
    max_tokens: int = 256
    temperature: float = 1.0
    stop: tuple[str, ...] = ()
    schema: str | None = None
    kind: Literal["sample"] = "sample"
    repeat: int = 0

    @property
    def series(self) -> "Sample":
        """The request for draw 0, which stands for all the draws of one prompt."""
        return self._replace(number=0)

    @property
    def draw_seed(self) -> int:
        """The seed of this draw. Those of a series are consecutive, as when a server is asked for n draws."""
        return (int.from_bytes(digest([self.seed, self.context])[:4]) >> 2) + self.number


class Inputs(str):
    """What a pipeline sees of a row, as the context of a `Sample`. As a text it is the hash of `row`."""

    row: dict[str, object]

    def __new__(cls, row: Mapping[str, object]) -> Self:
        inputs = super().__new__(cls, digest(_exactly(row)).hex())
        inputs.row = dict(row)
        return inputs

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.row,)


def _exactly(value: object) -> object:
    """Give a JSON value that differs whenever the value does. The text of an image or a table leaves most of it out."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {repr(key): _exactly(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_exactly, value))
    try:
        return {"pickle": hashlib.sha256(pickle.dumps(value, protocol=5)).hexdigest()}
    except (TypeError, AttributeError, pickle.PicklingError):
        raise InputError(f"it holds a {type(value).__name__}, which is no data. Leave that column out.") from None


Request = Likelihoods | Labels | Sample | DecisionRequest


class Generation(NamedTuple):
    """One draw from a model. A failed draw has no text, and says why.

    `logprob` and `tokens` are those of the text, without its stop string or end token, at temperature 1.
    They are None where the server gives none that can be trusted.
    `token_logprobs` has, for each token, where it ends in the text and its log-probability. Only a draw with a `schema`
    has them.
    """

    text: str
    logprob: float | None = None
    tokens: int | None = None
    truncated: bool = False
    failure: str | None = None
    token_logprobs: Sequence[Sequence[float]] | None = None


class Output(NamedTuple):
    """What a `Pipeline` returned, as a JSON value, and its own confidence if it gave one."""

    value: object
    confidence: float | None = None


class Failure(NamedTuple):
    """A reply that cannot be used. llmconf's backends give a `FailureReason`, and yours may give any word."""

    reason: FailureReason | str


Result = Sequence[float] | Generation | Output | Failure


class RequestError(InputError):
    """An error for a request that the model cannot take. Whoever built it can say which row it came from."""

    def __init__(self, message: str, request: Request) -> None:
        super().__init__(message)
        self.request = request


class TooLongError(RequestError):
    """The error for a prompt that is beyond the model's context."""


class CallError(BackendError):
    """The error for a call that a server did not answer. `request` is what it asked, unless it was a probe."""

    request: Request | None = None


def text_of(context: Context) -> str:
    """Return a context as plain text."""
    return context if isinstance(context, str) else context.as_plain_text()


def before_stop(text: str, stop: Sequence[str]) -> str:
    """Return the text up to the first of the stop strings."""
    return text[: min((at for string in stop if (at := text.find(string)) >= 0), default=len(text))]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the tokens that two sequences open with in common."""
    shortest = min(len(first), len(second))
    if first[:shortest] == second[:shortest]:
        return shortest
    return next(index for index in range(shortest) if first[index] != second[index])
