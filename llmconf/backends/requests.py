"""What a backend is asked, and what it answers. A request is its own cache key, so its fields are a format.

`repeat` counts the earlier rows that asked the same. It keeps their calls apart, and is not sent to the model:
a repeat is asked exactly as live traffic is, with the same seed, and so varies exactly as much.
"""

from collections.abc import Sequence
from typing import NamedTuple

from llmconf.data.conversations import Message
from llmconf.errors import InputError
from llmconf.storage.documents import digest


class Chat(NamedTuple):
    """A conversation whose text is only ever text, and the words that open the reply to it."""

    messages: tuple[Message, ...]
    cue: str = ""

    def as_plain_text(self) -> str:
        """For a model without a chat template.

        >>> Chat((Message("user", "2 + 2:"), Message("assistant", "4"), Message("user", "3 + 3:"))).as_plain_text()
        '2 + 2: 4\\n\\n3 + 3:'
        """
        text = "".join(
            content + ("\n\n" if role != "user" else " " if content.endswith(":") else "\n")
            for role, content in self.messages
        )
        return text.rstrip(" ") + (" " * text.endswith(" ") + self.cue if self.cue else "")

    def followed_by(self, instruction: str) -> "Chat":
        *earlier, (role, content) = self.messages
        return Chat((*earlier, Message(role, f"{content}\n\n{instruction}")), self.cue)


Context = str | Chat


class Likelihoods(NamedTuple):
    """Answered by the log-probability of each continuation."""

    context: Context
    continuations: tuple[str, ...]
    kind: str = "likelihoods"
    repeat: int = 0


class Labels(NamedTuple):
    """Answered by the log-probability that the reply opens with each label, however it is spaced: -inf where
    the model does not say. `options` are the texts that the labels stand for."""

    context: Chat
    labels: tuple[str, ...]
    options: tuple[str, ...]
    kind: str = "labels"
    repeat: int = 0


class Sample(NamedTuple):
    """Answered by a `Generation`: draw `number` of this prompt. `schema` is a JSON schema, as text."""

    context: Context
    number: int
    seed: int = 0
    max_tokens: int = 256
    temperature: float = 1.0
    stop: tuple[str, ...] = ()
    schema: str | None = None
    kind: str = "sample"
    repeat: int = 0

    @property
    def series(self) -> "Sample":
        """Equal for all the draws of one prompt."""
        return self._replace(number=0)

    @property
    def own_seed(self) -> int:
        """Consecutive within a series, as a server that is asked for n draws numbers them."""
        return (int.from_bytes(digest([self.seed, self.context])[:4]) >> 2) + self.number


Request = Likelihoods | Labels | Sample


class Generation(NamedTuple):
    """`logprob` and `tokens` are those of the text, without its stop string or end token, at temperature 1.
    They are None where the server gives none that can be trusted. A failed draw has no text, and says why."""

    text: str
    logprob: float | None = None
    tokens: int | None = None
    truncated: bool = False
    failure: str | None = None


class Failure(NamedTuple):
    """The model answered, but not usably: refusal, filtered, truncated, no_logprobs or unreadable."""

    reason: str


Result = Sequence[float] | Generation | Failure


class RequestError(InputError):
    """The model cannot take this request. Whoever built it can say which row it came from."""

    def __init__(self, message: str, request: Request) -> None:
        super().__init__(message)
        self.request = request


def text_of(context: Context) -> str:
    return context if isinstance(context, str) else context.as_plain_text()


def before_stop(text: str, stop: Sequence[str]) -> str:
    return text[: min((at for string in stop if (at := text.find(string)) >= 0), default=len(text))]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many tokens two sequences open with in common."""
    shortest = min(len(first), len(second))
    if first[:shortest] == second[:shortest]:
        return shortest
    return next(index for index in range(shortest) if first[index] != second[index])
