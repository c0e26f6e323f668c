import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import llmconf
from llmconf import InputError, LlmconfWarning, core
from llmconf.core.intervals.interval_scores import Forecasts, IntervalScore
from tests.support import houses

RESIDUALS = [0.4, 1.1, 0.7, 0.2, 1.6, 0.9, 0.5, 1.3, 0.3]
RNG = np.random.default_rng


@pytest.mark.parametrize(("alpha", "expected"), [(0.2, 1.3), (0.1, 1.6)])
def test_known_thresholds(alpha, expected):
    assert core.calibrate_regressor(np.zeros(9), RESIDUALS, alpha).predict([0]).upper.tolist() == [expected]


def test_each_tail_needs_its_own_labels():
    with pytest.warns(LlmconfWarning, match="19 are needed"):
        assert core.calibrate_regressor(np.zeros(18), range(18), (0.05, 0.05)).predict([0]).width == math.inf
    assert np.ravel(core.calibrate_regressor(np.zeros(19), range(19), score="signed").predict([0])).tolist() == [0, 18]
    assert np.ravel(core.calibrate_regressor(np.zeros(19), range(19), (0, 0.1)).predict([0])).tolist() == [
        -math.inf,
        17,
    ]


@pytest.mark.parametrize(
    ("name", "ends"), [("pearson", [1.1716, 6.8284]), ("deviance", [1.6716, 7.3284]), ("anscombe", [1.6716, 7.3284])]
)
def test_tweedie_intervals(name, ends):
    four = np.array([4.0])
    assert np.ravel(IntervalScore(name, 1.5).interval(Forecasts(four, four, None), 1.0)) == pytest.approx(
        ends, abs=1e-4
    )


@pytest.mark.parametrize("power", [0, 1, 1.3, 2, 2.5])
def test_deviance_is_scikit_learns(power):
    from sklearn.metrics import mean_tweedie_deviance

    mu, y = RNG(0).gamma(2, 2, (2, 20))
    expected = [mean_tweedie_deviance([a], [b], power=power) for a, b in zip(y, mu, strict=True)]
    assert IntervalScore("deviance", power).of_truth(Forecasts(mu, mu, None), y) ** 2 == pytest.approx(expected)


@given(
    st.sampled_from(
        [{}, {"score": "signed"}, *({"score": name, "power": 1.4} for name in ("pearson", "anscombe", "deviance"))]
    ),
    st.floats(1e-3, 1e9),
    st.floats(0, 1e9, allow_subnormal=False),
    st.none() | st.floats(1e-3, 1e3),
)
def test_a_row_that_repeats_is_covered_whatever_the_rounding(options, pred, y, scale):
    rule = core.calibrate_regressor([pred] * 3, [y] * 3, 0.5, scale=scale and [scale] * 3, **options)
    assert rule.predict([pred], scale=scale and [scale]).covers([y]).all()


def test_cqr_evens_out_what_a_constant_band_does_not():
    from sklearn.linear_model import LinearRegression, QuantileRegressor

    (x, y), (new_x, new_y) = houses(RNG(0), 3000), houses(RNG(1), 20_000)
    large, quantiles = (
        new_x[:, 0] > np.median(new_x),
        tuple(QuantileRegressor(quantile=q, alpha=0) for q in (0.05, 0.95)),
    )
    plain, cqr = (
        llmconf.ConformalRegressor(e).fit(x, y, calibration_share=0.7).predict(new_x).covers(new_y)
        for e in (LinearRegression(), quantiles)
    )
    assert plain[large].mean() < 0.83 and plain[~large].mean() > 0.97
    assert [cqr[large].mean(), cqr[~large].mean()] == pytest.approx([0.9, 0.9], abs=0.02)


@pytest.mark.filterwarnings("ignore:.*weigh too much")
def test_weights_repair_a_covariate_shift():
    rng, coverages = RNG(0), []
    estimated = core.estimate_density_ratio(rng.normal(size=4000), rng.normal(1, 1, 2000))
    for _ in range(150):
        x, new_x = rng.normal(size=500), rng.normal(1, 1, 500)
        y, new_y, zeros = rng.normal(0, np.exp(x / 2)), rng.normal(0, np.exp(new_x / 2)), np.zeros(500)
        rules = [
            (core.calibrate_regressor(zeros, y, weights=w(x)), w(new_x)) for w in (lambda x: None, np.exp, estimated)
        ]
        coverages.append([rule.predict(zeros, weights=w).covers(new_y).mean() for rule, w in rules])
    assert np.mean(coverages, axis=0) == pytest.approx([0.75, 0.905, 0.905], abs=0.012)
    assert estimated([0.5, 1.5]) == pytest.approx([1, math.e], rel=0.1)


@given(st.integers(9, 200), st.sampled_from([0.1, 0.18, 0.45, 0.7]), st.sampled_from([1, 0.1, 7.3]))
def test_equal_weights_change_nothing(n, alpha, weight):
    weighted = core.calibrate_regressor(np.zeros(n), range(n), alpha, weights=[weight] * n)
    assert weighted.predict([0], weights=[weight]).upper[0] == core.threshold(range(n), alpha)


def test_decay_follows_a_drift_and_warns_when_it_is_too_fast():
    y = RNG(0).normal(size=1000) * np.repeat([1, 5], [800, 200])
    assert (
        core.calibrate_regressor(0 * y, y).threshold < 5 < 7 < core.calibrate_regressor(0 * y, y, decay=0.98).threshold
    )
    with pytest.warns(LlmconfWarning, match="Raise decay"):
        assert core.calibrate_regressor(0 * y, y, decay=0.9).threshold == math.inf


