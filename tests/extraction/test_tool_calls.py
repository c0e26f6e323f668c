"""A guard around whole tool calls, and the two examples that use one."""

import asyncio
import json
import random
import re
import runpy
from pathlib import Path

import numpy as np
import openai
import pytest
from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletionMessage

import llmconf
from llmconf import Escalation, Extraction, InputError, ReviewQueue, Router
from tests.extraction.simulated import refund, turns
from tests.servers.fake import FakeServer, completion, said

RNG = np.random.default_rng
EXAMPLES = Path(__file__).parents[2] / "examples"
ASKED = "Refund 20 for order 7, or was it 8?"
SURE = {"question": ASKED, "samples": [refund(7)] * 3}
UNSURE = {"question": ASKED, "samples": [refund(8)] * 3}


def as_openai(call):
    return {"id": "1", "type": "function", "function": call | {"arguments": json.dumps(call["arguments"])}}


@pytest.fixture(scope="module", params=[None, "shop_calls"], ids=["bare", "with tools"])
def gate(request):
    return Escalation(Extraction(tools=request.param)).calibrate(turns(RNG(0), 400), 0.1)


def test_the_bound_is_on_the_calls_that_proceed_and_easy_turns_do_not_pay_for_them():
    rng = RNG(1)
    traffic = turns(rng, 300)
    errors = []
    for seed in range(12):
        gate = Escalation().calibrate([traffic[at] for at in rng.integers(300, size=250)], 0.1, seed=seed)
        pairs = zip(traffic, gate.predict_many(traffic), strict=True)
        made = [row for row, result in pairs if not result.escalate]
        assert all(row["proposed"] for row in made)
        errors += [np.mean([row["proposed"] != row["answer"] for row in made])] if made else []
    assert len(errors) >= 8 and sum(error > 0.1 for error in errors) <= 3
    assert "tool calls that the guard lets proceed" in gate.guarantee


@pytest.mark.parametrize(
    "call",
    [
        as_openai(refund(7)),
        json.dumps(as_openai(refund(7))),
        [as_openai(refund(7))],
        ChatCompletionMessage(role="assistant", tool_calls=[as_openai(refund(7))]).tool_calls[0],
        ChatCompletionMessage(role="assistant", tool_calls=[as_openai(refund(7))]),
        {"type": "function_call", "call_id": "1", **as_openai(refund(7))["function"]},
        {"type": "tool_use", "id": "1", "name": "refund_order", "input": refund(7)["arguments"]},
        AIMessage("", tool_calls=[{"id": "1", "name": "refund_order", "args": refund(7)["arguments"]}]),
    ],
    ids=["openai", "text", "list", "client", "message", "responses", "anthropic", "langchain"],
)
def test_a_call_that_the_draws_agree_with_proceeds_in_any_form(gate, call):
    decision = Router(gate, pytest.fail).guard(call, **SURE)
    assert decision.proceed and decision.answer in (refund(7), [refund(7)])


def test_one_call_of_a_turn_is_held_against_all_the_calls_of_each_draw(gate):
    other = {"name": "track_order", "arguments": {"order": 8}}
    assert Router(gate, pytest.fail).guard(refund(7), question=ASKED, samples=[[other, refund(7)]] * 3).proceed
    both = Router(gate, lambda decision: None).guard([refund(7)], question=ASKED, samples=[[other, refund(7)]] * 3)
    assert both.question == 'Should refund_order be called with {"order": 7, "amount": 20}, and nothing more?'


@pytest.mark.parametrize(
    ("reply", "proceeds", "answer"),
    [
        (True, True, refund(7)),
        ("Yes", True, refund(7)),
        (as_openai(refund(7)), True, refund(7)),
        ("order=8", False, refund(8)),
        (False, False, False),
        ("No, the other one.", False, "No, the other one."),
        (None, False, None),
    ],
)
def test_the_question_is_about_the_doubtful_argument_and_only_an_approval_proceeds(gate, reply, proceeds, answer):
    decision = asyncio.run(Router(gate, lambda decision: reply).aguard(as_openai(refund(7)), **UNSURE))
    assert (decision.doubtful, decision.question) == (["arguments.order"], "For refund_order, should order be 7?")
    assert (decision.escalate, decision.proceed, decision.answer) == (True, proceeds, answer)


@pytest.mark.parametrize("arguments", ['{"order": 7, "amount": 20', '{"order": 7, "amount": 20} and', "[7]"])
def test_arguments_that_are_no_json_object_never_proceed(gate, arguments):
    call = {"type": "function", "function": {"name": "refund_order", "arguments": arguments}}
    decision = Router(gate, lambda decision: None).guard(call, question=ASKED, samples=[call] * 3)
    assert (decision.proceed, decision.reason) == (False, "unreadable") and decision.question


@pytest.mark.parametrize("call", [refund("seven"), refund(7) | {"name": "pay"}, refund(7) | {"arguments": {}}])
def test_a_call_that_breaks_its_tools_schema_never_proceeds(call):
    gate = Escalation(Extraction(tools="shop_calls")).calibrate(turns(RNG(0), 200), 0.2)
    assert not Router(gate, lambda decision: None).guard(call, question=ASKED, samples=[call] * 3).proceed


