"""A pipeline wherever a model goes."""

import asyncio
import json
import math
import random
import threading

import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph

import llmconf
from llmconf import (
    BackendError,
    ClaimFilter,
    Escalation,
    FingerprintError,
    InputError,
    LlmconfWarning,
    MultipleChoice,
    Pipeline,
    Reply,
    Router,
    Sampling,
)
from llmconf.backends import Chat, Message
from tests.pipelines.support import Guesser, number_in, questions
from tests.support import SMOL, run, write_lines
from tests.test_docs import ROOT, SAMPLES, samples

GUIDE = ROOT / "docs/pipelines.md"
INTENTS = ["refund", "billing", "other"]


def test_with_its_own_confidence_one_call_a_row_is_enough(tmp_path):
    model = Pipeline(Guesser(with_confidence=True), "v1")
    Escalation(model).calibrate(questions(300), alpha=0.1).save(tmp_path / "gate.json")
    assert model.usage.calls == 300
    gate, new = llmconf.load(tmp_path / "gate.json", model), questions(200, start=1000)
    answered = [(each, row) for each, row in zip(gate.predict_many(new), new, strict=True) if not each.escalate]
    assert model.usage.calls == 500 and len(answered) >= 150
    assert sum(each.answer != row["answer"] for each, row in answered) <= 0.12 * len(answered)
    assert 0.98 <= gate.predict("Number 2001?").confidence <= 0.99


def test_a_reply_without_a_confidence_is_escalated_and_none_at_all_is_an_error():
    def answer(row):
        return Reply(f"is {number_in(row)}", -5.0 if number_in(row) % 10 else None)

    with pytest.warns(LlmconfWarning, match="10 of 100 rows"):
        gate = Escalation(Pipeline(answer)).calibrate(questions(100))
    assert [gate.predict(f"Number {n}?").reason for n in (200, 201)] == ["no_confidence", None]
    with pytest.raises(InputError, match=r"no reply has one.*Sampling\(pipeline\)"):
        Escalation(Pipeline(Guesser())).calibrate(questions(50))


@pytest.mark.parametrize("kind", ["options", "object"])
def test_the_rows_say_what_a_bare_pipeline_is_judged_by(kind):
    def truth(row):
        return INTENTS[number_in(row) % 3] if kind == "options" else {"number": number_in(row)}

    others = {"choices": INTENTS} if kind == "options" else {}
    rows = [row | others | {"answer": "ABC"[at % 3] if others else truth(row)} for at, row in enumerate(questions(60))]
    model = Pipeline(lambda row: Reply(truth(row), 0.9))
    result = Escalation(model).calibrate(rows).predict("Number 100?", **others)
    assert (result.answer, model.usage.calls) == (truth({"question": "Number 100?"}), 61)


def test_a_cascade_calls_the_dear_pipeline_only_where_the_cheap_one_is_unsure(tmp_path):
    asked = []

    def expert(row):
        asked.append(number_in(row))
        return Reply(f"is {number_in(row)}", random.Random(row["question"]).random())

    cheap, dear = Pipeline(Guesser(with_confidence=True), "v1"), Pipeline(expert, "v1")
    Escalation([cheap, dear], costs=[1, 10, 100]).calibrate(questions(600), alpha=0.06).save(tmp_path / "gate.json")
    asked.clear()
    results = llmconf.load(tmp_path / "gate.json", cheap, then=[dear]).predict_many(questions(100, start=1000))
    assert sorted(asked) == [1000 + at for at, each in enumerate(results) if each.tier != 0]
    assert 15 <= len(asked) <= 40 and sum(each.escalate for each in results) < 10
    with pytest.raises(FingerprintError, match="this is expert"):
        llmconf.load(tmp_path / "gate.json", dear, then=[cheap])


def test_a_labelling_shows_it_no_mark_and_a_dearer_pipeline_can_give_the_labels():
    guesser = Guesser(with_confidence=True)
    traffic = [{"question": row["question"]} for row in questions(400)]
    expert = Pipeline(lambda row: f"is {number_in(row)}")
    gate = Escalation(Pipeline(guesser)).calibrate_from(traffic, expert, budget=150)
    again = Escalation(Pipeline(guesser, cache=False)).calibrate(gate.labelled)
    assert gate.certified and again.threshold == gate.threshold and expert.usage.calls <= 150
    assert {name for row in guesser.rows for name in row} == {"question"}


@pytest.mark.parametrize(
    ("reply", "probs", "calls"),
    [
        ({"billing": 0.6, "Refund": 0.2}, [0.25, 0.75, 0], 1),
        ([math.log(0.5), math.log(0.5), -math.inf], [0.5, 0.5, 0], 1),
        (Reply({"intent": "other", "why": "No idea."}, 0.8), [0.1, 0.1, 0.8], 1),
        (Reply("other", 0.01), [1 / 3] * 3, 1),
        ("Billing.", [0, 1, 0], 10),
    ],
)
def test_a_choice_takes_its_probabilities_or_else_votes(reply, probs, calls):
    model = Pipeline(lambda row: reply)
    (record,) = MultipleChoice(model, choices=INTENTS).score([{"question": "Why?"}])
    assert list(map(math.exp, map(float, record["logits"]["pipeline"]))) == pytest.approx(probs)
    assert model.usage.calls == calls


