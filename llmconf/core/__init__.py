"""Arrays in, rules out. Nothing here knows of a model."""

from llmconf.core.classification import Classifier, calibrate_classifier
from llmconf.core.coverage import CoverageLaw, Plan, plan, wilson_interval
from llmconf.core.ranks import labels_needed, rank, threshold

__all__ = [
    "Classifier",
    "CoverageLaw",
    "Plan",
    "calibrate_classifier",
    "labels_needed",
    "plan",
    "rank",
    "threshold",
    "wilson_interval",
]