@pytest.mark.parametrize("folds", [2, 5, 40, 700])
def test_cv_plus_is_its_definition(folds):
    rng = RNG(folds)
    residuals, parts, new = rng.integers(0, 50, 700) / 4, rng.permutation(700) % folds, rng.normal(size=(30, folds)) * 3
    result = core.calibrate_cv_plus(np.zeros(700), residuals, 0.1, folds=parts).predict(new)
    assert np.array_equal(result.upper, np.sort(new[:, parts] + residuals)[:, 630])
    assert np.array_equal(result.lower, np.sort(new[:, parts] - residuals)[:, 69])


def test_rows_with_one_forecast_and_one_value_get_draws_of_their_own():
    from scipy.stats import kstest

    rng = RNG(0)
    old, new = rng.exponential(size=(2, 5000)) * (rng.random((2, 5000)) < 0.1)  # most policies have no claim
    system, pred = core.calibrate_predictive_system(np.ones(5000), old), np.ones(5000)
    assert kstest(system.cdf(pred, new), "uniform").statistic < 0.06
    assert kstest([system.cdf([1], y)[0] for y in new[:500]], "uniform").statistic < 0.15
    assert np.array_equal(system.cdf(pred, new, ids=range(5000)), system.cdf(pred, new, ids=range(5000)))
    below, tied, above = (system.cdf(pred, y) for y in (-1e-9, 0, 1e-9))
    assert (below <= tied).all() and (tied <= above).all()


def test_a_predictive_cdf_is_uniform_also_with_ties():
    from scipy.stats import kstest

    rng, values = RNG(0), []
    for seed in range(1500):
        pred = rng.normal(size=8).round()
        y = pred + rng.integers(3, size=8)
        values.append(core.calibrate_predictive_system(pred[1:], y[1:], seed=seed).cdf(pred[:1], y[:1], ids=[0])[0])
    assert kstest(values, "uniform").pvalue > 0.01


def test_agreement_with_crepes_and_mapie():
    from crepes import ConformalPredictiveSystem, ConformalRegressor
    from mapie.regression import CrossConformalRegressor, SplitConformalRegressor
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import PredefinedSplit

    (x, y), (new_x, new_y) = houses(RNG(0), 513), houses(RNG(1), 50)
    model, groups = Ridge().fit(*houses(RNG(2), 99)), np.arange(513) % 3
    pred, new = model.predict(x), model.predict(new_x)
    ours = core.calibrate_regressor(pred, y, scale=x[:, 0], groups=groups).predict(new, groups[:50], scale=new_x[:, 0])
    theirs = ConformalRegressor().fit(y - pred, x[:, 0], groups).predict_int(new, new_x[:, 0], groups[:50], 0.9)
    assert np.transpose(ours) == pytest.approx(theirs)
    theirs = SplitConformalRegressor(model, 0.9).conformalize(x, y).predict_interval(new_x)[1][:, :, 0]
    assert np.transpose(llmconf.ConformalRegressor(model).calibrate(x, y).predict(new_x)) == pytest.approx(theirs)
    system, peer = core.calibrate_predictive_system(pred, y), ConformalPredictiveSystem().fit(y - pred)
    assert system.cdf(new, new_y) == pytest.approx(peer.predict_p(new, new_y), abs=1 / 514)
    assert system.quantiles(new, [0.3, 0.9]) == pytest.approx(
        peer.predict_percentiles(new, higher_percentiles=[30, 90])
    )
    crossed = llmconf.ConformalRegressor(Ridge()).fit(x, y, method="cv+", folds=5)
    peer = CrossConformalRegressor(Ridge(), 0.9, cv=PredefinedSplit(crossed.rule.folds)).fit_conformalize(x, y)
    assert np.transpose(crossed.predict(new_x)) == pytest.approx(peer.predict_interval(new_x)[1][:, :, 0])


def test_an_unseen_group_is_unbounded():
    rule = core.calibrate_regressor(np.zeros(20), range(20), groups=[5, 7] * 10)
    with pytest.warns(LlmconfWarning, match="group '6'"):
        assert rule.predict([0, 0, 0], ["5", "6", "7"]).upper.tolist() == [18, math.inf, 19]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1, 2]}, "y must have one entry for each of the 3"),
        ({"pred": [1, math.nan, 1]}, r"pred\[1\] is NaN"),
        ({"y": [1, 2, math.inf]}, r"y\[2\] is inf"),
        ({"alpha": 1}, "alpha must be"),
        ({"alpha": (0.6, 0.6)}, "alpha, both tails"),
        ({"y": [1, -2, 3], "score": "pearson", "power": 1.5}, r"y\[1\] is -2.0, and must be 0 or more"),
        ({"pred": [0, 1, 1], "score": "anscombe", "power": 1.5}, r"pred\[0\]"),
        ({"score": "deviance"}, "power"),
        ({"score": "normalised"}, "needs scale"),
        ({"scale": [1, 0, 1]}, r"scale\[1\]"),
        ({"weights": [1, -1, 1]}, r"weights\[1\]"),
        ({"weights": [1, 1, 1], "delta": 0.1}, "no delta"),
        ({"groups": [1, 2]}, "groups must have"),
    ],
)
def test_an_error_names_its_argument(change, message):
    with pytest.raises(InputError, match=message):
        core.calibrate_regressor(**{"pred": [1, 1, 1], "y": [1, 2, 3], "alpha": 0.5} | change)
