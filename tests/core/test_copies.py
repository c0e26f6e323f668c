"""Every rule survives pickling and copying, whether or not it has predicted yet, and predicts the same afterwards."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

from llmconf import core
from llmconf.core.partitions import Partition
from llmconf.core.risk.cascades import Cascade, TierOutcomes
from llmconf.core.risk.claims import ClaimRule, Claims, Promise
from llmconf.core.risk.gates import Gate
from llmconf.core.sets.combiner import Combiner
from llmconf.core.sets.label_scores import SharedTies
from llmconf.core.thresholds import Thresholds
from llmconf.storage.calibrations import Calibration
from tests.core.test_answer_sets import calibrate, population
from tests.support import classified

N = 300
RNG = np.random.default_rng(0)
X, U = RNG.uniform(1, 2, N), RNG.random(N)
Y = X + RNG.normal(0, 0.2, N)
PROBS, LABELS = classified(RNG, N)
GROUPS = np.arange(N) % 2
WRONG = RNG.random(N) < 0.3 * (1 - U) ** 2
PAIRS = np.column_stack([X, 2 * X])
MODELS = {"plain": X, "scaled": core.Candidate(X, scale=X)}
CLAIMS = Claims(np.column_stack([U, X]), np.arange(N) // 3, U[: N // 3])
DRAWS, CORRECT = population(RNG, N)
TIERS = TierOutcomes(np.array([U, U**2]), np.array([WRONG, WRONG]))


def answer_rule(method):
    return lambda: calibrate(method, DRAWS, CORRECT, 0.2, 0.1), lambda rule: rule.sets(
        DRAWS, rule.settings_for(None, N)
    )


def claim_rule(weights, promise):
    return (
        lambda: ClaimRule(CLAIMS, WRONG, weights, promise, 0.1),
        lambda rule: rule.filter(CLAIMS, rule.strata_of(None, N // 3)),
    )


# How to make each rule, and how to predict with it.
RULES = {
    "classifier": (
        lambda: core.calibrate_classifier(PROBS, LABELS, score="raps", groups=GROUPS, per_class=True),
        lambda rule: (rule.predict(PROBS, GROUPS), rule.p_values(PROBS, GROUPS)),
    ),
    "cross classifier": (
        lambda: core.calibrate_cross_classifier(PROBS, LABELS, folds=GROUPS),
        lambda rule: rule.predict([PROBS, PROBS]),
    ),
    "regressor": (
        lambda: core.calibrate_regressor(X, Y, (0, 0.1), groups=GROUPS),
        lambda rule: rule.predict(X, GROUPS),
    ),
    "weighted": (lambda: core.calibrate_regressor(X, Y, weights=X), lambda rule: rule.predict(X, weights=X)),
    "decay": (lambda: core.calibrate_regressor(X, Y, decay=0.99), lambda rule: rule.predict(X)),
    "cv+": (lambda: core.calibrate_cv_plus(X, Y, folds=GROUPS), lambda rule: rule.predict(PAIRS)),
    "distribution": (
        lambda: core.calibrate_predictive_system(X, Y, groups=GROUPS),
        lambda rule: (rule.cdf(X, Y, GROUPS, ids=range(N)), rule.quantiles(X, [0.1, 0.9], GROUPS)),
    ),
    "region": (lambda: core.calibrate_region(PAIRS, PAIRS + Y[:, None]), lambda rule: rule.predict(PAIRS)),
    "local knn": (lambda: core.calibrate_local(X, MODELS, Y), lambda rule: rule.predict(X, MODELS)),
    "local kernel": (
        lambda: core.calibrate_local(X, MODELS, Y, localiser="uniform"),
        lambda rule: rule.predict(X, MODELS),
    ),
    "temperature": (lambda: core.fit_temperature(PROBS, LABELS), lambda rule: rule.predict(PROBS)),
    "isotonic": (lambda: core.fit_isotonic(PROBS, LABELS), lambda rule: rule.predict(PROBS)),
    "density ratio": (lambda: core.estimate_density_ratio(X, Y), lambda ratio: ratio(X)),
    "thresholds": (
        lambda: Thresholds(np.where(U < 0.02, np.inf, Y), 0.1, 0.1, Partition.of(GROUPS, N), among_available=True),
        lambda rule: rule.for_rows(GROUPS, N),
    ),
    "label score": (lambda: SharedTies.named("saps"), lambda score: score.of_all(PROBS, U)),
    "combiner": (
        lambda: Combiner.fit({"text": {"logprob": np.log(PROBS)}}, PROBS > 0, LABELS, by_position=True),
        lambda rule: rule.probabilities({"text": {"logprob": np.log(PROBS)}}, PROBS > 0),
    ),
    "gate": (
        lambda: Gate(U, WRONG, 0.1, 0.1, tries=2, resample=np.arange(200)),
        lambda rule: (rule.walks, rule.select(U, rule.strata_of(None, N))),
    ),
    "cascade": (lambda: Cascade(TIERS, TIERS, [1, 2, 10], 0.1, 0.1), lambda rule: rule.policy),
    "claims": claim_rule([1.0, 0.1], Promise("false_share")),
    "claims without weights": claim_rule(None, Promise()),
    **{method: answer_rule(method) for method in ("frequency", "few draws", "abstaining", "sum")},
}


def pickled(rule):
    return pickle.loads(pickle.dumps(rule))


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize("name", RULES)
def test_a_copy_predicts_the_same(name, duplicate):
    make, predict = RULES[name]
    rule = make()
    before_use = duplicate(rule)
    expected = predict(rule)
    for other in (before_use, duplicate(rule)):
        assert type(other) is type(rule)
        np.testing.assert_equal(predict(other), expected)
        if isinstance(rule, Calibration):
            assert other.to_dict() == rule.to_dict()


def test_every_public_calibration_is_among_the_rules():
    public = [getattr(core, name) for name in core.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, Calibration)}
    assert kinds and kinds <= {type(make()) for make, _ in RULES.values()}


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_copy_of_a_loaded_gate_keeps_the_stored_threshold(duplicate):
    stored = Gate(U, WRONG, 0.1, 0.1).to_dict() | {"alpha": 0.1, "delta": 0.1, "seed": 0}
    stored["rule"]["thresholds"] = [[0.9, 0.5, 0.9]]
    loaded = Gate.from_dict(stored)
    assert duplicate(loaded).walks[0].threshold == 0.9 != replace(loaded).walks[0].threshold
