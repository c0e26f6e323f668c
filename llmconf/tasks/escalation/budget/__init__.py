"""From unlabelled traffic to a gate, on a budget of labels."""

from llmconf.tasks.escalation.budget.labelling import Labelling, Round, RowToLabel

__all__ = ["Labelling", "Round", "RowToLabel"]
