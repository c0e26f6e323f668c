"""`load`, which knows every kind of calibration."""

from collections.abc import Mapping
from typing import Any

from llmconf.backends.specs import check_backend_options
from llmconf.core import Classifier
from llmconf.errors import InputError
from llmconf.storage.calibrations import read_calibration
from llmconf.storage.documents import as_stored
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import require_match
from llmconf.tasks.choice import CalibratedChoice


def load(
    path: PathLike, model: Any = None, *, depends_on: Mapping[str, Any] | None = None, **backend_options: Any
) -> Any:
    """Read a calibration. No code in it runs, and its model is opened only when a prediction needs it.

    `model` and `depends_on`, if given, must match the fingerprint. Further arguments, such as device and
    cache, go to `llmconf.backend`.
    """
    check_backend_options(backend_options)
    document = read_calibration(path)
    if depends_on is not None:
        given = {"depends_on": as_stored(depends_on)}
        require_match(document.get("fingerprint", {}), given, "A setting", str(path))
    if document["task"] == CalibratedChoice.task:
        return CalibratedChoice.from_dict(document, model, **backend_options)
    if document["task"] == Classifier.task:
        if model is not None or backend_options:
            raise InputError(f"{path} was calibrated on arrays, and takes no model.")
        return Classifier.from_dict(document)
    raise InputError(f"{path} is for the task {document['task']!r}, which this llmconf lacks. Upgrade llmconf.")
