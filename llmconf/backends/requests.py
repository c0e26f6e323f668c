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
    """A conversation to send to a model. Its text is only ever text, and never a special token.

    Args:
        messages: The turns so far, each a `Message`.
        cue: The words that open the reply, such as "Answer:".
    """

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
    """A request for the log-probability of each continuation after a context. A list of numbers answers it.

    Args:
        context: A raw text or a `Chat`.
        continuations: The texts that might follow it.
    """

    context: Context
    continuations: tuple[str, ...]
    kind: Literal["likelihoods"] = "likelihoods"
    repeat: int = 0


class Labels(NamedTuple):
    """A request for the log-probability that the reply opens with each label, however it is spaced.

    A list of numbers answers it, with -inf where the model does not say.

    Args:
        context: The conversation.
        labels: What the reply may open with, such as "A" and "B".
        options: The texts that the labels stand for.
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
    """A request for one random reply to a prompt, which is called a draw. A `Generation` answers it.

    Args:
        context: A raw text or a `Chat`.
        number: Which draw of this prompt it is, from 0.
        seed: The seed of all the prompt's draws. `draw_seed` is that of this one.
        max_tokens: The most tokens of the reply.
        temperature: The temperature to draw at.
        stop: The texts that end the reply.
        schema: A JSON schema that the reply should fit, as text.
    """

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
    """One reply that was drawn from a model.

    Args:
        text: The reply, which is empty if the draw failed.
        logprob: The log-probability of the text at temperature 1, without its stop string or end token. It is None
            where the server gives none that can be trusted.
        tokens: The number of those tokens, or likewise None.
        truncated: Whether the limit on tokens cut the reply off.
        failure: Why the draw failed, if it did.
        token_logprobs: For a draw with a `schema`, where each token ends in the text, and its log-probability.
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
    """The result of a request whose reply cannot be used. It is not cached.

    Args:
        reason: A `FailureReason` such as "refusal" or, from your own backend, any word.
    """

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
