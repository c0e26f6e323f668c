"""Statistical guarantees on what a language model says."""

from typing import TYPE_CHECKING

from llmconf import lazy

__version__ = "0.2.0.dev0"

if TYPE_CHECKING:
    from llmconf import core
    from llmconf.api import load
    from llmconf.backends import Backend, Pipeline, Reply, backend
    from llmconf.data.splitting import one_per_unit, split_by_time, split_by_unit
    from llmconf.data.tables import read_rows
    from llmconf.distributed import RayEngine
    from llmconf.errors import (
        BackendError,
        FingerprintError,
        InputError,
        LlmconfError,
        LlmconfWarning,
        OutOfReachWarning,
        UnreachableLevelError,
    )
    from llmconf.estimators import ConformalClassifier, ConformalRegressor
    from llmconf.evals import Estimate, PairedComparison, compare, estimate
    from llmconf.labelling import Labelling
    from llmconf.monitoring import Monitor, monitor, recalibrate
    from llmconf.online import Online, OnlineFile, backtest
    from llmconf.report import Report
    from llmconf.routing import Decision, ReviewQueue, Router, Ticket
    from llmconf.tasks.calibrated import CalibratedTask
    from llmconf.tasks.choice import CalibratedChoice, ChoicePrediction, MultipleChoice
    from llmconf.tasks.claims import CalibratedClaims, ClaimFilter, ClaimsPrediction
    from llmconf.tasks.escalation import BatchSelection, CalibratedEscalation, Escalation, EscalationPrediction
    from llmconf.tasks.escalation.budget import GateLabelling, GatePlan
    from llmconf.tasks.evaluation import Evaluation
    from llmconf.tasks.extraction import CalibratedExtraction, Extraction, ExtractionPrediction
    from llmconf.tasks.judges import CalibratedPairwise, CalibratedRating, Pairwise, Rating
    from llmconf.tasks.predictions import Prediction, Predictions, Reason
    from llmconf.tasks.regression import CalibratedRegression, Regression, RegressionPrediction
    from llmconf.tasks.sampling import CalibratedSampling, Sampling, SamplingPrediction

__all__ = [
    "Backend",
    "BackendError",
    "BatchSelection",
    "CalibratedChoice",
    "CalibratedClaims",
    "CalibratedEscalation",
    "CalibratedExtraction",
    "CalibratedPairwise",
    "CalibratedRating",
    "CalibratedRegression",
    "CalibratedSampling",
    "CalibratedTask",
    "ChoicePrediction",
    "ClaimFilter",
    "ClaimsPrediction",
    "ConformalClassifier",
    "ConformalRegressor",
    "Decision",
    "Escalation",
    "EscalationPrediction",
    "Estimate",
    "Evaluation",
    "Extraction",
    "ExtractionPrediction",
    "FingerprintError",
    "GateLabelling",
    "GatePlan",
    "InputError",
    "Labelling",
    "LlmconfError",
    "LlmconfWarning",
    "Monitor",
    "MultipleChoice",
    "Online",
    "OnlineFile",
    "OutOfReachWarning",
    "PairedComparison",
    "Pairwise",
    "Pipeline",
    "Prediction",
    "Predictions",
    "Rating",
    "RayEngine",
    "Reason",
    "Regression",
    "RegressionPrediction",
    "Reply",
    "Report",
    "ReviewQueue",
    "Router",
    "Sampling",
    "SamplingPrediction",
    "Ticket",
    "UnreachableLevelError",
    "backend",
    "backtest",
    "compare",
    "core",
    "estimate",
    "load",
    "monitor",
    "one_per_unit",
    "read_rows",
    "recalibrate",
    "split_by_time",
    "split_by_unit",
]

_HOMES = {
    "api": ("load",),
    "backends": ("Backend", "Pipeline", "Reply", "backend"),
    "core": ("core",),
    "data.splitting": ("one_per_unit", "split_by_time", "split_by_unit"),
    "data.tables": ("read_rows",),
    "distributed": ("RayEngine",),
    "errors": (
        "BackendError",
        "FingerprintError",
        "InputError",
        "LlmconfError",
        "LlmconfWarning",
        "OutOfReachWarning",
        "UnreachableLevelError",
    ),
    "estimators": ("ConformalClassifier", "ConformalRegressor"),
    "evals": ("Estimate", "PairedComparison", "compare", "estimate"),
    "labelling": ("Labelling",),
    "monitoring": ("Monitor", "monitor", "recalibrate"),
    "online": ("Online", "OnlineFile", "backtest"),
    "report": ("Report",),
    "routing": ("Decision", "ReviewQueue", "Router", "Ticket"),
    "tasks.calibrated": ("CalibratedTask",),
    "tasks.choice": ("CalibratedChoice", "ChoicePrediction", "MultipleChoice"),
    "tasks.claims": ("CalibratedClaims", "ClaimFilter", "ClaimsPrediction"),
    "tasks.escalation": ("BatchSelection", "CalibratedEscalation", "Escalation", "EscalationPrediction"),
    "tasks.escalation.budget": ("GateLabelling", "GatePlan"),
    "tasks.evaluation": ("Evaluation",),
    "tasks.extraction": ("CalibratedExtraction", "Extraction", "ExtractionPrediction"),
    "tasks.judges": ("CalibratedPairwise", "CalibratedRating", "Pairwise", "Rating"),
    "tasks.predictions": ("Prediction", "Predictions", "Reason"),
    "tasks.regression": ("CalibratedRegression", "Regression", "RegressionPrediction"),
    "tasks.sampling": ("CalibratedSampling", "Sampling", "SamplingPrediction"),
}

if not TYPE_CHECKING:  # or a type checker would take every misspelt name for one of these
    __getattr__ = lazy.on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
