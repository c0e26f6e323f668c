"""Honest figures from a judge model, and comparisons of two systems. Both are statistics on tables."""

from llmconf.evals.comparing import compare
from llmconf.evals.comparisons import Difference, PairedComparison
from llmconf.evals.estimates import Estimate, JudgeFigure
from llmconf.evals.estimating import estimate

__all__ = ["Difference", "Estimate", "JudgeFigure", "PairedComparison", "compare", "estimate"]
