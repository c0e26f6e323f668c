"""Talking to models."""

from llmconf.backends.options import BackendOptions, DType, Model
from llmconf.backends.pipeline import Pipeline
from llmconf.backends.protocol import Backend
from llmconf.backends.replies import Reply
from llmconf.backends.requests import (
    Chat,
    Failure,
    FailureReason,
    Generation,
    Labels,
    Likelihoods,
    Request,
    RequestError,
    RequestKind,
    Sample,
)
from llmconf.backends.runs import JOB, SERVING, Run
from llmconf.backends.scripted import ScriptedBackend
from llmconf.backends.specs import backend
from llmconf.backends.usage import CallLimitError, DryRun, Usage
from llmconf.data.conversations import Message

__all__ = [
    "JOB",
    "SERVING",
    "Backend",
    "BackendOptions",
    "CallLimitError",
    "Chat",
    "DType",
    "DryRun",
    "Failure",
    "FailureReason",
    "Generation",
    "Labels",
    "Likelihoods",
    "Message",
    "Model",
    "Pipeline",
    "Reply",
    "Request",
    "RequestError",
    "RequestKind",
    "Run",
    "Sample",
    "ScriptedBackend",
    "Usage",
    "backend",
]
