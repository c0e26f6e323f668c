"""`load`, which opens every kind of calibration."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack, overload

from llmconf.errors import InputError
from llmconf.storage.calibrations import Calibration, read_calibration
from llmconf.storage.documents import Document, as_stored
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import require_match
from llmconf.tasks.registry import TASKS

if TYPE_CHECKING:
    from llmconf.backends import Backend, BackendOptions, Model
    from llmconf.tasks.calibrated import CalibratedTask
    from llmconf.tasks.claims.adapter import Retriever, Scorer
    from llmconf.tasks.escalation.restoring import TierOptions
    from llmconf.tasks.evaluation import Evaluation
    from llmconf.tasks.predictions import Prediction
    from llmconf.tasks.sampling.admission import Admit

    class LoadOptions(TierOptions, total=False):
        """The keywords of `llmconf.backend`, and what a file can hold only by name."""

        sentence_admit: Admit
        sentence_score: Callable[[str, str], float]
        scorers: Sequence[Scorer]
        retriever: Retriever
        nli: Backend
        then: Sequence[Model]
        then_options: BackendOptions
        scale: object
        group_column: str

    LoadedTask: TypeAlias = CalibratedTask[Any, Prediction, Evaluation]

Kind = TypeVar("Kind")


@overload
def load(
    path: PathLike,
    model: "Model | None" = None,
    *,
    depends_on: Mapping[str, object] | None = None,
    **options: Unpack["LoadOptions"],
) -> "LoadedTask": ...


@overload
def load(
    path: PathLike,
    model: object = None,
    *,
    kind: type[Kind],
    depends_on: Mapping[str, object] | None = None,
    **options: Unpack["LoadOptions"],
) -> Kind: ...


def load(
    path: PathLike,
    model: object = None,
    *,
    kind: type[object] = object,
    depends_on: Mapping[str, object] | None = None,
    **options: object,
) -> object:
    """Read a calibration that `save` wrote.

    No code in the file runs, and its model is opened only when a prediction needs it.

    Args:
        path: The calibration's JSON file.
        model: The model to use, which must be the one that was calibrated. By default it is opened by the name in the
            file, so a `Pipeline` must be passed again. For a rule of `llmconf.core`, pass the fitted estimator to put
            the rule around.
        kind: The class that you expect, such as `llmconf.CalibratedChoice` or `llmconf.core.Regressor`. Another is
            refused, and a type checker then knows all that the result has.
        depends_on: What the scores depend on now, such as {"corpus": "v7"}. It must equal what the task was given.
        options: The functions that the calibration used, such as `admit`, under the same names, and the keywords of
            `llmconf.backend`, such as `base_url`. For a cascade, `then` lists the models of the later tiers.
    """
    loaded = from_document(read_calibration(path), path, model, depends_on=depends_on, **options)
    if not isinstance(loaded, kind):
        raise InputError(f"{path} holds a {type(loaded).__name__}, and not a {kind.__name__}.")
    return loaded


def from_document(
    document: Document, path: object, model: object = None, *, depends_on: object = None, **options: object
) -> object:
    if depends_on is not None:
        require_match(document.get("fingerprint", {}), {"depends_on": as_stored(depends_on)}, "A setting", str(path))
    if document["task"] in TASKS:
        return TASKS[document["task"]].task_type().calibrated_type.from_dict(document, model, **options)
    rule = _rule_on_arrays(document, path)
    if model is None and not options:
        return rule
    from llmconf.estimators.calibrated import around

    return around(rule, model, path, **options)


def _rule_on_arrays(document: Document, path: object) -> Calibration:
    from llmconf import core

    sets = (core.Classifier, core.CrossClassifier, core.Temperature, core.Isotonic)
    intervals = (core.Regressor, core.CrossRegressor, core.Region, core.PredictiveSystem, core.LocalSelection)
    for kind in (*sets, *intervals):
        if kind.task == document["task"]:
            return kind.from_dict(document)
    raise InputError(f"{path} is for the task {document['task']!r}, which this llmconf lacks. Upgrade llmconf.")
