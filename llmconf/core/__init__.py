"""Arrays in, rules out. Nothing here knows of a model."""

from typing import TYPE_CHECKING

from llmconf import lazy

if TYPE_CHECKING:
    from llmconf.core.coverage import CoverageLaw, CoverageTable, Plan, plan, wilson_interval
    from llmconf.core.density_ratios import DensityRatio, estimate_density_ratio
    from llmconf.core.intervals.candidates import Candidate
    from llmconf.core.intervals.cross import CrossRegressor, calibrate_cv_plus
    from llmconf.core.intervals.distributions import PredictiveSystem, calibrate_predictive_system
    from llmconf.core.intervals.global_selection import Selection, conditional_validity, select_regressor
    from llmconf.core.intervals.interval_scores import Intervals
    from llmconf.core.intervals.local_selection import LocalSelection, calibrate_local
    from llmconf.core.intervals.regions import Region, calibrate_region
    from llmconf.core.intervals.regression import Regressor, calibrate_regressor
    from llmconf.core.ranks import labels_needed, rank, threshold
    from llmconf.core.risk.batches import select_batch
    from llmconf.core.risk.control import RiskControl, conformal_risk_control, learn_then_test
    from llmconf.core.risk.gates import confidence_threshold
    from llmconf.core.sets.classification import Classifier, calibrate_classifier
    from llmconf.core.sets.cross import CrossClassifier, calibrate_cross_classifier
    from llmconf.core.sets.probabilities import (
        Isotonic,
        Temperature,
        brier_score,
        calibration_error,
        fit_isotonic,
        fit_temperature,
    )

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

_HOMES = {
    "coverage": ("CoverageLaw", "CoverageTable", "Plan", "plan", "wilson_interval"),
    "density_ratios": ("DensityRatio", "estimate_density_ratio"),
    "intervals.candidates": ("Candidate",),
    "intervals.cross": ("CrossRegressor", "calibrate_cv_plus"),
    "intervals.distributions": ("PredictiveSystem", "calibrate_predictive_system"),
    "intervals.global_selection": ("Selection", "conditional_validity", "select_regressor"),
    "intervals.interval_scores": ("Intervals",),
    "intervals.local_selection": ("LocalSelection", "calibrate_local"),
    "intervals.regions": ("Region", "calibrate_region"),
    "intervals.regression": ("Regressor", "calibrate_regressor"),
    "ranks": ("labels_needed", "rank", "threshold"),
    "risk.batches": ("select_batch",),
    "risk.control": ("RiskControl", "conformal_risk_control", "learn_then_test"),
    "risk.gates": ("confidence_threshold",),
    "sets.classification": ("Classifier", "calibrate_classifier"),
    "sets.cross": ("CrossClassifier", "calibrate_cross_classifier"),
    "sets.probabilities": (
        "Isotonic",
        "Temperature",
        "brier_score",
        "calibration_error",
        "fit_isotonic",
        "fit_temperature",
    ),
}

if not TYPE_CHECKING:  # or a type checker would take every misspelt name for one of these
    __getattr__ = lazy.on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
