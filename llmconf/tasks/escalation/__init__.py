"""Escalation: answer or hand over, with a bound on the errors among automatic answers."""

from llmconf.tasks.escalation.batches import BatchSelection
from llmconf.tasks.escalation.calibrated import CalibratedEscalation, EscalationPrediction
from llmconf.tasks.escalation.task import Escalation

__all__ = ["BatchSelection", "CalibratedEscalation", "Escalation", "EscalationPrediction"]
