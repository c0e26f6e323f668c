"""A dearer model that gives the labels, and the bound on all final answers."""

import numpy as np
import pytest

import llmconf
from llmconf import Escalation, InputError, MultipleChoice, Pipeline, Router
from llmconf.backends import Failure, ScriptedBackend
from tests.support import SMOL, Adder, rated, sums

TRAFFIC = [{"question": row["question"], "choices": row["choices"]} for row in sums(260)]


def cheap():
    return Escalation(MultipleChoice(Adder(letter_skill=3.0), readouts=["letter"]))


def test_it_gives_the_labels_and_the_guarantee_says_so():
    large = Adder(letter_skill=9.0, name="large")
    dear = MultipleChoice(large, readouts=["letter"])
    gate = cheap().calibrate_from(TRAFFIC, dear, 200)
    assert len(large.seen) == gate.labels_used <= 200
    assert "automatic answers to new questions differ from those of large" in gate.guarantee
    final = cheap().calibrate_from(TRAFFIC, dear, 200, bound="final")
    assert (
        "at least 90% of all answers to new questions, automatic or escalated, equal those of large" in final.guarantee
    )
    assert (
        "came from large, so its own mistakes" in final.guarantee
        and final.expected_automation > gate.expected_automation > 0.2
    )
    assert cheap().calibrate(final.labelled).guarantee == final.guarantee


def test_a_bare_model_gets_the_gates_labels_and_system_message():
    prompts = []

    def large(prompt):
        prompts.append(prompt)
        return {"even": 1.0}

    traffic = [f"Message {at}" for at in range(40)]
    task = MultipleChoice(ScriptedBackend(lambda prompt: {"even": 1.0}), choices=["even", "odd"], system="Be exact.")
    gate = Escalation(task).calibrate_from(traffic, ScriptedBackend(large), 40)
    assert gate.certified and any("Be exact." in prompt and "odd" in prompt for prompt in prompts)


def test_it_never_sees_the_cheap_answer():
    seen = set()

    def large(row):
        seen.update(row)
        return {"name": "stop", "arguments": {}}

    call = {"name": "go", "arguments": {}}
    traffic = [{"question": f"Turn {at}", "proposed": call, "samples": [call, call]} for at in range(60)]
    with pytest.warns(llmconf.LlmconfWarning):
        assert not Escalation().calibrate_from(traffic, Pipeline(large, version="1"), 60).certified
    assert "question" in seen and seen.isdisjoint({"proposed", "samples"})


def test_its_answers_may_be_recorded():
    rows = rated(np.random.default_rng(0), 300)
    traffic = [{"confidence": row["confidence"], "prediction": 1, "prediction_big": 2 - row["correct"]} for row in rows]
    gate = Escalation().calibrate_from(traffic, "big", 300, 0.2)
    assert gate.threshold == Escalation().calibrate(rows, 0.2).threshold and "those of big" in gate.guarantee
    with pytest.raises(InputError, match="write openai:gpt-4o"):
        Escalation().calibrate_from(traffic, "gpt-4o", 300)


def test_a_model_that_answers_nothing_spends_no_budget(tmp_path):
    with pytest.raises(InputError, match=r"answered none of \d+ rows \(refusal\)") as raised:
        cheap().calibrate_from(TRAFFIC, ScriptedBackend(lambda prompt: Failure("refusal")), 260)
    assert not hasattr(raised.value, "__notes__")


def test_evaluate_the_router_and_monitor_count_an_escalated_row_as_right():
    old, new = ([row | {"id": at} for at, row in enumerate(rated(np.random.default_rng(s), 600))] for s in (0, 1))
    gate = Escalation().calibrate(old, 0.1, bound="final")
    answered = [row for row in new if row["confidence"] > gate.threshold]
    wrong = sum(not row["correct"] for row in answered)
    for figures in (gate.evaluate(new), Router(gate, print).evaluate(new)):
        assert figures.coverage == pytest.approx(1 - wrong / 600)
        assert figures.automated == len(answered) / 600 < 0.9
        assert figures.error_among_automated == pytest.approx(wrong / len(answered))
    log = [each.to_dict() for each in gate.predict_many(new)]
    watched = llmconf.monitor(gate, log, [{"id": row["id"], "correct": row["correct"]} for row in new])
    assert (watched.n, watched.alarm, watched.coverage) == (600, False, pytest.approx(1 - wrong / 600))


def test_a_guard_has_no_bound_on_final_answers():
    rows = [{"confidence": 0.9, "proposed": "refund", "correct": True}] * 50
    with pytest.raises(InputError, match="would hide wrong ones"):
        Escalation().calibrate(rows, bound="final")
    with pytest.raises(InputError, match="would hide wrong ones"):
        Escalation().calibrate_from(rows, print, 50, bound="final")


@pytest.mark.model
def test_a_language_model_teaches_and_certifies_an_embedding_model():
    traffic = [f"{opening} {thing}." for opening in ("I love my", "I hate my") for thing in range(25)]
    task = MultipleChoice("embed:sentence-transformers/all-MiniLM-L6-v2", choices=["love", "hate"])
    gate = Escalation(task).calibrate_from(traffic, SMOL, 30, 0.4, 0.2, bound="final")
    assert gate.certified and gate.provenance.tuning_hashes
    assert f"equal those of {SMOL.removeprefix('hf:')}" in gate.guarantee.replace("hf:", "")
