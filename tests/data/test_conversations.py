"""Messages from every source, and fine-tuning rows, whose label must stay out of the prompt."""

import pandas as pd
import pytest
from langchain_core import messages as langchain
from langchain_core.load import dumpd

from llmconf import InputError, LlmconfWarning
from llmconf.data.conversations import read_messages
from llmconf.tasks.choice import rows as questions
from llmconf.tasks.claims import rows as responses
from llmconf.tasks.reading import table_of
from llmconf.tasks.sampling import rows as sampled


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


CALL = {"name": "atlas", "arguments": '{"of": "Peru"}'}
ASKED, LAST = turn("user", "Capital?"), turn("assistant", "Done.")
OBJECTS = [
    langchain.HumanMessage("Capital?"),
    langchain.AIMessage("", tool_calls=[{"name": "atlas", "args": {"of": "Peru"}, "id": "1"}]),
    langchain.ToolMessage("Lima", tool_call_id="1"),
    langchain.AIMessage("Done."),
]
FORMS = {
    "chat": [ASKED, turn("assistant", None, tool_calls=[{"id": "1", "function": CALL}]), turn("tool", "Lima"), LAST],
    "function_call": [
        ASKED,
        turn("assistant", None, function_call=CALL),
        turn("function", "Lima"),
        turn("assistant", None, refusal="Done."),
    ],
    "responses": [
        turn("user", [{"type": "input_text", "text": "Capital?"}]),
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "1", **CALL},
        {"type": "function_call_output", "call_id": "1", "output": "Lima"},
        turn("assistant", [{"type": "refusal", "refusal": "Done."}], type="message"),
    ],
    "anthropic": [
        ASKED,
        turn("assistant", [{"type": "thinking"}, {"type": "tool_use", "name": "atlas", "input": {"of": "Peru"}}]),
        turn("user", [{"type": "tool_result", "content": [{"type": "text", "text": "Lima"}]}]),
        LAST,
    ],
    "langchain": OBJECTS,
    "langchain dicts": langchain.messages_to_dict(OBJECTS),
    "langchain dumps": dumpd(OBJECTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_turns(form):
    assert read_messages(FORMS[form]) == (
        ("user", "Capital?"),
        ("assistant", r'Tool call: {"name": "atlas", "arguments": "{\"of\": \"Peru\"}"}'),
        ("user", "Tool result: Lima"),
        ("assistant", "Done."),
    )


def test_parts_and_calls_that_went_through_parquet(tmp_path):
    messages = [
        turn("user", [{"type": "text", "text": "Capital?"}]),
        turn("assistant", None, tool_calls=[{"function": CALL}, {"function": CALL}]),
    ]
    pd.DataFrame([{"messages": messages}]).to_parquet(tmp_path / "rows.parquet")
    assert read_messages(pd.read_parquet(tmp_path / "rows.parquet").messages[0]) == read_messages(messages)


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "text": "Capital?"},
        turn("user", [{"type": "image_url", "image_url": {}}]),
        turn("assistant", None, audio={"id": "1"}),
        turn("narrator", "Capital?"),
        {"type": "item_reference", "id": "1"},
        {"content": "Capital?"},
    ],
)
def test_a_turn_that_cannot_be_shown_is_refused(message):
    with pytest.raises(InputError):
        read_messages([message])


SYSTEM, LABEL = turn("system", "Be brief."), turn("assistant", "Lima")
TUNING = [SYSTEM, ASKED, LABEL]


def read(row, **reading):
    return sampled.read_open_questions(table_of([row], sampled.FIELDS, reading), ("question",), None, False)[0]


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"messages": TUNING}, {}),
        ({"messages": TUNING, "answer": "Lima"}, {}),
        ({"messages": TUNING}, {"answer": "messages.2.content"}),
        ({"messages": TUNING}, {"answer": "messages.-1.content"}),
        ({"messages": TUNING}, {"question": "messages.1.content"}),
        ({"messages": TUNING}, {"question": "messages.1.content", "answer": "messages.2.content"}),
        ({"messages": [*TUNING, turn("user", "Lima, really?")]}, {"answer": "messages.2.content"}),
        ({"messages": TUNING, "prompt": "Capital?"}, {"question": "prompt"}),
        ({"messages": TUNING, "prompt": "Capital?"}, {"question": "prompt", "answer": "messages.2.content"}),
        ({"chat": [SYSTEM, ("human", "Capital?"), {"from": "gpt", "value": "Lima"}]}, {"messages": "chat"}),
    ],
)
def test_the_last_assistant_turn_is_the_answer_and_no_part_of_the_prompt(row, columns):
    question = read(row, columns=columns)
    assert question.references == ("Lima",)
    assert question.identity() == read({"messages": [SYSTEM, ASKED]}).identity()
    assert TUNING[-1] is LABEL


def test_messages_before_a_question_are_its_history():
    question = read({"messages": TUNING, "question": "Is that right?"})
    assert question.history[-1] == ("assistant", "Lima") and not question.references


def test_an_answer_that_is_about_the_last_turn_is_pointed_out():
    with pytest.warns(LlmconfWarning, match="give the rows a question"):
        assert read({"messages": TUNING, "answer": "safe"}).references == ("safe",)


def test_for_claims_it_is_the_response_and_for_tools_the_call():
    (row,) = responses.read_responses(table_of([{"messages": TUNING}], responses.FIELDS, {}))
    assert (row.text, row.response, row.references) == ("Capital?", "Lima", ())
    table = table_of([{"messages": FORMS["chat"][:2]}, {"messages": TUNING}], questions.FIELDS, {})
    assert [row.truth for row in questions.QuestionReader(("atlas", "no_tool")).read(table, labelled=True)] == [0, 1]
