"""Objects as fields, and the order of options on a card."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import InputError
from llmconf.server.cards import CardQuestion, with_own_options
from llmconf.server.fields import ObjectField, filled_in, left_blank
from llmconf.tasks.extraction.shapes import ANYTHING, Shape

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5)
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=6
)
TYPES = {"code": "string", "total": "number", "paid": "boolean", "tags": "array"}
SCHEMA = Shape(
    {"type": "object", "properties": {name: {"type": kind} for name, kind in TYPES.items()} | {"next": {"$ref": "#"}}}
)


@given(st.dictionaries(st.sampled_from([*TYPES, "next", "other"]), VALUES), st.sampled_from([ANYTHING, SCHEMA]))
def test_fields_that_nobody_edits_give_the_same_object(value, shape):
    assert ObjectField.model_validate(filled_in(value, shape, []).model_dump()).value() == value


def test_what_is_typed_is_read_by_the_fields_type():
    form = left_blank(None, SCHEMA)
    for field, typed in zip(form.fields, ["007", " 12.50", "yes"], strict=False):
        field.text = typed
    assert form.value() == {"code": "007", "total": 12.5, "paid": True}
    form.fields[1].text = "12,5"
    with pytest.raises(InputError, match="total must be a finite number"):
        form.value()


@given(st.permutations(["pear", "Apple", "size 10", "size 9", "None of the above"]))
def test_the_order_of_a_rows_own_options_says_nothing(options):
    question = with_own_options(CardQuestion("choice", "answer", "", options=options))
    assert question.options == ["Apple", "pear", "size 9", "size 10", "None of the above"]


def test_options_that_name_others_keep_their_order_and_get_letters():
    question = with_own_options(CardQuestion("choice", "answer", "", options=["red", "blue", "Both A and B"]))
    assert (question.options, question.letters) == (["red", "blue", "Both A and B"], ["A", "B", "C"])
