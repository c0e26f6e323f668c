"""Handing cases over to a function or a person."""

from llmconf.routing.decisions import Decision, Ticket
from llmconf.routing.items import ReviewItem
from llmconf.routing.queue import ReviewQueue
from llmconf.routing.router import Router

__all__ = ["Decision", "ReviewItem", "ReviewQueue", "Router", "Ticket"]
