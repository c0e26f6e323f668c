"""The parts of a server's reply that llmconf reads. The client checks none of them."""

from pydantic import BaseModel, Field


class Token(BaseModel):
    """A token with its log-probability, and the likeliest ones in its place."""

    token: str
    logprob: float | None = Field(default=None, allow_inf_nan=True)
    top_logprobs: list["Token"] | None = None


class Logprobs(BaseModel):
    """The log-probabilities of a choice, as the chat API or the completions API gives them."""

    content: list[Token] | None = None
    # The completions API:
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None


class ReplyMessage(BaseModel):
    """The message of a choice. Servers have two names for a model's thoughts."""

    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class Choice(BaseModel):
    """One of the completions in a reply."""

    index: int = 0
    message: ReplyMessage = ReplyMessage()
    logprobs: Logprobs | None = None
    finish_reason: str | None = None

    @property
    def tokens(self) -> list[Token]:
        """The chat tokens that have log-probabilities."""
        return (self.logprobs and self.logprobs.content) or []


class Details(BaseModel):
    """The tokens of a count that were cached or spent on reasoning."""

    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Counts(BaseModel):
    """The tokens that a call was charged for."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class Reply(BaseModel):
    """A server's reply to one call."""

    choices: list[Choice] = Field(min_length=1)
    model: str | None = None
    provider: str | None = None
    system_fingerprint: str | None = None
    usage: Counts | None = None

    @property
    def counts(self) -> Counts:
        """The reply's token counts, which are empty if the server gave none."""
        return self.usage or Counts()
