"""What llmconf needs of an estimator and of its features."""

from collections.abc import Callable, Mapping, Sized
from typing import Protocol

from numpy.typing import ArrayLike


class Shaped(Protocol):
    """An array, a DataFrame or a sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, then the other dimensions."""


Features = Shaped | Sized
Column = ArrayLike | str  # a value for each row, or the name of a column of the features


class PointEstimator(Protocol):
    """A regressor. To be trained by `fit`, it needs a `fit` of its own."""

    @property
    def predict(self) -> Callable[..., ArrayLike]:
        """The function from features to forecasts."""


class ProbabilityEstimator(Protocol):
    """A classifier. Once it is fitted, its `classes_` name the columns of its probabilities."""

    @property
    def predict_proba(self) -> Callable[..., ArrayLike]:
        """The function from features to probabilities, as rows by classes."""


Forecaster = PointEstimator | tuple[PointEstimator, PointEstimator] | list[PointEstimator]  # one, or two quantiles
Forecasters = Forecaster | Mapping[str, Forecaster]
