"""`Regression`: from forecasts and true values to a calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from llmconf.core import calibrate_regressor
from llmconf.errors import InputError
from llmconf.storage.documents import as_stored
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading, labelled_table
from llmconf.tasks.regression.adapter import ForecastReader
from llmconf.tasks.regression.calibrated import CalibratedRegression, arrays_of, naming_rows
from llmconf.tasks.regression.rows import Forecast
from llmconf.tasks.splits import Method, split
from llmconf.tasks.task import Task


@dataclass(kw_only=True)
class RegressionMethod(Method):
    score: str | None = None
    power: float | None = None
    lower_share: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower_share is not None and not 0 <= self.lower_share <= 1:
            raise InputError(f"lower_share must be from 0 to 1; got {self.lower_share!r}.")


class Regression(Task[Forecast, CalibratedRegression]):
    """Intervals that hold the true value with a chosen probability, for rows with `y` and a `prediction`, or `lower`
    and `upper`, and optionally a `scale`. For arrays see `llmconf.core`, and for estimators `ConformalRegressor`.

    depends_on  what the forecasts come from, such as {"model": "v7"}
    """

    _method_type = RegressionMethod
    _sweep_alphas = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)

    def __init__(self, *, depends_on: Mapping[str, Any] | None = None) -> None:
        self._depends_on = as_stored(depends_on or {})

    def calibrate(
        self,
        data: Any,
        alpha: float = 0.1,
        *,
        score: str | None = None,
        power: float | None = None,
        lower_share: float | None = None,
        delta: float | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedRegression:
        """Calibrate on rows that the forecaster was not trained on.

        score        absolute, signed, normalised, cqr, or with a Tweedie `power` pearson, deviance or anscombe; by
                     default the one that the columns call for
        lower_share  bound each tail by itself, with this share of alpha below the interval
        delta, holdout, group_by, unit, merge_repeats, seed    as for `MultipleChoice`
        """
        common: dict[str, Any] = {"holdout": holdout, "delta": delta, "group_by": group_by, "unit": unit, "seed": seed}
        common["merge_repeats"] = merge_repeats
        method = RegressionMethod(alpha=alpha, score=score, power=power, lower_share=lower_share, **common)
        return self._calibrate(data, method, reading)

    def _read_and_fit(self, data: Any, method: Any, reading: Reading) -> tuple[CalibratedRegression, list[Forecast]]:
        table = labelled_table(data, ForecastReader.fields, reading)
        quantiles = method.score == "cqr" or (method.score is None and table.has("lower") and table.has("upper"))
        scaled = method.score == "normalised" or (method.score in (None, "signed") and table.has("scale"))
        inputs: Sequence[str] = (["lower", "upper"] if quantiles else ["prediction"]) + ["scale"] * scaled
        reader = ForecastReader({"task": "regression", "model": None, "inputs": inputs, "depends_on": self._depends_on})
        parts = split(reader.read(table, labelled=True), (), method.for_table(table))
        rows = parts.kept

        share, alpha = method.lower_share, method.alpha
        pred, scale = arrays_of(rows, inputs)
        with naming_rows(rows):
            rule = calibrate_regressor(
                pred,
                [row.y for row in rows],  # type: ignore[arg-type]
                alpha if share is None else (alpha * share, alpha * (1 - share)),
                delta=method.delta,
                score=method.score or ("cqr" if quantiles else None),
                scale=scale,
                power=method.power,
                groups=[row.category(method.group_by) for row in rows] if method.group_by else None,
            )
        provenance = Provenance.of(method, reading, parts, {}, rows, ())
        return CalibratedRegression(scorer=reader, rule=rule, seed=method.seed, provenance=provenance), parts.held_out
