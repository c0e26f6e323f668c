"""The arrays of a batch leave out what a rule never looks at, and that changes no set."""

from copy import deepcopy

import numpy as np
import pytest

from llmconf import Sampling
from llmconf.backends import SERVING
from llmconf.core.sets.stopping import Abstaining, ExpectedVotes, FewDraws, Frequency, Rejecting
from llmconf.data.tables import Table
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling import batch
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.text.overlap import rouge_l

MOST = 9
TEXTS = ["Lima", "lima", "Lima in Peru", "Peru", "Quito", "", "the city of Quito", "5"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    drawn = [rng.choice(TEXTS, MOST, p=rng.dirichlet(np.full(len(TEXTS), 0.4))).tolist() for _ in range(80)]
    logprobs = np.log(rng.random((len(drawn), MOST))).tolist()
    return [
        {"question": f"{at}?", "samples": samples, "logprobs": logprobs[at], "answer": samples[0] or "Lima"}
        for at, samples in enumerate(drawn)
    ]


@pytest.fixture(scope="module")
def questions(rows):
    table = Table("rows", rows, [f"row {at}" for at in range(len(rows))])
    sampler = Sampling().adapter_for(table, 0, {})
    read = sampler.read(table, labelled=False)
    sampler.draw(read, [MOST] * len(read), SERVING)
    return read


def test_similarities_are_those_of_each_row_alone(questions):
    expected = [rouge_l(question.samples, question.samples) for question in questions]
    assert np.array_equal(batch.draws_of(questions, MOST, RowDraws(0)).similarity, expected)


@pytest.mark.parametrize("family", [Frequency(4), ExpectedVotes(4), FewDraws()])
def test_a_nested_family_scores_as_on_the_whole_arrays(questions, family):
    whole = batch.draws_of(questions, MOST, RowDraws(0))
    trimmed = batch.draws_of(questions, MOST, RowDraws(0), family)
    correct = np.array([[text.startswith("Lima") for text in question.samples] for question in questions])
    assert np.array_equal(family.least_thresholds(trimmed, correct), family.least_thresholds(whole, correct))
    assert trimmed.similarity.sum() < whole.similarity.sum()


@pytest.mark.parametrize("family, setting", [(Abstaining(Frequency(4)), [0.5, 0.7]), (Rejecting(), [0.3, 0, 0, 3])])
def test_a_tested_family_keeps_as_on_the_whole_arrays(questions, family, setting):
    whole, trimmed = (batch.draws_of(questions, MOST, RowDraws(0), each) for each in (None, family))
    assert np.array_equal(family.sets(trimmed, np.array(setting)).kept, family.sets(whole, np.array(setting)).kept)


@pytest.mark.parametrize("method", [{}, {"method": "clm"}, {"abstain": True}])
def test_calibrating_holds_one_part_at_a_time_and_the_parts_change_nothing(rows, method, monkeypatch):
    whole = Sampling().calibrate(rows, 0.5, **method)
    expected = whole.predict_many(rows)
    sizes = []
    similarities = batch._similarities

    def counted(samples, counts, width):
        sizes.append(len(samples))
        return similarities(samples, counts, width)

    monkeypatch.setattr(batch, "_PAIRS_PER_PART", 13 * MOST**2)
    monkeypatch.setattr(batch, "_similarities", counted)
    in_parts = Sampling().calibrate(rows, 0.5, **method)
    assert in_parts.calibration_id == whole.calibration_id
    assert in_parts.predict_many(rows) == expected
    assert max(sizes) == 13


def test_recorded_rows_need_no_object_each_and_are_left_as_they_were(rows, monkeypatch):
    def refuse(question, *fields):
        raise AssertionError(f"{fields[0]} was made an object")

    alone = Sampling().calibrate(rows, 0.3).predict_row
    expected = [alone(row).set for row in rows]
    before = deepcopy(rows)
    monkeypatch.setattr(OpenQuestion, "__init__", refuse)
    calibrated = Sampling().calibrate(rows[:60], 0.3)
    assert calibrated.evaluate(rows[60:]).n == 20
    assert [each.set for each in Sampling().calibrate(rows, 0.3).predict_many(rows)] == expected
    assert rows == before
