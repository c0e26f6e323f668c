"""Arrays in, rules out. Nothing here knows of a model."""

from llmconf.core.candidates import Candidate
from llmconf.core.classification import Classifier, calibrate_classifier
from llmconf.core.coverage import CoverageLaw, CoverageTable, Plan, plan, wilson_interval
from llmconf.core.cross import CrossClassifier, CrossRegressor, calibrate_cross_classifier, calibrate_cv_plus
from llmconf.core.distributions import PredictiveSystem, calibrate_predictive_system
from llmconf.core.gates import confidence_threshold, select_batch
from llmconf.core.global_selection import Selection, conditional_validity, select_regressor
from llmconf.core.interval_scores import Intervals
from llmconf.core.local_selection import LocalSelection, calibrate_local
from llmconf.core.probabilities import (
    Isotonic,
    Temperature,
    brier_score,
    calibration_error,
    fit_isotonic,
    fit_temperature,
)
from llmconf.core.ranks import labels_needed, rank, threshold
from llmconf.core.regions import Region, calibrate_region
from llmconf.core.regression import Regressor, calibrate_regressor
from llmconf.core.risk import RiskControl, conformal_risk_control, learn_then_test
from llmconf.core.weighting import DensityRatio, estimate_density_ratio

__all__ = [
    "Candidate",
    "Classifier",
    "CoverageLaw",
    "CoverageTable",
    "CrossClassifier",
    "CrossRegressor",
    "DensityRatio",
    "Intervals",
    "Isotonic",
    "LocalSelection",
    "Plan",
    "PredictiveSystem",
    "Region",
    "Regressor",
    "RiskControl",
    "Selection",
    "Temperature",
    "brier_score",
    "calibrate_classifier",
    "calibrate_cross_classifier",
    "calibrate_cv_plus",
    "calibrate_local",
    "calibrate_predictive_system",
    "calibrate_region",
    "calibrate_regressor",
    "calibration_error",
    "conditional_validity",
    "confidence_threshold",
    "conformal_risk_control",
    "estimate_density_ratio",
    "fit_isotonic",
    "fit_temperature",
    "labels_needed",
    "learn_then_test",
    "plan",
    "rank",
    "select_batch",
    "select_regressor",
    "threshold",
    "wilson_interval",
]
