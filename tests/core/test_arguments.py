"""Options are checked against their types, an argument that would be ignored is refused, and advice fits its task."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import llmconf
from llmconf import InputError, OutOfReachWarning, core
from llmconf.core.sets.answer_sets import AnswerRule
from llmconf.core.thresholds import Thresholds
from tests.core.test_answer_sets import calibrate, population

X = np.linspace(1, 2, 60)
TABLE = np.column_stack([X - 1, 2 - X])
LABELS = np.arange(60) % 2


@pytest.mark.parametrize(
    ("option", "value", "call"),
    [
        ("score", "aps", lambda **given: core.calibrate_classifier(TABLE, LABELS, **given)),
        ("other_classes", "miss", lambda **given: core.calibrate_classifier(TABLE, LABELS, **given)),
        ("score", "signed", lambda **given: core.calibrate_regressor(X, X**2, **given)),
        ("kind", "each", lambda **given: core.calibrate_region(TABLE, TABLE**2, **given)),
        ("localiser", "gaussian", lambda **given: core.calibrate_local(X, {"a": X}, X**2, **given)),
        ("method", "cv+", lambda **given: llmconf.ConformalRegressor(Ridge()).fit(TABLE, X, **given).rule),
        (
            "method",
            "cross",
            lambda **given: llmconf.ConformalClassifier(LogisticRegression()).fit(TABLE, LABELS, **given).rule,
        ),
    ],
)
def test_an_option_is_read_in_any_case_and_a_slip_lists_the_choices(option, value, call):
    assert call(**{option: value.upper()}).to_dict() == call(**{option: value}).to_dict()
    with pytest.raises(InputError, match=f"{option} must be one of") as refusal:
        call(**{option: "slip"})
    assert value in str(refusal.value)


def predict_locally(**given):
    rule = core.calibrate_local(X, {"a": core.Candidate(X, "pearson", power=1.5)}, X**2)
    return rule.predict(X, {"a": core.Candidate(X, **given)})


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("tolerance is for", lambda: core.plan(n=100, tolerance=0.01)),
        ("scales is only for", lambda: core.calibrate_region(TABLE, TABLE, kind="each", scales=[1, 2])),
        ("classes names the columns", lambda: core.fit_isotonic(X, LABELS, classes=[1, 0])),
        ("power is only for", lambda: core.calibrate_regressor(X, X, power=1.5)),
        ("candidate 'a': its score or power differs", lambda: predict_locally(score="anscombe")),
        ("candidate 'a': its score or power differs", lambda: predict_locally(power=1.2)),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(message, call):
    with pytest.raises(InputError, match=message):
        call()


def test_a_candidate_may_name_its_score_again():
    np.testing.assert_equal(predict_locally(score="pearson", power=1.5), predict_locally())


def test_pools_are_advised_only_to_retrieve_more():
    with pytest.warns(OutOfReachWarning, match=r"other rows\. Retrieve more candidates\.$"):
        Thresholds(np.where(X < 1.3, np.inf, X), 0.1, among_available=True).checked()


@pytest.mark.parametrize("method", ["frequency", "count"])
def test_sampled_answers_are_advised_to_abstain_also_once_stored(method):
    draws, correct = population(np.random.default_rng(0), 400)
    correct[::4] = False
    with pytest.warns(OutOfReachWarning, match="Draw more answers.*--abstain"):
        rule = calibrate(method, draws, correct, 0.1, 0.1)
    loaded = AnswerRule.from_dict(rule.to_dict() | {"alpha": 0.1, "delta": 0.1})
    with pytest.warns(OutOfReachWarning, match="Draw more answers.*--abstain"):
        loaded.at(0.05, None)
