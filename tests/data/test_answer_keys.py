import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import InputError
from llmconf.data.cells import letters
from llmconf.tasks.choice.answer_keys import OUTSIDE, Key, read_keys

CITIES = ("Lima", "Quito", "Bogotá")


def read(values, options=CITIES, **settings):
    keys = [Key(value, options, len(options), f"row {row}") for row, value in enumerate(values, 1)]
    return read_keys(keys, **settings)


@pytest.mark.parametrize(
    "values",
    [["A", "C"], ["a", "(c)"], ["A.", "C)"], ["Lima", "Bogotá"], ["LIMA", "bogota\u0301"], ["0", "2"], ["1", "3.0"]],
)
def test_every_reading(values):
    assert read(values) == [0, 2]


@pytest.mark.parametrize(
    ("values", "options", "readings"),
    [
        (["1", "2"], CITIES, {"index0": [1, 2], "index1": [0, 1]}),
        (["A", "B"], ("B", "A", "O"), {"letter": [0, 1], "text": [1, 0]}),
        (["3", "1"], ("3", "2", "1"), {"text": [0, 2], "index1": [2, 0]}),
    ],
)
def test_two_readings_are_refused_until_one_is_named(values, options, readings):
    with pytest.raises(InputError, match=f"--answer-format .*: {' or '.join(readings)}"):
        read(values, options)
    assert {name: read(values, options, answer_format=name) for name in readings} == readings


def test_readings_that_agree_are_no_ambiguity():
    assert read(["1", "3"], ("1", "2", "3")) == [0, 2]


@pytest.mark.parametrize("values", [["A", "B", "Lima"], ["Lima", "Quito", "Lmia"], ["0", "0", "3"], ["A", "B", "D"]])
def test_the_odd_row_is_named(values):
    with pytest.raises(InputError, match=f"row 3: the answer '{values[2]}'"):
        read(values)


def test_numbers_as_options_are_told_apart_as_typed():
    assert read(["007", "1.50", "7"], ("7", "1.5", "007", "1.50")) == [2, 3, 0]


def test_pools_take_a_truth_outside():
    assert read(["Quito", "Cusco"], pools=True) == [1, OUTSIDE]
    assert read(["0", "-1"], pools=True) == [0, OUTSIDE]
    assert read(["B"], pools=True) == [1]


@given(st.integers(2, 300), st.data())
def test_letters_go_past_z(width, data):
    position = data.draw(st.integers(0, width - 1))
    assert read([letters(position)], tuple(f"option {n}" for n in range(width))) == [position]
