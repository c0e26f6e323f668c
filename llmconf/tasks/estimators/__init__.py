"""The core around any estimator or pipeline in scikit-learn's style."""

from llmconf.tasks.estimators.classifier import CalibratedEstimatorSets, ConformalClassifier
from llmconf.tasks.estimators.regressor import CalibratedEstimator, ConformalRegressor

__all__ = ["CalibratedEstimator", "CalibratedEstimatorSets", "ConformalClassifier", "ConformalRegressor"]
