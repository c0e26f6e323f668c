import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import LlmconfWarning, core
from llmconf.core.risk.cascades import Cascade, TierOutcomes
from llmconf.core.risk.gates import Gate

pytestmark = pytest.mark.filterwarnings("ignore:Nothing could be certified")
U = (np.arange(4000) + 0.5) / 4000
# A population in rising order of confidence: its confidences, and each member's chance of being wrong.
DESIGNS = {
    "calibrated": (U, 1 - U**0.2),
    "just over alpha": (U, np.full(len(U), 0.101)),
    "reversed": (U, 0.3 * U),
    "worst at the top": (U, np.where(U > 0.9, 0.4, 0.02)),
    "wavy": (U, 0.1 + 0.09 * np.sin(30 * U)),
    "tied": (np.floor(U * 4), 0.25 * (1 - U)),
    "tied, and worst at the top": (np.digitize(U, [0.1, 0.95]), np.where(U > 0.95, 0.2, 0.02)),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_the_true_error_exceeds_alpha_as_seldom_as_delta_allows(design):
    (confidences, chances), rng, violations = DESIGNS[design], np.random.default_rng(0), []
    for seed in range(400):
        drawn = rng.integers(len(U), size=300)
        (walk,) = Gate(confidences[drawn] * 1.0, rng.random(300) < chances[drawn], 0.1, 0.1, seed).walks
        answered = confidences > walk.threshold
        violations.append(answered.any() and chances[answered].mean() > 0.1)
    assert np.mean(violations) <= 0.1 + 2 * np.sqrt(0.09 / 400)


def test_it_automates_most_of_what_could_be():
    rng = np.random.default_rng(0)
    cuts = [core.confidence_threshold(c, rng.random(500) < c, 0.1) for c in rng.beta(5, 1, (300, 500))]
    assert np.mean(1 - np.clip(cuts, 0, 1) ** 5) > 0.55


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9)), max_size=80))
def test_an_increasing_transform_changes_nothing(rows):
    confidences, correct = np.array([c for c, _ in rows], dtype=float), [bool(draw) for _, draw in rows]
    plain, bent = (core.confidence_threshold(values, correct, 0.3) for values in (confidences, confidences**3 - 7))
    assert bent == plain**3 - 7


@pytest.mark.filterwarnings("error::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize(
    ("n", "every", "advice"),
    [(10, 99, "at least 12 more"), (100, 14, "about 330 rows .* new sample .* --tries"), (100, 3, "hardly help")],
)
def test_it_says_how_many_more_labels_would_help(n, every, advice):
    with pytest.warns(LlmconfWarning, match=advice):
        assert core.confidence_threshold(range(n), np.arange(n) % every != 5 % every, 0.1) == np.inf


def test_selection_bounds_the_expected_wrong_share_of_a_batch():
    rng, shares, errors = np.random.default_rng(0), [], []
    for _ in range(500):
        doubt = rng.random(700)
        wrong = rng.random(700) < 0.4 * doubt
        chosen = core.select_batch(-doubt[:500], ~wrong[:500], -doubt[500:], 0.1)
        shares.append(chosen.mean())
        errors.append(wrong[500:][chosen].sum() / max(chosen.sum(), 1))
    assert np.mean(errors) <= 0.1 + 3 * np.std(errors) / np.sqrt(500) and np.mean(shares) > 0.42


@pytest.mark.parametrize("slopes", [(0.4, 0.2), (0.5, 0.3, 0.15)])
def test_a_cascade_keeps_one_bound_and_skips_what_does_not_pay(slopes):
    rng, errors = np.random.default_rng(0), []

    def trials(n):
        doubt = rng.random((len(slopes), n))
        return TierOutcomes(-doubt, rng.random(doubt.shape) < doubt * np.array(slopes)[:, None])

    for _ in range(20):
        cascade = Cascade(trials(200), trials(700), [*range(1, len(slopes) + 1), 10], 0.08, 0.1)
        reach, answered, wrong = 1.0, 0.0, 0.0
        for slope, step in zip(slopes, cascade.policy, strict=True):
            answers, stays = np.clip([-step.answer_from, -step.pass_from], 0, 1)
            answered, wrong = answered + reach * answers, wrong + reach * slope * answers**2 / 2
            reach *= stays - answers
        errors.append(wrong / (answered or 1))
    assert np.sum(np.array(errors) > 0.08) <= 4 and np.median(errors) > 0.05
    dear_first = Cascade(trials(300), trials(900), [50, *[1] * (len(slopes) - 1), 10], 0.08, 0.1)
    assert dear_first.policy[0].skipped and not dear_first.policy[-1].skipped
