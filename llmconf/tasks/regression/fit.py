"""Calibration: set the threshold on the errors of recorded forecasts."""

from collections.abc import Mapping
from dataclasses import dataclass

from llmconf.core import calibrate_regressor
from llmconf.core.intervals.interval_scores import IntervalScoreName
from llmconf.data.columns import floats_of
from llmconf.data.examples import categories_of
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.regression.adapter import RegressionAdapter
from llmconf.tasks.regression.calibrated import CalibratedRegression, arrays_of, naming_rows
from llmconf.tasks.regression.spec import Input, RegressionSpec
from llmconf.tasks.splits import Method, split
from llmconf.tasks.task import Fitted


@dataclass(kw_only=True)
class RegressionMethod(Method):
    score: IntervalScoreName | None = None
    power: float | None = None
    lower_share: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower_share is not None and not 0 <= self.lower_share <= 1:
            raise InputError(f"lower_share must be from 0 to 1; got {self.lower_share!r}.")

    @property
    def tails(self) -> float | tuple[float, float]:
        """alpha, or its parts below and above the interval."""
        if self.lower_share is None:
            return self.alpha
        return self.alpha * self.lower_share, self.alpha * (1 - self.lower_share)


def fit(
    table: Table, depends_on: Mapping[str, object], method: RegressionMethod, reading: Reading
) -> Fitted[CalibratedRegression]:
    inputs = _inputs(table, method.score)
    adapter = RegressionAdapter(
        RegressionSpec(task="regression", model=None, inputs=inputs).changed(depends_on=depends_on)
    )
    parts = split(adapter.read(table, labelled=True), (), method.for_table(table))
    rows = parts.kept
    pred, scale = arrays_of(rows, inputs)
    with naming_rows(rows):
        rule = calibrate_regressor(
            pred,
            floats_of(rows, "y"),
            method.tails,
            delta=method.delta,
            score=method.score or ("cqr" if "lower" in inputs else None),
            scale=scale,
            power=method.power,
            groups=list(categories_of(rows, method.group_by)) if method.group_by else None,
        )
    provenance = Provenance.of(method, reading, parts, {}, rows, ())
    return Fitted(
        CalibratedRegression(adapter=adapter, rule=rule, seed=method.seed, provenance=provenance), parts.held_out
    )


def _inputs(table: Table, score: IntervalScoreName | None) -> list[Input]:
    """The columns that the score needs or, without one, that the table has."""
    quantiles = score == "cqr" or (score is None and table.has("lower") and table.has("upper"))
    inputs: list[Input] = ["lower", "upper"] if quantiles else ["prediction"]
    if score == "normalised" or (score in (None, "signed") and table.has("scale")):
        inputs.append("scale")
    return inputs
