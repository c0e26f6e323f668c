from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import InputError, LlmconfWarning, MultipleChoice
from llmconf.backends import ScriptedBackend
from llmconf.tasks.choice.option_order import shuffled
from tests.servers.fake import FakeServer, completion, said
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
        ("{{ question }} {{ options[0].__class__.__mro__ }}", "unsafe"),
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


def listed(choices, readout="letter"):
    request = requests({"question": "Which?", "choices": choices}, readout)[0]
    return request.context.messages[0].content.splitlines()[3:-1] if readout == "letter" else request.continuations


@pytest.mark.parametrize(
    "choices",
    [
        ["(A)red", "(B)green"],
        ["A. red", "B) green"],
        ["a) red", "b) green"],
        ["A)A)red", "B)B)green"],
        ["[A] red", "B: green"],
        ["B - green", "A - red"],
        ["A.red", "B、green"],
    ],
)
def test_options_lose_their_own_letters_in_the_prompt(choices):
    assert listed(choices) in (["A. red", "B. green"], ["A. green", "B. red"])
    assert sorted(listed(choices, "text")) == [" green", " red"]


@pytest.mark.parametrize(
    "choices", [["E. coli", "B. subtilis"], ["A.D. 500", "B.C. 500"], ["A. Smith", "B. Jones", "Lee"], ["a-1", "b-1"]]
)
def test_what_only_looks_lettered_is_shown_whole(choices):
    assert sorted(line[3:] for line in listed(choices)) == sorted(choices)


def test_results_keep_the_users_letters():
    rows = [{"question": f"Grass {n}?", "choices": ["(A)red", "(B)green"], "answer": "B"} for n in range(20)]
    qa = MultipleChoice(ScriptedBackend({"Grass": {"green": 0.9, "red": 0.1}})).calibrate(rows)
    assert qa.predict("Grass?", ["(A)red", "(B)green"]).set == ["(B)green"]


def test_lettered_options_that_point_at_others_stand_at_their_own_letters():
    assert listed(["(B) y", "(C) Both A and B", "(A) x"]) == ["A. x", "B. y", "C. Both A and B"]
    assert listed(["(A)-5", "(B)5", "(C)None of these"])[2] == "C. None of these"


@pytest.mark.parametrize(
    "last",
    ["All of the above are possible", "More than one of the above", "None of these answers is right", "All the above.",
     "Two of the above", "It can be any of the above", "None of the other options", "以上都不对"],
)  # fmt: skip
def test_an_option_about_the_rest_stays_last(last):
    orders = shown(["x", last, "y", "z"])
    assert len(orders) == 3 and all(order[3] == last for order in orders)


def test_none_of_the_above_follows_the_others_of_its_kind():
    assert shown(["None of the above", "x", "Some of the above"]) == [["x", "Some of the above", "None of the above"]]


@pytest.mark.parametrize(
    "pointer",
    ["Both A and B are true", "Same as A", "A is true but B is false", "A only", "All except C",
     "Both (a) and (b) hold", "Either A or B, depending on the dose", "The same as option B, but slower",
     "Both of the above", "The first two", "None of the following", "Same as above", "A和B"],
)  # fmt: skip
def test_further_options_that_keep_the_order(pointer):
    assert shown(["z", "y", "x", pointer]) == [["z", "y", "x", pointer]]


@pytest.mark.parametrize("ordinary", ["Above the knee", "A cell wall", "Hepatitis B only", "Not a mammal", "B cells"])
def test_further_look_alikes_are_shuffled(ordinary):
    assert {order[0] for order in shown(["x", "y", ordinary])} == {"x", "y", ordinary}


def test_options_that_are_only_letters_stand_at_those_letters():
    assert listed(["A", "B", "C", "D"]) == ["A. A", "B. B", "C. C", "D. D"]


def test_votes_are_held_to_a_schema_where_the_server_can():
    def obey(body):
        return completion(said('{"answer": "B"}' if "response_format" in body else "Hard to say."))

    with FakeServer(obey) as server:
        (record,) = MultipleChoice("openai:adder", base_url=server.url, votes=2).score(sums(1))
    schema = server.questions[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["answer"]["enum"] == list("ABCD") and record["mass"] == 1