def test_sets_of_options_by_votes_cover_and_a_failed_row_keeps_every_option():
    rng = random.Random(0)

    def classify(row):
        number = number_in(row)
        return INTENTS[number % 3] if rng.random() < 0.4 + number % 7 / 10 else rng.choice(row["choices"])

    rows = [row | {"answer": INTENTS[at % 3]} for at, row in enumerate(questions(500))]
    sets = MultipleChoice(Pipeline(classify, concurrency=1), choices=INTENTS, votes=5).calibrate(rows[:250])
    figures = sets.evaluate(rows[250:])
    assert figures.coverage > 0.85 and figures.mean_size < 1.6
    failed = sets.predict("No number")
    assert (failed.set, failed.reason) == (INTENTS, "pipeline_error")
    with pytest.raises(BackendError, match="names an option"):
        MultipleChoice(Pipeline(lambda row: "Hello"), choices=INTENTS, votes=1).score(rows[:20])


def test_claims_are_held_to_the_passages_that_it_retrieved():
    def rag(row):
        fact = f"Parcel {number_in(row)} left the depot in Lyon on Monday."
        return {"answer": f"{fact} Dragons guard every harbour of Peru.", "context": [Document(fact)]}

    model = Pipeline(rag)
    records = ClaimFilter(model, scorers=["grounding"]).score([{"question": row["question"]} for row in questions(40)])
    for record in records:
        record["claims"] = [claim | {"label": "Lyon" in claim["text"]} for claim in record["claims"]]
    result = ClaimFilter(model).calibrate(records).predict("Number 77?")
    assert result.text == "Parcel 77 left the depot in Lyon on Monday."


def test_a_router_awaits_it_on_the_callers_loop_and_escalates_a_failure(tmp_path):
    loops = []

    async def answer(row):
        loops.append(asyncio.get_running_loop())
        return Reply(f"is {number_in(row)}", 1.0)

    async def serve():
        router = Router(llmconf.load(tmp_path / "gate.json", Pipeline(answer)), escalate=lambda decision: "asked")
        decisions = await asyncio.gather(router.aroute("Number 70?"), router.aroute("No number"))
        assert loops[-2:] == [asyncio.get_running_loop()] * 2
        return [(each.answer, each.reason) for each in decisions]

    Escalation(Pipeline(answer)).calibrate(questions(30)).save(tmp_path / "gate.json")
    assert asyncio.run(serve()) == [("is 70", None), ("asked", "pipeline_error")]


def test_a_gate_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    write_lines(tmp_path / "rows.jsonl", questions(30))
    model = "--model py:tests.pipelines.support:always_right"
    assert "30 model calls" in run(f"calibrate escalation rows.jsonl {model} -o gate.json").stderr
    assert json.loads(run(f"predict gate.json rows.jsonl {model}").stdout.splitlines()[3])["answer"] == "is 3"


def chain_of(template, step=lambda row: row):
    return RunnableLambda(step) | ChatPromptTemplate.from_template(template) | FakeListChatModel(responses=["Yes."])


def test_a_chain_is_told_apart_by_its_prompt_and_its_steps_and_not_by_being_run():
    chain = chain_of("Q: {question}")
    before = Pipeline(chain.invoke).fingerprint
    chain.invoke({"question": "Why?"})
    assert Pipeline(chain.invoke).fingerprint == before == Pipeline(chain_of("Q: {question}").invoke).fingerprint
    assert Pipeline(chain_of("Question: {question}").invoke).fingerprint != before
    assert Pipeline(chain_of("Q: {question}", lambda row: row | {"k": 2}).invoke).fingerprint != before
    for method in (chain.invoke, chain.ainvoke):
        assert Sampling(Pipeline(method), max_samples=1).score([{"question": "Why?"}])[0]["samples"] == ["Yes."]
    with pytest.raises(InputError, match=r"chain\.invoke"):
        Pipeline(chain)


def test_an_agent_answers_with_its_last_message():
    graph = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": [AIMessage("Yes.")]})
    agent = graph.add_edge(START, "reply").compile()
    rows = [{"messages": [{"role": "user", "content": "Why?"}]}]
    before = Pipeline(agent.invoke).fingerprint
    assert Sampling(Pipeline(agent.invoke), max_samples=2).score(rows)[0]["samples"] == ["Yes.", "Yes."]
    assert Pipeline(agent.invoke).fingerprint == before


@pytest.fixture
def guide(tmp_path, monkeypatch):
    """The names that the guide's samples define."""
    monkeypatch.chdir(tmp_path)
    with SAMPLES.PageRun() as page:
        for block in samples(GUIDE):
            page.refreshed(block)
        return page.variables


@pytest.mark.model
def test_the_guides_chain_on_a_real_model(guide):
    smol, one_at_a_time = llmconf.backend(SMOL, cache=True), threading.Lock()
    cities = {"Bob": "Rome", "Eva": "Oslo"}

    def chat(prompt):
        with one_at_a_time:  # so that a prompt is computed once, and then comes from the cache
            asked = Chat((Message("user", prompt.messages[0].content),))
            ((reply,),) = smol.sample([asked], max_tokens=8, temperature=0, stop=["."])
        return AIMessage(reply.text.split()[-1])

    def retrieve(row):
        facts = [f"{name} lives in {city}." for name, city in cities.items() if name in row["question"]]
        return {"passages": "\n".join(facts), "question": row["question"]}

    prompt = ChatPromptTemplate.from_template("{passages}\n\nQuestion: {question}\nAnswer in a few words:")
    rows = [{"question": "Where does Bob live?", "answer": "Rome"}] * 24
    gate = guide["gate_for"](RunnableLambda(retrieve) | prompt | RunnableLambda(chat), rows)
    assert gate.predict("Where does Eva live?").answer == "Oslo"
