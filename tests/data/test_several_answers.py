"""Rows with more than one right option."""

import numpy as np
import pytest

from llmconf import InputError
from llmconf.data.tables import read_table
from llmconf.tasks.choice.answer_keys import OUTSIDE
from llmconf.tasks.choice.rows import QuestionReader

COLOURS = ["red", "green", "blue"]


def read(*answers, choices=COLOURS, pools=False):
    rows = [{"question": "Which?", "choices": choices, "answer": answer} for answer in answers]
    return QuestionReader(pools=pools).read(read_table(rows), labelled=True)


@pytest.mark.parametrize(
    "answers",
    [
        (["A", "C"], "B"),
        ('["A", "C"]', '["B"]'),
        ("A, C", "B"),
        (np.array(["red", "blue", "red"]), ("green",)),
        ([0, 2], 1),
        ([1, 0, 1], [0, 1, 0]),
        ("[True, False, True]", [False, True, False]),
    ],
)
def test_all_right_options_are_kept_and_read_back(answers):
    questions = read(*answers)
    assert [(row.truth, row.truths) for row in questions] == [(0, (0, 2)), (1, (1,))]
    rows = [row.to_row(with_options=True) for row in questions]
    assert [row["answer"] for row in rows] == [[0, 2], 1]
    assert [row.truths for row in QuestionReader().read(read_table(rows), labelled=True)] == [(0, 2), (1,)]


def test_a_pool_keeps_the_relevant_passages_that_it_has():
    questions = read(["pink", "blue"], ["pink", "grey"], [], "red", pools=True)
    assert [(row.truth, row.truths) for row in questions] == [(2, (2,)), (OUTSIDE, ()), (OUTSIDE, ()), (0, (0,))]


def test_an_option_that_looks_like_a_list_is_one_answer():
    assert [row.truths for row in read("[1, 2]", "A, C", choices=["A, C", "[1, 2]", "x"])] == [(1,), (0,)]


@pytest.mark.parametrize(
    ("answers", "message"),
    [((["A", "E"],), "'E' is none"), (([],), "empty"), (([0, 0, 0],), "no option"), (([0, 1, 0], 2), "a 0 or a 1")],
)
def test_bad_lists(answers, message):
    with pytest.raises(InputError, match=message):
        read(*answers)
