"""The arrays of a batch leave out what a rule never looks at, and that changes no set."""

import numpy as np
import pytest

from llmconf import Sampling
from llmconf.backends import SERVING
from llmconf.core.sets.stopping import Abstaining, ExpectedVotes, FewDraws, Frequency, Rejecting
from llmconf.data.tables import Table
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling import batch
from llmconf.text.overlap import rouge_l

MOST = 9
TEXTS = ["Lima", "lima", "Lima in Peru", "Peru", "Quito", "", "the city of Quito", "5"]


@pytest.fixture(scope="module")
def questions():
    rng = np.random.default_rng(0)
    drawn = [rng.choice(TEXTS, MOST, p=rng.dirichlet(np.full(len(TEXTS), 0.4))).tolist() for _ in range(80)]
    rows = [{"question": f"{at}?", "samples": samples} for at, samples in enumerate(drawn)]
    table = Table("rows", rows, [f"row {at}" for at in range(len(rows))])
    sampler = Sampling().adapter_for(table, 0, {})
    read = sampler.read(table, labelled=False)
    sampler.draw(read, [MOST] * len(read), SERVING)
    return read


def test_similarities_are_those_of_each_row_alone_in_parts_of_any_size(questions, monkeypatch):
    monkeypatch.setattr(batch, "_PAIRS_PER_PART", 7 * MOST**2)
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
