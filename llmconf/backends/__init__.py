"""Talking to models."""

from llmconf.backends.protocol import Backend, Chat, Message, Request, RequestError
from llmconf.backends.specs import backend

__all__ = ["Backend", "Chat", "Message", "Request", "RequestError", "backend"]
