"""Which fields of an object differ from the truth, and which replies are objects at all."""

import copy
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from llmconf import Extraction, InputError
from llmconf.data.tables import Table
from llmconf.tasks.extraction.paths import all_replaced, path_of, replaced, steps_in, value_at
from llmconf.tasks.extraction.schemas import Schema
from llmconf.text.json_replies import written_json


class Item(BaseModel):
    name: str
    quantity: int = 1


class Card(BaseModel):
    kind: Literal["card"]
    number: str


class Transfer(BaseModel):
    kind: Literal["transfer"]
    number: str


class Order(BaseModel):
    vendor: str = "Acme"
    code: str | None = None
    day: date | None = None
    total: float | None = None
    exact: Decimal | None = None
    paid: bool | None = None
    status: Literal["open", "closed"] = "open"
    items: list[Item] = Field(default_factory=list)
    notes: dict[str, str] = Field(default_factory=dict)
    payment: Card | Transfer | None = None


def extractor(row, **settings):
    return Extraction(**settings).adapter_for(Table("rows", [row], ["row 1"]), 0, {})


def differences(value, truth, **settings):
    return extractor({"prediction": value, "answer": truth}, **settings).differences(value, truth, "row 1")


def items(*names):
    return {"items": [{"name": name} for name in names]}


TYPED = {"schema": Order}
ANY_ORDER = {"schema": Order, "unordered": ["items"]}


@pytest.mark.parametrize(
    ("value", "truth", "settings", "wrong"),
    [
        ({"total": 12}, {"total": "12.00"}, TYPED, []),
        ({"total": 1234.5}, {"total": "1,234.50"}, TYPED, []),
        ({"exact": "12.50"}, {"exact": 12.5}, TYPED, []),
        ({"total": 12.01}, {"total": 12}, TYPED, ["total"]),
        ({"total": 0.31}, {"total": 0.3}, TYPED | {"tolerance": 0.01}, []),
        ({"total": 0.32}, {"total": 0.3}, TYPED | {"tolerance": {"total": 0.01}}, ["total"]),
        ({"total": 101}, {"total": 100}, TYPED | {"relative_tolerance": 0.01}, []),
        ({"total": 100}, {"total": 99}, TYPED | {"relative_tolerance": 0.01}, ["total"]),
        ({"items": [{"name": "a", "quantity": 2}]}, items("a"), TYPED | {"tolerance": 5}, ["items.0.quantity"]),
        ({"code": "007"}, {"code": "7"}, TYPED, ["code"]),
        ({"code": "007"}, {"code": 7}, {}, ["code"]),
        ({"total": "12.50"}, {"total": 12.5}, {}, []),
        ({"version": "1.10"}, {"version": "1.1"}, {}, ["version"]),
        ({"paid": True}, {"paid": 1}, {}, ["paid"]),
        ({"paid": True}, {"paid": "yes"}, TYPED, []),
        ({"day": "2026-03-01"}, {"day": "1 March 2026"}, TYPED, []),
        ({"day": "2026-03-01"}, {"day": "March 1, 2026"}, {}, []),
        ({"day": "2026-03-01"}, {"day": "03/01/2026"}, {}, ["day"]),
        ({"at": "2026-03-01T10:00:00+01:00"}, {"at": "2026-03-01T10:00:00Z"}, {}, ["at"]),
        ({"vendor": "Acme  Ltd"}, {"vendor": "Acme\nLtd "}, TYPED, []),
        ({"vendor": "ACME"}, {"vendor": "Acme"}, TYPED, ["vendor"]),
        ({"vendor": "ACME"}, {"vendor": "Acme"}, TYPED | {"caseless": ["vendor"]}, []),
        ({"vendor": "Acme Ltd"}, {"vendor": "Acme"}, {"compare": {"vendor": str.startswith}}, []),
        ({"vendor": "Acme"}, {"vendor": "Acme Ltd"}, {"compare": {"vendor": str.startswith}}, ["vendor"]),
        ({"total": None}, {"status": "open"}, TYPED, []),
        ({"total": None}, {"total": 0}, TYPED, ["total"]),
        ({"status": "open"}, {"total": 5}, TYPED, ["total"]),
        ({"a": 1}, {"a": 1, "b": {"c": 2}, "d": None}, {}, ["b"]),
        ({"notes": {}}, {"total": None}, TYPED, []),
        (items("a"), items("a", "b"), TYPED, ["items"]),
        (items("b", "a"), items("a", "b"), TYPED, ["items.0.name", "items.1.name"]),
        (items("b", "a"), items("a", "b"), ANY_ORDER, []),
        (items("a", "a"), items("a"), ANY_ORDER, ["items", "items.1.name", "items.1.quantity"]),
        ({"items": [{"name": "b", "quantity": 2}, {"name": "a"}]}, items("a", "b"), ANY_ORDER, ["items.0.quantity"]),
        (
            {"payment": {"kind": "card", "number": "1"}},
            {"payment": {"kind": "transfer", "number": "1"}},
            TYPED,
            ["payment.kind", "payment.number"],
        ),
    ],
)
def test_fields_are_compared_by_their_type(value, truth, settings, wrong):
    assert sorted(differences(value, truth, **settings)) == wrong


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        ({"day": "03/01/2026"}, "reads one way only"),
        ({"total": "12,50"}, "total is '12,50'"),
        ({"status": "Done"}, "not one of"),
        ({"items": "a lamp"}, "asks for the type array"),
        ({"items": [{"nmae": "a"}]}, "has items.0.nmae, which the schema lacks, and no items.0.name"),
        ({"other": 1}, "none of the schema's fields"),
        ("a lamp", "must be a JSON object"),
        (None, "its answer is empty"),
    ],
)
def test_a_label_that_no_draw_could_equal_is_refused_with_its_row(truth, cause):
    good = {"samples": [{"total": 1}], "answer": {"total": 1}}
    with pytest.raises(InputError, match=cause) as refusal:
        Extraction(schema=Order).calibrate([good, good | {"answer": truth}])
    assert "row 2" in str(refusal.value)


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ('Sure [1]:\n```json\n{"a": "}"}\n```\nAnything else?', {"a": "}"}),
        ('<think>{"a": 1}</think>{"a": 2}', {"a": 2}),
        ('[{"a": 1}]', [{"a": 1}]),
        ('{"a": {"b": 1}', None),
        ('{"a": [1]}, "b": 2}', None),
        ('{"a": 1}\n{"a": 2}', None),
        ('{"a": 1, "a": 2}', None),
        ('{"a": NaN}', None),
        ('{"a": 1e999}', None),
        ("{'a': 1}", None),
        ('{"a":' * 5000, None),
    ],
    ids=lambda case: str(case)[:30],
)
def test_a_reply_is_one_whole_json_value_or_none(reply, value):
    written = written_json(reply)
    assert (written and written.value) == value


