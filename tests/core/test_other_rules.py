"""The shared checks, for the rules that take no delta or promise less than 1 - alpha."""

import numpy as np
import pytest

import llmconf
from llmconf import core
from tests.support import classified, strict_json, voted

pytestmark = pytest.mark.filterwarnings("ignore:.*weigh too much")


def numbers(rng, n, ties):
    pred, y = rng.normal(size=(2, n))
    return (pred.round() * 0.1, y.round() * 0.3) if ties else (pred, y)


def labels(rng, n, ties):
    return (voted if ties else classified)(rng, n)


def halves(y):
    return np.arange(len(y)) % min(2, len(y))


# How to draw, to calibrate at alpha 0.2, and to predict.
RULES = {
    "weighted": (
        numbers,
        lambda x, y: core.calibrate_regressor(x, y, 0.2, weights=np.full(len(y), 3)),
        lambda rule, x: rule.predict(x, weights=np.full(len(x), 3)),
    ),
    "decay": (numbers, lambda x, y: core.calibrate_regressor(x, y, 0.2, decay=0.99), lambda rule, x: rule.predict(x)),
    "weighted sets": (
        labels,
        lambda x, y: core.calibrate_classifier(x, y, 0.2, score="aps", weights=np.ones(len(y))),
        lambda rule, x: rule.predict(x, weights=np.ones(len(x))),
    ),
    "cv+": (
        numbers,
        lambda x, y: core.calibrate_cv_plus(x, y, 0.2, folds=halves(y)),
        lambda rule, x: rule.predict(np.column_stack([x, x])),
    ),
    "cross sets": (
        labels,
        lambda x, y: core.calibrate_cross_classifier(x, y, 0.2, folds=halves(y)),
        lambda rule, x: rule.predict([x, x]),
    ),
    "distribution": (numbers, core.calibrate_predictive_system, lambda rule, x: rule.predict(x, alpha=0.2)),
}


def covered(result, y):
    return result[np.arange(len(y)), y] if isinstance(result, np.ndarray) else (result[0] <= y) & (y <= result[1])


@pytest.mark.parametrize(("n", "ties"), [(11, False), (200, False), (200, True)])
@pytest.mark.parametrize("name", RULES)
def test_coverage(name, n, ties):
    (draw, calibrate, predict), rng, rates = RULES[name], np.random.default_rng(0), []
    for _ in range(200):
        new, y = draw(rng, 100, ties)
        rates.append(covered(predict(calibrate(*draw(rng, n, ties)), new), y).mean())
    margin = 3 * np.std(rates) / np.sqrt(200)
    assert 0.8 - margin <= np.mean(rates) <= (1 if ties else 0.8 + 1 / n + 0.01 + margin)


@pytest.mark.parametrize("name", RULES)
def test_too_few_rows_rule_nothing_out(name):
    (draw, calibrate, predict), rng = RULES[name], np.random.default_rng(0)
    new, y = draw(rng, 200, False)
    with pytest.warns(llmconf.LlmconfWarning, match="are needed"):
        assert covered(predict(calibrate(*draw(rng, 3, False)), new), y).all()


@pytest.mark.parametrize("name", RULES)
def test_save_and_load(name, tmp_path):
    (draw, calibrate, predict), rng = RULES[name], np.random.default_rng(0)
    rule, (new, _) = calibrate(*draw(rng, 99, False)), draw(rng, 50, False)
    rule.save(tmp_path / "rule.json")
    loaded = llmconf.load(tmp_path / "rule.json")
    assert np.array_equal(predict(loaded, new), predict(rule, new))
    assert loaded.to_dict() == strict_json((tmp_path / "rule.json").read_text())
