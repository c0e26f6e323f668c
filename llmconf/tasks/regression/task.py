"""`Regression`: from forecasts and true values to a calibration."""

from collections.abc import Mapping
from typing import Unpack

from llmconf.core.intervals.interval_scores import IntervalScoreName
from llmconf.data.tables import Data
from llmconf.tasks.evaluation import IntervalEvaluation
from llmconf.tasks.reading import Reading, labelled_table
from llmconf.tasks.regression.calibrated import CalibratedRegression
from llmconf.tasks.regression.fit import RegressionMethod, fit
from llmconf.tasks.regression.rows import FIELDS
from llmconf.tasks.task import Fitted, Task


class Regression(Task[RegressionMethod, CalibratedRegression, IntervalEvaluation]):
    """A task that gives intervals around recorded forecasts, which hold the true value with a chosen probability.

    Rows have `y` and a `prediction`, or `lower` and `upper`, and optionally a `scale`. For arrays see `llmconf.core`,
    and for estimators `ConformalRegressor`.

    Args:
        depends_on: What the forecasts come from, such as {"model": "v7"}.
    """

    calibrated_type = CalibratedRegression
    _method_type = RegressionMethod
    _sweep_alphas = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)

    def __init__(self, *, depends_on: Mapping[str, object] | None = None) -> None:
        self._depends_on = depends_on or {}

    def calibrate(
        self,
        data: Data,
        alpha: float = 0.1,
        *,
        score: IntervalScoreName | None = None,
        power: float | None = None,
        lower_share: float | None = None,
        delta: float | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedRegression:
        """Calibrate on rows that the forecaster was not trained on, so that at most `alpha` of the intervals miss.

        `delta`, `holdout`, `group_by`, `unit`, `merge_repeats`, `tune` and `seed` are as for
        `MultipleChoice.calibrate`. This task learns nothing, so all rows set the threshold with or without `tune`.

        Args:
            score: How an error is measured. Default: cqr for rows with lower and upper, normalised for rows with a
                scale, or else absolute.
            power: For the scores pearson, deviance and anscombe, the power of the forecast with which the variance
                grows (the Tweedie power), such as 1 for counts.
            lower_share: Bound each side of the interval by itself, and spend this share of alpha below it.
        """
        method = RegressionMethod(
            alpha=alpha,
            score=score,
            power=power,
            lower_share=lower_share,
            delta=delta,
            holdout=holdout,
            group_by=group_by,
            unit=unit,
            merge_repeats=merge_repeats,
            tune=tune,
            seed=seed,
        )
        return self._calibrate(data, method, reading)

    def _fit(self, data: Data, method: RegressionMethod, reading: Reading) -> Fitted[CalibratedRegression]:
        return fit(labelled_table(data, FIELDS, reading), self._depends_on, method, reading)
