"""The classifier of embeddings, and the choice of the rows that teach it."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmconf.core.sets import ridge
from llmconf.core.sets.instructive import instructive_rows
from llmconf.core.sets.ridge import RIDGE, SHARPNESS_FOR_LABELS, Lessons, RidgeClassifier, learn_labels
from llmconf.core.sets.vector_space import Space, kernel, unit

LABELS, DIMENSIONS = 8, 40
RNG = np.random.default_rng


def clusters(rng, n, noise=0.25):
    truths = rng.integers(LABELS, size=n)
    return unit(np.eye(DIMENSIONS)[truths] + noise * rng.normal(size=(n, DIMENSIONS))), truths


def lessons_of(rng, labelled, unlabelled):
    """The names are as noisy as any row."""
    names = unit(np.eye(DIMENSIONS)[:LABELS] + 0.25 * rng.normal(size=(LABELS, DIMENSIONS)))
    vectors, truths = clusters(rng, labelled)
    return Lessons(names, vectors, np.eye(LABELS)[truths], clusters(rng, unlabelled)[0])


def accuracy(lessons):
    vectors, truths = clusters(RNG(99), 1000)
    return (RidgeClassifier.learn(lessons)[0].logits(vectors).argmax(axis=1) == truths).mean()


def test_it_starts_from_names_and_gains_from_labelled_and_from_unlabelled_rows():
    every = lessons_of(RNG(0), 16, 500)
    labelled = every._replace(unlabelled=every.unlabelled[:0])
    names = labelled._replace(vectors=every.vectors[:0], targets=every.targets[:0])
    assert 2 / LABELS < accuracy(names) < accuracy(labelled) - 0.05 < accuracy(every) - 0.1


@pytest.mark.parametrize(("labels", "rows", "kept"), [(8, 199, 0), (8, 200, 200), (20, 299, 0), (20, 300, 300)])
def test_too_few_unlabelled_rows_are_nobodys_neighbours(labels, rows, kept):
    vectors, _ = clusters(RNG(0), rows)
    assert len(Space.of(vectors, vectors[:labels], labels).unlabelled) == kept


@pytest.mark.parametrize("unlabelled", [0, 250])
def test_a_rows_held_out_logits_do_not_depend_on_its_label(unlabelled):
    lessons = lessons_of(RNG(1), 20, unlabelled)
    changed = lessons.targets.copy()
    changed[7] = np.roll(changed[7], 1)
    before, after = (RidgeClassifier.learn(each)[1] for each in (lessons, lessons._replace(targets=changed)))
    assert after[7] == pytest.approx(before[7], abs=1e-4) and after[8] != pytest.approx(before[8], abs=1e-4)


@pytest.mark.parametrize("unlabelled", [0, 250])
def test_what_is_stored_gives_the_very_same_logits(unlabelled):
    classifier, _ = RidgeClassifier.learn(lessons_of(RNG(2), 20, unlabelled))
    loaded = RidgeClassifier.from_dict(json.loads(json.dumps(classifier.to_dict())))
    vectors, _ = clusters(RNG(3), 50)
    assert np.array_equal(loaded.logits(vectors), classifier.logits(vectors))


def test_rows_beyond_the_landmarks_still_teach(monkeypatch):
    monkeypatch.setattr(ridge, "_MOST_LANDMARKS", 60)
    lessons = lessons_of(RNG(4), 400, 0)
    assert len(RidgeClassifier.learn(lessons)[0].of_labels.landmarks) == 60
    landmarks_alone = lessons._replace(vectors=lessons.vectors[:52], targets=lessons.targets[:52])
    assert 1 - accuracy(lessons) < (1 - accuracy(landmarks_alone)) / 2


def test_labels_that_are_mixed_up_with_each_other_are_scaled_down():
    points, truths = clusters(RNG(5), 300, noise=0.1)
    mixed = np.where((truths < 2) & (np.arange(300) % 3 == 0), 1 - truths, truths)
    targets = np.eye(LABELS)[mixed]
    similarities = kernel(points, points, SHARPNESS_FOR_LABELS)
    plain = similarities @ np.linalg.solve(similarities + RIDGE * np.eye(300), targets)
    scales = learn_labels(points, targets).regression.outputs(points).sum(axis=0) / plain.sum(axis=0)
    assert scales[:2].max() < 0.8 < 1 < scales[2:].min()


@settings(max_examples=20)
@given(st.integers(0, 12), st.integers(1, 4), st.integers(0, 30))
def test_repeated_and_contradictory_rows_give_finite_logits_and_distinct_picks(labelled, distinct, count):
    lessons = lessons_of(RNG(labelled), labelled, 20)
    lessons = lessons._replace(vectors=lessons.vectors[np.arange(labelled) % distinct])
    classifier, held_out = RidgeClassifier.learn(lessons)
    assert np.isfinite(classifier.logits(lessons.unlabelled)).all() and np.isfinite(held_out).all()
    assert len(set(instructive_rows(lessons, np.ones(20), count).tolist())) == min(count, 20)


def test_picks_lower_the_variance_as_a_search_through_all_rows_does():
    lessons = lessons_of(RNG(6), 0, 120)
    space = lessons.space()
    names, points = space.centred(lessons.names), space.centred(lessons.unlabelled)

    def variance_left(rows):
        known = np.vstack([names, points[rows]])
        cross = kernel(known, points, SHARPNESS_FOR_LABELS)
        noisy = kernel(known, known, SHARPNESS_FOR_LABELS) + RIDGE * np.eye(len(known))
        return (1 - (cross * np.linalg.solve(noisy, cross)).sum(axis=0)).sum()

    searched = []
    for _ in range(6):
        searched.append(min(set(range(120)) - set(searched), key=lambda row: variance_left([*searched, row])))
    assert instructive_rows(lessons, np.ones(120), 6).tolist() == searched


def test_a_frequent_row_is_picked_first():
    lessons = lessons_of(RNG(7), 0, 100)
    last = int(instructive_rows(lessons, np.ones(100), 100)[-1])
    assert instructive_rows(lessons, np.where(np.arange(100) == last, 500.0, 1.0), 1).tolist() == [last]
