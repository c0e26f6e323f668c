"""The parts of a reply from /embeddings that llmconf reads."""

from pydantic import BaseModel, Field

from llmconf.backends.openai.wire import ApiReply, Choice


class Item(BaseModel):
    """The vector of one input."""

    index: int = 0
    embedding: list[float] = Field(min_length=1)


class EmbeddingReply(ApiReply):
    """A server's reply to one call, which has vectors in place of choices."""

    choices: list[Choice] = Field(default_factory=list)
    data: list[Item] = Field(min_length=1)
