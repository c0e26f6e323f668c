"""From unlabelled traffic to a gate, on a budget of labels."""

from llmconf.tasks.escalation.budget.labelling import GateLabelling, Round, RowToLabel

__all__ = ["GateLabelling", "Round", "RowToLabel"]
