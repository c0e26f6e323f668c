"""Talking to models."""

from llmconf.backends.protocol import Backend
from llmconf.backends.requests import Chat, Failure, Generation, Labels, Likelihoods, Request, RequestError, Sample
from llmconf.backends.scripted import ScriptedBackend
from llmconf.backends.specs import backend
from llmconf.backends.usage import CallLimitError, DryRun, Usage
from llmconf.data.conversations import Message

__all__ = [
    "Backend",
    "CallLimitError",
    "Chat",
    "DryRun",
    "Failure",
    "Generation",
    "Labels",
    "Likelihoods",
    "Message",
    "Request",
    "RequestError",
    "Sample",
    "ScriptedBackend",
    "Usage",
    "backend",
]
