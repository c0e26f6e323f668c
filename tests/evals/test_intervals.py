"""The intervals hold their level. Every simulation is seeded, with a margin of about two standard errors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, hypergeom

from llmconf.core.estimates.approximate import approximate_interval
from llmconf.core.estimates.differences import difference_interval, growth_to_tell
from llmconf.core.estimates.exact import exact_interval
from llmconf.core.estimates.samples import JudgedSample, chance_of_such_a_draw

RNG = np.random.default_rng
RATE = (0.0, 1.0)


def right_mostly(rng, truth):
    return np.where(rng.random(len(truth)) < 0.97, truth, 1 - truth)[:, None]


JUDGES = {
    "verdicts": right_mostly,
    "lenient": lambda rng, truth: np.maximum(truth, rng.random(len(truth)) < 0.3)[:, None],
    "probabilities": lambda rng, truth: right_mostly(rng, truth) + rng.normal(0, 0.02, (len(truth), 1)),
    "many and useless": lambda rng, truth: rng.random((len(truth), 12)),
}


def first_labelled(truth, labels):
    return np.where(np.arange(len(truth)) < labels, truth, np.nan)


def passes_and_failures(rng, rate, labels, judge=right_mostly, rows=1000):
    truth = (rng.random(rows) < rate).astype(float)
    return JudgedSample(first_labelled(truth, labels), judge(rng, truth))


def coverage(intervals, truth):
    return np.mean([interval.lower <= truth <= interval.upper for interval in intervals])


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize(("rate", "labels"), [(0.5, 30), (0.9, 150), (0.995, 30), (1, 30)])
def test_the_default_covers_a_rate(judge, rate, labels):
    rng = RNG(0)
    samples = [passes_and_failures(rng, rate, labels, JUDGES[judge], rows=600) for _ in range(200)]
    assert coverage([approximate_interval(sample, 0.05, RATE) for sample in samples], rate) >= 0.92


def test_the_default_is_narrow():
    rng = RNG(0)
    samples = [passes_and_failures(rng, 0.95, 100, rows=3000) for _ in range(200)]
    widths = [approximate_interval(sample, 0.05, RATE).width for sample in samples]
    plain = [exact_interval(sample.without_judges(), 0.05).width for sample in samples]
    assert np.mean(widths) <= 0.7 * np.mean(plain)


@pytest.mark.parametrize("shares", [(0.03, 0, 0, 0.07, 0.9), (0.1, 0.2, 0.4, 0.2, 0.1)])
@pytest.mark.parametrize("interval", [approximate_interval, exact_interval])
def test_a_mean_rating_is_covered_though_the_judge_is_generous(interval, shares):
    rng, found = RNG(0), []
    for _ in range(150):
        truth = rng.choice(5, 300, p=shares) + 1.0
        scores = np.minimum(truth + rng.integers(0, 3, 300), 5)[:, None]
        found.append(interval(JudgedSample(first_labelled(truth, 30), scores), 0.1, (1.0, 5.0)))
    assert coverage(found, np.dot(shares, range(1, 6))) >= 0.86


@pytest.mark.parametrize("judge", [right_mostly, lambda rng, truth: 1 - right_mostly(rng, truth)])
def test_the_exact_interval_covers_whatever_the_judge_does(judge):
    rng = RNG(0)
    found = [exact_interval(passes_and_failures(rng, 0.6, 60, judge), 0.2) for _ in range(150)]
    assert coverage(found, 0.6) >= 0.8


def test_the_exact_interval_gains_from_a_good_judge_and_is_clopper_pearsons_without():
    sample = passes_and_failures(RNG(0), 0.6, 300, rows=5000)
    alone = exact_interval(sample.without_judges(), 0.05)
    assert alone[1:] == pytest.approx(tuple(binomtest(int(sample.labels.sum()), 300).proportion_ci()))
    assert exact_interval(sample, 0.05).width < 0.8 * alone.width


def test_copies_within_a_unit_add_no_confidence():
    sample = passes_and_failures(RNG(0), 0.7, 60, JUDGES["probabilities"], rows=300)
    copies = np.repeat(np.arange(300), RNG(1).integers(1, 9, 300))
    repeated = approximate_interval(JudgedSample(sample.truth[copies], sample.scores[copies], copies), 0.05, RATE)
    assert repeated == pytest.approx(approximate_interval(sample, 0.05, RATE), abs=0.01)


@pytest.mark.parametrize(("rows", "labels"), [(20, 20), (300, 300), (1000, 150)])
def test_equal_systems_are_seldom_called_different_though_the_judge_favours_one(rows, labels):
    rng, found = RNG(0), []
    for _ in range(400):
        before = passes_and_failures(rng, 0.6, labels, rows=rows)
        found.append(
            difference_interval(before, passes_and_failures(rng, 0.6, labels, JUDGES["lenient"], rows), 0.1, RATE)
        )
    assert coverage(found, 0) >= 0.88


def test_the_rows_that_would_tell_mostly_do():
    def pair(rows, rng):
        before = passes_and_failures(rng, 0.7, rows, rows=rows)
        return difference_interval(before, passes_and_failures(rng, 0.75, rows, rows=rows), 0.05, RATE)

    needed = int(300 * growth_to_tell(pair(300, RNG(0))._replace(value=0.05), 0.05))
    assert 0.7 <= np.mean([pair(needed, RNG(seed)).lower > 0 for seed in range(200)]) <= 0.92


def test_the_chance_of_a_draw_is_hypergeometric_and_never_too_small():
    truth = first_labelled(np.ones(1000), 40)
    scores = (np.arange(1000) % 10 > 0).astype(float)
    scores[:15] = 0
    tail = hypergeom.sf(np.count_nonzero(scores[:40] == 0) - 1, 1000, np.count_nonzero(scores == 0), 40)
    assert chance_of_such_a_draw(JudgedSample(truth, scores[:, None]))[0] == pytest.approx(2 * tail)
    rng = RNG(0)
    chances = [chance_of_such_a_draw(JudgedSample(truth, rng.random((1000, 2))))[0] for _ in range(200)]
    assert np.mean(np.array(chances) < 0.1) <= 0.12


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from([1, 1, 3, 5, np.nan]), st.sampled_from([0, 1, 4, 1e6, np.nan]), st.integers(0, 20)),
        min_size=1,
        max_size=40,
    ),
    st.booleans(),
)
def test_any_sample_gives_an_interval_on_the_scale_whatever_its_order(rows, has_units):
    def intervals(rows):
        truth, scores, units = np.array([(3, 2, 0), *rows], dtype=float).T
        sample = JudgedSample.of(truth, scores[:, None], units.astype(int) if has_units else None)
        return approximate_interval(sample, 0.05, (1, 5)), exact_interval(sample.by_unit(), 0.05, (1, 5))

    approximate, exact = intervals(rows)
    for interval in (approximate, exact):
        assert 1 <= interval.lower <= interval.value <= interval.upper <= 5 and interval.width > 0
    assert intervals(rows[::-1])[0] == pytest.approx(approximate)
