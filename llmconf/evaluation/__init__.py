"""Predictions and labels give figures."""

from llmconf.evaluation.sets import Evaluation, SetFigures, Sweep

__all__ = ["Evaluation", "SetFigures", "Sweep"]
