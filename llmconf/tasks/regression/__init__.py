"""Regression: an interval around a recorded forecast."""

from llmconf.tasks.regression.calibrated import CalibratedRegression, RegressionPrediction
from llmconf.tasks.regression.task import Regression

__all__ = ["CalibratedRegression", "Regression", "RegressionPrediction"]
