"""Pipelines as people first write them."""

import argparse
import datetime
import os
import string
import time
from decimal import Decimal
from pathlib import Path

import jinja2
import pandas
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from llmconf import BackendError, Escalation, Extraction, LlmconfWarning, Pipeline, Reply, Sampling, compare, load
from llmconf.backends.code_digests import code_digests
from tests.pipelines.test_calls import samples_of


def numbered(count):
    return [{"question": str(at), "answer": "yes"} for at in range(count)]


def using(value):
    return lambda row: (value, row.size)


@pytest.mark.parametrize(
    ("make", "in_calibration"),
    [
        (Decimal, True),
        (datetime.timedelta, True),
        (lambda size: argparse.Namespace(size=size), True),
        (lambda size: string.Template(f"In {size} words: $question"), True),
        (lambda size: jinja2.Template("In %d words: {{ question }}" % size), True),  # noqa: UP031
        (lambda size: Path(f"prompt{size}.txt"), False),
        (lambda size: datetime.datetime(2026, 1, size), False),
        (lambda size: pandas.DataFrame({"size": [size]}), False),
    ],
)
def test_an_edited_setting_is_noticed(make, in_calibration):
    first, again, edited = (code_digests(using(make(size))) for size in (1, 1, 2))
    assert first == again
    assert first.local != edited.local
    assert (first.portable != edited.portable) == in_calibration


def test_a_reading_of_the_clock_is_no_edit():
    first, second = (code_digests(using(datetime.datetime(2026, 1, 1, microsecond=at))) for at in (1, 2))
    assert first == second


def test_a_variable_that_is_read_in_the_call_starts_the_cache_afresh(monkeypatch):
    def digests(model, key):
        monkeypatch.setenv("APP_MODEL", model)
        monkeypatch.setenv("APP_API_KEY", key)
        return code_digests(lambda row: (os.environ["APP_MODEL"], os.getenv("APP_API_KEY")))

    assert digests("small", "one") == digests("small", "two")
    assert digests("small", "one").local != digests("large", "one").local
    assert digests("small", "one").portable == digests("large", "one").portable


def test_a_pipeline_that_always_fails_is_stopped_early():
    model = Pipeline(lambda row: time.sleep(0.05) or row["typo"])
    with pytest.raises(BackendError, match=r"every row that was tried.*typo"):
        Sampling(model, max_samples=2).calibrate(numbered(2000))
    assert model.usage.calls < 1000


def test_failures_at_the_start_of_a_file_end_nothing(tmp_path):
    def answer(row):
        return Reply({True: "yes"}[int(row["question"]) < 30 or int(row["question"]) >= 250], 1.0)

    Escalation(Pipeline(answer)).calibrate(numbered(30)).save(tmp_path / "gate.json")
    results = load(tmp_path / "gate.json", Pipeline(answer)).predict_many(numbered(400)[30:])
    assert [result.escalate for result in results] == [True] * 220 + [False] * 150


def completion(**message):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
    return ChatCompletion(id="1", created=1, model="m", object="chat.completion", choices=[choice])


def test_a_clients_response_is_read_as_its_text():
    part = {"type": "output_text", "text": "Paris"}
    response = Response.construct(
        object="response", output=[{"type": "reasoning"}, {"type": "message", "role": "assistant", "content": [part]}]
    )
    chat = completion(content="Paris")
    for reply in (chat, chat.choices[0].message, response):
        assert samples_of(lambda row, reply=reply: reply, numbered(1), cache=False) == [["Paris"]]


def test_a_clients_response_is_read_as_its_calls():
    call = {"id": "1", "type": "function", "function": {"name": "cancel", "arguments": '{"order": 1}'}}
    task = Extraction(Pipeline(lambda row: completion(tool_calls=[call])), max_samples=2)
    rows = [{"question": str(at), "answer": call, "proposed": call} for at in range(30)]
    assert Escalation(task).calibrate(rows).expected_automation > 0.9


def test_a_response_in_words_is_no_call():
    tools = [{"name": "cancel", "parameters": {"type": "object"}}]
    task = Extraction(Pipeline(lambda row: completion(content="Hello.")), tools=tools, max_samples=1)
    rows = [{"question": str(at), "answer": "no_tool"} for at in range(30)]
    assert task.calibrate(rows).predict("Hi").value == []


def test_calibrations_are_compared_on_each_input_once():
    def wrong_below(least):
        model = Pipeline(lambda row: Reply("no" if int(row["question"]) < least else "yes", 1.0))
        return Escalation(model).calibrate(numbered(60)[20:])

    runs = [row | {"id": row["question"]} for row in numbered(20)] * 20
    assert compare(wrong_below(2), wrong_below(1), runs).verdict == "cannot_tell"


def test_answers_in_other_words_than_the_labels_are_shown():
    with pytest.warns(LlmconfWarning) as warned:
        Escalation(Pipeline(lambda row: Reply(True, 1.0))).calibrate(numbered(30))
    assert any("the answer is 'true' and the label is 'yes'" in str(each.message) for each in warned)


def test_bare_texts_are_the_documents_of_an_extraction():
    def extract(row):
        return {"number": int(row["context"].split()[-1])}

    traffic = [f"Invoice {at}" for at in range(200)]
    gate = Escalation(Extraction(Pipeline(extract), max_samples=2)).calibrate_from(traffic, extract, budget=60)
    assert gate.predict("Invoice 7").answer == {"number": 7}
