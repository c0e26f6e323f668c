"""`load`, which knows every kind of calibration."""

from collections.abc import Mapping
from typing import Any

from llmconf.core import Classifier
from llmconf.errors import InputError
from llmconf.escalation import CalibratedEscalation
from llmconf.storage.calibrations import read_calibration
from llmconf.storage.documents import as_stored
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import require_match
from llmconf.tasks.choice import CalibratedChoice
from llmconf.tasks.claims import CalibratedClaims
from llmconf.tasks.sampling import CalibratedSampling


def load(path: PathLike, model: Any = None, *, depends_on: Mapping[str, Any] | None = None, **options: Any) -> Any:
    """Read a calibration. No code in it runs, and its model is opened only when a prediction needs it.

    `model` and `depends_on`, if given, must match the fingerprint. Functions that the calibration used, such
    as `admit`, are passed again under the same names. Further arguments, such as base_url, go to `llmconf.backend`.
    """
    document = read_calibration(path)
    if depends_on is not None:
        given = {"depends_on": as_stored(depends_on)}
        require_match(document.get("fingerprint", {}), given, "A setting", str(path))
    for kind in (CalibratedChoice, CalibratedSampling, CalibratedClaims, CalibratedEscalation):
        if document["task"] == kind.task:
            return kind.from_dict(document, model, **options)
    if document["task"] == Classifier.task:
        if model is not None or options:
            raise InputError(f"{path} was calibrated on arrays, and takes no model.")
        return Classifier.from_dict(document)
    raise InputError(f"{path} is for the task {document['task']!r}, which this llmconf lacks. Upgrade llmconf.")
