"""Predictions and labels give figures."""

from llmconf.tasks.evaluation.figures import ClaimFigures, EscalationFigures, Figures, IntervalFigures, SetFigures
from llmconf.tasks.evaluation.outcomes import Miss, Outcome
from llmconf.tasks.evaluation.results import (
    ClaimEvaluation,
    EscalationEvaluation,
    Evaluation,
    IntervalEvaluation,
    SetEvaluation,
    Sweep,
)

__all__ = [
    "ClaimEvaluation",
    "ClaimFigures",
    "EscalationEvaluation",
    "EscalationFigures",
    "Evaluation",
    "Figures",
    "IntervalEvaluation",
    "IntervalFigures",
    "Miss",
    "Outcome",
    "SetEvaluation",
    "SetFigures",
    "Sweep",
]
