"""Handing cases over to a function or a person."""

from llmconf.routing.decisions import Decision, Ticket
from llmconf.routing.errors import AlreadyReviewedError, IdConflictError, UnknownIdError
from llmconf.routing.items import Review, ReviewItem
from llmconf.routing.queue import ReviewQueue
from llmconf.routing.router import Router

__all__ = [
    "AlreadyReviewedError",
    "Decision",
    "IdConflictError",
    "Review",
    "ReviewItem",
    "ReviewQueue",
    "Router",
    "Ticket",
    "UnknownIdError",
]
