"""The parts of a server's reply that llmconf reads. The client checks none of them."""

from pydantic import BaseModel, Field


class Token(BaseModel):
    token: str
    logprob: float | None = Field(default=None, allow_inf_nan=True)
    top_logprobs: list["Token"] | None = None


class Logprobs(BaseModel):
    content: list[Token] | None = None
    # The completions API:
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None


class Said(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class Choice(BaseModel):
    index: int = 0
    message: Said = Said()
    logprobs: Logprobs | None = None
    finish_reason: str | None = None

    @property
    def tokens(self) -> list[Token]:
        return (self.logprobs and self.logprobs.content) or []


class Details(BaseModel):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Counts(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class Reply(BaseModel):
    choices: list[Choice] = Field(min_length=1)
    model: str | None = None
    provider: str | None = None
    system_fingerprint: str | None = None
    usage: Counts | None = None

    @property
    def counts(self) -> Counts:
        return self.usage or Counts()
