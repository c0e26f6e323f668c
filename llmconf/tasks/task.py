"""What every task can do before it is calibrated."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Generic, TypeVar, cast

from llmconf.core.arrays import check_rate
from llmconf.errors import InputError
from llmconf.tasks.adapter import Item
from llmconf.tasks.calibrated import CalibratedTask
from llmconf.tasks.evaluation import Sweep
from llmconf.tasks.reading import Reading
from llmconf.tasks.splits import Method

Calibrated = TypeVar("Calibrated", bound=CalibratedTask[Any, Any])


class Task(ABC, Generic[Item, Calibrated]):
    _method_type: ClassVar[type[Method]]
    _sweep_alphas: ClassVar[tuple[float, ...]]

    @abstractmethod
    def _read_and_fit(self, data: Any, method: Method, reading: Reading) -> tuple[Calibrated, list[Item]]:
        """The calibration, and the rows that were held out."""

    def sweep(
        self, data: Any, alphas: Sequence[float] | None = None, *, holdout: float = 0.3, **arguments: Any
    ) -> Sweep:
        """The figures at each alpha, on held-out rows. The model runs once.

        Further arguments are those of `calibrate`.
        """
        if "alpha" in arguments:
            raise InputError("sweep takes a list of levels: pass alphas=[...].")
        ordered = sorted({check_rate("alpha", alpha) for alpha in (self._sweep_alphas if alphas is None else alphas)})
        if not ordered:
            raise InputError("alphas is empty.")
        given = {each.name: arguments.pop(each.name) for each in fields(self._method_type) if each.name in arguments}
        method = self._method_type(alpha=ordered[-1], holdout=check_rate("holdout", holdout), **given)
        calibrated, held_out = self._read_and_fit(data, method, cast(Reading, arguments))
        return calibrated.sweep_rows(held_out, ordered)

    def _calibrate(self, data: Any, method: Method, reading: Reading) -> Calibrated:
        calibrated, held_out = self._read_and_fit(data, method, reading)
        return replace(calibrated, holdout=calibrated.evaluate_rows(held_out)) if held_out else calibrated
