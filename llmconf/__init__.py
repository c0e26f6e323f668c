"""Statistical guarantees on what a language model says."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from llmconf import core
    from llmconf.api import load
    from llmconf.backends import Backend, backend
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
    from llmconf.labelling import Labelling
    from llmconf.monitoring import monitor
    from llmconf.online import Online, OnlineFile, backtest
    from llmconf.report import Report
    from llmconf.routing import Decision, ReviewQueue, Router, Ticket
    from llmconf.tasks.choice import CalibratedChoice, ChoicePrediction, MultipleChoice
    from llmconf.tasks.claims import CalibratedClaims, ClaimFilter, ClaimsPrediction
    from llmconf.tasks.escalation import BatchSelection, CalibratedEscalation, Escalation, EscalationPrediction
    from llmconf.tasks.evaluation import Evaluation
    from llmconf.tasks.regression import CalibratedRegression, Regression, RegressionPrediction
    from llmconf.tasks.sampling import CalibratedSampling, Sampling, SamplingPrediction

__all__ = [
    "Backend",
    "BackendError",
    "BatchSelection",
    "CalibratedChoice",
    "CalibratedClaims",
    "CalibratedEscalation",
    "CalibratedRegression",
    "CalibratedSampling",
    "ChoicePrediction",
    "ClaimFilter",
    "ClaimsPrediction",
    "ConformalClassifier",
    "ConformalRegressor",
    "Decision",
    "Escalation",
    "EscalationPrediction",
    "Evaluation",
    "FingerprintError",
    "InputError",
    "Labelling",
    "LlmconfError",
    "LlmconfWarning",
    "MultipleChoice",
    "Online",
    "OnlineFile",
    "OutOfReachWarning",
    "RayEngine",
    "Regression",
    "RegressionPrediction",
    "Report",
    "ReviewQueue",
    "Router",
    "Sampling",
    "SamplingPrediction",
    "Ticket",
    "UnreachableLevelError",
    "backend",
    "backtest",
    "core",
    "load",
    "monitor",
    "one_per_unit",
    "read_rows",
    "split_by_time",
    "split_by_unit",
]

# A name is imported on first use, from the first of these that has it, so `import llmconf` costs nothing.
_HOMES = (
    "errors",
    "backends",
    "tasks.evaluation",
    "tasks.choice",
    "tasks.sampling",
    "tasks.claims",
    "tasks.regression",
    "estimators",
    "data.splitting",
    "data.tables",
    "tasks.escalation",
    "routing",
    "labelling",
    "online",
    "monitoring",
    "report",
    "api",
    "distributed",
)


def __getattr__(name: str) -> Any:
    if name == "core":
        return import_module("llmconf.core")
    if name not in __all__:
        raise AttributeError(f"module 'llmconf' has no attribute {name!r}")
    homes = (import_module(f"llmconf.{home}") for home in _HOMES)
    globals()[name] = next(getattr(home, name) for home in homes if hasattr(home, name))
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
