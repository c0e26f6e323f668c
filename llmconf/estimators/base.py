"""What makes `ConformalRegressor` and `ConformalClassifier` estimators of scikit-learn's."""

from copy import copy
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from sklearn import exceptions

from llmconf.errors import InputError
from llmconf.estimators.calibrated import CalibratedIntervals, CalibratedSets
from llmconf.storage.calibrations import Calibration
from llmconf.storage.files import PathLike

if TYPE_CHECKING:  # scikit-learn has no types, and an untyped base would hide every misspelt attribute

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, object]: ...
        def set_params(self, **params: object) -> Self: ...

else:
    from sklearn.base import BaseEstimator

Given = TypeVar("Given")
Calibrated = TypeVar("Calibrated", bound=CalibratedIntervals | CalibratedSets)


class NotFittedError(InputError, exceptions.NotFittedError):  # type: ignore[misc]
    """The error for a result that was asked for before `fit`."""


class ConformalEstimator(BaseEstimator, Generic[Given, Calibrated]):
    """An estimator whose `fit` leaves an immutable calibrated estimator in `calibrated_`, and answers through that."""

    calibrated_: Calibrated
    _estimator: Given

    @property
    def estimator(self) -> object:
        """The estimator that was given or, after `fit`, what was trained: that is the `model` for `llmconf.load`."""
        return self.calibrated_.estimator if hasattr(self, "calibrated_") else self._estimator

    @estimator.setter
    def estimator(self, estimator: Given) -> None:
        self._estimator = estimator

    @property
    def guarantee(self) -> str:
        """The guarantee, in words."""
        return self._fitted.guarantee

    @property
    def rule(self) -> Calibration:
        """The calibrated rule of `llmconf.core`, which works on the estimator's outputs."""
        return self._fitted.rule

    @property
    def group_column(self) -> str | None:
        """The column of the features that gives the groups, if one was named."""
        return getattr(self._fitted, "group_column", None)

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return a fitted copy for another `alpha` or `delta`, from the stored scores."""
        other = copy(self)
        vars(other)["calibrated_"] = self._fitted.at(alpha, delta)
        return other if alpha is None else other.set_params(alpha=alpha)

    def save(self, path: PathLike) -> None:
        """Write the calibrated rule, without the estimator. `llmconf.load(path, model=estimator)` joins the two."""
        self._fitted.save(path)

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Give the arguments as they were passed, and never what was trained from them."""
        unfitted = copy(self)
        vars(unfitted).pop("calibrated_", None)
        return BaseEstimator.get_params(unfitted, deep)

    @property
    def _fitted(self) -> Calibrated:
        if not hasattr(self, "calibrated_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit, or use what calibrate returns.")
        return self.calibrated_
