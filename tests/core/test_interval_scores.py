import numpy as np
import pytest

from llmconf.core.intervals.interval_scores import Forecasts, IntervalScore


@pytest.mark.parametrize("scaled", [False, True])
def test_every_value_is_inside_the_interval_of_its_own_score_which_is_hardly_raised(scaled):
    rng = np.random.default_rng(0)
    pred, y, scale = rng.normal(size=(3, 40_000)) * 10.0 ** rng.integers(-8, 8, size=(3, 40_000))
    scale = np.abs(scale) if scaled else None
    score = IntervalScore.named(None, None, quantiles=False, scaled=scaled)
    forecasts = Forecasts(pred, pred, scale)
    scores = score.of_truth(forecasts, y)
    assert score.interval(forecasts, scores).covers(y).all()
    np.testing.assert_allclose(scores, np.abs(y - pred) / (scale if scaled else 1), rtol=1e-15)