KEYS = st.text("a.0*\\", max_size=3)
SCALARS = st.none() | st.booleans() | st.integers(0, 3) | st.sampled_from(["x", "y"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))
OBJECTS = st.dictionaries(KEYS, VALUES, min_size=1, max_size=3)


def canonical(value):
    """Null is the same as absent, and True is not 1."""
    if isinstance(value, dict):
        return {key: canonical(each) for key, each in value.items() if each is not None}
    return list(map(canonical, value)) if isinstance(value, list) else repr(value)


@settings(max_examples=60)
@given(OBJECTS, OBJECTS)
def test_objects_differ_in_some_field_exactly_if_they_are_unequal(value, truth):
    assert bool(differences(value, truth)) == (canonical(value) != canonical(truth))
    assert not differences(value, copy.deepcopy(value))


@settings(max_examples=60)
@given(OBJECTS, st.data())
def test_each_field_has_its_own_path_and_a_change_shows_there_alone(value, data):
    fields = extractor({"prediction": value}).comparison.tree(value).fields()
    assert len({field.name for field in fields}) == len(fields)
    steps = data.draw(st.sampled_from(fields)).steps
    assert tuple(steps_in(value, path_of(steps))) == steps
    changed = replaced(value, steps, "changed")
    assert value_at(changed, steps) == "changed" and differences(changed, value) == {path_of(steps)}


@settings(max_examples=60)
@given(OBJECTS, OBJECTS)
@example({"a": [1]}, {"a": [True]})
@example({"a": 1, "b": 2}, {"b": 2, "a": 1.0})
def test_sharing_nodes_and_passing_over_equal_ones_change_nothing(value, other):
    comparison = extractor({"prediction": value}).comparison
    ours = comparison.tree(value)
    alone = comparison.tree(other)
    sharing = comparison.tree(other, like=ours)
    assert [(node.path, repr(node.value), node.key) for node in sharing.walk()] == [
        (node.path, repr(node.value), node.key) for node in alone.walk()
    ]
    thorough = comparison.align(ours, alone, "row 1", thorough=True)
    assert comparison.align(ours, sharing, "row 1").differences == thorough.differences


def test_long_unordered_lists_are_paired_without_trying_every_pair():
    asked = []

    def same_price(given, true):
        asked.append(given)
        return given == true

    truth = {"items": [{"name": f"item {at}", "price": at} for at in range(400)]}
    value = {"items": [item | {"price": -1} for item in reversed(truth["items"])]}
    wrong = differences(value, truth, unordered=["items"], compare={"items.price": same_price})
    assert wrong == {f"items.{at}.price" for at in range(400)}
    assert len(asked) < 5 * 400


def test_several_places_are_replaced_in_a_copy():
    value = {"a": [1, {"b": 2}], "c": 3}
    changes = {("a", 1, "b"): 5, ("a", 0): 6, ("d",): 7, ("e", "f"): 8, ("a", 2): 9}
    assert all_replaced(value, changes) == {"a": [6, {"b": 5}], "c": 3, "d": 7}
    assert value == {"a": [1, {"b": 2}], "c": 3}


_JSON = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, 2.5, "", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)
_TYPED = st.sampled_from(["string", "integer", "number", "boolean", "null", "object"]).map(lambda name: {"type": name})
_FIELD_SCHEMAS = st.one_of(
    _TYPED,
    st.builds(dict.__or__, _TYPED, st.sampled_from([{"title": "A"}, {"minimum": 1}, {"minLength": 1}, {"const": 1}])),
    st.lists(_TYPED, min_size=1, max_size=2).map(lambda branches: {"anyOf": branches}),
    st.lists(_TYPED, min_size=1, max_size=2).map(lambda branches: {"oneOf": branches}),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(_FIELD_SCHEMAS, st.lists(_JSON, min_size=8, max_size=8), st.booleans())
def test_sparing_the_library_plain_fields_changes_no_verdict(field, values, closed):
    document = {"type": "object", "properties": {"a": field}, "required": ["a"], "additionalProperties": not closed}
    ours = Schema(document, "json_schema", None)
    for value in [{}, *({"a": each} for each in values), {"a": values[0], "b": 1}]:
        assert (ours.accepted(value) is not None) == Draft202012Validator(document).is_valid(value)
