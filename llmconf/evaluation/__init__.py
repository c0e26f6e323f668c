"""Predictions and labels give figures."""

from llmconf.evaluation.figures import ClaimFigures, EscalationFigures, Figures, IntervalFigures, SetFigures
from llmconf.evaluation.outcomes import Miss, Outcome
from llmconf.evaluation.results import Evaluation, Sweep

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
