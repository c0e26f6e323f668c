import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf.backends.replies import json_in, label_in, shares_in

OPTIONS = ("Quito", "Lima", "A big city", "Bogotá")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>maybe A</think> C", "C"),
        ("so A, perhaps</think>\n\nC", "C"),
        ("<think>The answer is A", None),
        ("Answer: B", "B"),
        ("**B**", "B"),
        ("**Answer:** (B)", "B"),
        ("b", "B"),
        ("A", "A"),
        ("A. Quito", "A"),
        ("(D) Bogotá", "D"),
        ("B\n\nLima is the capital.", "B"),
        ("A is correct", "A"),
        ("A is not correct", None),
        ("A good choice is C", "C"),
        ("A good question!", None),
        ("The answer is A good one", None),
        ("The correct answer is option D.", "D"),
        ("I first thought the answer is A, but the final answer is B.", "B"),
        ("It has to be **C. A big city**.", "C"),
        (r"\boxed{D}", "D"),
        ('{"answer": "B"}', "B"),
        ("lima.", "B"),
        ("A big city", "C"),
        ("A or B", None),
        ("Answer: A, C", None),
        ("A. Quito\nB. Lima", None),
        ("E", None),
        ("I cannot help with that.", None),
        ("", None),
    ],
)
def test_a_vote(reply, expected):
    assert label_in(reply, "ABCD", OPTIONS) == (expected and "ABCD".index(expected))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('```json\n{"A": 0.2, "B": 0.8}\n```', [0.2, 0.8]),
        ("<think>A: 1</think>**A**: 20%\nB = 80 %", [0.2, 0.8]),
        ('{"A": 1, "B": 4, "Z": 5}', [0.2, 0.8]),
        ('{"A": 0, "B": 0}', None),
        ("B", None),
    ],
)
def test_stated_probabilities(reply, expected):
    assert shares_in(reply, "AB") == (expected and pytest.approx(expected))


def test_json_among_words():
    assert json_in('<think>{"a": 0}</think>Here it is:\n```json\n{"a": [1]}\n``` Enjoy.') == {"a": [1]}
    assert json_in('{"a": [1') is None


@given(st.lists(st.sampled_from([*'AB IE:.*({["\n9%', "Answer", " is ", "<think>", "</think>", "1e999"])).map("".join))
def test_any_reply_is_read_or_not_without_an_error(reply):
    assert label_in(reply, "AB", ("x", "y")) in (None, 0, 1)
    assert sum(shares_in(reply, "AB") or [1]) == pytest.approx(1)
    assert isinstance(json_in(reply), dict | list | None)
