"""Predictions and labels give figures."""

from llmconf.tasks.evaluation.figures import (
    ClaimFigures,
    EscalationFigures,
    ExtractionFigures,
    FieldFigures,
    Figures,
    IntervalFigures,
    SetFigures,
)
from llmconf.tasks.evaluation.outcomes import FieldOutcome, Miss, Outcome
from llmconf.tasks.evaluation.results import (
    ClaimEvaluation,
    EscalationEvaluation,
    Evaluation,
    ExtractionEvaluation,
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
    "ExtractionEvaluation",
    "ExtractionFigures",
    "FieldFigures",
    "FieldOutcome",
    "Figures",
    "IntervalEvaluation",
    "IntervalFigures",
    "Miss",
    "Outcome",
    "SetEvaluation",
    "SetFigures",
    "Sweep",
]
