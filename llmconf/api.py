"""`load`, which knows every kind of calibration."""

from collections.abc import Mapping
from typing import Any

from llmconf import core
from llmconf.errors import InputError
from llmconf.estimators.calibrated import around
from llmconf.storage.calibrations import read_calibration
from llmconf.storage.documents import as_stored
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import require_match
from llmconf.tasks.choice import CalibratedChoice
from llmconf.tasks.claims import CalibratedClaims
from llmconf.tasks.escalation import CalibratedEscalation
from llmconf.tasks.regression import CalibratedRegression
from llmconf.tasks.sampling import CalibratedSampling

_TASKS: dict[str, Any] = {
    kind.task: kind
    for kind in (CalibratedChoice, CalibratedSampling, CalibratedClaims, CalibratedEscalation, CalibratedRegression)
}
_SETS = (core.Classifier, core.CrossClassifier)
_INTERVALS = (core.Regressor, core.CrossRegressor, core.Region, core.PredictiveSystem, core.LocalSelection)
ON_ARRAYS: dict[str, Any] = {kind.task: kind for kind in (*_SETS, *_INTERVALS, core.Temperature, core.Isotonic)}


def load(path: PathLike, model: Any = None, *, depends_on: Mapping[str, Any] | None = None, **options: Any) -> Any:
    """Read a calibration. No code in it runs, and its model is opened only when a prediction needs it.

    `model` and `depends_on`, if given, must match the fingerprint. Functions that the calibration used, such
    as `admit`, are passed again under the same names. Further arguments, such as base_url, go to `llmconf.backend`.
    For a rule on arrays, `model` is the fitted estimator to put it around again.
    """
    return from_document(read_calibration(path), path, model, depends_on=depends_on, **options)


def from_document(
    document: Mapping[str, Any],
    path: object,
    model: Any = None,
    *,
    depends_on: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    if depends_on is not None:
        given = {"depends_on": as_stored(depends_on)}
        require_match(document.get("fingerprint", {}), given, "A setting", str(path))
    if document["task"] in _TASKS:
        return _TASKS[document["task"]].from_dict(document, model, **options)
    if document["task"] not in ON_ARRAYS:
        raise InputError(f"{path} is for the task {document['task']!r}, which this llmconf lacks. Upgrade llmconf.")
    rule = ON_ARRAYS[document["task"]].from_dict(document)
    if model is None and not options:
        return rule
    return around(rule, model, path, **options)
