"""From unlabelled traffic to a gate, on a budget of labels."""

from llmconf.tasks.escalation.budget.labelling import GateLabelling, Round, RowToLabel
from llmconf.tasks.escalation.budget.plans import GatePlan

__all__ = ["GateLabelling", "GatePlan", "Round", "RowToLabel"]
