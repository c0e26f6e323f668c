"""Predictions and labels give figures."""

from llmconf.tasks.evaluation.figures import ClaimFigures, EscalationFigures, Figures, IntervalFigures, SetFigures
from llmconf.tasks.evaluation.outcomes import Miss, Outcome
from llmconf.tasks.evaluation.results import Evaluation, Sweep

__all__ = [
    "ClaimFigures",
    "EscalationFigures",
    "Evaluation",
    "Figures",
    "IntervalFigures",
    "Miss",
    "Outcome",
    "SetFigures",
    "Sweep",
]
