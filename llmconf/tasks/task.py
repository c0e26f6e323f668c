"""What every task can do before it is calibrated."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar, Unpack

from llmconf.backends.rehearsal import whole_job
from llmconf.core.arrays import check_rate
from llmconf.data.collector import collector_paused
from llmconf.data.examples import Example
from llmconf.data.tables import Data
from llmconf.errors import InputError
from llmconf.tasks.calibrated import AnyCalibrated, EvaluationT
from llmconf.tasks.evaluating import evaluate_rows, sweep_rows
from llmconf.tasks.evaluation import Sweep
from llmconf.tasks.reading import Reading, checked_reading
from llmconf.tasks.splits import Method
from llmconf.tasks.sweep_options import SweepOptions

CalibratedT = TypeVar("CalibratedT", bound=AnyCalibrated)
MethodT = TypeVar("MethodT", bound=Method)
# Texts that may hold commas, so that the command line takes the option once for each.
Texts = Annotated[Sequence[str], "repeated"]


class Fitted(NamedTuple, Generic[CalibratedT]):
    """A calibration, and the rows that were held out from it."""

    calibrated: CalibratedT
    held_out: Sequence[Example]


class Task(ABC, Generic[MethodT, CalibratedT, EvaluationT]):
    """A kind of guarantee, with its settings. A subclass has a `calibrate` that spells out its method's keywords.

    The command line takes its options from the signatures of `__init__` and `calibrate`, and their help from the
    `Args` of the two docstrings.
    """

    calibrated_type: type[CalibratedT]
    _method_type: type[MethodT]
    _sweep_alphas: ClassVar[tuple[float, ...]] = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)

    @abstractmethod
    def calibrate(self, *arguments: Any, **keywords: Any) -> CalibratedT:
        """Calibrate on labelled rows. The first two arguments are the data and alpha."""

    @abstractmethod
    def _fit(self, data: Data, method: MethodT, reading: Reading) -> Fitted[CalibratedT]: ...

    @property
    def _has_a_model(self) -> bool:
        return False

    def sweep(
        self,
        data: Data,
        alphas: Sequence[float] | None = None,
        *,
        holdout: float = 0.3,
        **arguments: Unpack[SweepOptions],
    ) -> Sweep[EvaluationT]:
        """Measure what each of several alphas costs, to help you choose one. The model runs only once.

        Args:
            data: The labelled rows.
            alphas: The values of alpha to try. Each task has a default range.
            holdout: The share of the rows to measure on. The others calibrate.
            arguments: Further keywords of `calibrate`.
        """
        if "alpha" in arguments:
            raise InputError("sweep takes a list of levels: pass alphas=[...].")
        ordered = sorted({check_rate("alpha", alpha) for alpha in (self._sweep_alphas if alphas is None else alphas)})
        if not ordered:
            raise InputError("alphas is empty.")
        of_method = {field.name for field in fields(self._method_type)} - {"sweeps"}
        given: dict[str, Any] = {name: value for name, value in arguments.items() if name in of_method}
        reading = checked_reading({name: value for name, value in arguments.items() if name not in of_method})
        method = self._method_type(alpha=ordered[-1], holdout=check_rate("holdout", holdout), sweeps=True, **given)
        with whole_job(), collector_paused(not self._has_a_model):
            return sweep_rows(*self._fit(data, method, reading), ordered)

    def _calibrate(self, data: Data, method: MethodT, reading: Reading) -> CalibratedT:
        with whole_job(), collector_paused(not self._has_a_model):
            return _with_holdout(*self._fit(data, method, reading))  # the rows are gone before the collector resumes


def _with_holdout(calibrated: CalibratedT, held_out: Sequence[Example]) -> CalibratedT:
    return replace(calibrated, holdout=evaluate_rows(calibrated, held_out)) if held_out else calibrated


AnyTask: TypeAlias = Task[Any, Any, Any]
