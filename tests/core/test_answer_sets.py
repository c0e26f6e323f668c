from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf.core.sets import answer_sets
from llmconf.core.sets.answer_sets import NestedRule, abstaining_grid, rejecting_grid
from llmconf.core.sets.stopping import SET_SCORES, Abstaining, Draws, ExpectedVotes, FewDraws, Frequency, Rejecting

MOST = 10
seeds = st.integers(0, 10_000)


def population(rng, n):
    """Answer 0 is right. Unequal answers are often similar, so rejection does lose right ones."""
    skill = rng.beta(1.2, 1, (n, 1))
    names = np.where(rng.random((n, MOST)) < skill, 0, rng.geometric(0.4, (n, MOST)))
    same = names[:, :, None] == names[:, None, :]
    near = rng.random(same.shape) ** 2
    answers = np.where(names == 5, -1, same.argmax(axis=2))
    quality = rng.beta(np.where(names == 0, 3, 2), 2)
    similarity = np.where(same, 1.0, np.minimum(near, near.transpose(0, 2, 1)))
    return Draws(answers, np.full(n, MOST), similarity, quality, rng.random(n)), names == 0


def calibrate(method, draws, correct, alpha, delta):
    nested = {"frequency": ExpectedVotes.for_budget(MOST, delta), "few draws": FewDraws(), "fixed count": FewDraws(0)}
    if method in nested:
        return NestedRule.calibrate(nested[method], nested[method].least_thresholds(draws, correct), alpha, delta)
    family = Abstaining(Frequency(7)) if method == "abstaining" else Rejecting()
    tuning = [draws[:90]]
    grid = abstaining_grid(family, tuning) if method == "abstaining" else rejecting_grid(tuning, [method])[::3]
    return answer_sets.TestedRule.calibrate(
        family, grid, [(draws[:90], correct[:90])], [(draws[90:], correct[90:])], alpha, delta
    )


@pytest.mark.filterwarnings("ignore:Nothing could be certified")
@pytest.mark.parametrize("method", ["frequency", "few draws", "fixed count", "abstaining", *SET_SCORES])
def test_in_200_calibrations_the_true_miss_rate_exceeds_alpha_as_seldom_as_delta_allows(method):
    rng = np.random.default_rng(0)
    everyone, right = population(rng, 3000)  # the whole population, so its miss rate is the true one
    rates, rejections = [], []
    for _ in range(200):
        rows = rng.integers(3000, size=300)
        rule = calibrate(method, everyone[rows], right[rows], 0.2, 0.1)
        settings = rule.settings_for(None, 3000)
        sets = rule.sets(everyone, settings)
        rates.append(1 - (sets.kept & right)[~sets.abstained].any(axis=1).mean() if (~sets.abstained).any() else 0)
        rejections.append(method not in SET_SCORES or settings[0, 0] < 1 or settings[0, 1] > 0)
    assert np.mean(np.array(rates) > 0.2) <= 0.1 + 2 * np.sqrt(0.09 / 200)
    assert np.mean(rates) > 0.1 and np.mean(rejections) > 0.1


@given(seeds, st.sampled_from([Frequency(5), ExpectedVotes(5), FewDraws(), FewDraws(0)]))
def test_a_rows_score_is_the_least_threshold_whose_set_covers_it(seed, family):
    draws, correct = population(np.random.default_rng(seed), 20)
    scores = family.least_thresholds(draws, correct)
    for threshold in {*scores, *np.nextafter(scores[scores > 0], 0)} - {np.inf}:
        missed = family.sets(draws, np.full(20, threshold)).misses(correct)
        assert (missed == (scores > threshold)).all()
    assert (np.isinf(scores) == ~correct.any(axis=1)).all()


@given(
    seeds, st.sampled_from([0.2, 0.6, 1.0]), st.sampled_from([0, 0.4]), st.integers(0, 2), st.sampled_from([0.7, 2.0])
)
def test_clm_is_the_papers_loop(seed, most_similar, least_quality, kind, enough):
    draws, correct = population(np.random.default_rng(seed), 10)
    setting = np.array([most_similar, least_quality, kind, enough])
    sets = Rejecting().sets(draws, setting)
    for row in range(10):
        kept = []
        for at in range(MOST):
            repeats = any(
                draws.similarity[row, at, k] > most_similar or draws.answers[row, k] == draws.answers[row, at]
                for k in kept
            )
            if draws.answers[row, at] >= 0 and draws.quality[row, at] >= least_quality and not repeats:
                kept.append(at)
            qualities = draws.quality[row, kept].tolist()
            if [len(kept), max(qualities, default=0), sum(qualities)][kind] >= enough:
                break
        assert (sets.draws[row], np.flatnonzero(sets.kept[row]).tolist()) == (at + 1, kept)
    counts, costs = Rejecting().figures(draws, correct, setting[None])
    assert (counts[0, 0], costs[0]) == (
        sets.misses(correct).sum(),
        pytest.approx((sets.draws + sets.kept.sum(1)).sum()),
    )


@pytest.mark.parametrize("method", ["frequency", "few draws", "abstaining", *SET_SCORES])
def test_drawing_in_rounds_takes_exactly_the_draws_of_the_replay(method):
    draws, correct = population(np.random.default_rng(1), 300)
    rule = calibrate(method, draws, correct, 0.2, 0.1)
    settings, drawn = rule.settings_for(None, 300), np.zeros(300, dtype=int)
    for _ in range(MOST + 1):
        known = np.arange(MOST) < drawn[:, None]
        pairs = known[:, :, None] & known[:, None, :]
        so_far = replace(
            draws,
            answers=np.where(known, draws.answers, -1),
            drawn=drawn,
            similarity=draws.similarity * pairs,
            quality=draws.quality * known,
        )
        drawn = np.maximum(drawn, rule.draws_needed(so_far, settings))
    replayed = rule.sets(draws, settings)
    assert (drawn == replayed.draws).all() and (rule.sets(so_far, settings).kept == replayed.kept).all()


def test_a_stray_answer_counts_as_one_vote_however_early_the_stop():
    answers = np.array([[0, 1, *[0] * 18], [0, 1, *range(2, 20)], [0, 0, *range(2, 20)]])
    draws = Draws(answers, np.full(3, 20), np.zeros((3, 20, 20)), np.zeros((3, 20)), np.zeros(3))
    taken, scores = ExpectedVotes.for_budget(20, None).scores(draws)
    votes = (1 - scores) * 22
    assert taken.tolist() == [6, 20, 20]
    assert [votes[0, 0], votes[0, 1], votes[1, 1], votes[2, 0]] == pytest.approx([5 + 14 * 4 / 7, 1, 1, 2], abs=1e-5)
