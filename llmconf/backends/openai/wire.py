"""The parts of a server's reply that llmconf reads, in each form that services give them. The client checks none."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, field_validator


def _default_if_null(default: object) -> BeforeValidator:
    return BeforeValidator(lambda value: default if value is None else value)


Text = Annotated[str, _default_if_null("")]
Alternatives = dict[str, float | None]  # tokens with their log-probabilities


class Token(BaseModel):
    """A token with its log-probability, and the likeliest ones in its place."""

    token: Text = ""
    logprob: float | None = Field(default=None, allow_inf_nan=True)
    top_logprobs: list["Token"] | None = None


class Logprobs(BaseModel):
    """The log-probabilities of a choice, as the chat API or the completions API gives them."""

    content: list[Token] | None = None
    # The completions API, whose form Together also uses for chat:
    tokens: list[Text] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[Alternatives | None] | Alternatives | None = None


class ContentPart(BaseModel):
    """A part of a message that comes as a list, as Mistral's does."""

    type: str = "text"
    text: Text = ""


class ReplyMessage(BaseModel):
    """The message of a choice. Servers have several places for a model's thoughts."""

    content: str | list[ContentPart] | None = None
    refusal: str | None = None
    reasoning: object = None
    reasoning_content: object = None

    @property
    def text(self) -> str:
        """What the model wrote, without the thoughts that the server has set apart."""
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or ""

    @property
    def has_thoughts(self) -> bool:
        """Whether the server has set thoughts apart."""
        parts = self.content if isinstance(self.content, list) else []
        return bool(self.reasoning or self.reasoning_content) or any(part.type == "thinking" for part in parts)


class Choice(BaseModel):
    """One of the completions in a reply. A gateway puts in `error` what ended it at the provider."""

    index: Annotated[int, _default_if_null(0)] = 0
    message: Annotated[ReplyMessage, _default_if_null({})] = ReplyMessage()
    logprobs: Logprobs | None = None
    top_logprobs: list[Alternatives | None] | Alternatives | None = None
    finish_reason: Text = ""
    error: object = None

    @field_validator("logprobs", mode="before")
    @classmethod
    def _none_if_empty(cls, logprobs: object) -> object:
        return logprobs or None

    @property
    def tokens(self) -> list[Token]:
        """The chat tokens that have log-probabilities."""
        if self.logprobs is None:
            return []
        return self.logprobs.content or _as_tokens(self.logprobs, self.logprobs.top_logprobs or self.top_logprobs)

    @property
    def is_cut_short(self) -> bool:
        """Whether the token limit ended it."""
        return self.finish_reason.lower() in ("length", "model_length", "max_tokens")

    @property
    def is_broken_off(self) -> bool:
        """Whether a fault of the server's ended it."""
        return bool(self.error) or self.finish_reason in ("error", "abort", "insufficient_system_resource")


def _as_tokens(logprobs: Logprobs, listed: list[Alternatives | None] | Alternatives | None) -> list[Token]:
    """Read parallel lists as tokens. Alternatives that are not in a list are those of the first token."""
    pairs = zip(logprobs.tokens or (), logprobs.token_logprobs or (), strict=False)
    tokens = [Token(token=text, logprob=logprob) for text, logprob in pairs]
    for token, others in zip(tokens, listed if isinstance(listed, list) else [listed], strict=False):
        token.top_logprobs = [Token(token=text, logprob=logprob) for text, logprob in (others or {}).items()]
    return tokens


class Details(BaseModel):
    """The tokens of a count that were read from the server's cache, written to it, or spent on reasoning."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Counts(BaseModel):
    """The tokens that a call was charged for."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Annotated[Details, _default_if_null({})] = Details()
    completion_tokens_details: Annotated[Details, _default_if_null({})] = Details()


class ApiReply(BaseModel):
    """A server's reply to one call.

    deployment       the model that a proxy chose, which it names in a header
    prompt_logprobs  from vLLM: for each token of the prompt but the first, its id with its log-probability
    """

    choices: list[Choice] = Field(min_length=1)
    model: str | None = None
    provider: str | None = None
    system_fingerprint: str | None = None
    usage: Counts | None = None
    deployment: str | None = None
    prompt_logprobs: list[dict[str, Token] | None] | None = None

    @property
    def counts(self) -> Counts:
        """The reply's token counts, which are empty if the server gave none."""
        return self.usage or Counts()


class OptionChance(BaseModel):
    """The probability that the decisions endpoint gives to one value."""

    value: str
    probability: float = Field(ge=0, allow_inf_nan=False)


class DecisionAnswer(BaseModel):
    """The answer to one question, which has no probabilities if it is a refusal."""

    type: str
    probabilities: list[OptionChance] = Field(default_factory=list)


class DecisionCounts(Counts):
    """The tokens of a decision, which have other names."""

    prompt_tokens: int | None = Field(default=None, alias="input_tokens")
    completion_tokens: int | None = Field(default=None, alias="output_tokens")
    prompt_tokens_details: Details = Field(default=Details(), alias="input_tokens_details")


class DecisionReply(ApiReply):
    """A reply from /decisions, which has answers in place of choices."""

    choices: list[Choice] = Field(default_factory=list)
    answers: list[DecisionAnswer] = Field(min_length=1)
    usage: DecisionCounts | None = None
