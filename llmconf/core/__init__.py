"""Arrays in, rules out. Nothing here knows of a model."""

from llmconf.core.classification import Classifier, calibrate_classifier
from llmconf.core.coverage import CoverageLaw, Plan, plan, wilson_interval
from llmconf.core.gates import confidence_threshold, select_batch
from llmconf.core.ranks import labels_needed, rank, threshold
from llmconf.core.risk import RiskControl, conformal_risk_control, learn_then_test

__all__ = [
    "Classifier",
    "CoverageLaw",
    "Plan",
    "RiskControl",
    "calibrate_classifier",
    "confidence_threshold",
    "conformal_risk_control",
    "labels_needed",
    "learn_then_test",
    "plan",
    "rank",
    "select_batch",
    "threshold",
    "wilson_interval",
]