def test_the_spaces_in_an_argument_count(gate):
    calls = [{"name": "change_address", "arguments": {"order": 7, "address": text}} for text in ("a\n  b", "a b")]
    assert gate.adapter.tiers[0].differences(*calls, "the call") == {"arguments.address"}


def test_a_guard_refuses_what_its_bound_is_not_about(gate):
    router = Router(gate, lambda decision: None)
    with pytest.raises(InputError, match="Pass the call with its arguments"):
        router.guard("refund_order", **SURE)
    with pytest.raises(InputError, match="Use `guard`"):
        router.route(**SURE)
    rows = [{"probs": [0.9, 0.1], "choices": ["refund_order", "no_tool"], "answer": "refund_order"}] * 40
    with pytest.raises(InputError, match="would not look at a call's arguments"):
        Router(Escalation().calibrate(rows), print).guard(refund(7), **rows[0])


def with_verdicts(rows):
    return [
        row | {"id": at, "answer": None, "correct": row["proposed"] == row["answer"]} for at, row in enumerate(rows)
    ]


def test_a_verdict_on_each_call_is_label_enough_for_a_gate_and_its_monitor():
    gate = Escalation().calibrate(with_verdicts(turns(RNG(0), 200)), 0.2)
    assert gate.threshold == Escalation().calibrate(turns(RNG(0), 200), 0.2).threshold
    new = with_verdicts(turns(RNG(1), 150))
    log = [each.to_dict() for each in gate.predict_many(new)]
    assert 0.7 < llmconf.monitor(gate, log, new).coverage == pytest.approx(gate.evaluate(new).coverage)
    with pytest.raises(InputError, match="does not say which field is wrong"):
        Extraction().calibrate(new)


@pytest.mark.parametrize("verdicts", [False, True])
@pytest.mark.parametrize("recorded_confidence", [False, True])
def test_a_guard_from_a_budget_of_labels_takes_whole_calls(recorded_confidence, verdicts):
    traffic = turns(RNG(0), 300)
    truths = {row["question"]: row.pop("answer") for row in traffic}
    sure, unsure = SURE, UNSURE
    if recorded_confidence:
        for row in traffic:
            row["confidence"] = row.pop("samples").count(row["proposed"]) / 3
        sure, unsure = {"confidence": 1.0}, {"confidence": 0.0}

    def ask(row):
        return row["proposed"] == truths[row["question"]] if verdicts else truths[row["question"]]

    router = Router(Escalation().calibrate_from(traffic, ask, budget=200, alpha=0.1), lambda decision: None)
    assert router.guard(as_openai(refund(7)), **sure).proceed and not router.guard(refund(7), **unsure).proceed


def test_reviewed_calls_come_back_as_rows_that_a_gate_can_be_judged_on(gate, tmp_path):
    queue = ReviewQueue(tmp_path / "queue.sqlite", audit=1.0)
    router = Router(gate, queue)
    assert router.guard(as_openai(refund(7)), **SURE).proceed
    assert router.guard(as_openai(refund(7)), **UNSURE).pending
    for item, reply in zip(queue.open_items(), ["amount=25", "yes"], strict=True):
        queue.resolve(item.id, reply)
    rows = queue.audited_rows()
    assert [row["answer"] for row in rows] == [refund(7, 25), refund(7)]
    assert gate.evaluate(rows).error_among_automated == 1


def shop_agent(body):
    """Cancels the order that the last turn names. Of two numbers, it takes one at random."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return completion(said(last["content"]))
    numbers = re.findall(r"\d+", last["content"])
    if not numbers:
        return completion(said("Hello."))
    order = int(numbers[0]) if len(numbers) == 1 else random.randrange(10**6)
    call = as_openai({"name": "cancel_order", "arguments": {"order": order}})
    return completion(said(None, role="assistant", tool_calls=[call]))


def test_both_examples(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    loop, graph = (runpy.run_path(str(EXAMPLES / name)) for name in ("tool_loop.py", "langgraph_interrupt.py"))
    labelled = [
        {
            "question": f"Cancel {at}{' or 9' * (at < 8)}.",
            "answer": {"name": "cancel_order", "arguments": {"order": at}},
        }
        for at in range(40)
    ]
    questions = []

    def replying(text):
        return lambda question: questions.append(question) or text

    with FakeServer(shop_agent) as server:
        agent = loop["make_agent"](openai.OpenAI(base_url=server.url, api_key="none"), "shop")
        loop["calibrate"](agent, labelled, alpha=0.1).save(tmp_path / "guard.json")
        gate = llmconf.load(tmp_path / "guard.json", loop["as_pipeline"](agent))
        for example in (loop, graph):
            assert example["run"](agent, gate, "Cancel 5.", pytest.fail) == 'Done: cancel_order with {"order": 5}'
            assert example["run"](agent, gate, "Hi.", pytest.fail) == "Hello."
            assert example["run"](agent, gate, "Cancel 5 or 6.", replying("yes")).startswith("Done")
        assert loop["run"](agent, gate, "Cancel 5 or 6.", replying("No, 6.")) == "Not called. The user says: No, 6."
        assert graph["run"](agent, gate, "Cancel 5 or 6.", replying("No, 6.")) == 'Done: cancel_order with {"order": 6}'
    assert len(questions) == 4 and all(each.startswith("For cancel_order, should order be") for each in questions)
