import numpy as np
import pytest

import llmconf
from llmconf import core
from llmconf.core.logistic import fit_logistic
from tests.support import classified, softmax, voted

RNG = np.random.default_rng


@pytest.mark.parametrize("options", [{}, {"score": "aps"}, {"per_class": True}, {"decay": 0.995}])
def test_the_set_is_the_classes_whose_p_value_is_above_alpha(options):
    rule, (new, _) = core.calibrate_classifier(*classified(RNG(0), 500), 0.1, **options), classified(RNG(1), 300)
    assert np.array_equal(rule.p_values(new) > 0.1, rule.predict(new))


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_equal_rows_get_smoothed_p_values_of_their_own_also_one_at_a_time(score):
    rule = core.calibrate_classifier([[0.9, 0.1]] * 50, [0] * 50, score=score)
    together = rule.p_values([[0.9, 0.1]] * 400, smoothed=True)[:, 0]
    apart = [rule.p_values([[0.9, 0.1]], smoothed=True)[0, 0] for _ in range(400)]
    for p_values in (together, apart):
        assert np.quantile(p_values, [0.25, 0.75]) == pytest.approx([0.25, 0.75], abs=0.15)


def test_smoothed_p_values_are_uniform_on_ties():
    rng = RNG(0)
    rule, (new, truths) = core.calibrate_classifier(*voted(rng, 20_000)), voted(rng, 4000)
    p_values = rule.p_values(new, ids=range(4000), smoothed=True)[np.arange(4000), truths]
    assert np.quantile(p_values, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.025)


def test_p_values_agree_with_crepes():
    from crepes import ConformalClassifier

    (probs, y), (new, _) = classified(RNG(0), 300), classified(RNG(1), 50)
    theirs = ConformalClassifier().fit(1 - probs[np.arange(300), y]).predict_p(1 - new, smoothing=False)
    assert core.calibrate_classifier(probs, y).p_values(new) == pytest.approx(theirs)


@pytest.mark.parametrize("fit", [core.fit_temperature, core.fit_isotonic])
def test_overconfidence_is_corrected(fit, tmp_path):
    (probs, y), (new, new_y) = classified(RNG(0), 4000), classified(RNG(1), 4000)
    sharp, new_sharp = (softmax(2.5 * np.log(each)) for each in (probs, new))
    fit(sharp, y).save(tmp_path / "fit.json")
    mended = llmconf.load(tmp_path / "fit.json").predict(new_sharp)
    assert core.calibration_error(mended, new_y) < 0.03 < 0.1 < core.calibration_error(new_sharp, new_y)
    assert core.brier_score(mended, new_y) == pytest.approx(core.brier_score(new, new_y), abs=0.005)


@pytest.mark.parametrize("gap", [0.5, 30])
def test_logistic_regression_agrees_with_scikit_learn(gap):
    from sklearn.linear_model import LogisticRegression

    positive = RNG(0).random(500) < 0.2
    features = RNG(1).normal(size=(500, 3)) + gap * positive[:, None]
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    theirs = LogisticRegression(tol=1e-10, max_iter=999).fit(features, positive)
    assert np.append(*fit_logistic(features, positive)) == pytest.approx(
        np.append(theirs.coef_, theirs.intercept_), abs=1e-3
    )


def test_isotonic_and_brier_agree_with_scikit_learn():
    from sklearn.isotonic import IsotonicRegression
    from sklearn.metrics import brier_score_loss

    x = RNG(0).random(300).round(2)
    y, grid = 1 * (RNG(1).random(300) < x), np.linspace(-1, 2, 99)
    assert core.fit_isotonic(x, y).predict(grid) == pytest.approx(
        IsotonicRegression(out_of_bounds="clip").fit(x, y).predict(grid)
    )
    assert core.brier_score(x, y) == pytest.approx(brier_score_loss(y, x))
    assert core.calibration_error([0.25, 0.25, 0.95], [1, 0, 1]) == pytest.approx((0.5 + 0.05) / 3)
