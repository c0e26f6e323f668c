from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import InputError, LlmconfWarning, MultipleChoice
from llmconf.adapters.option_order import shuffled
from tests.support import Adder, sums

ROW = {"question": "Capital of Peru?", "choices": ["Lima", "Quito"], "answer": "Lima"}


def shown(options, item=b"item", seed=0):
    return [[options[at] for at in order] for order in shuffled(options, item, seed).rotations()]


def requests(row=ROW, readout="letter", **settings):
    model = Adder(cache=False)
    MultipleChoice(model, readouts=[readout], **settings).score([row])
    return model.seen


@given(st.permutations(["cat", "dog", "cow", "None of the above", "All of the above"]), st.integers(0, 99))
def test_the_order_shown_ignores_the_order_given(options, seed):
    orders = shown(options, seed=seed)
    assert orders == shown(sorted(options), seed=seed)
    assert {order[0] for order in orders} == {"cat", "dog", "cow"}
    assert all(order[3:] == ["All of the above", "None of the above"] for order in orders)


def test_each_option_is_first_equally_often():
    firsts = Counter(shown(["w", "x", "y", "z"], b"%d" % item)[0][0] for item in range(2000))
    assert min(firsts.values()) > 440


@pytest.mark.parametrize("pointer", ["Both A and B", "a and c only", "A, B, and C", "(A) or (B)", "Options 1 and 2"])
def test_options_that_point_at_others_keep_the_order(pointer):
    assert shown(["z", "y", "x", pointer]) == [["z", "y", "x", pointer]]


@pytest.mark.parametrize("ordinary", ["Vitamins A and D", "All mammals", "None survived", "a cat and a dog"])
def test_look_alikes_are_shuffled(ordinary):
    assert {order[0] for order in shown(["x", "y", ordinary])} == {"x", "y", ordinary}


@pytest.mark.parametrize("count", [26, 27, 80, 700])
def test_codes_are_distinct_and_of_one_length(count):
    codes = requests(sums(1, options=count)[0])[0].labels
    assert len(set(codes)) == count and len(set(map(len, codes))) == 1


def test_a_text_that_starts_another_is_closed():
    texts = requests({**ROW, "choices": ["Lima", "Lima City"]}, "text")[0].continuations
    assert sorted(texts) == [" Lima City.\n", " Lima.\n"]


def test_the_question_free_prompt_has_nothing_of_the_row():
    row = {**ROW, "context": "Andes", "messages": [{"role": "assistant", "content": "Hello"}], "topic": "maps"}
    asked, free = requests(row, "text", template="{{ Topic }}: {{ context }} {{ question }}\nCity:")
    assert [message.content for message in asked.context.messages] == ["Hello", "maps: Andes Capital of Peru?"]
    assert (free.context.messages, free.context.cue) == ((("user", "N/A:  N/A"),), "City:")


def test_system_examples_history_and_question_come_in_order():
    call = {"function": {"name": "atlas", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Row rule."},
        {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "a map"},
        {"role": "user", "content": "Capital of Chile?"},
    ]
    row = {"messages": messages, "choices": ["Santiago", "Quito"]}
    chat = requests(row, "text", system="Task rule.", few_shot=[ROW])[0].context
    assert [tuple(message) for message in chat.messages] == [
        ("system", "Task rule.\n\nRow rule."),
        ("user", "Question: Capital of Peru?"),
        ("assistant", "Answer: Lima"),
        ("user", "Hello"),
        ("assistant", 'Tool call: {"name": "atlas", "arguments": "{}"}'),
        ("user", "Question: Tool result: a map\n\nCapital of Chile?"),
    ]


def test_an_examples_letter_follows_its_shuffled_options():
    examples = sums(8, shuffle=False)
    turns = [message.content for message in requests(few_shot=examples)[0].context.messages]
    for example, asked, reply in zip(examples, turns[::2], turns[1::2], strict=False):
        assert f"{reply[-1]}. {example['answer']}" in asked
    assert len(set(turns[1::2])) > 1


def test_labels_keep_their_order_and_show_descriptions():
    model = Adder(cache=False)
    MultipleChoice(model, choices={"refund": "wants money back", "other": ""}).score([{"question": "{{ 7 * 7 }}"}])
    assert (
        model.seen[0]
        .context.messages[0]
        .content.endswith("A. refund: wants money back\nB. other\n\nText: {{ 7 * 7 }}\nAnswer:")
    )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ question }} {{ Answer }}", "never sees"),
        ("{{ question }} {{ subject }}", "row 1: .*'subject' is undefined"),
        ("{{ question", "not valid Jinja"),
        ("{{ question.__class__.__mro__ }}", "unsafe"),
        ("no_such.jinja", "Cannot read"),
    ],
)
def test_bad_templates(template, message):
    with pytest.raises(InputError, match=message):
        requests(readout="text", template=template)


def test_a_mapped_answer_column_is_hidden_from_templates():
    with pytest.raises(InputError, match="'key' is undefined"):
        task = MultipleChoice(Adder(), template="{{ question }} {{ key }}")
        task.score([{"question": "Why?", "choices": ["x", "y"], "key": "x"}], columns={"answer": "key"})


def test_a_low_letter_mass_is_recorded_and_told():
    with pytest.warns(LlmconfWarning, match="hold only 0.001 "):
        (record,) = MultipleChoice(Adder(mass=-6.9078)).score(sums(1))
    assert record["mass"] == pytest.approx(0.001, rel=1e-3)
