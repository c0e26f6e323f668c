"""Full conformal sets are valid because the new row and the labelled ones are treated alike. So these tests compare
the closed form with refitting by hand, and let every row take its turn as the new one."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmconf.core.partitions import Partition
from llmconf.core.sets import full
from llmconf.core.sets.full import FullConformal, RefittedRidge
from llmconf.core.sets.ridge import LOGITS_PER_UNIT, MEAN_SHARE, RIDGE, Lessons
from llmconf.core.sets.vector_space import unit
from tests.support import softmax

LABELS = 4


def world(seed, n, unlabelled=0, chosen=0, distinct=None):
    """Fixed lessons, and a sample of n rows that repeat if there are few `distinct` ones."""
    rng = np.random.default_rng(seed)

    def draw(count):
        truths = rng.integers(LABELS, size=count)
        vectors = unit(np.eye(6)[truths] + 0.5 * rng.normal(size=(count, 6)))
        return vectors.astype(np.float32).astype(np.float64), truths

    taught, their_truths = draw(chosen)
    fixed = Lessons(np.eye(6)[:LABELS], taught, np.eye(LABELS)[their_truths], draw(unlabelled)[0])
    vectors, truths = draw(n)
    if distinct:
        rows = rng.integers(min(distinct, n), size=n)
        vectors, truths = vectors[rows], np.where(rng.random(n) < 0.2, truths, truths[rows])
    return fixed, vectors, truths


def odds_by_refitting(fixed, vectors, truths):
    """Each row's odds against its label, under a regression that is solved anew without it."""
    space = fixed.space()
    known, targets = fixed.with_names()
    points, targets = space.smoothed(np.vstack([known, vectors])), np.vstack([targets, np.eye(LABELS)[truths]])
    similarities = np.exp(full._SHARPNESS * (points @ points.T - 1))
    odds = []
    for row, truth in enumerate(truths, len(known)):
        others = np.delete(np.arange(len(points)), row)
        solved = np.linalg.solve(similarities[np.ix_(others, others)] + RIDGE * np.eye(len(others)), targets[others])
        output = (
            similarities[row, others] @ solved + MEAN_SHARE * unit(targets[others].T @ points[others]) @ points[row]
        )
        odds.append(1 / softmax(LOGITS_PER_UNIT * output)[truth] - 1)
    return np.array(odds)


def rule_of(fixed, vectors, truths, alpha, groups=None, per_class=False):
    ridge = RefittedRidge.learn(fixed, vectors, truths)
    groups = None if groups is None else Partition.of(groups, len(truths))
    classes = Partition(tuple("abcd"), truths) if per_class else None
    return FullConformal(np.zeros(len(truths)), alpha, None, groups, classes, ridge=ridge)


def missed_in_turn(fixed, vectors, truths, alpha, groups=None, per_class=False):
    """For each row, whether the set that all the others give it lacks its label."""
    missed = []
    for new in range(len(truths)):
        rest = np.delete(np.arange(len(truths)), new)
        own_group, other_groups = (None, None) if groups is None else (groups[[new]], groups[rest])
        rule = rule_of(fixed, vectors[rest], truths[rest], alpha, other_groups, per_class)
        missed.append(not rule.sets(vectors[[new]], own_group)[0, truths[new]])
    return np.array(missed)


@pytest.mark.parametrize(("unlabelled", "chosen"), [(0, 0), (250, 5)])
def test_the_closed_form_is_refitting_with_each_label(unlabelled, chosen):
    fixed, vectors, truths = world(0, 13, unlabelled, chosen)
    ridge = RefittedRidge.learn(fixed, vectors[:-1], truths[:-1])
    ((own, others),) = ridge.odds(vectors[-1:])
    for label in range(LABELS):
        expected = odds_by_refitting(fixed, vectors, np.append(truths[:-1], label))
        assert [*others[:, label], own[label]] == pytest.approx(expected, rel=1e-5)
    left_out = softmax(ridge.left_out_logits())[np.arange(12), truths[:-1]]
    assert 1 / left_out - 1 == pytest.approx(odds_by_refitting(fixed, vectors[:-1], truths[:-1]), rel=1e-5)


@pytest.mark.parametrize("unlabelled", [0, 250])
@pytest.mark.parametrize("alpha", [0.1, 0.25])
def test_of_rows_that_take_turns_just_the_worst_are_missed(alpha, unlabelled):
    fixed, vectors, truths = world(1, 40, unlabelled, chosen=3)
    worst = np.argsort(-odds_by_refitting(fixed, vectors, truths))[: math.floor(alpha * 40)]
    assert set(np.flatnonzero(missed_in_turn(fixed, vectors, truths, alpha))) == set(worst)


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(2, 25), st.sampled_from([0.05, 0.2, 0.5]), st.sampled_from([None, 1, 3, 8]))
def test_no_more_than_alpha_of_any_rows_are_missed(seed, n, alpha, distinct):
    assert missed_in_turn(*world(seed, n, distinct=distinct), alpha).sum() <= alpha * n


def test_the_same_holds_within_each_group_and_class():
    fixed, vectors, truths = world(2, 60)
    groups = np.where(vectors[:, 5] > 0.1, "high", "low")
    missed = missed_in_turn(fixed, vectors, truths, 0.25, groups, per_class=True)
    strata = [(groups == group) & (truths == label) for group in ("high", "low") for label in range(LABELS)]
    assert [missed[rows].sum() for rows in strata] == [rows.sum() // 4 for rows in strata]


def test_the_order_of_the_labelled_rows_changes_no_set():
    fixed, vectors, truths = world(3, 160, unlabelled=250)
    order = np.random.default_rng(0).permutation(60)
    sets = [rule_of(fixed, vectors[rows], truths[rows], 0.1).sets(vectors[60:]) for rows in (np.arange(60), order)]
    assert np.array_equal(*sets) and 1 < sets[0].sum(axis=1).mean() < 3
