"""Talking to models."""

from llmconf.backends.protocol import Backend, Chat, Request, RequestError, Usage
from llmconf.backends.specs import backend
from llmconf.data.conversations import Message

__all__ = ["Backend", "Chat", "Message", "Request", "RequestError", "Usage", "backend"]
