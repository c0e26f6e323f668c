"""Claim filtering: a long answer less its doubtful claims."""

from llmconf.tasks.claims.calibrated import CalibratedClaims
from llmconf.tasks.claims.predictions import ClaimsPrediction
from llmconf.tasks.claims.task import ClaimFilter

__all__ = ["CalibratedClaims", "ClaimFilter", "ClaimsPrediction"]
