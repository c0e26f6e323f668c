"""Deciding which cases to hand to someone else, and handing them over."""

from llmconf.escalation.calibrated import BatchSelection, CalibratedEscalation, EscalationPrediction
from llmconf.escalation.decisions import Decision, Ticket
from llmconf.escalation.queue import ReviewQueue
from llmconf.escalation.router import Router
from llmconf.escalation.task import Escalation

__all__ = [
    "BatchSelection",
    "CalibratedEscalation",
    "Decision",
    "Escalation",
    "EscalationPrediction",
    "ReviewQueue",
    "Router",
    "Ticket",
]
