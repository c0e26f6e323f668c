"""What recorded forecasts depend on."""

from typing import Literal

from llmconf.tasks.spec import Spec

Input = Literal["prediction", "lower", "upper", "scale"]


class RegressionSpec(Spec):
    """`inputs` are the columns that a row needs: a prediction or two quantiles, then any scale."""

    task: str = "regression"
    inputs: list[Input]
